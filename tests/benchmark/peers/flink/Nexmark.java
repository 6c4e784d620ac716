import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.kafka.clients.consumer.ConsumerInterceptor;
import org.apache.kafka.clients.consumer.ConsumerRecords;

/** Nexmark on Flink SQL, exactly once. */
public class Nexmark {
    public static void main(String[] arguments) throws Exception {
        Flink.reportRegularly();
        Query.serve(query -> {
            JobClient job = start(query);
            job.getJobExecutionResult().exceptionally(failure -> query.fail(failure));
            return () -> job.cancel().get();
        });
    }

    static JobClient start(Query query) {
        Configuration settings = Flink.settings(query.folder());
        Map<String, String> tuning = new HashMap<>(Map.of(
                "parallelism.default", "" + Task.CORES,
                "table.local-time-zone", "UTC",
                "table.exec.mini-batch.enabled", "true",
                "table.exec.mini-batch.allow-latency", "1s",
                "table.exec.mini-batch.size", "50000",
                "table.optimizer.agg-phase-strategy", "TWO_PHASE",
                "table.exec.sink.upsert-materialize", "NONE"));
        if (query.stateBytes() > 0) {
            tuning.put("state.backend.type", "rocksdb");
            tuning.put("execution.checkpointing.incremental", "true");
            tuning.put("state.backend.rocksdb.use-bloom-filter", "true");
            tuning.put("taskmanager.memory.managed.size", query.stateBytes() + "b");
        }
        tuning.forEach(settings::setString);
        TableEnvironment tables = TableEnvironment.create(settings);
        tables.executeSql("""
                CREATE TABLE events (%s,
                  event_time AS COALESCE(person.date_time, auction.date_time, bid.date_time),
                  WATERMARK FOR event_time AS event_time - INTERVAL '4' SECOND)
                WITH ('connector' = 'kafka', 'format' = 'json', 'properties.bootstrap.servers' = '%s', 'topic' = '%s',
                  'properties.group.id' = '%s', 'scan.startup.mode' = 'earliest-offset', 'properties.max.poll.records' = '10000',
                  'properties.interceptor.classes' = 'Nexmark$Counted')"""
                .formatted(Query.schema("ROW", "TIMESTAMP(3)"), query.broker(), query.input(), query.output()));
        for (String kind : Query.KINDS) {
            tables.executeSql("CREATE VIEW %1$s AS SELECT e.%1$s.*, event_time FROM events e WHERE event_type = %2$d"
                    .formatted(kind, Query.KINDS.indexOf(kind)));
        }
        tables.createTemporarySystemFunction("label_of", new Labels(query.folder()));

        Table result = tables.sqlQuery(query.sql());
        String columns = result.getResolvedSchema().getColumns().stream()
                .map(column -> "`%s` %s".formatted(column.getName(), column.getDataType().getLogicalType().asSerializableString()))
                .collect(Collectors.joining(", "));
        String connector = "'connector' = 'kafka'";
        if (!query.key().isEmpty()) {
            columns += ", PRIMARY KEY (%s) NOT ENFORCED".formatted(query.key());
            connector = "'connector' = 'upsert-kafka', 'key.format' = 'json'";
        }
        tables.executeSql("""
                CREATE TABLE output (%s)
                WITH (%s, 'value.format' = 'json', 'properties.bootstrap.servers' = '%s', 'topic' = '%4$s',
                  'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = '%4$s',
                  'properties.transaction.timeout.ms' = '600000', 'properties.batch.size' = '1000000')"""
                .formatted(columns, connector, query.broker(), query.output()));
        return result.executeInsert("output").getJobClient().orElseThrow();
    }

    /** What a lookup join with a full cache would do. The connector for files has none. */
    public static class Labels extends ScalarFunction {
        private final String folder;
        private transient Map<Long, String> labels;

        Labels(String folder) {
            this.folder = folder;
        }

        @Override
        public void open(FunctionContext context) throws IOException {
            labels = Files.readAllLines(Path.of(folder, "side.csv")).stream()
                    .map(line -> line.split(","))
                    .collect(Collectors.toMap(cells -> Long.valueOf(cells[0]), cells -> cells[1]));
        }

        public String eval(Long key) {
            return labels.get(key);
        }
    }

    public static class Counted implements ConsumerInterceptor<byte[], byte[]> {
        @Override
        public ConsumerRecords<byte[], byte[]> onConsume(ConsumerRecords<byte[], byte[]> records) {
            Task.RECORDS.add(records.count());
            return records;
        }

        @Override
        public void onCommit(Map offsets) {}

        @Override
        public void configure(Map<String, ?> settings) {}

        @Override
        public void close() {}
    }
}
