import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;

/** A group's offsets are committed, fetched and deleted, and the group is described, listed and deleted. */
final class Commits {
    static final String AFTER_A_REFUSAL = "after the group's only request was refused";
    private static final int MOST_METADATA = 4096;

    final String group;
    private final Trial trial;
    private final Topics.Topic topic;

    Commits(Trial trial, Topics.Topic topic) {
        this.trial = trial;
        this.topic = topic;
        this.group = trial.group("group");
    }

    /** The group has no members here. */
    static void run(Trial trial) {
        var topic = Topics.made(trial, "a", 3, List.of());
        trial.ask(PRODUCE, Writes.production(topic, 0, new Batch(trial)));
        var commits = new Commits(trial, topic);
        for (int n = 0; n < 40; n++) {
            if (trial.oneIn(3)) {
                var member = outsider();
                if (trial.twist("an unknown member")) {
                    member.with("member_id", "stranger", "generation_id_or_member_epoch", 1);
                }
                commits.commit(member);
            } else {
                commits.manage();
            }
        }
        // Its offsets go with a topic, and do not come back with its name.
        trial.ask(DELETE_TOPICS, Topics.deletion(List.of(topic.name())));
        var again = new Commits(trial, Topics.made(trial, "a", 3, List.of()));
        again.fetch();
        again.describe();
        if (trial.oneIn(4)) again.refuseFirstRequest();
    }

    /**
     * Such a request leaves Kafka with an empty group. Writes see it at once, and reads only when some other group's
     * write comes after it, so no other step makes one.
     */
    private void refuseFirstRequest() {
        var name = trial.group("refused");
        if (trial.oneIn(2)) {
            trial.ask(JOIN_GROUP, ClassicGroups.joining(name, topic.name(), 0).with("protocols", List.of()));
        } else {
            var offset = anyOffset(0).with("committed_metadata", "m".repeat(MOST_METADATA + 1));
            trial.ask(OFFSET_COMMIT, commitment(outsider(), topic, List.of(offset)).with("group_id", name));
        }
        trial.twist(AFTER_A_REFUSAL, 1);
        trial.ask(DELETE_GROUPS, Fields.of("groups_names", List.of(name)));
    }

    static Fields outsider() {
        return Fields.of("member_id", "", "generation_id_or_member_epoch", -1, "group_instance_id", null);
    }

    /** Something that a tool would do. */
    void manage() {
        trial.doOneOf(this::fetch, this::fetch, this::fetch, this::describe, this::describe, this::list,
                this::deleteOffsets, this::delete);
    }

    private Topics.Topic anyTopic() {
        return trial.twist("a missing topic", 30) ? Topics.missing() : topic;
    }

    private int anyPartition() {
        return trial.twist("a missing partition", 30) ? topic.partitions() : trial.below(topic.partitions());
    }

    private String anyGroup() {
        return trial.twist("a missing group") ? Trial.OWN + "missing" : group;
    }

    private Fields anyOffset(long partition) {
        return Fields.of("partition_index", partition, "committed_offset", trial.below(6),
                "committed_leader_epoch", trial.oneOf(-1, 0), "committed_metadata", trial.oneOf(null, "", "note"));
    }

    Fields commitment(Fields member) {
        var offset = anyOffset(anyPartition());
        if (trial.twist("a negative offset", 30)) offset.with("committed_offset", trial.oneOf(-1, -5));
        // Never alone: see `refuseFirstRequest`.
        if (trial.twist("long metadata", 30)) {
            var other = anyOffset((offset.number("partition_index") + 1) % topic.partitions());
            other.with("committed_metadata", "m".repeat(MOST_METADATA + trial.below(2)));
            return commitment(member, topic, List.of(offset, other));
        }
        return commitment(member, anyTopic(), List.of(offset));
    }

    private Fields commitment(Fields member, Topics.Topic to, List<Fields> offsets) {
        return member.copy().with("group_id", group, "retention_time_ms", -1,
                "topics", List.of(Fields.of("name", to.name(), "topic_id", to.id(), "partitions", offsets)));
    }

    void commit(Fields member) {
        trial.ask(OFFSET_COMMIT, commitment(member));
    }

    Fields fetching(int version) {
        var of = anyTopic();
        var topics = version >= 2 && trial.oneIn(3) ? null : List.of(Fields.of("name", of.name(), "topic_id", of.id(),
                "partition_indexes", trial.oneIn(2) ? List.of(0, 1) : List.of(anyPartition())));
        var wanted = Fields.of("group_id", anyGroup(), "topics", topics, "member_id", null, "member_epoch", -1);
        var request = version >= 8 ? Fields.of("groups", List.of(wanted)) : wanted;
        return request.with("require_stable", trial.oneIn(2));
    }

    void fetch() {
        int version = trial.version(OFFSET_FETCH);
        trial.ask(OFFSET_FETCH, version, fetching(version));
    }

    void deleteOffsets() {
        var wanted = Fields.of(
                "name", anyTopic().name(), "partitions", List.of(Fields.of("partition_index", anyPartition())));
        trial.ask(OFFSET_DELETE, Fields.of("group_id", anyGroup(), "topics", List.of(wanted)));
    }

    void describe() {
        trial.ask(DESCRIBE_GROUPS,
                Fields.of("groups", List.of(anyGroup()), "include_authorized_operations", trial.twist("with rights")));
    }

    void list() {
        var states = trial.noneOrOneOf("Stable", "empty", "PreparingRebalance", "Lost");
        var types = trial.noneOrOneOf("classic", "Consumer", "share");
        trial.ask(LIST_GROUPS, Fields.of("states_filter", states, "types_filter", types));
    }

    void delete() {
        trial.ask(DELETE_GROUPS, Fields.of("groups_names", List.of(anyGroup())));
    }
}
