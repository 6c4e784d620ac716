import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.rest.RESTCatalog;

/** Iceberg's Java library, which unlike pyiceberg applies equality deletes. Takes a sink's settings, and a verb. */
public class Client {
    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        JsonNode sink = JSON.readTree(arguments[0]).get("iceberg");
        var properties = new HashMap<>(JSON.convertValue(sink.get("properties"), new TypeReference<Map<String, String>>() {}));
        properties.put("uri", sink.get("catalog").asText());
        properties.put("rest-metrics-reporting-enabled", "false");
        var catalog = new RESTCatalog();
        catalog.setConf(new Configuration());
        catalog.initialize("test", properties);
        Table table = catalog.loadTable(TableIdentifier.parse(sink.get("table").asText()));
        switch (arguments[1]) {
            case "rows" -> printRows(table);
            case "maintain" -> maintain(table);
            default -> throw new IllegalArgumentException(arguments[1]);
        }
        System.exit(0);
    }

    static void printRows(Table table) throws Exception {
        try (var records = IcebergGenerics.read(table).build()) {
            for (Record record : records) {
                var row = new LinkedHashMap<String, Object>();
                for (var column : table.schema().columns()) {
                    Object value = record.getField(column.name());
                    row.put(column.name(), value == null || value instanceof Number ? value : value.toString());
                }
                System.out.println(JSON.writeValueAsString(row));
            }
        }
    }

    /** What a compaction does to the metadata: it replaces a data file, rewrites manifests, and expires snapshots. */
    static void maintain(Table table) throws Exception {
        DataFile old;
        try (var tasks = table.newScan().includeColumnStats().planFiles()) {
            old = tasks.iterator().next().file().copy();
        }
        String copy = table.location() + "/data/compacted-" + UUID.randomUUID() + ".parquet";
        try (var from = table.io().newInputFile(old.location()).newStream(); var to = table.io().newOutputFile(copy).create()) {
            from.transferTo(to);
        }
        table.newRewrite()
                .validateFromSnapshot(table.currentSnapshot().snapshotId())
                .dataSequenceNumber(old.dataSequenceNumber())
                .deleteFile(old)
                .addFile(DataFiles.builder(table.specs().get(old.specId())).copy(old).withPath(copy).build())
                .commit();
        table.rewriteManifests().clusterBy(file -> 0).commit();
        table.expireSnapshots().expireOlderThan(System.currentTimeMillis()).retainLast(30).commit();
    }
}
