import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import java.util.function.*;
import java.util.stream.IntStream;
import org.apache.kafka.common.protocol.ApiKeys;

/** One seed: it makes the choices, takes each step on both sides, and compares. */
final class Trial {
    /** Begins the name of each topic, group and transaction. */
    static final String OWN = "this-seed-";

    private static final Set<ApiKeys> READS = Set.of(METADATA, FETCH, LIST_OFFSETS, OFFSET_FOR_LEADER_EPOCH,
            OFFSET_FETCH, FIND_COORDINATOR, DESCRIBE_CONFIGS, DESCRIBE_GROUPS, LIST_GROUPS, HEARTBEAT,
            DESCRIBE_PRODUCERS, DESCRIBE_TRANSACTIONS, LIST_TRANSACTIONS, CONSUMER_GROUP_DESCRIBE, DESCRIBE_CLUSTER);

    /** The sides now hold different things, so further steps would show nothing new. */
    private static final class Diverged extends RuntimeException {
        private static final long serialVersionUID = 1;
    }

    /**
     * A first try has met a mismatch, which counts only if the seed has one again. Kafka acts by its own clock: it
     * removes empty groups every 10 minutes, for one, and a member that a busy machine holds up for 45 s.
     */
    static final class InDoubt extends RuntimeException {
        private static final long serialVersionUID = 1;

        InDoubt(String mismatch) {
            super(mismatch);
        }
    }

    final long seed;
    final List<String> steps = new ArrayList<>();
    boolean hasMismatch;
    private final Random random;
    private final Side kafka;
    private final Side ours;
    private final Settler settler;
    private final Findings findings;
    private final Set<String> topics = new TreeSet<>();
    private final Set<String> groups = new TreeSet<>();
    private String twist = "";
    private boolean isFirstTry;

    Trial(long seed, Broker kafka, Broker ours, Settler settler, Findings findings) {
        this.seed = seed;
        // Seeds in a row would begin with much the same choices.
        this.random = new Random(new SplittableRandom(seed).nextLong());
        this.kafka = new Side(kafka);
        this.ours = new Side(ours);
        this.settler = settler;
        this.findings = findings;
    }

    void run(boolean isFirstTry) {
        this.isFirstTry = isFirstTry;
        try {
            Scenario.of(seed).steps.accept(this);
        } catch (Diverged diverged) {
            findings.cutShort();
        } finally {
            for (var side : List.of(kafka, ours)) {
                side.ask(DELETE_GROUPS, 2, Fields.of("groups_names", List.copyOf(groups)));
                side.ask(DELETE_TOPICS, 5, Topics.deletion(List.copyOf(topics)));
                side.close();
            }
        }
    }

    /** The full name of a topic, which is deleted at the end. */
    String topic(String name) {
        topics.add(OWN + name);
        return OWN + name;
    }

    String group(String name) {
        groups.add(OWN + name);
        return OWN + name;
    }

    int below(int bound) {
        return random.nextInt(bound);
    }

    boolean oneIn(int count) {
        return below(count) == 0;
    }

    @SafeVarargs
    final <T> T oneOf(T... choices) {
        return choices[below(choices.length)];
    }

    List<String> noneOrOneOf(String... choices) {
        return oneIn(2) ? List.of() : List.of(oneOf(choices));
    }

    void doOneOf(Runnable... steps) {
        oneOf(steps).run();
    }

    <T> T pick(List<T> choices) {
        return choices.get(below(choices.size()));
    }

    <T> List<T> several(int most, IntFunction<T> item) {
        return IntStream.range(0, 1 + below(most)).mapToObj(item).toList();
    }

    /** Now and then says to spoil the next request in the named way. A request is spoilt in one way at most. */
    boolean twist(String name) {
        return twist(name, 16);
    }

    boolean twist(String name, int oneIn) {
        boolean isChosen = twist.isEmpty() && oneIn(oneIn);
        if (isChosen) twist = name;
        return isChosen;
    }

    /** Names the next request after what came before it, unless it has a twist. */
    void label(String name) {
        if (twist.isEmpty()) twist = name;
    }

    int version(ApiKeys api) {
        return version(api, 0, Short.MAX_VALUE);
    }

    /** One that both sides serve. Most clients use the newest, so it comes up most. */
    int version(ApiKeys api, int min, int max) {
        var served = ours.broker.served().get(api);
        if (served == null) {
            compare(new Request(api, 0, Fields.of()), Fields.of("served", true), Fields.of("served", false));
            throw new Diverged();
        }
        var both = served.and(kafka.broker.served().get(api)).and(new Broker.Versions(min, max));
        return oneIn(3) ? both.max() : both.min() + below(both.max() - both.min() + 1);
    }

    Fields ask(ApiKeys api, Fields fields) {
        return ask(api, version(api), fields);
    }

    /** Returns Kafka's answer, as do all steps. */
    Fields ask(ApiKeys api, int version, Fields fields) {
        var request = new Request(api, version, fields);
        return step(request, side -> {
            var answer = side.ask(request);
            if (side.broker.isKafka()) settler.after(side, request, answer);
            return answer;
        });
    }

    /** A step that takes more than to ask once. */
    Fields step(Request request, Function<Side, Fields> action) {
        kafka.step = ours.step = steps.size();
        var expected = action.apply(kafka);
        compare(request, expected, action.apply(ours));
        return expected;
    }

    private void compare(Request request, Fields expected, Fields got) {
        var mismatches = Mismatch.between(request, twist, expected, got);
        var unknown = mismatches.stream().filter(it -> findings.known(it).isEmpty()).findFirst();
        if (isFirstTry && unknown.isPresent()) {
            throw new InDoubt("step %d, %s %s".formatted(steps.size(), request.api().name, unknown.get()));
        }
        hasMismatch |= unknown.isPresent();
        var outcome = expected.isOk() ? "" : " -> " + expected.errors();
        steps.add(steps.size() + ". " + (twist.isEmpty() ? "" : "(" + twist + ") ") + request + outcome);
        twist = "";
        findings.add(this, request, mismatches, expected, got);
        boolean changes = !READS.contains(request.api()) && !Boolean.TRUE.equals(request.fields().get("validate_only"));
        if (changes && mismatches.stream().anyMatch(Trial::isLasting) || findings.isOver()) {
            throw new Diverged();
        }
    }

    private static boolean isLasting(Mismatch it) {
        var takenUp = Set.of("NONE", "no answer");
        return it.isOfErrors() ? takenUp.contains(it.kafka()) || takenUp.contains(it.ours())
                : Set.of("producer_epoch", "base_offset", "generation_id", "waits", "settled").contains(it.field());
    }
}
