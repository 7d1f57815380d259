import java.util.*;
import java.util.concurrent.Semaphore;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;

/**
 * Kills a word count in the middle of a transaction, starts it again, and reads each count once.
 * Arguments: a folder for state, and the processing guarantee. With at_least_once it must fail.
 */
public record ExactlyOnce(String state, String guarantee, String name) {
    /** The process that is to be killed hangs on this word, once it has sent the count. */
    static final String FATAL = "question";

    public static void main(String[] args) throws Exception {
        var test = new ExactlyOnce(args[0], args[1], "exactly-once-" + UUID.randomUUID());
        Check.program("Kafka Streams", test::run);
    }

    static class Victim {
        public static void main(String[] args) throws Exception {
            new ExactlyOnce(args[0], args[1], args[2]).start(new Semaphore(0)::acquireUninterruptibly);
            // It must not outlive a test that fails.
            System.in.read();
            Runtime.getRuntime().halt(1);
        }
    }

    void run() throws Exception {
        try (var admin = Admin.create(Check.settings(Map.of()))) {
            var topics = Stream.of("-lines", "-counts").map(it -> new NewTopic(name + it, 1, (short) 1));
            admin.createTopics(topics.toList()).all().get();
        }
        var lines = List.of("to be or not to be", "that is the " + FATAL + " to be", "the " + FATAL + " is that");
        var victim = new ProcessBuilder("java", Victim.class.getName(), state, guarantee, name)
                .redirectOutput(ProcessBuilder.Redirect.INHERIT)
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .start();
        try (var committed = reader("-counts", "read_committed");
                var changes = reader("-totals-changelog", "read_uncommitted")) {
            send(lines.get(0));
            var counts = Transactions.read(committed, 6);
            send(lines.get(1));
            // So the count that must be undone is stored. It is the tenth word's.
            Check.equal(FATAL, Transactions.read(changes, 10).get(9).key(), "the last change");
            victim.destroyForcibly();
            Check.equal(128 + 9, victim.waitFor(), "the killed process's status");

            send(lines.get(2));
            var streams = start(() -> {});
            var expected = countsOf(lines);
            counts.addAll(Transactions.read(committed, expected.size() - counts.size()));
            streams.close();
            Check.equal(expected, counts.stream().map(it -> KeyValue.pair(it.key(), it.value())).toList(), "the counts");
        }
    }

    static List<KeyValue<String, Long>> countsOf(List<String> lines) {
        var totals = new HashMap<String, Long>();
        var words = Stream.of(String.join(" ", lines).split(" "));
        return words.map(word -> KeyValue.pair(word, totals.merge(word, 1L, Long::sum))).toList();
    }

    KafkaStreams start(Runnable onFatalWord) {
        var builder = new StreamsBuilder();
        var counts = builder.stream(name + "-lines", Consumed.with(Serdes.String(), Serdes.String()))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count(Materialized.as("totals"))
                .toStream();
        counts.to(name + "-counts", Produced.with(Serdes.String(), Serdes.Long()));
        counts.filter((word, count) -> word.equals(FATAL)).foreach((word, count) -> onFatalWord.run());

        var settings = Check.settings(Map.of("application.id", name, "state.dir", state));
        settings.put("processing.guarantee", guarantee);
        // Without a cache every count is sent, and at once.
        settings.put("statestore.cache.max.bytes", 0);
        // A static member's successor does not wait for the session to time out.
        settings.put("group.instance.id", "counter");
        var streams = new KafkaStreams(builder.build(), new StreamsConfig(settings));
        streams.start();
        return streams;
    }

    void send(String line) throws Exception {
        Clients.send(Map.of(), List.of(new ProducerRecord<>(name + "-lines", line)));
    }

    Consumer<String, Long> reader(String suffix, String isolation) {
        var settings = Check.settings(Map.of("isolation.level", isolation, "auto.offset.reset", "earliest"));
        // Streams makes the changelog, with settings of its own.
        settings.put("allow.auto.create.topics", false);
        var reader = new KafkaConsumer<>(settings, new StringDeserializer(), new LongDeserializer());
        reader.assign(List.of(new TopicPartition(name + suffix, 0)));
        return reader;
    }
}
