import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;

/** Prints the partition that Kafka's own producer chooses for each line of a file: Partitions.java FILE COUNT. */
class Partitions {
    public static void main(String[] arguments) throws Exception {
        for (String key : Files.readAllLines(Path.of(arguments[0]))) {
            byte[] bytes = key.getBytes(StandardCharsets.UTF_8);
            System.out.println(BuiltInPartitioner.partitionForKey(bytes, Integer.parseInt(arguments[1])));
        }
    }
}
