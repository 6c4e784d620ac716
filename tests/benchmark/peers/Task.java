import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;

/** What the harness asks of a peer, and what the peers share. */
public record Task(String workload, String broker, String input, String output, String folder, String certificate)
        implements Serializable {
    static final int CORES = Runtime.getRuntime().availableProcessors();
    static final LongAdder RECORDS = new LongAdder();
    private static final JsonFactory JSON = new JsonFactory();

    static Task of(String[] arguments) {
        return new Task(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
    }

    /** The properties of every Kafka client, each with this prefix. */
    HashMap<String, String> kafka(String prefix) {
        var properties = new HashMap<String, String>();
        properties.put(prefix + "bootstrap.servers", broker);
        if (!certificate.isEmpty()) {
            properties.put(prefix + "security.protocol", "SSL");
            properties.put(prefix + "ssl.truststore.type", "PEM");
            properties.put(prefix + "ssl.truststore.location", certificate);
        }
        return properties;
    }

    boolean measuresLatency() {
        return workload.equals("latency");
    }

    long intervalMs() {
        return measuresLatency() ? 100 : 1000;
    }

    /** The harness follows a job by these lines. */
    static synchronized void report(long moreRecords) {
        RECORDS.add(moreRecords);
        System.out.println("records " + RECORDS.sum());
    }

    HashMap<String, String> campaigns() throws IOException {
        var campaigns = new HashMap<String, String>();
        for (String line : Files.readAllLines(Path.of(folder, "ads.csv"))) {
            campaigns.put(line.split(",")[0], line.split(",")[1]);
        }
        return campaigns;
    }

    /** Reads the named strings of a flat object, and makes no others. */
    static String[] fields(byte[] event, List<String> names) throws IOException {
        var values = new String[names.size()];
        try (JsonParser parser = JSON.createParser(event)) {
            parser.nextToken();
            for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
                int index = names.indexOf(name);
                parser.nextToken();
                if (index >= 0) {
                    values[index] = parser.getText();
                }
            }
        }
        return values;
    }

    static byte[] row(String key, long n) {
        return ("{\"key\":\"" + key + "\",\"n\":" + n + "}").getBytes(StandardCharsets.UTF_8);
    }
}
