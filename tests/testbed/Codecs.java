import java.util.Map;

import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes 5,000 numbers in each codec with Kafka's own producer, which frames them its way: Codecs.java BROKER TOPIC. */
class Codecs {
    public static void main(String[] arguments) {
        int id = 0;
        for (String codec : new String[] {"gzip", "snappy", "lz4", "zstd"}) {
            Map<String, Object> settings =
                Map.of("bootstrap.servers", arguments[0], "compression.type", codec, "batch.size", 500_000, "linger.ms", 500);
            try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
                for (int count = 0; count < 5_000; count++) {
                    producer.send(new ProducerRecord<>(arguments[1], "{\"id\": " + id++ + "}"));
                }
            }
        }
    }
}
