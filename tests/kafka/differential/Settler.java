import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import java.util.function.Predicate;
import org.apache.kafka.common.protocol.ApiKeys;

/** Waits for what Kafka does after it has answered. The listener gets no such grace. */
final class Settler implements AutoCloseable {
    private static final Set<ApiKeys> FOR_THE_CONTROLLER =
            Set.of(CREATE_TOPICS, DELETE_TOPICS, CREATE_PARTITIONS, ALTER_CONFIGS, INCREMENTAL_ALTER_CONFIGS);
    private static final String TOPIC = Trial.OWN + "settler";

    private final Side own;
    private long mark = 1_000_000;

    Settler(Broker kafka) {
        own = new Side(kafka);
        own.ask(CREATE_TOPICS, 7, Topics.creation(List.of(Topics.topic(TOPIC, 1, List.of()))));
        // A new broker makes its coordinators' topics on first use.
        for (int keyType : List.of(0, 1)) {
            own.ask(FIND_COORDINATOR, 3, Fields.of("key", TOPIC, "key_type", keyType));
        }
    }

    void after(Side side, Request request, Fields answer) {
        var fields = request.fields();
        boolean mayHaveChanged = FOR_THE_CONTROLLER.contains(request.api())
                ? answer.all("error_code").contains("NONE") && !Boolean.TRUE.equals(fields.get("validate_only"))
                : request.api() == METADATA && fields.get("allow_auto_topic_creation").equals(true);
        if (mayHaveChanged) {
            // Changes are applied in order, and show a little before they have taken full effect.
            // Once the first mark shows, the change does. Once the second shows, it has taken effect.
            awaitNewMark();
            awaitNewMark();
        }
        if (request.api() == END_TXN || request.api() == INIT_PRODUCER_ID && fields.get("transactional_id") != null) {
            var ids = Fields.of("transactional_ids", List.of(fields.get("transactional_id")));
            await(side, new Request(DESCRIBE_TRANSACTIONS, 0, ids),
                    it -> !it.all("transaction_state").toString().contains("Prepare"));
        }
    }

    private void awaitNewMark() {
        var value = String.valueOf(++mark);
        var change = Settings.alteration(TOPIC, List.of(Settings.setting("retention.ms", value)));
        await(own, new Request(INCREMENTAL_ALTER_CONFIGS, 1, change), Fields::isOk);
        var description = Settings.description(TOPIC, List.of("retention.ms"));
        await(own, new Request(DESCRIBE_CONFIGS, 4, description), it -> it.all("value").contains(value));
    }

    private static void await(Side side, Request request, Predicate<Fields> isSettled) {
        var answer = Side.poll(() -> side.peek(request), isSettled);
        if (!isSettled.test(answer)) {
            throw new IllegalStateException("Kafka did not settle: " + request + " still gets " + answer);
        }
    }

    @Override
    public void close() {
        own.ask(DELETE_TOPICS, 5, Topics.deletion(List.of(TOPIC)));
        own.close();
    }
}
