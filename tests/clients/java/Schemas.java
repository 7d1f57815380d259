import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import java.util.stream.IntStream;
import org.apache.kafka.common.protocol.*;
import org.apache.kafka.common.protocol.types.*;

/** Sends every advertised version of every request, and holds each response to Kafka's definition. */
public class Schemas {
    /** Any other list must have items, or their layout would go unchecked. */
    static final Set<String> MAY_BE_EMPTY =
            Set.of("record_errors", "aborted_transactions", "offline_replicas", "synonyms", "mechanisms");

    /** Two fields of one type could change places and still parse, so those that are known are compared. */
    static final Map<String, Object> KNOWN = Map.ofEntries(
            Map.entry("error_code", 0),
            Map.entry("partition_error_code", 0),
            Map.entry("throttle_time_ms", 0),
            Map.entry("host", Wire.HOST),
            Map.entry("port", Wire.PORT),
            Map.entry("node_id", 1),
            Map.entry("broker_id", 1),
            Map.entry("controller_id", 1),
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
            Map.entry("last_sequence", 0),
            Map.entry("transaction_state", "Ongoing"),
            Map.entry("transaction_timeout_ms", 20_000),
            Map.entry("offset_lag", 0),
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
            new Setup(wire, key, version, values).run();
        }
        var known = new HashMap<>(KNOWN);
        if (key == CREATE_PARTITIONS) {
            known.put("error_code", Errors.INVALID_PARTITIONS.code());
        } else if (key == SASL_HANDSHAKE || key == SASL_AUTHENTICATE) {
            // This listener has no logins.
            known.put("error_code", Errors.ILLEGAL_SASL_STATE.code());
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
