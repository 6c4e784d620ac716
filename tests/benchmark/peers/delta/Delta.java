import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.StreamingQueryListener;
import org.apache.spark.sql.streaming.Trigger;

/** The workload "delta" on Spark Structured Streaming, with one commit and one file for each core in a batch. */
public class Delta {
    static final String EVENT = "user_id STRING, page_id STRING, ad_id STRING, ad_type STRING, event_type STRING,"
            + " event_time STRING, ip_address STRING";

    public static void main(String[] arguments) throws Exception {
        Task task = Task.of(arguments);
        SparkSession spark = SparkSession.builder()
                .master("local[*]")
                .config("spark.ui.enabled", false)
                .config("spark.driver.host", "127.0.0.1")
                .config("spark.log.level", "ERROR")
                .config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
                .config("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog")
                .config("spark.sql.shuffle.partitions", Task.CORES)
                .config("spark.databricks.delta.snapshotPartitions", Task.CORES)
                .getOrCreate();
        spark.streams().addListener(new Progress());
        spark.readStream()
                .format("kafka")
                .options(task.kafka("kafka."))
                .option("subscribe", task.input())
                .option("startingOffsets", "earliest")
                .option("maxOffsetsPerTrigger", 1_000_000)
                .option("kafka.max.poll.records", 10_000)
                .load()
                .selectExpr("inline(array(from_json(CAST(value AS STRING), '" + EVENT + "')))")
                .withColumn("event_time", org.apache.spark.sql.functions.expr("CAST(event_time AS BIGINT)"))
                .coalesce(Task.CORES)
                .writeStream()
                .format("delta")
                .option("checkpointLocation", task.folder() + "/checkpoint")
                .trigger(Trigger.ProcessingTime(task.intervalMs()))
                .start(task.folder() + "/table")
                .awaitTermination();
    }

    static class Progress extends StreamingQueryListener {
        @Override
        public void onQueryProgress(QueryProgressEvent event) {
            Task.report(event.progress().numInputRows());
        }

        @Override
        public void onQueryStarted(QueryStartedEvent event) {}

        @Override
        public void onQueryTerminated(QueryTerminatedEvent event) {}
    }
}
