import static org.apache.spark.sql.functions.broadcast;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.StreamingQuery;
import org.apache.spark.sql.streaming.StreamingQueryException;
import org.apache.spark.sql.streaming.StreamingQueryListener;
import org.apache.spark.sql.streaming.Trigger;

/** Nexmark on Structured Streaming. Its Kafka sink is at least once. */
public class Nexmark {
    public static void main(String[] arguments) {
        SparkSession spark = Structured.session();
        spark.conf().set("spark.sql.session.timeZone", "UTC");
        spark.streams().addListener(new Progress());
        Query.serve(query -> {
            StreamingQuery job = start(spark, query);
            CompletableFuture.runAsync(() -> {
                try {
                    job.awaitTermination();
                } catch (StreamingQueryException failure) {
                    query.fail(failure);
                }
            });
            return job::stop;
        });
    }

    static StreamingQuery start(SparkSession spark, Query query) throws TimeoutException {
        // inline() keeps the optimiser from parsing each record once for the filter and once for the rest.
        String parsed = "inline(array(from_json(CAST(value AS STRING), '%s', map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSS'))))";
        Dataset<Row> events = Structured.messages(spark, query.broker(), query.input())
                .load()
                .selectExpr(parsed.formatted(Query.schema("STRUCT", "TIMESTAMP")));
        // The watermark goes by all events, so its filter must stay above it.
        Dataset<Row> timed = events.selectExpr("*", "coalesce(person.date_time, auction.date_time, bid.date_time) AS event_time")
                .withWatermark("event_time", "4 seconds");
        for (String kind : Query.KINDS) {
            String isOfKind = "event_type = " + Query.KINDS.indexOf(kind);
            events.where(isOfKind).select(kind + ".*").createOrReplaceTempView(kind);
            timed.where("if(event_time IS NULL, false, " + isOfKind + ")")
                    .select(kind + ".*", "event_time")
                    .createOrReplaceTempView("timed_" + kind);
        }
        Dataset<Row> side = spark.read().schema("key BIGINT, label STRING").csv(query.folder() + "/side.csv");
        broadcast(side.cache()).createOrReplaceTempView("side");

        String key = query.key().isEmpty() ? "CAST(NULL AS STRING)" : "to_json(struct(%s))".formatted(query.key());
        return spark.sql(query.sql())
                .selectExpr(key + " AS key", "to_json(struct(*)) AS value")
                .writeStream()
                .format("kafka")
                .outputMode(query.key().isEmpty() ? "append" : "update")
                .option("kafka.bootstrap.servers", query.broker())
                .option("kafka.batch.size", 1_000_000)
                .option("topic", query.output())
                .option("checkpointLocation", query.folder() + "/checkpoint/" + query.output())
                .trigger(Trigger.ProcessingTime(1000))
                .start();
    }

    /** A query that scans the topic twice counts its rows twice, so this goes by offsets. */
    static class Progress extends Structured.Progress {
        @Override
        public void onQueryProgress(StreamingQueryListener.QueryProgressEvent event) {
            String offsets = event.progress().sources()[0].endOffset();
            long read = Pattern.compile(":(\\d+)").matcher(offsets).results()
                    .mapToLong(offset -> Long.parseLong(offset.group(1)))
                    .sum();
            Task.report(read - Task.RECORDS.sum());
        }
    }
}
