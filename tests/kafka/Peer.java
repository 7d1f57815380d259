import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's own client, for the tests to compare against. Arguments: SERVERS COMMAND NAME [NUMBER]. */
public class Peer {
    static final Properties settings = new Properties();

    public static void main(String[] args) throws Exception {
        settings.put("bootstrap.servers", args[0]);
        switch (args[1]) {
            case "write" -> write(args[2]);
            case "read" -> read(args[2], Integer.parseInt(args[3]));
            case "dump" -> dump(args[2]);
            case "offsets" -> offsets(args[2]);
            case "transact" -> transact(args[2]);
            case "compress" -> compress(args[2]);
            case "truncate" -> truncate(args[2], Long.parseLong(args[3]));
            default -> throw new IllegalArgumentException(args[1]);
        }
    }

    static KafkaProducer<String, String> producer() {
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    /** The same records as `sample` in interop.rs. */
    static void write(String topic) {
        try (var producer = producer()) {
            for (int n = 0; n < 1000; n++) {
                var record = new ProducerRecord<>(topic, "key-" + n, n % 10 == 0 ? null : "value-" + n);
                record.headers().add("h", ("first-" + n).getBytes(StandardCharsets.UTF_8));
                record.headers().add("h", new byte[0]);
                producer.send(record);
            }
        }
    }

    static KafkaConsumer<String, String> fromStart(String topic) {
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        var partitions = consumer.partitionsFor(topic).stream()
                .map(info -> new TopicPartition(topic, info.partition())).toList();
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        return consumer;
    }

    static void read(String topic, int count) {
        try (var consumer = fromStart(topic)) {
            for (int polls = 0; count > 0 && polls < 60; polls++) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var line = new StringBuilder(record.partition() + " " + record.key() + " " + record.value());
                    record.headers().forEach(header ->
                            line.append(" " + header.key() + "=" + new String(header.value(), StandardCharsets.UTF_8)));
                    System.out.println(line);
                    count--;
                }
            }
        }
    }

    /** Prints each committed record's timestamp, key, idempotency key or that of its request, and value. */
    static void dump(String topic) {
        // The very ends: a transaction that is still open may have committed records behind it.
        Map<TopicPartition, Long> ends;
        try (var consumer = fromStart(topic)) {
            ends = consumer.endOffsets(consumer.assignment());
        }
        settings.put("isolation.level", "read_committed");
        var lines = new StringBuilder();
        try (var consumer = fromStart(topic)) {
            while (ends.entrySet().stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue())) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var request = "";
                    for (var header : record.headers()) {
                        if (List.of("partix.idempotency-key", "partix.request").contains(header.key())) {
                            request = new String(header.value(), StandardCharsets.UTF_8);
                        }
                    }
                    lines.append(record.timestamp() + " " + record.key() + " " + request + " " + record.value() + "\n");
                }
            }
        }
        System.out.print(lines);
    }

    static void offsets(String group) throws Exception {
        try (var admin = Admin.create(settings)) {
            admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get()
                    .forEach((at, saved) -> System.out.println(at.topic() + " " + at.partition() + " " + saved.offset()));
        }
    }

    /** Leaves "kept" at offsets 0, 4 and 6. The rest, up to 10, are aborted records and markers. */
    static void transact(String topic) throws Exception {
        settings.put("transactional.id", topic);
        try (var producer = producer()) {
            producer.initTransactions();
            for (var value : List.of("kept", "aborted", "kept", "kept", "aborted")) {
                producer.beginTransaction();
                producer.send(new ProducerRecord<>(topic, 0, null, value)).get();
                if (value.equals("kept")) {
                    producer.commitTransaction();
                } else {
                    producer.abortTransaction();
                }
            }
        }
    }

    static void compress(String topic) throws Exception {
        for (var codec : List.of("gzip", "snappy", "lz4", "zstd")) {
            settings.put("compression.type", codec);
            try (var producer = producer()) {
                producer.send(new ProducerRecord<>(topic, 0, null, codec.repeat(100))).get();
            }
        }
    }

    static void truncate(String topic, long before) throws Exception {
        try (var admin = Admin.create(settings)) {
            admin.deleteRecords(Map.of(new TopicPartition(topic, 0), RecordsToDelete.beforeOffset(before))).all().get();
        }
    }
}
