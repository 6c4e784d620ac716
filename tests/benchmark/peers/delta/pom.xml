<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.weir</groupId><artifactId>delta-peer</artifactId><version>0</version>
  <!-- Delta is built for one minor version of Spark, which is not that of the other jobs. -->
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId><artifactId>spark-sql_2.13</artifactId><version>4.1.1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId><artifactId>spark-sql-kafka-0-10_2.13</artifactId><version>4.1.1</version>
    </dependency>
    <dependency>
      <groupId>io.delta</groupId><artifactId>delta-spark_4.1_2.13</artifactId><version>4.4.1</version>
    </dependency>
  </dependencies>
</project>
