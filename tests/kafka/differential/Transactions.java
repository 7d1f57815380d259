import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import java.util.function.Supplier;

/** Transactional producers write, commit offsets, end, and are fenced, while others read. */
final class Transactions {
    static final String ANOTHER_NAME = "another transactional id than before";
    static final String AFTER_A_PLAIN_BATCH = "after a batch outside the transaction";

    /** No transaction times out within a seed. */
    private static final int TIMEOUT = 600_000;

    private final Trial trial;
    private final Topics.Topic topic;
    private final Commits commits;
    private final String name;
    private final Set<Integer> added = new HashSet<>();
    private final Set<Integer> written = new HashSet<>();
    private final Set<Integer> lastWrittenOutside = new HashSet<>();
    private final Map<Integer, Integer> sequences = new HashMap<>();
    private boolean hasAddedGroup;
    private boolean hasCommitted;
    private Object id = -1L;
    private long epoch = -1;

    private Transactions(Trial trial, Topics.Topic topic, Commits commits, String name) {
        this.trial = trial;
        this.topic = topic;
        this.commits = commits;
        this.name = name;
        init(identity().with("transaction_timeout_ms", TIMEOUT));
    }

    static void run(Trial trial) {
        var topic = Topics.made(trial, "a", 2, List.of());
        // Markers have the broker's time.
        var reads = new Reads(trial, topic, false);
        var commits = new Commits(trial, topic);
        var producers = trial.several(2, n -> new Transactions(trial, topic, commits, Trial.OWN + "writer-" + n));
        for (int n = 0; n < 60; n++) {
            var it = trial.pick(producers);
            if (trial.oneIn(20)) it.initAgain();
            else if (trial.oneIn(15)) trial.ask(PRODUCE, Writes.production(topic, trial.below(2), new Batch(trial)));
            else if (trial.oneIn(30)) commits.commit(Commits.outsider());
            else if (trial.oneIn(60)) trial.doOneOf(reads::deleteRecords, commits::manage);
            else if (trial.oneIn(2)) trial.doOneOf(it::write, it::write, it::write, it::commitOffsets, it::end);
            else trial.doOneOf(reads::any, reads::any, reads::describeProducers, commits::fetch,
                    it::describe, it::list);
        }
        reads.everything();
        for (var it : producers) {
            trial.ask(END_TXN, it.endVersion(), it.identity().with("committed", trial.oneIn(2)));
        }
        reads.everything();
        commits.fetch();
    }

    /** One transaction, in which a group's member commits. `member` is who it says it is. */
    static void commitAs(Trial trial, Topics.Topic topic, Commits commits, Supplier<Fields> member) {
        var it = new Transactions(trial, topic, commits, Trial.OWN + "writer");
        trial.ask(ADD_OFFSETS_TO_TXN, it.identity().with("group_id", commits.group));
        var request = commits.commitment(member.get());
        request.values.putAll(it.identity().values);
        trial.ask(TXN_OFFSET_COMMIT, trial.version(TXN_OFFSET_COMMIT, 0, 4), request);
        trial.ask(END_TXN, it.endVersion(), it.identity().with("committed", true));
        commits.fetch();
    }

    private Fields identity() {
        return Fields.of("transactional_id", name, "producer_id", id, "producer_epoch", epoch);
    }

    private Fields anyIdentity() {
        var identity = identity();
        if (epoch > 0 && trial.twist("a stale epoch", 10)) identity.with("producer_epoch", epoch - 1);
        if (trial.twist("a later epoch", 30)) identity.with("producer_epoch", epoch + 1);
        if (trial.twist("a wrong producer id", 30)) identity.with("producer_id", Ids.Kind.PRODUCER.unknown);
        if (trial.twist("an unknown transactional id", 30)) identity.with("transactional_id", Trial.OWN + "unknown");
        return identity;
    }

    private void initAgain() {
        var request = identity().with("producer_id", -1L, "producer_epoch", -1, "transaction_timeout_ms", TIMEOUT);
        if (trial.twist("a bad timeout", 8)) request.with("transaction_timeout_ms", trial.oneOf(0, -1, 900_001));
        if (trial.twist("an empty transactional id")) request.with("transactional_id", "");
        if (trial.twist("an id without an epoch")) request.with("producer_id", id);
        if (trial.twist("its own epoch", 3)) request.with("producer_id", id, "producer_epoch", epoch);
        if (epoch > 0 && trial.twist("a stale epoch", 4)) request.with("producer_id", id, "producer_epoch", epoch - 1);
        if (trial.twist("a wrong producer id")) {
            request.with("producer_id", Ids.Kind.PRODUCER.unknown, "producer_epoch", epoch);
        }
        init(request);
    }

    private void init(Fields request) {
        var answer = trial.ask(INIT_PRODUCER_ID, request);
        if (answer.isOk()) {
            if (answer.number("producer_epoch") != epoch) sequences.clear();
            id = answer.get("producer_id");
            epoch = answer.number("producer_epoch");
            forgetTransaction();
        }
    }

    private void forgetTransaction() {
        added.clear();
        written.clear();
        hasAddedGroup = false;
        hasCommitted = false;
    }

    private void add(int partition) {
        var partitions = trial.twist("a missing partition") ? List.of(partition, 2) : List.of(partition);
        var topics = new ArrayList<>(List.of(Fields.of("name", topic.name(), "partitions", partitions)));
        if (trial.twist("a missing topic", 30)) {
            topics.add(Fields.of("name", Topics.missing().name(), "partitions", List.of(0)));
        }
        var request = new Fields();
        var fields = anyIdentity().with("topics", topics);
        fields.values.forEach((field, value) -> request.with("v3_and_below_" + field, value));
        // Later versions are for brokers.
        if (trial.ask(ADD_PARTITIONS_TO_TXN, trial.version(ADD_PARTITIONS_TO_TXN, 0, 3), request).isOk()) {
            added.add(partition);
        }
    }

    private void write() {
        int partition = trial.below(2);
        if (!added.contains(partition) && !trial.oneIn(10)) add(partition);
        if (!added.contains(partition)) trial.twist("not added", 1);
        var batch = new Batch(trial).from(id, epoch, sequences.getOrDefault(partition, 0));
        batch.isTransactional = !trial.twist("not transactional");
        if (epoch > 0 && trial.twist("a stale epoch", 10)) batch.epoch--;
        if (trial.twist("a gap", 30)) batch.sequence++;
        var request = Writes.production(topic, partition, batch);
        request.with("transactional_id",
                trial.twist("no transactional id", 40) ? null : anyName(written.contains(partition)));
        // Later versions add the partition themselves.
        int version = trial.version(PRODUCE, 0, 11);
        if (lastWrittenOutside.contains(partition)) trial.label(AFTER_A_PLAIN_BATCH);
        if (trial.ask(PRODUCE, version, request).isOk()) {
            written.add(partition);
            if (batch.isTransactional) lastWrittenOutside.remove(partition);
            else lastWrittenOutside.add(partition);
            sequences.put(partition, batch.sequence + batch.records.size());
            if (trial.twist("sent again", 10)) trial.ask(PRODUCE, version, request);
        }
    }

    private void commitOffsets() {
        if (!hasAddedGroup && !trial.oneIn(10)) {
            hasAddedGroup = trial.ask(ADD_OFFSETS_TO_TXN, anyIdentity().with("group_id", commits.group)).isOk();
        }
        if (!hasAddedGroup) trial.twist("not added", 1);
        var request = commits.commitment(Commits.outsider());
        request.values.putAll(anyIdentity().values);
        request.with("transactional_id", anyName(hasCommitted));
        if (trial.twist("an unknown member")) request.with("member_id", "stranger", "generation_id_or_member_epoch", 1);
        hasCommitted |= trial.ask(TXN_OFFSET_COMMIT, trial.version(TXN_OFFSET_COMMIT, 0, 4), request).isOk();
    }

    /** Kafka looks at it only in a transaction's first write to each place. */
    private String anyName(boolean hasWritten) {
        return hasWritten && trial.twist(ANOTHER_NAME, 40) ? Trial.OWN + "unknown" : name;
    }

    /** Later versions raise the epoch with each transaction. */
    private int endVersion() {
        return trial.version(END_TXN, 0, 4);
    }

    private void end() {
        if (trial.ask(END_TXN, endVersion(), anyIdentity().with("committed", trial.oneIn(2))).isOk()) {
            forgetTransaction();
        }
    }

    private void describe() {
        var other = trial.twist("an empty transactional id") ? "" : Trial.OWN + "unknown";
        trial.ask(DESCRIBE_TRANSACTIONS, Fields.of("transactional_ids", List.of(name, other)));
    }

    private void list() {
        var states = trial.noneOrOneOf("Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "Lost");
        trial.ask(LIST_TRANSACTIONS, Fields.of("state_filters", states,
                "producer_id_filters", trial.oneIn(3) ? List.of(id) : List.of(),
                "duration_filter", trial.twist("running for an hour") ? 3_600_000 : -1,
                "transactional_id_pattern", trial.twist("a pattern", 8) ? trial.oneOf(".*-0", "writer", "(") : null));
    }
}
