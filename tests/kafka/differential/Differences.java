import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.io.IOException;
import java.nio.file.*;
import java.util.*;
import java.util.function.Predicate;

/** Where the listener differs from Kafka on purpose. The manual has the same sentences. */
final class Differences {
    record Known(String sentence, Predicate<Mismatch> matcher) {}

    static final List<Known> ALL = List.of(
            new Known("Only [some requests and versions](kafka-server-reference.md#requests-served) are served. "
                    + "There are no share groups, streams groups, access rules or quotas, and transactions are those "
                    + "of `transaction.version` 1.",
                    it -> it.request().api() == API_VERSIONS && (Mismatch.ABSENT.equals(it.ours())
                            || it.field().equals("max_version") && (Long) it.ours() < (Long) it.kafka())),
            new Known("Metadata finds a topic by its id from version 10 on. Kafka refuses that before version 12.",
                    it -> it.twist().equals(Topics.BY_ID_TOO_EARLY)),
            new Known("A topic's partition count never changes: a request for more gets `INVALID_PARTITIONS`.",
                    it -> it.request().api() == CREATE_PARTITIONS && is(it, "NONE", "INVALID_PARTITIONS")),
            new Known("A topic's `compression.type` is `uncompressed` unless it is set, so fetches do not come in "
                    + "the producer's codec. The value `producer` is refused.",
                    it -> it.field().equals("codec") && "none".equals(it.ours())
                            && !it.request().fields().all("topic").contains(Trial.OWN + "compression.type")
                            || it.field().equals("value") && is(it, "producer", "uncompressed")
                            || it.twist().equals("compression.type=producer") && is(it, "NONE", "INVALID_CONFIG")),
            new Known("Compaction does not spare the newest segment. When a partition is "
                    + "[due](kafka-server-reference.md#topic-settings), every superseded record may go, unless "
                    + "`min.compaction.lag.ms` keeps it.",
                    it -> it.twist().equals(Writes.SUPERSEDED) && it.field().equals("records")
                            && Mismatch.ABSENT.equals(it.ours())
                            && ((Fields) it.kafka()).number("offset") < Writes.SUPERSEDED_RECORDS),
            new Known("There are no fetch sessions, so clients name every partition in each fetch.",
                    it -> it.path().equals("session_id") && it.ours().equals(0L)),
            new Known("A record with no timestamp gets the broker's.",
                    it -> it.field().equals("timestamp") && it.request().api() == FETCH && is(it, -1L, "now")),
            new Known("A search for the newest timestamp never names a deleted record. Kafka's may, until the "
                    + "record's segment goes.",
                    it -> it.twist().equals(Reads.ALL_DELETED) && Long.valueOf(-1).equals(it.ours())),
            new Known("A different record under a used `partix.idempotency-key` header refuses its batch with "
                    + "`INVALID_RECORD`.",
                    it -> it.twist().equals(Writes.A_USED_KEY) && is(it, "NONE", "INVALID_RECORD")),
            new Known("The broker lists few settings of its own, and none can be altered.",
                    it -> it.request().fields().all("resource_type").contains(Settings.BROKER)
                            && (it.path().equals("results.configs") && Mismatch.ABSENT.equals(it.ours())
                                    || it.request().api() == INCREMENTAL_ALTER_CONFIGS
                                            && is(it, "NONE", "INVALID_REQUEST"))),
            new Known("Every write and commit in a transaction must have its transactional id, or it gets "
                    + "`INVALID_PRODUCER_ID_MAPPING`. Kafka checks only the first to each partition or group.",
                    it -> it.twist().equals(Transactions.ANOTHER_NAME) && it.isOfErrors()
                            && it.ours().equals("INVALID_PRODUCER_ID_MAPPING")),
            new Known("If a transaction's batch is refused and a plain batch takes its sequence, the producer may go "
                    + "on. Kafka gives its next transactional batch `OUT_OF_ORDER_SEQUENCE_NUMBER`.",
                    it -> it.twist().equals(Transactions.AFTER_A_PLAIN_BATCH)
                            && is(it, "OUT_OF_ORDER_SEQUENCE_NUMBER", "NONE")),
            new Known("There is no topic `__consumer_offsets`, so a transaction's description does not name it.",
                    it -> it.item().equals("__consumer_offsets") && Mismatch.ABSENT.equals(it.ours())),
            new Known("A join or a commit that is refused makes no group. On Kafka it may leave an empty one.",
                    it -> it.twist().equals(Commits.AFTER_A_REFUSAL) && is(it, "NONE", "GROUP_ID_NOT_FOUND")),
            new Known("The first member of a classic group is answered at once. Kafka waits 3 s for more.",
                    it -> it.path().equals("is_held_back") && is(it, true, false)),
            new Known("With `group.protocol=consumer`, a member that waits for partitions is told to come back in "
                    + "0.5 s, not 5 s.",
                    it -> it.path().equals("heartbeat_interval_ms") && is(it, 5000L, 500L)
                            && it.request().fields().get("subscribed_topic_names") != null),
            new Known("A subscription's pattern cannot have `\\Q`, `\\p` or octal escapes.",
                    it -> it.twist().equals(ConsumerGroups.A_RARE_ESCAPE)
                            && is(it, "NONE", "INVALID_REGULAR_EXPRESSION")),
            new Known("A group's members all use one `group.protocol`. A classic member that comes second gets "
                    + "`INCONSISTENT_GROUP_PROTOCOL`, and a newer one `INVALID_REQUEST`.",
                    it -> it.twist().equals(ConsumerGroups.A_CLASSIC_MEMBER)
                            && is(it, "MEMBER_ID_REQUIRED", "INCONSISTENT_GROUP_PROTOCOL")
                            || it.twist().equals(ClassicGroups.A_NEWER_MEMBER) && is(it, "NONE", "INVALID_REQUEST")));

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
