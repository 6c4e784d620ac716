import static org.apache.spark.sql.functions.broadcast;

import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.DataStreamReader;
import org.apache.spark.sql.streaming.StreamingQueryListener;
import org.apache.spark.sql.streaming.Trigger;

/** The workloads on Spark Structured Streaming. Its Kafka sink is at least once. */
public class Structured {
    public static void main(String[] arguments) throws Exception {
        Task task = Task.of(arguments);
        SparkSession spark = session();
        spark.streams().addListener(new Progress());
        messages(spark, task.broker(), task.input()).options(task.kafka("kafka.")).load().createTempView("messages");
        Dataset<Row> ads = spark.read().schema("ad_id STRING, campaign STRING").csv(task.folder() + "/ads.csv");
        broadcast(ads.cache()).createTempView("ads");

        // inline() keeps the optimiser from parsing each record once for the filter and once for the join.
        String views = "(SELECT inline(array(from_json(CAST(value AS STRING), 'ad_id STRING, event_type STRING%s'))),"
                + " current_timestamp() AS now FROM messages) JOIN ads USING (ad_id) WHERE event_type = 'view'";
        String sql = switch (task.workload()) {
            case "yahoo" -> "SELECT campaign AS key, CAST(window.end AS BIGINT) AS period, count(*) AS n FROM "
                    + views.formatted("") + " GROUP BY campaign, window(now, '10 seconds')";
            case "words" -> "SELECT key, 0 AS period, count(*) AS n FROM"
                    + " (SELECT explode(split(CAST(value AS STRING), ' ')) AS key FROM messages) GROUP BY key";
            case "totals" -> "SELECT from_json(CAST(value AS STRING), 'user_id STRING').user_id AS key, count(*) AS n"
                    + " FROM messages GROUP BY 1";
            case "latency" -> "SELECT campaign AS key, CAST(event_time AS BIGINT) AS n FROM "
                    + views.formatted(", event_time STRING") + " AND campaign = 'campaign-0'";
            default -> "SELECT value FROM messages";
        };
        String encoded = task.workload().equals("copy") ? "value" : "to_json(struct(*)) AS value";
        spark.sql(sql)
                .selectExpr(encoded)
                .writeStream()
                .format("kafka")
                .outputMode("update")
                .options(task.kafka("kafka."))
                .option("kafka.batch.size", 1_000_000)
                .option("topic", task.output())
                .option("checkpointLocation", task.folder() + "/checkpoint")
                .trigger(Trigger.ProcessingTime(task.intervalMs()))
                .start()
                .awaitTermination();
    }

    static SparkSession session() {
        return SparkSession.builder()
                .master("local[*]")
                .config("spark.ui.enabled", false)
                .config("spark.driver.host", "127.0.0.1")
                .config("spark.log.level", "ERROR")
                .config("spark.sql.shuffle.partitions", Task.CORES)
                .config("spark.sql.streaming.minBatchesToRetain", 2)
                .config("spark.sql.streaming.maxBatchesToRetainInMemory", 1)
                .getOrCreate();
    }

    static DataStreamReader messages(SparkSession spark, String broker, String topic) {
        return spark.readStream()
                .format("kafka")
                .option("kafka.bootstrap.servers", broker)
                .option("subscribe", topic)
                .option("startingOffsets", "earliest")
                .option("maxOffsetsPerTrigger", 500_000)
                .option("kafka.max.poll.records", 10_000);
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
