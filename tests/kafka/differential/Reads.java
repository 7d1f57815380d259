import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;

/** Steps that read a topic's log, or cut it. */
final class Reads {
    static final String ALL_DELETED = "the newest timestamp, when all records are deleted";
    static final int TOO_FEW_BYTES = 1;
    private static final int PLENTY_OF_BYTES = 50 << 20;
    private static final long LATEST = -1, EARLIEST = -2, NEWEST_TIMESTAMP = -3;
    private static final long EARLIEST_LOCAL = -4, LATEST_TIERED = -5;

    private final Trial trial;
    private final Topics.Topic topic;
    private boolean hasNewestRecord;

    /** Where the broker's clock stamps records, which of them has the newest time is a matter of chance. */
    Reads(Trial trial, Topics.Topic topic, boolean hasOwnTimes) {
        this.trial = trial;
        this.topic = topic;
        this.hasNewestRecord = hasOwnTimes;
    }

    void any() {
        trial.doOneOf(this::fetch, this::fetch, this::fetch, this::listOffsets, this::listOffsets, this::endOfEpoch);
    }

    /** Each partition from its start, at both isolation levels. */
    void everything() {
        for (int partition = 0; partition < topic.partitions(); partition++) {
            var start = trial.ask(LIST_OFFSETS, listing(topic, partition, EARLIEST, -1)).all("offset").get(0);
            for (int isolation : List.of(0, 1)) {
                trial.ask(FETCH, fetching(topic, wanted(partition, start), isolation, -1));
            }
        }
    }

    /** The listener compacts after it has answered, and is to keep one record. */
    void fetchOnceCompacted() {
        var request = new Request(FETCH, trial.version(FETCH), fetching(topic, wanted(0, 0), 0, -1));
        trial.step(request,
                side -> Side.poll(() -> side.ask(request), it -> side.broker.isKafka() || it.all("key").size() <= 1));
    }

    void newestOfDeleted() {
        if (trial.ask(DELETE_RECORDS, deletion(topic, 0, LATEST)).isOk()) {
            trial.twist(ALL_DELETED, 1);
            trial.ask(LIST_OFFSETS, 7, listing(topic, 0, NEWEST_TIMESTAMP, -1));
        }
    }

    private Topics.Topic anyTopic() {
        return trial.twist("a missing topic", 30) ? Topics.missing() : topic;
    }

    private int anyPartition() {
        return trial.twist("a missing partition", 30) ? topic.partitions() : trial.below(topic.partitions());
    }

    private int anyLeaderEpoch() {
        return trial.twist("a later leader epoch", 30) ? 1 : trial.oneOf(-1, 0);
    }

    private static Fields wanted(int partition, Object offset) {
        return Fields.of("partition", partition, "fetch_offset", offset, "partition_max_bytes", PLENTY_OF_BYTES,
                "current_leader_epoch", -1, "last_fetched_epoch", -1, "log_start_offset", -1);
    }

    private void fetch() {
        var wanted = wanted(anyPartition(), trial.oneOf(0, trial.below(5), trial.below(15) - 1));
        wanted.with("current_leader_epoch", anyLeaderEpoch());
        if (trial.twist("too few bytes")) wanted.with("partition_max_bytes", TOO_FEW_BYTES);
        trial.ask(FETCH, fetching(anyTopic(), wanted, trial.below(2), trial.twist("a new session", 60) ? 0 : -1));
    }

    private static Fields fetching(Topics.Topic from, Fields wanted, int isolation, int sessionEpoch) {
        var topics = List.of(Fields.of("topic", from.name(), "topic_id", from.id(), "partitions", List.of(wanted)));
        return Fields.of("isolation_level", isolation, "topics", topics,
                "replica_id", -1, "max_wait_ms", 0, "min_bytes", 0, "max_bytes", PLENTY_OF_BYTES,
                "session_id", 0, "session_epoch", sessionEpoch, "forgotten_topics_data", List.of(), "rack_id", "");
    }

    private Fields listing(Topics.Topic of, int partition, long time, int leaderEpoch) {
        var wanted = Fields.of("partition_index", partition, "timestamp", time, "current_leader_epoch", leaderEpoch);
        return Fields.of("isolation_level", trial.below(2), "replica_id", -1, "timeout_ms", 30_000,
                "topics", List.of(Fields.of("name", of.name(), "partitions", List.of(wanted))));
    }

    private void listOffsets() {
        long time =
                trial.oneOf(LATEST, LATEST, EARLIEST, 0L, Batch.anyTime(trial), Batch.anyTime(trial), Long.MAX_VALUE);
        if (hasNewestRecord && trial.twist("the newest timestamp", 8)) time = NEWEST_TIMESTAMP;
        if (trial.twist("of tiered storage", 30)) time = trial.oneOf(EARLIEST_LOCAL, LATEST_TIERED);
        trial.ask(LIST_OFFSETS, listing(anyTopic(), anyPartition(), time, anyLeaderEpoch()));
    }

    private void endOfEpoch() {
        int epoch = trial.twist("another epoch", 5) ? trial.oneOf(-1, 1) : 0;
        var wanted =
                Fields.of("partition", anyPartition(), "leader_epoch", epoch, "current_leader_epoch", anyLeaderEpoch());
        trial.ask(OFFSET_FOR_LEADER_EPOCH, Fields.of("replica_id", -1,
                "topics", List.of(Fields.of("topic", anyTopic().name(), "partitions", List.of(wanted)))));
    }

    void deleteRecords() {
        // Kafka may go on naming a deleted record as the newest. `newestOfDeleted` shows that.
        hasNewestRecord = false;
        int offset = trial.twist("a negative offset") ? -2 : trial.oneOf(-1, 1000, trial.below(4), trial.below(8));
        trial.ask(DELETE_RECORDS, deletion(anyTopic(), anyPartition(), offset));
    }

    private static Fields deletion(Topics.Topic from, int partition, long below) {
        var wanted = List.of(Fields.of("partition_index", partition, "offset", below));
        return Fields.of("timeout_ms", 30_000, "topics", List.of(Fields.of("name", from.name(), "partitions", wanted)));
    }

    void describeProducers() {
        var wanted = Fields.of("name", anyTopic().name(), "partition_indexes", List.of(anyPartition()));
        trial.ask(DESCRIBE_PRODUCERS, Fields.of("topics", List.of(wanted)));
    }
}
