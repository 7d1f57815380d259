import java.nio.ByteBuffer;
import java.util.*;
import java.util.stream.IntStream;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.protocol.types.*;
import org.apache.kafka.common.record.internal.*;

/**
 * Fills any request's schema so that the request succeeds. Lists have two items, since a mistake at
 * the end of an item shows only in the next. `values` has a "prefix" for the names of topics and
 * groups, and whatever else is to replace a field's sample: a list has a value for each item,
 * and an array is a whole list.
 */
record Sample(Map<String, ?> values) {
    static final int RECORDS = 5;
    static final long COMMIT = 3;

    Struct struct(Schema schema, String list, int index) {
        var struct = new Struct(schema);
        for (var field : schema.fields()) {
            struct.set(field, value(field.def.type, list, field.def.name, index));
        }
        return struct;
    }

    private Object value(Type type, String list, String name, int index) {
        if (type instanceof Schema schema) {
            return struct(schema, name, index);
        }
        if (type instanceof TaggedFields) {
            // A broker must skip a tag that it does not know.
            return new TreeMap<>(Map.of(99, new RawTaggedField(99, new byte[] {1, 2, 3})));
        }
        if (values.get(name) instanceof Object[] whole) {
            return whole;
        }
        if (type.isArray()) {
            var item = type.arrayElementType().orElseThrow();
            // There is one broker, a group here has one member, and only one setting can be altered.
            boolean isSingle = name.equals("broker_ids")
                    || item instanceof Schema it && (isMember(it) || it.get("config_operation") != null);
            return IntStream.range(0, isSingle ? 1 : 2).mapToObj(n -> value(item, name, name, n)).toArray();
        }
        var given = values.containsKey(name) ? values.get(name) : plain(list, name, index);
        var value = given instanceof List<?> each ? each.get(index) : given;
        if (!(value instanceof Number number)) {
            return value;
        }
        if (type == Type.INT8) return number.byteValue();
        if (type == Type.INT16) return number.shortValue();
        if (type == Type.INT32) return number.intValue();
        return number.longValue();
    }

    private static boolean isMember(Schema item) {
        return item.get("member_id") != null && item.get("group_id") == null;
    }

    private Object plain(String list, String name, int index) {
        var topic = values.get("prefix") + "-topic-" + index;
        return switch (name) {
            case "name" -> switch (list) {
                case "protocols" -> "protocol-" + index;
                case "configs" -> List.of("cleanup.policy", "retention.ms").get(index);
                default -> topic;
            };
            case "value" -> List.of("delete", "3600000").get(index);
            case "configuration_keys" -> List.of("cleanup.policy", "retention.ms").get(index);
            case "topic", "topic_names", "subscribed_topic_names", "resource_name" -> topic;
            case "topic_id" -> Uuid.ZERO_UUID;
            case "group_id", "group_ids", "groups", "groups_names", "key", "coordinator_keys" ->
                    values.get("prefix") + "-group-" + index;
            case "index", "partition", "partitions", "partition_index", "partition_indexes" -> index;
            case "records" -> records();
            case "committed_offset" -> COMMIT;
            case "committed_metadata", "reason", "rack_id", "client_software_name", "client_software_version" -> "text";
            case "metadata", "assignment", "auth_bytes" -> ByteBuffer.wrap(new byte[] {0, 0, 0, 0, 0, 0, -1, -1, -1, -1});
            case "protocol_type" -> "consumer";
            case "protocol_name" -> "protocol-0";
            case "member_id" -> "";
            case "group_instance_id", "instance_id", "transactional_id", "transactional_id_pattern",
                    "subscribed_topic_regex", "server_assignor" -> null;
            case "transactional_ids" -> values.get("prefix") + "-writer-" + index;
            case "state_filters" -> List.of("Ongoing", "Unheard of").get(index);
            case "producer_id_filters" -> values.get("producer_id");
            case "mechanism" -> "PLAIN";
            case "states_filter" -> List.of("Stable", "Empty").get(index);
            case "types_filter" -> List.of("classic", "consumer").get(index);
            case "resource_type" -> 2;
            case "count" -> 4;
            case "broker_ids", "offset", "min_bytes", "endpoint_type" -> 1;
            case "max_bytes", "partition_max_bytes" -> 1 << 20;
            case "timeout_ms", "session_timeout_ms", "rebalance_timeout_ms", "transaction_timeout_ms", "max_wait_ms" ->
                    20_000;
            case "isolation_level", "session_id", "fetch_offset", "key_type", "leader_epoch", "config_operation" -> 0;
            case "acks", "replica_id", "timestamp", "current_leader_epoch", "last_fetched_epoch", "log_start_offset",
                    "session_epoch", "committed_leader_epoch", "retention_time_ms", "generation_id_or_member_epoch",
                    "member_epoch", "producer_id", "producer_epoch", "num_partitions", "replication_factor",
                    "duration_filter" -> -1;
            case "validate_only", "allow_auto_topic_creation", "include_fenced_brokers" -> false;
            case "committed", "require_stable", "include_synonyms", "include_documentation", "include_authorized_operations",
                    "include_topic_authorized_operations", "include_cluster_authorized_operations" -> true;
            default -> throw new AssertionError("no sample for the field " + name);
        };
    }

    private static MemoryRecords records() {
        var records = new SimpleRecord[RECORDS];
        Arrays.fill(records, new SimpleRecord(System.currentTimeMillis(), null, "value".getBytes()));
        return MemoryRecords.withRecords(Compression.NONE, records);
    }
}
