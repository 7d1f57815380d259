import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.io.IOException;
import java.nio.file.*;
import java.util.*;
import java.util.function.Predicate;

/** Where the listener differs from Kafka on purpose. The manual has the same sentences. */
final class Differences {
    record Known(String sentence, Predicate<Mismatch> matcher) {}

    static final List<Known> ALL = List.of(
            new Known("A topic's partition count never changes: a request for more partitions gets `INVALID_PARTITIONS`.",
                    it -> it.request().api() == CREATE_PARTITIONS && is(it, "NONE", "INVALID_PARTITIONS")),
            new Known("Fetches are not compressed, and `compression.type` reads `uncompressed`.",
                    it -> it.field().equals("codec") && it.ours().equals("none")
                            || it.item().equals("compression.type") && is(it, "producer", "uncompressed")),
            new Known("There are no fetch sessions, so clients name every partition in each fetch.",
                    it -> it.path().equals("session_id") && it.ours().equals(0L)),
            new Known("A member of a group with `group.protocol=consumer` is told to send a heartbeat every 500 ms, not every 5 s.",
                    it -> it.path().equals("heartbeat_interval_ms") && is(it, 5000L, 500L)),
            new Known("The broker lists few settings of its own.",
                    it -> it.request().fields().all("resource_type").contains(Settings.BROKER)
                            && it.path().equals("results.configs") && Mismatch.ABSENT.equals(it.ours())));

    private static final Path MANUAL = Path.of("docs/kafka-server.md");
    private static final String HEADING = "## Differences from Kafka";

    private static boolean is(Mismatch mismatch, Object kafka, Object ours) {
        return kafka.equals(mismatch.kafka()) && ours.equals(mismatch.ours());
    }

    static List<String> faultsOfTheManual() throws IOException {
        var lines = Files.readString(MANUAL).replaceAll("\\R  +", " ").lines();
        var section = lines.dropWhile(it -> !it.equals(HEADING)).skip(1).takeWhile(it -> !it.startsWith("#"));
        var bullets = section.filter(it -> it.startsWith("- ")).map(it -> it.substring(2)).toList();
        var sentences = ALL.stream().map(Known::sentence).toList();
        return bullets.equals(sentences) ? List.of() : List.of(
                "The bullets under \"%s\" in %s must be:\n- %s".formatted(HEADING, MANUAL, String.join("\n- ", sentences)));
    }

    static List<String> stale(Set<Known> met) {
        return ALL.stream().filter(it -> !met.contains(it)).map(it -> "No seed met this difference: " + it.sentence).toList();
    }
}
