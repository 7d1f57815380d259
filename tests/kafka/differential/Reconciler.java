import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;

/** Plays the members of a KIP-848 group on one side. Epochs, and who gets which partition, are that side's own. */
final class Reconciler {
    static final class Member {
        final String id;
        final String instance;
        final int version;
        List<String> topics = List.of();

        Member(String id, String instance, int version) {
            this.id = id;
            this.instance = instance;
            this.version = version;
        }
    }

    /** In a request, stands for the member's epoch on the side that gets it, plus `off`. */
    record Epoch(Member member, int off) {
        long on(Side side) {
            long epoch = side.epochs.get(member) + off;
            // 0 would be a join.
            return epoch == 0 ? 2 : epoch;
        }

        @Override
        public String toString() {
            return off == 0 ? "<its own>" : "<its own %+d>".formatted(off);
        }
    }

    private final Side side;
    private final String group;
    private final Map<Member, List<Fields>> owned = new HashMap<>();
    private boolean hadTwoOwners;

    Reconciler(Side side, String group) {
        this.side = side;
        this.group = group;
    }

    /** One that changes nothing. */
    static Fields heartbeat(String group, Member member) {
        return Fields.of("group_id", group, "member_id", member.id, "member_epoch", new Epoch(member, 0),
                "instance_id", member.instance, "rack_id", null, "rebalance_timeout_ms", -1, "server_assignor", null,
                "subscribed_topic_names", null, "subscribed_topic_regex", null, "topic_partitions", null);
    }

    static Fields describing(String group) {
        return Fields.of("group_ids", List.of(group), "include_authorized_operations", false);
    }

    boolean wasJoined() {
        return !side.epochs.isEmpty();
    }

    /** Returns the part of the answer that does not depend on when the broker assigns. */
    Fields send(Member member, Request heartbeat) {
        var answer = side.ask(heartbeat);
        if (!answer.isOk()) {
            return answer;
        }
        long epoch = answer.number("member_epoch");
        side.epochs.put(member, epoch);
        if (epoch < 0) {
            owned.remove(member);
        } else if (answer.get("assignment") instanceof Fields assignment) {
            owned.put(member, assignment.list("topic_partitions"));
            hadTwoOwners |= new HashSet<>(allOwned()).size() < allOwned().size();
        }
        return answer.with("member_epoch", epoch > 0 ? "positive" : epoch, "assignment", "any");
    }

    private List<String> allOwned() {
        return owned.values().stream().flatMap(it -> partitions(it).stream()).toList();
    }

    /** Sends heartbeats until the members own that many partitions and the group is stable, and describes it. */
    Fields reconcile(List<Member> members, int partitions, Request describe) {
        var errors = new TreeSet<String>();
        var described = Side.poll(() -> {
            for (var member : members) {
                var fields = heartbeat(group, member).with("topic_partitions", owned.getOrDefault(member, List.of()));
                var answer = send(member, new Request(CONSUMER_GROUP_HEARTBEAT, member.version, fields));
                answer.errors().forEach(it -> errors.add(it.toString()));
            }
            return side.ask(describe);
        }, it -> !errors.isEmpty() || isSettled(it, partitions));
        described.with("settled", isSettled(described, partitions), "errors", errors, "had_two_owners", hadTwoOwners);
        described.list("groups").forEach(it -> generalize(it, members));
        return described;
    }

    private boolean isSettled(Fields described, int partitions) {
        var states = described.all("group_state");
        return allOwned().size() == partitions && (states.contains("Stable") || states.contains("Empty"));
    }

    /** Keeps whether the description agrees with what the members were told. */
    private void generalize(Fields described, List<Member> members) {
        var epoch = described.get("group_epoch");
        for (var it : described.list("members")) {
            var member =
                    members.stream().filter(one -> one.id.equals(side.ids.valueOf(it.get("member_id")))).findFirst();
            var told = partitions(member.map(owned::get).orElse(List.of()));
            it.with("member_epoch", it.get("member_epoch").equals(epoch) ? "the group's" : "another");
            for (var name : List.of("assignment", "target_assignment")) {
                var listed = partitions(((Fields) it.get(name)).list("topic_partitions"));
                it.with(name, listed.equals(told) ? "as told" : "another");
            }
        }
        // Assignors are free where subscriptions differ. Where they do not, shares are as even as Kafka's.
        if (members.stream().map(it -> it.topics).distinct().count() == 1) {
            var shares = members.stream().map(it -> partitions(owned.getOrDefault(it, List.of())).size());
            described.with("shares", shares.sorted().toList().toString());
        }
        described.with("group_epoch", "any", "assignment_epoch",
                members.isEmpty() || epoch.equals(described.get("assignment_epoch")));
    }

    private static Set<String> partitions(List<Fields> topics) {
        var partitions = new TreeSet<String>();
        topics.forEach(
                it -> ((List<?>) it.get("partitions")).forEach(n -> partitions.add(it.get("topic_id") + "/" + n)));
        return partitions;
    }
}
