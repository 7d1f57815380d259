import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import java.util.stream.IntStream;
import org.apache.kafka.common.protocol.*;
import org.apache.kafka.common.protocol.types.*;

/** Sends every advertised version of every request, and holds each response to Kafka's definition. */
public class Schemas {
    /** Any other list must have items, or their layout would go unchecked. */
    static final Set<String> MAY_BE_EMPTY =
            Set.of("record_errors", "aborted_transactions", "offline_replicas", "synonyms");

    /** Two fields of one type could change places and still parse, so those that are known are compared. */
    static final Map<String, Object> KNOWN = Map.ofEntries(
            Map.entry("error_code", 0),
            Map.entry("throttle_time_ms", 0),
            Map.entry("host", Wire.HOST),
            Map.entry("port", Wire.PORT),
            Map.entry("node_id", 1),
            Map.entry("leader_id", 1),
            Map.entry("base_offset", Sample.RECORDS),
            Map.entry("log_append_time_ms", -1),
            Map.entry("high_watermark", Sample.RECORDS),
            Map.entry("last_stable_offset", Sample.RECORDS),
            Map.entry("preferred_read_replica", -1),
            Map.entry("offset", Sample.RECORDS),
            Map.entry("end_offset", Sample.RECORDS),
            Map.entry("low_watermark", 1),
            Map.entry("committed_offset", Sample.COMMIT),
            Map.entry("num_partitions", 2),
            Map.entry("client_id", "schemas"),
            Map.entry("protocol_type", "consumer"),
            Map.entry("protocol_name", "protocol-0"),
            Map.entry("protocol_data", "protocol-0"));

    public static void main(String[] args) throws Exception {
        Object[] advertised;
        try (var wire = new Wire()) {
            advertised = wire.call(API_VERSIONS, 0, Map.of()).getArray("api_keys");
        }
        int tried = 0, failed = 0;
        for (var item : advertised) {
            var range = (Struct) item;
            var key = ApiKeys.forId(range.getShort("api_key"));
            // Like Kafka 4, the listener advertises Produce from 0 and serves it from 3.
            int first = key == PRODUCE ? 3 : range.getShort("min_version");
            for (int version = first; version <= range.getShort("max_version"); version++, tried++) {
                try (var wire = new Wire()) {
                    check(wire, key, version);
                } catch (Exception | AssertionError error) {
                    System.err.println(key.name + " " + version + ": " + error + " at " + error.getStackTrace()[0]);
                    failed++;
                }
            }
        }
        var summary = tried + " versions of " + advertised.length + " requests, by Kafka";
        int failures = failed;
        Check.program(summary, () -> Check.equal(0, failures, "versions that failed"));
    }

    static void check(Wire wire, ApiKeys key, int version) throws Exception {
        var values = new HashMap<String, Object>(Map.of("prefix", key.name + version));
        if (key != CREATE_TOPICS) {
            setUp(wire, key, version, values);
        }
        var known = new HashMap<>(KNOWN);
        if (key == CREATE_PARTITIONS) {
            known.put("error_code", Errors.INVALID_PARTITIONS.code());
        } else if (key == LIST_GROUPS) {
            // It also lists the groups that have only commits.
            known.remove("protocol_type");
        }
        inspect("", wire.call(key, version, values), known);
        if (key == PRODUCE && version >= 8) {
            checkRecordErrors(wire, version);
        }
    }

    /** Only a refusal fills this list. A compacted topic refuses the sample's records, which have no keys. */
    static void checkRecordErrors(Wire wire, int version) throws Exception {
        var values = Map.of("prefix", "keyless" + version, "value", "compact");
        wire.call(CREATE_TOPICS, 4, Map.of("prefix", values.get("prefix")));
        wire.call(INCREMENTAL_ALTER_CONFIGS, 0, values);
        var topic = (Struct) wire.call(PRODUCE, version, values).getArray("responses")[0];
        var partition = (Struct) topic.getArray("partition_responses")[0];
        Check.equal(Errors.INVALID_RECORD.code(), partition.get("error_code"), "error_code");
        var blamed = Arrays.stream(partition.getArray("record_errors")).map(it -> ((Struct) it).get("batch_index"));
        Check.equal(IntStream.range(0, Sample.RECORDS).boxed().toList(), blamed.toList(), "the records to blame");
    }

    /** Two topics with records, and two groups with commits and, if the request is about them, a member. */
    static void setUp(Wire wire, ApiKeys key, int version, Map<String, Object> values) throws Exception {
        wire.call(CREATE_TOPICS, 4, values);
        wire.call(PRODUCE, 8, values);
        var withMember = Set.of(JOIN_GROUP, SYNC_GROUP, HEARTBEAT, LEAVE_GROUP, OFFSET_COMMIT, DESCRIBE_GROUPS);
        boolean isStatic = key.messageType.requestSchemas()[version].toString().contains("group_instance_id");
        // The first comes last, since a request that names one group names that one.
        for (int n : List.of(1, 0)) {
            var group = new HashMap<String, Object>(Map.of("prefix", values.get("prefix")));
            group.put("group_id", values.get("prefix") + "-group-" + n);
            wire.call(OFFSET_COMMIT, 7, group);
            if (withMember.contains(key)) {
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
        }
    }

    static void inspect(String name, Object value, Map<String, Object> known) {
        if (value instanceof Struct struct) {
            for (var field : struct.schema().fields()) {
                inspect(field.def.name, struct.get(field), known);
            }
        } else if (value instanceof Object[] items) {
            Check.equal(true, items.length > 0 || MAY_BE_EMPTY.contains(name), name + " has items");
            Arrays.stream(items).forEach(item -> inspect(name, item, known));
        } else if (value instanceof Map<?, ?> tags) {
            Check.equal(false, tags.values().stream().anyMatch(RawTaggedField.class::isInstance), "an unknown tag");
        } else if (known.containsKey(name)) {
            Check.equal(known.get(name).toString(), String.valueOf(value), name);
        }
    }
}
