import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.windowing.assigners.TumblingProcessingTimeWindows;

/** The workloads on Flink's DataStream API, with its job manager and task manager in one JVM. */
public class Flink {
    public static void main(String[] arguments) throws Exception {
        Task task = Task.of(arguments);
        var environment = StreamExecutionEnvironment.createLocalEnvironment(Task.CORES, settings(task.folder()));
        KafkaSource<byte[]> source = KafkaSource.<byte[]>builder()
                .setProperties(properties(task))
                .setTopics(task.input())
                .setGroupId(task.output())
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setProperty("max.poll.records", "10000")
                .setValueOnlyDeserializer(new Counted())
                .build();
        DataStream<byte[]> messages = environment.fromSource(source, WatermarkStrategy.noWatermarks(), "input");

        var campaigns = task.campaigns();
        var viewed = Arrays.asList("event_type", "ad_id");
        var timed = Arrays.asList("event_type", "ad_id", "event_time");
        var user = Arrays.asList("user_id");
        DataStream<Tuple2<String, Long>> rows = switch (task.workload()) {
            case "yahoo" -> count(10, pairs(messages, (message, out) -> {
                String[] event = Task.fields(message, viewed);
                if (event[0].equals("view")) {
                    out.collect(Tuple2.of(campaigns.get(event[1]), 1L));
                }
            }));
            case "words" -> count(1, pairs(messages, (message, out) -> {
                for (String word : new String(message, StandardCharsets.UTF_8).split(" ")) {
                    out.collect(Tuple2.of(word, 1L));
                }
            }));
            case "totals" -> pairs(messages, (message, out) -> out.collect(Tuple2.of(Task.fields(message, user)[0], 1L)))
                    .keyBy(pair -> pair.f0)
                    .sum(1);
            case "latency" -> pairs(messages, (message, out) -> {
                String[] event = Task.fields(message, timed);
                if (event[0].equals("view") && campaigns.get(event[1]).equals("campaign-0")) {
                    out.collect(Tuple2.of("campaign-0", Long.parseLong(event[2])));
                }
            });
            default -> null;
        };
        if (rows == null) {
            messages.sinkTo(sink(task, DeliveryGuarantee.EXACTLY_ONCE, new AsItIs()));
        } else {
            rows.sinkTo(sink(task, DeliveryGuarantee.AT_LEAST_ONCE, new AsJson()));
        }
        reportRegularly();
        try {
            environment.execute();
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    static Configuration settings(String folder) {
        return Configuration.fromMap(Map.of(
                "execution.checkpointing.interval", "1s",
                "execution.checkpointing.dir", "file://" + folder + "/checkpoint",
                "pipeline.object-reuse", "true",
                "restart-strategy.type", "none",
                "taskmanager.memory.network.min", "16m",
                "taskmanager.memory.network.max", "16m",
                "rest.bind-address", "127.0.0.1",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1",
                "taskmanager.host", "127.0.0.1"));
    }

    static void reportRegularly() {
        Executors.newSingleThreadScheduledExecutor().scheduleAtFixedRate(() -> Task.report(0), 0, 200, TimeUnit.MILLISECONDS);
    }

    static Properties properties(Task task) {
        var properties = new Properties();
        properties.putAll(task.kafka(""));
        return properties;
    }

    static DataStream<Tuple2<String, Long>> pairs(
            DataStream<byte[]> messages, FlatMapFunction<byte[], Tuple2<String, Long>> function) {
        return messages.flatMap(function, Types.TUPLE(Types.STRING, Types.LONG));
    }

    static DataStream<Tuple2<String, Long>> count(int seconds, DataStream<Tuple2<String, Long>> pairs) {
        return pairs.keyBy(pair -> pair.f0).window(TumblingProcessingTimeWindows.of(Duration.ofSeconds(seconds))).sum(1);
    }

    static <T> KafkaSink<T> sink(Task task, DeliveryGuarantee guarantee, SerializationSchema<T> encoding) {
        return KafkaSink.<T>builder()
                .setKafkaProducerConfig(properties(task))
                .setDeliveryGuarantee(guarantee)
                .setTransactionalIdPrefix(task.output())
                .setProperty("transaction.timeout.ms", "60000")
                .setProperty("batch.size", "1000000")
                .setRecordSerializer(KafkaRecordSerializationSchema.<T>builder()
                        .setTopic(task.output())
                        .setValueSerializationSchema(encoding)
                        .build())
                .build();
    }

    static class AsItIs implements SerializationSchema<byte[]> {
        @Override
        public byte[] serialize(byte[] message) {
            return message;
        }
    }

    static class AsJson implements SerializationSchema<Tuple2<String, Long>> {
        @Override
        public byte[] serialize(Tuple2<String, Long> row) {
            return Task.row(row.f0, row.f1);
        }
    }

    static class Counted extends AbstractDeserializationSchema<byte[]> {
        @Override
        public byte[] deserialize(byte[] message) {
            Task.RECORDS.increment();
            return message;
        }
    }
}
