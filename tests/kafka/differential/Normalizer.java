import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import org.apache.kafka.common.record.internal.*;
import org.apache.kafka.common.record.internal.Record;

/** Takes out of an answer what any two brokers would differ in: ids, addresses, clock times, texts and batching. */
record Normalizer(Side side, Request request, long began) {
    private static final Set<String> TEXTS = Set.of("error_message", "batch_index_error_message", "documentation");
    private static final Set<String> TIMES =
            Set.of("timestamp", "log_append_time_ms", "last_timestamp", "transaction_start_time_ms");
    private static final Set<String> PLACES = Set.of("host", "client_host", "cluster_id");

    Fields apply(Fields answer) {
        keepOwn(answer);
        if (request.api() == CREATE_TOPICS && request.fields().get("validate_only").equals(true)) {
            // Kafka makes up an id that no topic gets.
            answer.list("topics").forEach(it -> it.values.remove("topic_id"));
        }
        if (request.api() == FETCH) {
            for (var topic : answer.list("responses")) {
                topic.list("partitions").forEach(this::decodeRecords);
            }
        }
        for (var part : answer.parts().toList()) {
            part.values.keySet().removeAll(TEXTS);
            // Beside an error it is 0, which may also be a producer's id.
            if (!part.isOk()) part.values.remove("producer_id", 0L);
            // Which of these a group has follows from its name.
            if ("__consumer_offsets".equals(part.get("topic"))) part.with("partitions", "the group's");
            part.values.replaceAll(this::normal);
        }
        return answer;
    }

    /** Other seeds use the broker at the same time. */
    private void keepOwn(Fields answer) {
        if (request.api() == LIST_GROUPS) keepOwn(answer, "groups", "group_id");
        if (request.api() == LIST_TRANSACTIONS) keepOwn(answer, "transaction_states", "transactional_id");
        if (request.api() == METADATA && request.fields().list("topics").isEmpty()) keepOwn(answer, "topics", "name");
    }

    private static void keepOwn(Fields answer, String list, String name) {
        answer.with(
                list, answer.list(list).stream().filter(it -> it.get(name).toString().startsWith(Trial.OWN)).toList());
    }

    private Object normal(String name, Object value) {
        if (TIMES.contains(name) && value instanceof Long time && began <= time && time <= System.currentTimeMillis()) {
            return "now";
        }
        if (PLACES.contains(name) && value instanceof String text && !text.isEmpty()) {
            return "some";
        }
        return switch (name) {
            // Kafka checks the writes of several clients together, and the version of one decides which all get.
            case "error_code" -> value.equals("TRANSACTION_ABORTABLE") ? "INVALID_TXN_STATE" : value;
            case "port" -> side.broker.address().endsWith(":" + value) ? "its own" : value;
            case "finalized_features_epoch" -> "some";
            case "session_id" -> value.equals(0L) ? value : "some";
            case "topic_id" -> side.ids.name(Ids.Kind.TOPIC, value, side.step);
            case "producer_id" -> side.ids.name(Ids.Kind.PRODUCER, value, side.step);
            case "member_id", "leader" -> side.ids.name(Ids.Kind.MEMBER, value, side.step);
            default -> value;
        };
    }

    /** A fetch here asks for the same offset and size of each partition. */
    private void decodeRecords(Fields partition) {
        long from = ((Number) request.fields().all("fetch_offset").get(0)).longValue();
        var records = new ArrayList<Fields>();
        if (partition.get("records") instanceof MemoryRecords fetched) {
            for (var batch : fetched.batches()) {
                batch.ensureValid();
                for (var record : batch) {
                    if (record.offset() >= from) records.add(decode(batch, record));
                }
            }
        }
        // How much more than one record a full fetch holds depends on the batches.
        boolean isFull = request.fields().all("partition_max_bytes").contains(Reads.TOO_FEW_BYTES);
        var kept = isFull ? records.stream().limit(1).toList() : records;
        // A broker may also list aborted transactions that have none of these records, and clients pass over them.
        var aborted = partition.list("aborted_transactions").stream()
                .filter(it -> kept.stream().anyMatch(record -> mayBelongTo(it, record)));
        partition.with("records", kept, "aborted_transactions", aborted.toList());
    }

    private static boolean mayBelongTo(Fields aborted, Fields record) {
        return aborted.get("producer_id").equals(record.get("producer_id")) && !record.has("marker")
                && record.number("offset") >= aborted.number("first_offset");
    }

    private static Fields decode(RecordBatch batch, Record record) {
        var fields = Fields.of("offset", record.offset(), "leader_epoch", batch.partitionLeaderEpoch());
        if (batch.isTransactional()) {
            fields.with("producer_id", batch.producerId());
        }
        if (batch.isControlBatch()) {
            return fields.with("marker", EndTransactionMarker.deserialize(record).controlType());
        }
        var headers = Arrays.stream(record.headers()).map(it -> it.key() + ":" + Arrays.toString(it.value()));
        return fields.with("timestamp", record.timestamp(), "timestamp_type", batch.timestampType(),
                "key", Codec.text(record.key()), "value", brief(Codec.text(record.value())),
                "headers", headers.toList().toString(), "codec", batch.compressionType().name);
    }

    private static String brief(String value) {
        return value == null || value.length() < 40 ? value : value.length() + " bytes with hash " + value.hashCode();
    }
}
