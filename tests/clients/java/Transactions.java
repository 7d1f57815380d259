import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.serialization.*;

/** Transactions with Kafka's Java client. Each case has a topic, which also names its producer and group. */
public class Transactions {
    final String topic;
    final List<TopicPartition> partitions;

    public static void main(String[] args) throws Exception {
        Check.program("Java client", () -> {
            new Transactions().commitAndAbort();
            new Transactions().commitOffsets();
            new Transactions().fenceZombie();
            new Transactions().timeOut();
        });
    }

    Transactions() throws Exception {
        topic = "transactions-" + UUID.randomUUID();
        partitions = List.of(new TopicPartition(topic, 0), new TopicPartition(topic, 1));
        try (var admin = Admin.create(Check.settings(Map.of()))) {
            admin.createTopics(List.of(new NewTopic(topic, 2, (short) 1))).all().get();
        }
    }

    void commitAndAbort() throws Exception {
        try (var producer = producer(Map.of())) {
            begin(producer, "first");
            producer.commitTransaction();
            begin(producer, "aborted");
            producer.abortTransaction();
            begin(producer, "last");
            expect("read_uncommitted", "first", "aborted", "last");
            try (var reader = consumer("read_committed")) {
                // Two records and their markers come before the open transaction.
                Check.equal(Set.of(4L), Set.copyOf(reader.endOffsets(partitions).values()), "the stable ends");
            }
            producer.commitTransaction();
        }
        expect("read_committed", "first", "last");
    }

    void commitOffsets() throws Exception {
        try (var producer = producer(Map.of()); var member = consumer("read_committed")) {
            begin(producer, "input");
            producer.commitTransaction();
            member.subscribe(List.of(topic));
            var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
            read(member, 2).forEach(it -> offsets.put(partitions.get(it.partition()), new OffsetAndMetadata(1)));

            begin(producer, "aborted");
            producer.sendOffsetsToTransaction(offsets, member.groupMetadata());
            producer.abortTransaction();
            Check.equal(List.of(), commits(member), "commits after an abort");

            begin(producer, "output");
            producer.sendOffsetsToTransaction(offsets, member.groupMetadata());
            producer.commitTransaction();
            Check.equal(List.of(1L, 1L), commits(member), "commits");
        }
        expect("read_committed", "input", "output");
    }

    void fenceZombie() throws Exception {
        try (var zombie = producer(Map.of())) {
            begin(zombie, "zombie");
            try (var successor = producer(Map.of())) {
                Check.equal(ProducerFencedException.class, refusalOfCommit(zombie), "the zombie's refusal");
                begin(successor, "successor");
                successor.commitTransaction();
            }
        }
        expect("read_committed", "successor");
    }

    void timeOut() throws Exception {
        try (var slow = producer(Map.of("transaction.timeout.ms", 3_000));
                var other = producer(Map.of("transactional.id", topic + "-other"))) {
            begin(slow, "slow");
            begin(other, "behind");
            other.commitTransaction();
            // Readers are held up until the broker aborts the first.
            expect("read_committed", "behind");
            // Which of them depends on the version of the transaction protocol.
            var refusals = Set.of(ProducerFencedException.class, InvalidTxnStateException.class);
            var refusal = refusalOfCommit(slow);
            Check.equal(true, refusals.contains(refusal), "a late commit gets " + refusal);
        }
    }

    Producer<String, String> producer(Map<String, ?> more) {
        var settings = Check.settings(more);
        settings.putIfAbsent("transactional.id", topic);
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    /** Leaves a transaction open, in which the broker has this value in each partition. */
    void begin(Producer<String, String> producer, String value) throws Exception {
        producer.beginTransaction();
        for (var it : partitions) {
            producer.send(new ProducerRecord<>(topic, it.partition(), null, value)).get();
        }
    }

    private Consumer<String, String> consumer(String isolation) {
        var settings = Check.settings(Map.of("group.id", topic, "isolation.level", isolation));
        settings.putAll(Map.of("auto.offset.reset", "earliest", "enable.auto.commit", false));
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    private List<Long> commits(Consumer<?, ?> member) {
        var commits = member.committed(Set.copyOf(partitions)).values();
        return commits.stream().filter(Objects::nonNull).map(OffsetAndMetadata::offset).toList();
    }

    private static Class<?> refusalOfCommit(Producer<?, ?> producer) {
        try {
            producer.commitTransaction();
        } catch (KafkaException error) {
            return error.getClass();
        }
        throw new AssertionError("the commit succeeded");
    }

    /** Each partition begins with these. What must be hidden is written before the last, so it would show. */
    void expect(String isolation, String... values) {
        try (var reader = consumer(isolation)) {
            reader.assign(partitions);
            reader.seekToBeginning(partitions);
            var records = read(reader, 2 * values.length);
            for (var partition : partitions) {
                var got = records.stream().filter(it -> it.partition() == partition.partition());
                Check.equal(List.of(values), got.map(ConsumerRecord::value).toList(), isolation);
            }
        }
    }

    static <K, V> List<ConsumerRecord<K, V>> read(Consumer<K, V> consumer, int count) {
        var records = new ArrayList<ConsumerRecord<K, V>>();
        long deadline = System.nanoTime() + 90_000_000_000L;
        while (records.size() < count) {
            Check.equal(true, System.nanoTime() < deadline, count + " records in time, after " + records);
            consumer.poll(Duration.ofMillis(100)).forEach(records::add);
        }
        return records;
    }
}
