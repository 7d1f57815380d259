import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import org.apache.kafka.common.Uuid;

/** Topics are created, described, grown and deleted. */
final class Topics {
    static final String BY_ID_TOO_EARLY = "by id, before version 12";

    /** One that both sides have. */
    record Topic(String name, Object id, int partitions) {}

    private final Trial trial;
    private final List<Object> ids = new ArrayList<>(List.of(Ids.Kind.TOPIC.unknown));

    private Topics(Trial trial) {
        this.trial = trial;
    }

    static void run(Trial trial) {
        var topics = new Topics(trial);
        for (int n = 0; n < 24; n++) {
            trial.doOneOf(topics::create, topics::create, topics::create, topics::describe, topics::describe,
                    topics::delete, topics::grow, topics::askAboutTheBroker);
        }
    }

    /** A topic for another scenario to use. */
    static Topic made(Trial trial, String shortName, int partitions, List<Fields> settings) {
        var name = trial.topic(shortName);
        trial.ask(CREATE_TOPICS, 4, creation(List.of(topic(name, partitions, settings))));
        var described = trial.ask(METADATA, 12, description(List.of(named(name))));
        return new Topic(name, described.all("topic_id").get(0), partitions);
    }

    static Topic missing() {
        return new Topic(Trial.OWN + "missing", Ids.Kind.TOPIC.unknown, 1);
    }

    static Fields topic(String name, int partitions, List<Fields> settings) {
        return Fields.of("name", name, "num_partitions", partitions, "replication_factor", 1,
                "assignments", List.of(), "configs", settings);
    }

    static Fields creation(List<Fields> topics) {
        return Fields.of("topics", topics, "timeout_ms", 30_000, "validate_only", false);
    }

    static Fields deletion(List<String> names) {
        return Fields.of(
                "topic_names", names, "topics", names.stream().map(Topics::named).toList(), "timeout_ms", 30_000);
    }

    private static Fields description(List<Fields> topics) {
        return Fields.of("topics", topics, "allow_auto_topic_creation", false,
                "include_cluster_authorized_operations", false, "include_topic_authorized_operations", false);
    }

    private static Fields named(String name) {
        return Fields.of("name", name, "topic_id", Uuid.ZERO_UUID);
    }

    private String name() {
        if (trial.twist("an illegal name")) {
            return trial.oneOf("", ".", "..", trial.topic("a b"), trial.topic("é"), trial.topic("x".repeat(240)));
        }
        return trial.topic(trial.twist("the longest name", 30) ? "x".repeat(239) : trial.oneOf("a", "b", "C-1"));
    }

    private void create() {
        // Kafka takes these two for one name.
        var name = trial.twist("a dot or an underscore", 6) ? trial.topic(trial.oneOf("c.x", "c_x")) : name();
        var topic = topic(name, 1 + trial.below(3), List.of());
        if (trial.twist("default counts")) topic.with("num_partitions", -1, "replication_factor", -1);
        if (trial.twist("too few partitions")) topic.with("num_partitions", trial.oneOf(0, -2));
        if (trial.twist("too few replicas")) topic.with("replication_factor", trial.oneOf(0, -2));
        if (trial.twist("too many replicas")) topic.with("replication_factor", 3);
        if (trial.twist("placed")) place(topic, 0, List.of(1));
        if (trial.twist("placed on no such broker")) place(topic, 0, trial.oneOf(List.of(7), List.of(1, 1), List.of()));
        if (trial.twist("placed with a gap")) place(topic, 1, List.of(1));
        if (trial.twist("placed and counted")) place(topic, 0, List.of(1)).with("num_partitions", 1);
        var topics = trial.twist("named twice") ? List.of(topic, topic)
                : trial.oneIn(5) ? List.of(topic, topic(trial.topic("other"), 1, List.of())) : List.of(topic);
        trial.ask(CREATE_TOPICS, creation(topics).with("validate_only", trial.oneIn(5)));
        ids.addAll(trial.ask(METADATA, 12, description(List.of(named(name)))).all("topic_id"));
        ids.remove(Uuid.ZERO_UUID);
    }

    private static Fields place(Fields topic, int partition, List<Integer> brokers) {
        return topic.with("num_partitions", -1, "replication_factor", -1,
                "assignments", List.of(Fields.of("partition_index", partition, "broker_ids", brokers)));
    }

    private void describe() {
        int version = trial.version(METADATA);
        var request = description(trial.several(2, n -> named(name())));
        // Before version 4 a request cannot say no.
        request.with("allow_auto_topic_creation", version < 4 || trial.oneIn(6));
        if (version >= 10 && trial.twist(version >= 12 ? "by id" : BY_ID_TOO_EARLY, 3)) {
            request = description(List.of(Fields.of("name", null, "topic_id", trial.pick(ids))));
        }
        if (trial.twist("all topics")) request = description(version == 0 ? List.of() : null);
        if (trial.twist("no topics")) request = description(List.of());
        if (trial.twist("with rights")) {
            request.with("include_cluster_authorized_operations", true, "include_topic_authorized_operations", true);
        }
        trial.ask(METADATA, version, request);
    }

    private void delete() {
        int version = trial.version(DELETE_TOPICS);
        var name = name();
        var request = deletion(trial.twist("named twice") ? List.of(name, name) : List.of(name));
        if (version >= 6) {
            var topic = request.list("topics").get(0);
            if (trial.twist("by id", 3)) topic.with("name", null, "topic_id", trial.pick(ids));
            if (trial.twist("by name and id")) topic.with("topic_id", trial.pick(ids));
            if (trial.twist("by nothing")) topic.with("name", null);
        }
        trial.ask(DELETE_TOPICS, version, request);
    }

    /** It only validates, so that the sides stay alike. */
    private void grow() {
        var topic = Fields.of("name", name(), "count", trial.below(5), "assignments", null);
        trial.ask(CREATE_PARTITIONS, Fields.of("topics", List.of(topic), "timeout_ms", 30_000, "validate_only", true));
    }

    private void askAboutTheBroker() {
        trial.doOneOf(this::findCoordinator, this::findCoordinator, this::describeCluster, this::listVersions,
                // Neither side has logins here.
                () -> trial.ask(SASL_HANDSHAKE, Fields.of("mechanism", "PLAIN")),
                () -> trial.ask(SASL_AUTHENTICATE, Fields.of("auth_bytes", "")));
    }

    private void listVersions() {
        // Later versions name the cluster and the node.
        trial.ask(API_VERSIONS, trial.version(API_VERSIONS, 0, 4),
                Fields.of("client_software_name", "differential", "client_software_version", "1"));
    }

    private void describeCluster() {
        trial.ask(DESCRIBE_CLUSTER, Fields.of("include_cluster_authorized_operations", trial.oneIn(2),
                "endpoint_type", trial.twist("another kind of endpoint", 4) ? trial.oneOf(0, 2) : 1,
                "include_fenced_brokers", trial.oneIn(2)));
    }

    private void findCoordinator() {
        var key = trial.twist("an empty key") ? "" : Trial.OWN + "key";
        var keys = List.of(key, Trial.OWN + "other");
        trial.ask(FIND_COORDINATOR, Fields.of("key", key, "key_type", trial.below(2), "coordinator_keys", keys));
    }
}
