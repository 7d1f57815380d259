import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.io.IOException;
import java.util.*;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.types.Struct;
import org.apache.kafka.common.record.internal.*;

/** Makes what a request needs in order to succeed with full lists, and adds to `values` what it must then say. */
record Setup(Wire wire, ApiKeys key, int version, Map<String, Object> values) {
    private static final Set<ApiKeys> WITH_MEMBER =
            Set.of(JOIN_GROUP, SYNC_GROUP, HEARTBEAT, LEAVE_GROUP, OFFSET_COMMIT, DESCRIBE_GROUPS);
    private static final Set<ApiKeys> WITH_TRANSACTION = Set.of(ADD_PARTITIONS_TO_TXN, ADD_OFFSETS_TO_TXN, END_TXN,
            TXN_OFFSET_COMMIT, DESCRIBE_PRODUCERS, DESCRIBE_TRANSACTIONS, LIST_TRANSACTIONS);

    /** The first versions that name topics by id alone. */
    private static final Map<ApiKeys, Integer> BY_ID =
            Map.of(PRODUCE, 13, FETCH, 13, OFFSET_COMMIT, 10, OFFSET_FETCH, 10);

    /** Two topics with records, and two groups with commits. Members and transactions come in twos as well. */
    void run() throws IOException {
        var created = wire.call(CREATE_TOPICS, 7, values).getArray("topics");
        wire.call(PRODUCE, 8, values);
        if (version >= BY_ID.getOrDefault(key, Integer.MAX_VALUE)) {
            values.put("topic_id", Arrays.stream(created).map(it -> ((Struct) it).get("topic_id")).toList());
        }
        // The first comes last, since a request that names one group names that one.
        for (int n : List.of(1, 0)) {
            var own = new HashMap<String, Object>(Map.of("prefix", values.get("prefix")));
            own.put("group_id", values.get("prefix") + "-group-" + n);
            wire.call(OFFSET_COMMIT, 7, own);
            if (WITH_MEMBER.contains(key)) joinClassicGroup(own);
            if (WITH_TRANSACTION.contains(key)) beginTransaction(own, n);
            if (key == CONSUMER_GROUP_DESCRIBE) wire.call(CONSUMER_GROUP_HEARTBEAT, 1, asNewMember(own));
        }
        if (key == CONSUMER_GROUP_HEARTBEAT) asNewMember(values);
    }

    private void joinClassicGroup(Map<String, Object> group) throws IOException {
        boolean isStatic = key.messageType.requestSchemas()[version].toString().contains("group_instance_id");
        group.put("group_instance_id", isStatic ? "instance" : null);
        // These join in one step.
        var joined = wire.call(JOIN_GROUP, isStatic ? 5 : 3, group);
        group.put("member_id", joined.get("member_id"));
        group.put("generation_id", joined.get("generation_id"));
        group.put("generation_id_or_member_epoch", joined.get("generation_id"));
        if (key != SYNC_GROUP) {
            wire.call(SYNC_GROUP, 3, group);
        }
        values.putAll(group);
    }

    private static Map<String, Object> asNewMember(Map<String, Object> group) {
        group.putAll(Map.of("member_id", "member", "member_epoch", 0, "topic_partitions", new Object[0]));
        return group;
    }

    private void beginTransaction(Map<String, Object> writer, int n) throws IOException {
        writer.put("transactional_id", values.get("prefix") + "-writer-" + n);
        var producer = wire.call(INIT_PRODUCER_ID, 4, writer);
        long id = producer.getLong("producer_id");
        short epoch = producer.getShort("producer_epoch");
        writer.putAll(Map.of("producer_id", id, "producer_epoch", epoch));
        for (var name : List.of("transactional_id", "producer_id", "producer_epoch")) {
            writer.put("v3_and_below_" + name, writer.get(name));
        }
        wire.call(ADD_PARTITIONS_TO_TXN, 3, writer);
        wire.call(ADD_OFFSETS_TO_TXN, 3, writer);
        var record = new SimpleRecord(System.currentTimeMillis(), null, "value".getBytes());
        writer.put("records", MemoryRecords.withTransactionalRecords(Compression.NONE, id, epoch, 0, record));
        wire.call(PRODUCE, 8, writer);
        values.putAll(writer);
    }
}
