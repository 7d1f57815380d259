import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.io.IOException;
import java.nio.file.*;
import java.util.*;
import java.util.function.Predicate;

/** Where the listener differs from Kafka on purpose. The manual has the same sentences. */
final class Differences {
    record Known(String sentence, Predicate<Mismatch> matcher) {}

    static final List<Known> ALL = List.of(
            new Known("A topic's partition count never changes: a request for more gets `INVALID_PARTITIONS`.",
                    it -> it.request().api() == CREATE_PARTITIONS && is(it, "NONE", "INVALID_PARTITIONS")),
            new Known("Fetches are not compressed, and `compression.type` reads `uncompressed`.",
                    it -> it.field().equals("codec") && "none".equals(it.ours())
                            || it.field().equals("value") && is(it, "producer", "uncompressed")),
            new Known("There are no fetch sessions, so clients name every partition in each fetch.",
                    it -> it.path().equals("session_id") && it.ours().equals(0L)),
            new Known("A record with no timestamp gets the broker's.",
                    it -> it.field().equals("timestamp") && it.request().api() == FETCH && is(it, -1L, "now")),
            new Known("The broker lists few settings of its own.",
                    it -> it.request().fields().all("resource_type").contains(Settings.BROKER)
                            && it.path().equals("results.configs") && Mismatch.ABSENT.equals(it.ours())),
            new Known("There is no topic `__consumer_offsets`, so a transaction's description does not name it.",
                    it -> it.item().equals("__consumer_offsets") && Mismatch.ABSENT.equals(it.ours())),
            new Known("With `group.protocol=consumer`, members send a heartbeat every 500 ms, not every 5 s.",
                    it -> it.path().equals("heartbeat_interval_ms") && is(it, 5000L, 500L)),
            new Known("A group's members all use one `group.protocol`. "
                    + "A member that comes with the other gets `INCONSISTENT_GROUP_PROTOCOL`.",
                    it -> it.twist().equals(ConsumerGroups.A_CLASSIC_MEMBER)
                            && is(it, "MEMBER_ID_REQUIRED", "INCONSISTENT_GROUP_PROTOCOL")));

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
        var fault = "The bullets under \"%s\" in %s must be:\n- ".formatted(HEADING, MANUAL);
        return bullets.equals(sentences) ? List.of() : List.of(fault + String.join("\n- ", sentences));
    }

    static List<String> stale(Set<Known> met) {
        var unmet = ALL.stream().filter(it -> !met.contains(it));
        return unmet.map(it -> "No seed met this difference: " + it.sentence).toList();
    }
}
