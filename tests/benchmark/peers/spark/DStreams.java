import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.Optional;
import org.apache.spark.api.java.function.Function3;
import org.apache.spark.streaming.Durations;
import org.apache.spark.streaming.State;
import org.apache.spark.streaming.StateSpec;
import org.apache.spark.streaming.api.java.JavaDStream;
import org.apache.spark.streaming.api.java.JavaStreamingContext;
import org.apache.spark.streaming.kafka010.ConsumerStrategies;
import org.apache.spark.streaming.kafka010.KafkaUtils;
import org.apache.spark.streaming.kafka010.LocationStrategies;
import org.apache.spark.streaming.scheduler.StatsReportListener;
import org.apache.spark.streaming.scheduler.StreamingListenerBatchCompleted;
import scala.Tuple2;

/** The workloads on Spark's DStreams, with the direct Kafka stream. Output is at least once. */
public class DStreams {
    private static KafkaProducer<byte[], byte[]> producer;

    public static void main(String[] arguments) throws Exception {
        Task task = Task.of(arguments);
        SparkConf conf = new SparkConf()
                .setMaster("local[*]")
                .setAppName("peer")
                .set("spark.ui.enabled", "false")
                .set("spark.driver.host", "127.0.0.1")
                .set("spark.log.level", "ERROR")
                .set("spark.serializer", "org.apache.spark.serializer.KryoSerializer")
                .set("spark.streaming.backpressure.enabled", String.valueOf(!task.measuresLatency()))
                .set("spark.streaming.backpressure.initialRate", "50000")
                .set("spark.streaming.backpressure.pid.minRate", "50000");
        var context = new JavaStreamingContext(conf, Durations.milliseconds(task.intervalMs()));
        if (!task.measuresLatency()) {
            context.checkpoint(task.folder() + "/checkpoint");
        }
        context.addStreamingListener(new StatsReportListener(1) {
            @Override
            public void onBatchCompleted(StreamingListenerBatchCompleted batch) {
                Task.report(batch.batchInfo().numRecords());
            }
        });
        Map<String, Object> consumer = new HashMap<>(task.kafka(""));
        consumer.putAll(Map.of(
                "group.id", task.output(),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 10_000,
                "key.deserializer", ByteArrayDeserializer.class,
                "value.deserializer", ByteArrayDeserializer.class));
        JavaDStream<byte[]> messages = KafkaUtils.createDirectStream(
                        context,
                        LocationStrategies.PreferConsistent(),
                        ConsumerStrategies.<byte[], byte[]>Subscribe(List.of(task.input()), consumer))
                .map(message -> message.value());
        rows(task, messages).foreachRDD(batch -> batch.foreachPartition(rows -> {
            KafkaProducer<byte[], byte[]> shared = producer(task);
            rows.forEachRemaining(row -> shared.send(new ProducerRecord<>(task.output(), row)));
            shared.flush();
        }));
        context.start();
        context.awaitTermination();
    }

    static JavaDStream<byte[]> rows(Task task, JavaDStream<byte[]> messages) throws Exception {
        var campaigns = task.campaigns();
        var viewed = Arrays.asList("event_type", "ad_id");
        var timed = Arrays.asList("event_type", "ad_id", "event_time");
        var user = Collections.singletonList("user_id");
        Function3<String, Optional<Long>, State<Long>, byte[]> add = (key, more, total) -> {
            total.update(more.get() + (total.exists() ? total.get() : 0));
            return Task.row(key, total.get());
        };
        return switch (task.workload()) {
            case "yahoo" -> {
                var counts = messages.map(event -> Task.fields(event, viewed))
                        .filter(event -> event[0].equals("view"))
                        .mapToPair(event -> new Tuple2<>(campaigns.get(event[1]), 1L))
                        .reduceByKey(Long::sum, Task.CORES)
                        .cache();
                // Without an action for each batch, all work would wait for the window, unseen by backpressure.
                counts.foreachRDD(batch -> batch.count());
                yield counts.reduceByKeyAndWindow(Long::sum, Durations.seconds(10), Durations.seconds(10), Task.CORES)
                        .map(count -> Task.row(count._1, count._2));
            }
            case "words" -> messages
                    .flatMap(line -> Arrays.asList(new String(line, StandardCharsets.UTF_8).split(" ")).iterator())
                    .mapToPair(word -> new Tuple2<>(word, 1L))
                    .reduceByKey(Long::sum, Task.CORES)
                    .map(count -> Task.row(count._1, count._2));
            case "totals" -> messages.mapToPair(event -> new Tuple2<>(Task.fields(event, user)[0], 1L))
                    .reduceByKey(Long::sum, Task.CORES)
                    .mapWithState(StateSpec.function(add).numPartitions(Task.CORES));
            case "latency" -> messages.map(event -> Task.fields(event, timed))
                    .filter(event -> event[0].equals("view") && campaigns.get(event[1]).equals("campaign-0"))
                    .map(event -> Task.row("campaign-0", Long.parseLong(event[2])));
            default -> messages;
        };
    }

    static synchronized KafkaProducer<byte[], byte[]> producer(Task task) {
        if (producer == null) {
            Map<String, Object> settings = new HashMap<>(task.kafka(""));
            settings.put("batch.size", 1_000_000);
            producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        }
        return producer;
    }
}
