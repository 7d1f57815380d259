import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import java.util.function.Consumer;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.internal.SimpleRecord;

/** Plain records, good and bad, are written to a topic with one setting, and read back. */
final class Writes {
    static final String A_USED_KEY = "a different record under a used idempotency key";
    static final String SUPERSEDED = "superseded records";
    static final int SUPERSEDED_RECORDS = 10;
    private static final long HOUR = 3_600_000;

    static void run(Trial trial) {
        var setting = trial.oneOf(
                Settings.setting("retention.ms", "-1"),
                Settings.setting("cleanup.policy", "compact"),
                Settings.setting("compression.type", trial.oneOf("gzip", "snappy", "lz4", "zstd")),
                Settings.setting("max.message.bytes", "1000"),
                Settings.setting("max.message.bytes", "2000000"),
                Settings.setting("message.timestamp.type", "LogAppendTime"),
                Settings.setting("message.timestamp.before.max.ms", String.valueOf(24 * HOUR)));
        // When records are compacted is each broker's choice, so none is old enough.
        var lag = Settings.setting("min.compaction.lag.ms", String.valueOf(100 * HOUR));
        var topic = Topics.made(trial, (String) setting.get("name"), 2, List.of(setting, lag));
        int sizeLimit = setting.get("name").equals("max.message.bytes")
                ? Integer.parseInt((String) setting.get("value"))
                : 1_048_588;
        var reads = new Reads(trial, topic, !setting.get("value").equals("LogAppendTime"));
        for (int n = 0; n < 40; n++) {
            if (trial.oneIn(2)) write(trial, topic, sizeLimit);
            else if (trial.oneIn(8)) reads.deleteRecords();
            else reads.any();
        }
        // Last, since it changes what a search by time finds.
        if (trial.twist("no timestamp", 4)) {
            var batch = new Batch(trial);
            batch.records.add(new SimpleRecord(-1, Batch.bytes("key"), null));
            trial.ask(PRODUCE, production(topic, 0, batch));
        }
        reads.everything();
        if (trial.oneIn(4)) reads.newestOfDeleted();
        if (trial.oneIn(6)) supersede(trial);
        if (trial.oneIn(6)) reuseKey(trial);
    }

    /**
     * Writes one key again and again to a compacted topic. Only the last record must remain. Compressed, they stay in
     * Kafka's newest segment, so its cleaner never comes to them.
     */
    private static void supersede(Trial trial) {
        var settings =
                List.of(Settings.setting("cleanup.policy", "compact"), Settings.setting("segment.bytes", "1048576"));
        var topic = Topics.made(trial, "b", 1, settings);
        var record = new SimpleRecord(Batch.AN_HOUR_AGO, Batch.bytes("key"), new byte[200_000]);
        trial.ask(PRODUCE, production(topic, 0, new Batch("lz4", Collections.nCopies(SUPERSEDED_RECORDS + 1, record))));
        trial.twist(SUPERSEDED, 1);
        new Reads(trial, topic, true).fetchOnceCompacted();
    }

    /** Under one idempotency key come a record, its repeat, and a different record. */
    private static void reuseKey(Trial trial) {
        var topic = Topics.made(trial, "c", 1, List.of());
        Header[] headers = {new RecordHeader("partix.idempotency-key", Batch.bytes("order-7"))};
        Consumer<String> write = value -> {
            var record = new SimpleRecord(Batch.AN_HOUR_AGO, null, Batch.bytes(value), headers);
            trial.ask(PRODUCE, production(topic, 0, new Batch("none", List.of(record))));
        };
        write.accept("2 teas");
        write.accept("2 teas");
        new Reads(trial, topic, true).everything();
        trial.twist(A_USED_KEY, 1);
        write.accept("3 teas");
    }

    static Fields production(Topics.Topic topic, int partition, Batch batch) {
        var data = Fields.of("name", topic.name(), "topic_id", topic.id(),
                "partition_data", List.of(Fields.of("index", partition, "records", batch)));
        return Fields.of("transactional_id", null, "acks", -1, "timeout_ms", 30_000, "topic_data", List.of(data));
    }

    private static void write(Trial trial, Topics.Topic existing, int sizeLimit) {
        var batch = new Batch(trial);
        var topic = trial.twist("a missing topic", 30) ? Topics.missing() : existing;
        int partition = trial.twist("a missing partition", 30) ? trial.oneOf(-1, 2) : trial.below(2);
        spoil(trial, batch, sizeLimit);
        var request = production(topic, partition, batch).with("acks", trial.oneOf(-1, -1, 1, 1, 0));
        if (trial.twist("bad acks", 30)) request.with("acks", 2);
        if (request.number("acks") != 0 && partition == 0 && trial.oneIn(3)) {
            var data = request.list("topic_data").get(0);
            data.with("partition_data",
                    List.of(data.list("partition_data").get(0), Fields.of("index", 1, "records", new Batch(trial))));
        }
        trial.ask(PRODUCE, request);
    }

    private static void spoil(Trial trial, Batch batch, int sizeLimit) {
        var key = Batch.bytes("key");
        if (trial.twist("zstd", 10)) batch.codec = "zstd";
        if (trial.twist("no key", 8)) batch.records.add(new SimpleRecord(Batch.anyTime(trial), null, key));
        if (trial.twist("two days old")) batch.records.add(new SimpleRecord(Batch.AN_HOUR_AGO - 48 * HOUR, key, key));
        if (trial.twist("in microseconds")) batch.records.add(new SimpleRecord(Batch.AN_HOUR_AGO * 1000, key, key));
        if (trial.twist("large, but compressed", 40)) {
            batch.codec = "lz4";
            batch.records.add(new SimpleRecord(Batch.anyTime(trial), key, new byte[sizeLimit + 1]));
        }
        if (trial.twist("at the size limit", sizeLimit > 1000 ? 40 : 4)) fill(batch, sizeLimit + trial.below(2));
        for (var damage : Batch.Damage.values()) {
            if (damage != Batch.Damage.NONE && trial.twist("damage: " + damage, 40)) batch.damage = damage;
        }
    }

    private static void fill(Batch batch, int size) {
        batch.codec = "none";
        int length = size - 100;
        for (int round = 0; round < 2; round++) {
            batch.records.clear();
            batch.records.add(new SimpleRecord(Batch.AN_HOUR_AGO, Batch.bytes("key"), new byte[length]));
            length += size - batch.write(new Ids()).sizeInBytes();
        }
    }
}
