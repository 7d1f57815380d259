import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;

/** Producers with ids write in and out of sequence, send batches again, and change their epochs. */
final class Idempotence {
    private final Trial trial;
    private final Topics.Topic topic;
    private final List<Batch> sent = new ArrayList<>();
    private Object id = -1L;
    private long epoch = -1;
    private int sequence;

    private Idempotence(Trial trial, Topics.Topic topic) {
        this.trial = trial;
        this.topic = topic;
        init();
    }

    static void run(Trial trial) {
        var topic = Topics.made(trial, "a", 1, List.of());
        var reads = new Reads(trial, topic, true);
        var producers = trial.several(2, n -> new Idempotence(trial, topic));
        for (int n = 0; n < 40; n++) {
            var producer = trial.pick(producers);
            if (trial.oneIn(30)) producer.init();
            else if (trial.oneIn(30)) reads.deleteRecords();
            else if (trial.oneIn(4)) trial.doOneOf(reads::any, reads::describeProducers, producer::sendAgain);
            else producer.send();
        }
        reads.everything();
    }

    private void init() {
        var answer = trial.ask(INIT_PRODUCER_ID, Fields.of("transactional_id", null, "transaction_timeout_ms", -1,
                "producer_id", id, "producer_epoch", epoch));
        id = answer.get("producer_id");
        epoch = answer.number("producer_epoch");
        sequence = 0;
    }

    private void send() {
        var batch = new Batch(trial).from(id, epoch, sequence);
        if (trial.twist("a gap")) batch.sequence += 1 + trial.below(3);
        if (sequence > 0 && trial.twist("an earlier sequence")) batch.sequence = trial.below(sequence);
        if (trial.twist("a new epoch")) batch.from(id, epoch + 1, 0);
        if (trial.twist("a new epoch, not from 0")) batch.from(id, epoch + 1, sequence + 1);
        if (epoch > 0 && trial.twist("a stale epoch", 6)) batch.epoch--;
        if (trial.ask(PRODUCE, Writes.production(topic, 0, batch)).isOk()) {
            sent.add(batch);
            epoch = batch.epoch;
            sequence = batch.sequence + batch.records.size();
        }
    }

    /** Kafka remembers the last five. */
    private void sendAgain() {
        if (!sent.isEmpty()) {
            int back = 1 + trial.below(Math.min(sent.size(), 7));
            trial.twist(back <= 5 ? "a recent batch again" : "an old batch again", 1);
            trial.ask(PRODUCE, Writes.production(topic, 0, sent.get(sent.size() - back)));
        }
    }
}
