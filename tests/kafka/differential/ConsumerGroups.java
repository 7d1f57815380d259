import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;

/**
 * Members join and leave a KIP-848 group, and change their subscriptions. Kafka assigns when it sees fit, so each
 * side is left to {@link Reconciler} after a change, and is compared and probed once it is stable.
 */
final class ConsumerGroups {
    static final String A_CLASSIC_MEMBER = "a classic member";
    static final String A_RARE_ESCAPE = "a rare escape";

    private final Trial trial;
    private final List<Topics.Topic> topics = new ArrayList<>();
    private final Commits commits;
    private final String assignor;
    private final List<Reconciler.Member> members = new ArrayList<>();
    private final Map<Side, Reconciler> reconcilers = new HashMap<>();

    private ConsumerGroups(Trial trial) {
        this.trial = trial;
        topics.add(Topics.made(trial, "a", 2 + trial.below(3), List.of()));
        commits = new Commits(trial, topics.get(0));
        assignor = trial.oneOf(null, "uniform", "range");
    }

    static void run(Trial trial) {
        var group = new ConsumerGroups(trial);
        group.probe();
        group.add();
        for (int n = 0; n < 4; n++) {
            group.probe();
            if (group.members.isEmpty()) group.add();
            else trial.doOneOf(group::add, group::add, group::resubscribe, group::restart, group::remove,
                    group::addTopic);
        }
        if (!group.members.isEmpty() && trial.twist(A_CLASSIC_MEMBER, 5)) {
            trial.ask(JOIN_GROUP, 9, ClassicGroups.joining(group.commits.group, group.topics.get(0).name(), 0));
        }
        while (!group.members.isEmpty()) group.remove();
        group.probe();
        if (trial.twist(A_RARE_ESCAPE, 8)) {
            joinOnce(trial, group.commits.group, Trial.OWN + trial.oneOf("\\Qa\\E", "\\pL", "\\141"));
        }
    }

    /** A member joins by a pattern, if that is not null, and is heard of no more. */
    static void joinOnce(Trial trial, String group, String pattern) {
        var member = new Reconciler.Member("passer-by", null, 1);
        var fields = joining(group, member, null).with("subscribed_topic_regex", pattern);
        var request = new Request(CONSUMER_GROUP_HEARTBEAT, member.version, fields);
        trial.step(request, side -> new Reconciler(side, group).send(member, request));
    }

    private Reconciler on(Side side) {
        return reconcilers.computeIfAbsent(side, it -> new Reconciler(it, commits.group));
    }

    /** The second topic is made late, if at all. */
    private List<String> anySubscription() {
        return trial.oneOf(
                List.of(Trial.OWN + "a"), List.of(Trial.OWN + "a", Trial.OWN + "b"), List.of(Trial.OWN + "b"));
    }

    private Reconciler.Member newMember(String instance) {
        var member = new Reconciler.Member(
                "member-" + trial.steps.size(), instance, trial.version(CONSUMER_GROUP_HEARTBEAT));
        member.topics = anySubscription();
        return member;
    }

    private Fields joining(Reconciler.Member member) {
        return joining(commits.group, member, assignor);
    }

    private static Fields joining(String group, Reconciler.Member member, String assignor) {
        return Reconciler.heartbeat(group, member).with("member_epoch", 0, "rebalance_timeout_ms", 600_000,
                "subscribed_topic_names", member.topics, "server_assignor", assignor, "topic_partitions", List.of());
    }

    private void add() {
        var member = newMember(trial.oneIn(3) ? "instance-" + trial.steps.size() : null);
        var request = joining(member);
        // Kafka resolves a group's first pattern at once, and later ones only every 10 s.
        if (member.version >= 1 && reconcilers.values().stream().noneMatch(Reconciler::wasJoined)
                && trial.twist("a pattern", 4)) {
            member.topics = List.of(Trial.OWN + "a");
            request.with("subscribed_topic_names", List.of(), "subscribed_topic_regex", Trial.OWN + "[a]");
        }
        members.add(member);
        change(member, request);
    }

    private void resubscribe() {
        var member = trial.pick(members);
        member.topics = anySubscription();
        var request = Reconciler.heartbeat(commits.group, member).with("subscribed_topic_names", member.topics);
        change(member, request.with("subscribed_topic_regex", ""));
    }

    /** A static member comes back under a new id, and any other joins again as it does when fenced. */
    private void restart() {
        var member = trial.pick(members);
        if (member.instance != null) {
            send(member, Reconciler.heartbeat(commits.group, member).with("member_epoch", -2));
            members.remove(member);
            member = newMember(member.instance);
            members.add(member);
        }
        change(member, joining(member).with("subscribed_topic_regex", ""));
    }

    private void remove() {
        var member = members.remove(trial.below(members.size()));
        change(member, Reconciler.heartbeat(commits.group, member).with("member_epoch", -1));
    }

    private void addTopic() {
        if (topics.size() == 1) {
            topics.add(Topics.made(trial, "b", 2, List.of()));
            reconcile();
        }
    }

    private void change(Reconciler.Member member, Fields fields) {
        send(member, fields);
        reconcile();
    }

    private void send(Reconciler.Member member, Fields fields) {
        var request = new Request(CONSUMER_GROUP_HEARTBEAT, member.version, fields);
        trial.step(request, side -> on(side).send(member, request));
    }

    private void reconcile() {
        var wanted = topics.stream().filter(it -> members.stream().anyMatch(one -> one.topics.contains(it.name())));
        int subscribed = wanted.mapToInt(Topics.Topic::partitions).sum();
        var request = new Request(
                CONSUMER_GROUP_DESCRIBE, trial.version(CONSUMER_GROUP_DESCRIBE), Reconciler.describing(commits.group));
        trial.step(request, side -> on(side).reconcile(members, subscribed, request));
    }

    /** Requests that leave the members as they are. */
    private void probe() {
        for (int n = trial.below(8); n > 0; n--) {
            if (members.isEmpty()) {
                trial.doOneOf(commits::manage, this::badJoin, this::describeMissing,
                        () -> commits.commit(Commits.outsider()));
            } else {
                trial.doOneOf(
                        commits::manage, this::badJoin, this::heartbeat, this::heartbeat, this::commit, this::fetch);
            }
        }
    }

    private void describeMissing() {
        trial.ask(CONSUMER_GROUP_DESCRIBE, Reconciler.describing(Trial.OWN + "missing"));
    }

    private void badJoin() {
        var member = newMember(null);
        var request = joining(member);
        var taken = members.stream().map(it -> it.instance).filter(Objects::nonNull).findFirst();
        if (taken.isPresent() && trial.twist("another's instance", 3)) request.with("instance_id", taken.get());
        else if (trial.twist("an empty group id", 8)) request.with("group_id", "");
        else if (trial.twist("no rebalance timeout", 7)) request.with("rebalance_timeout_ms", -1);
        else if (trial.twist("no subscription", 6)) request.with("subscribed_topic_names", null);
        else if (trial.twist("no list of partitions", 5)) request.with("topic_partitions", null);
        else if (trial.twist("an empty instance", 5)) request.with("instance_id", "");
        else if (member.version >= 1 && trial.twist("no member id", 4)) request.with("member_id", "");
        else if (member.version >= 1 && trial.twist("a bad pattern", 3)) request.with("subscribed_topic_regex", "(");
        else if (trial.twist("an unknown member", 2)) request.with("member_epoch", trial.oneOf(1, -1));
        else if (trial.twist("an unknown assignor", 1)) request.with("server_assignor", "fair");
        trial.ask(CONSUMER_GROUP_HEARTBEAT, member.version, request);
    }

    /** The member's epoch on each side, or one that is off. */
    private Reconciler.Epoch anyEpoch(Reconciler.Member member) {
        return new Reconciler.Epoch(member, trial.twist("a later epoch", 4) ? 1 : 0);
    }

    private void heartbeat() {
        var member = trial.pick(members);
        var request = Reconciler.heartbeat(commits.group, member).with("member_epoch", anyEpoch(member));
        // With no list of partitions, Kafka does not take this for the repeat of a heartbeat whose answer was lost.
        if (trial.twist("a stale epoch", 4)) request.with("member_epoch", new Reconciler.Epoch(member, -1));
        if (member.instance == null && trial.twist("a static leave", 8)) request.with("member_epoch", -2);
        if (trial.twist("an epoch below -2", 10)) request.with("member_epoch", -3);
        if (member.instance != null && trial.twist("another's instance", 4)) request.with("member_id", "stranger");
        if (trial.twist("an unknown instance", 10)) request.with("instance_id", "unknown");
        send(member, request);
    }

    private Fields anyCommitter() {
        var member = trial.pick(members);
        var identity = Fields.of("member_id", member.id, "group_instance_id", member.instance,
                "generation_id_or_member_epoch", anyEpoch(member));
        if (trial.twist("an unknown member", 6)) identity.with("member_id", "stranger");
        return trial.twist("an outsider", 6) ? Commits.outsider() : identity;
    }

    private void commit() {
        if (trial.oneIn(3)) {
            Transactions.commitAs(trial, topics.get(0), commits, this::anyCommitter);
        } else {
            commits.commit(anyCommitter());
        }
    }

    private void fetch() {
        var member = trial.pick(members);
        int version = trial.version(OFFSET_FETCH, 9, Short.MAX_VALUE);
        var fields = commits.fetching(version);
        fields.list("groups").get(0).with("member_epoch", anyEpoch(member),
                "member_id", trial.twist("an unknown member", 6) ? "stranger" : member.id);
        trial.ask(OFFSET_FETCH, version, fields);
    }
}
