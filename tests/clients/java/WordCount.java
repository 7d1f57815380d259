import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;

/** Counts words with Kafka Streams, then again with its local state gone. Argument: a folder for state. */
public class WordCount {
    static final TopicPartition COUNTS = new TopicPartition("counts", 0);

    public static void main(String[] args) throws Exception {
        Check.program("Kafka Streams", () -> {
            try (var admin = Admin.create(Check.settings(Map.of()))) {
                var topics = List.of(new NewTopic("lines", 2, (short) 1), new NewTopic("counts", 1, (short) 1));
                admin.createTopics(topics).all().get();
            }
            var totals = new HashMap<>(Map.of("to", 2L, "be", 2L, "or", 1L, "not", 1L));
            count(args[0] + "/first", List.of("to be or", "not to be"), totals);
            // These totals need the changelog to be read back, and no line to be counted twice.
            totals.putAll(Map.of("be", 4L, "or", 2L, "it", 1L));
            count(args[0] + "/second", List.of("be or", "be it"), totals);
        });
    }

    static Topology topology() {
        var builder = new StreamsBuilder();
        builder.stream("lines", Consumed.with(Serdes.String(), Serdes.String()))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count()
                .toStream()
                .to("counts", Produced.with(Serdes.String(), Serdes.Long()));
        return builder.build();
    }

    static void count(String state, List<String> lines, Map<String, Long> expected) throws Exception {
        Clients.send(Map.of(), lines.stream().map(it -> new ProducerRecord<>("lines", it, it)).toList());
        // By default, counts are held back until a commit, which comes every 30 s.
        var settings = Map.of("application.id", "word-count", "state.dir", state, "commit.interval.ms", 200);
        var streams = new KafkaStreams(topology(), new StreamsConfig(Check.settings(settings)));
        streams.start();
        var reader = Check.settings(Map.of("auto.offset.reset", "earliest"));
        try (var counts = new KafkaConsumer<>(reader, new StringDeserializer(), new LongDeserializer())) {
            counts.assign(List.of(COUNTS));
            var latest = new HashMap<String, Long>();
            long deadline = System.nanoTime() + 90_000_000_000L;
            while (!latest.equals(expected) && System.nanoTime() < deadline) {
                counts.poll(Duration.ofSeconds(1)).forEach(it -> latest.put(it.key(), it.value()));
            }
            Check.equal(expected, latest, "the counts");
            // Without leaving, it would hold up the next instance for a session timeout.
            streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
            Check.equal(KafkaStreams.State.NOT_RUNNING, streams.state(), "the state after closing");
            Check.equal(counts.position(COUNTS), counts.endOffsets(List.of(COUNTS)).get(COUNTS), "the end");
        }
    }
}
