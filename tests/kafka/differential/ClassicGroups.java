import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.*;
import org.apache.kafka.clients.consumer.internals.ConsumerProtocol;
import org.apache.kafka.common.TopicPartition;

/** Members join, sync and leave a classic group. In each of its states, other requests are tried. */
final class ClassicGroups {
    static final String A_NEWER_MEMBER = "a member with group.protocol=consumer";

    /** Nothing times out within a seed. */
    private static final int TIMEOUT = 600_000;

    /** A little less than Kafka holds back the first join of an empty group. */
    private static final Duration FIRST_DELAY = Duration.ofMillis(2_500);

    private static final class Member {
        Object id = "";
        String instance;
        int subscription;
    }

    /** A join that each side has yet to answer. */
    private record Join(Member member, Request request, Map<Side, Connection> connections) {}

    private final Trial trial;
    private final Topics.Topic topic;
    private final Commits commits;
    private final List<Member> members = new ArrayList<>();
    private final List<Join> joins = new ArrayList<>();
    private Object leader;
    private long generation;

    private ClassicGroups(Trial trial) {
        this.trial = trial;
        this.topic = Topics.made(trial, "a", 2, List.of());
        this.commits = new Commits(trial, topic);
    }

    static void run(Trial trial) {
        var group = new ClassicGroups(trial);
        group.probe();
        group.add();
        // Kafka waits 3 s whenever an empty group is joined, so the seed ends once it is empty.
        for (int n = 0; n < 6 && !group.members.isEmpty(); n++) {
            group.probe();
            trial.doOneOf(group::add, group::add, group::rejoin, group::remove);
        }
        if (!group.members.isEmpty() && trial.twist(A_NEWER_MEMBER, 8)) {
            ConsumerGroups.joinOnce(trial, group.commits.group, null);
            return;
        }
        while (!group.members.isEmpty()) {
            group.leave(group.members.get(group.members.size() - 1));
        }
        group.probe();
        group.probe();
    }

    static Fields joining(String group, String topic, int subscription) {
        var topics = List.of(topic, Trial.OWN + "also-" + subscription);
        var metadata = Codec.text(ConsumerProtocol.serializeSubscription(new Subscription(topics)));
        return Fields.of("group_id", group, "member_id", "", "group_instance_id", null, "protocol_type", "consumer",
                "protocols", List.of(Fields.of("name", "range", "metadata", metadata)),
                "session_timeout_ms", TIMEOUT, "rebalance_timeout_ms", TIMEOUT, "reason", null);
    }

    private Request joining(Member member) {
        var fields = joining(commits.group, topic.name(), member.subscription);
        return new Request(JOIN_GROUP, trial.version(JOIN_GROUP, member.instance == null ? 0 : 5, 9),
                fields.with("member_id", member.id, "group_instance_id", member.instance));
    }

    private void add() {
        if (members.size() == 3) return;
        var member = new Member();
        member.instance = trial.oneIn(3) ? "instance-" + trial.steps.size() : null;
        var request = joining(member);
        if (request.version() >= 4 && member.instance == null) {
            member.id = trial.ask(JOIN_GROUP, request.version(), request.fields()).get("member_id");
            request.fields().with("member_id", member.id);
        }
        members.add(member);
        if (members.size() == 1) joinFirst(member, request);
        else join(member, request);
    }

    private void joinFirst(Member member, Request request) {
        var join = begin(member, request);
        trial.step(request, side -> {
            long began = System.nanoTime();
            var connection = join.connections.computeIfAbsent(side, it -> it.begin(request));
            Side.poll(connection::hasAnswer, it -> it);
            return Fields.of("is_held_back", System.nanoTime() - began > FIRST_DELAY.toNanos());
        });
        finishJoins();
    }

    private void rejoin() {
        var member = trial.pick(members);
        if (trial.twist("a new subscription", 3)) member.subscription++;
        if (member.instance != null && trial.twist("a static member's restart", 2)) member.id = "";
        join(member, joining(member));
    }

    private void join(Member member, Request request) {
        var join = begin(member, request);
        boolean isAlone = members.size() == 1;
        var outcome = trial.step(request, side -> {
            var connection = join.connections.computeIfAbsent(side, it -> it.begin(request));
            if (!isAlone) Side.poll(() -> connection.hasAnswer() || isRebalancing(side), it -> it);
            return Fields.of("waits", !isAlone && !connection.hasAnswer());
        });
        if (outcome.get("waits").equals(true)) rebalance();
        else finishJoins();
    }

    private Join begin(Member member, Request request) {
        var join = new Join(member, request, new HashMap<>());
        joins.add(join);
        return join;
    }

    private boolean isRebalancing(Side side) {
        var request = Fields.of("groups", List.of(commits.group), "include_authorized_operations", false);
        return side.peek(new Request(DESCRIBE_GROUPS, 5, request)).all("group_state").contains("PreparingRebalance");
    }

    /** The group waits for those who have not joined again. */
    private void rebalance() {
        probe();
        for (var member : members) {
            if (joins.stream().noneMatch(it -> it.member == member)) {
                var join = begin(member, joining(member));
                trial.step(join.request, side -> {
                    join.connections.put(side, side.begin(join.request));
                    return Fields.of();
                });
            }
        }
        finishJoins();
    }

    private void finishJoins() {
        long before = generation;
        for (var join : joins) {
            var answer = trial.step(join.request, side -> side.receive(join.connections.get(side), join.request));
            join.member.id = answer.get("member_id");
            generation = answer.number("generation_id");
            leader = answer.get("leader");
        }
        joins.clear();
        if (generation != before) {
            probe();
            sync();
        }
    }

    /** The leader goes first, since the others would wait for it. */
    private void sync() {
        var assignments = members.stream().filter(it -> !trial.oneIn(6))
                .map(it -> Fields.of("member_id", it.id, "assignment", anyAssignment())).toList();
        for (var member : members.stream().sorted(Comparator.comparing(it -> !it.id.equals(leader))).toList()) {
            var request =
                    syncing(identity(member)).with("assignments", member.id.equals(leader) ? assignments : List.of());
            trial.ask(SYNC_GROUP, request);
        }
    }

    private String anyAssignment() {
        var partitions = List.of(new TopicPartition(Topics.missing().name(), trial.below(100)));
        return Codec.text(ConsumerProtocol.serializeAssignment(new Assignment(partitions)));
    }

    private static Fields syncing(Fields identity) {
        return identity.with("protocol_type", "consumer", "protocol_name", "range", "assignments", List.of());
    }

    /** Kafka picks any member to follow a leader, so the first one stays while there would be a choice. */
    private void remove() {
        leave(members.size() > 2 ? members.get(1 + trial.below(2)) : trial.pick(members));
        if (!members.isEmpty()) rebalance();
    }

    private void leave(Member member) {
        int version = trial.version(LEAVE_GROUP);
        var identity = identity(member);
        if (version >= 3 && member.instance != null && trial.twist("by instance alone", 2)) {
            identity.with("member_id", "");
        }
        trial.ask(LEAVE_GROUP, version, leaving(identity));
        members.remove(member);
    }

    private static Fields leaving(Fields identity) {
        return identity.copy().with("members", List.of(identity.with("reason", null)));
    }

    private Fields identity(Member member) {
        return Fields.of("group_id", commits.group, "member_id", member.id, "group_instance_id", member.instance,
                "generation_id", generation, "generation_id_or_member_epoch", generation);
    }

    private Fields stranger() {
        var stranger = new Member();
        stranger.id = Ids.Kind.MEMBER.unknown;
        if (!members.isEmpty() && trial.twist("another's instance", 3)) {
            stranger.instance = trial.pick(members).instance;
        }
        trial.twist("an unknown member", 1);
        var identity = identity(stranger);
        return trial.oneIn(8) ? identity.with("group_id", Trial.OWN + "missing") : identity;
    }

    private Fields anyIdentity() {
        var known = members.stream().filter(it -> !it.id.equals("")).toList();
        if (known.isEmpty() || trial.oneIn(6)) return stranger();
        var identity = identity(trial.pick(known));
        return trial.twist("a wrong generation", 5) ? inWrongGeneration(identity) : identity;
    }

    private Fields inWrongGeneration(Fields identity) {
        long wrong = generation + trial.oneOf(-1, 1);
        return identity.with("generation_id", wrong, "generation_id_or_member_epoch", wrong);
    }

    /** Requests that are answered at once, and leave the members as they are. */
    private void probe() {
        for (int n = trial.below(5); n > 0; n--) {
            trial.doOneOf(commits::manage, commits::manage, this::badJoin, this::badSync,
                    () -> trial.ask(HEARTBEAT, anyIdentity()),
                    () -> trial.ask(LEAVE_GROUP, leaving(stranger())),
                    () -> commits.commit(anyCommitter()),
                    () -> Transactions.commitAs(trial, topic, commits, this::anyCommitter));
        }
    }

    private Fields anyCommitter() {
        return trial.twist("an outsider", 5) ? Commits.outsider() : anyIdentity();
    }

    private void badJoin() {
        var request = joining(commits.group, topic.name(), 0);
        if (trial.twist("a bad session timeout", 4)) {
            request.with("session_timeout_ms", trial.oneOf(5_999, 1_800_001));
        } else if (trial.twist("an empty group id", 8)) {
            request.with("group_id", "");
        } else if (!members.isEmpty() && trial.twist("no protocols", 6)) {
            // As a first join, it is in `Commits.refuseFirstRequest`.
            request.with("protocols", List.of());
        } else if (!members.isEmpty() && trial.twist("another protocol type", 3)) {
            request.with("protocol_type", "connect");
        } else if (!members.isEmpty() && trial.twist("another protocol", 2)) {
            request.list("protocols").get(0).with("name", "sticky");
        } else {
            request.values.putAll(stranger().values);
        }
        trial.ask(JOIN_GROUP, request);
    }

    private void badSync() {
        var known = members.stream().filter(it -> !it.id.equals("")).toList();
        if (!known.isEmpty() && trial.twist("a wrong generation", 3)) {
            trial.ask(SYNC_GROUP, syncing(inWrongGeneration(identity(trial.pick(known)))));
        } else if (!known.isEmpty() && trial.twist("another protocol", 2)) {
            trial.ask(SYNC_GROUP, 5, syncing(identity(trial.pick(known))).with("protocol_name", "sticky"));
        } else {
            trial.ask(SYNC_GROUP, syncing(stranger()));
        }
    }
}
