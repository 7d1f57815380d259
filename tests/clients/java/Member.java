import java.time.Duration;
import java.util.*;
import java.util.function.BiConsumer;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A consumer on a thread of its own, since a rebalance needs both members to answer. */
class Member implements ConsumerRebalanceListener {
    final Set<Integer> partitions = new HashSet<>();
    final List<Integer> revoked = new ArrayList<>();
    volatile int generation;

    private final List<ProducerRecord<String, String>> records = new ArrayList<>();
    private final Thread thread;
    private volatile boolean isStopping;

    /** The group has the topic's name. */
    Member(String topic, Map<String, ?> more) {
        this(topic, more, (consumer, member) -> consumer.subscribe(List.of(topic), member));
    }

    static Member matching(String pattern, String group, Map<String, ?> more) {
        return new Member(group, more, (it, member) -> it.subscribe(new SubscriptionPattern(pattern), member));
    }

    private Member(String group, Map<String, ?> more, BiConsumer<Consumer<?, ?>, Member> subscribe) {
        var settings = Check.settings(more);
        settings.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest"));
        thread = new Thread(() -> consume(settings, subscribe));
        thread.start();
    }

    private void consume(Map<String, Object> settings, BiConsumer<Consumer<?, ?>, Member> subscribe) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            subscribe.accept(consumer, this);
            while (!isStopping) {
                var polled = consumer.poll(Duration.ofMillis(100));
                generation = consumer.groupMetadata().generationId();
                for (var it : polled) {
                    var record = new ProducerRecord<>(
                            it.topic(), it.partition(), it.timestamp(), it.key(), it.value(), it.headers());
                    Check.change(() -> records.add(record));
                }
            }
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> given) {
        Check.change(() -> given.forEach(it -> partitions.add(it.partition())));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> taken) {
        var numbers = taken.stream().map(TopicPartition::partition).toList();
        Check.change(() -> {
            partitions.removeAll(numbers);
            revoked.addAll(numbers);
        });
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> lost) {
        throw new AssertionError("the group dropped a live member, which held " + lost);
    }

    /** This has read these since the last call, in order, and nothing else. */
    void expect(List<ProducerRecord<String, String>> expected) throws Exception {
        Check.waitFor("records", () -> records.size() >= expected.size());
        Check.change(() -> {
            records.sort(Comparator.comparing(ProducerRecord::partition));
            Check.equal(expected, records, "records");
            records.clear();
        });
    }

    void expectShareOf(List<ProducerRecord<String, String>> all) throws Exception {
        expect(all.stream().filter(it -> partitions.contains(it.partition())).toList());
    }

    /** Commits, and leaves unless the member is static. */
    void stop() throws Exception {
        isStopping = true;
        thread.join();
        expect(List.of());
    }
}
