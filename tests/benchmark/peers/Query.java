import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;

/** One of Nexmark's queries, as the harness orders it. One JVM runs them all, and so stays warm as a session cluster does. */
public record Query(String broker, String input, String output, String folder, long stateBytes, String key, String sql) {
    /** In the order of their event_type. */
    static final List<String> KINDS = List.of("person", "auction", "bid");

    private static volatile Query current;

    interface Engine {
        /** Returns what stops the job. */
        AutoCloseable start(Query query) throws Exception;
    }

    /** A line of input is a query with tabs between its fields, and the next line stops it. */
    static void serve(Engine engine) {
        try (var orders = new BufferedReader(new InputStreamReader(System.in))) {
            for (String order = orders.readLine(); order != null; order = orders.readLine()) {
                String[] fields = order.split("\t");
                current = new Query(fields[0], fields[1], fields[2], fields[3], Long.parseLong(fields[4]), fields[5], fields[6]);
                try (var job = engine.start(current)) {
                    orders.readLine();
                    current = null;
                }
                System.gc();
                synchronized (Task.class) {
                    Task.RECORDS.reset();
                    System.out.println("stopped");
                }
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        System.exit(1);
    }

    /** A job that is being stopped may fail. */
    <T> T fail(Throwable failure) {
        if (current == this) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        return null;
    }

    static String schema(String struct, String time) {
        return """
                event_type INT,
                person %1$s<id BIGINT, name STRING, email STRING, credit_card STRING, city STRING, state STRING,
                  date_time %2$s, extra STRING>,
                auction %1$s<id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT,
                  date_time %2$s, expires %2$s, seller BIGINT, category BIGINT, extra STRING>,
                bid %1$s<auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, date_time %2$s, extra STRING>"""
                .formatted(struct, time);
    }
}
