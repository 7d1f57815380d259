import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;

/** Topics' settings are given, altered and read back. */
final class Settings {
    static final int TOPIC = 2, BROKER = 4;
    private static final int SET = 0, DELETE = 1, APPEND = 2, SUBTRACT = 3;

    /** Each is a name and values for it, good and bad. */
    private static final List<List<String>> CHOICES = List.of(
            List.of("cleanup.policy", "delete", "compact", "compact,delete", "delete, compact", "shred"),
            List.of("retention.ms", "-1", "86400000", " 3600000 ", "-2", "1.5"),
            List.of("retention.bytes", "-1", "10485760", "1MB"),
            List.of("max.message.bytes", "1000", "10485760", "-1", "4294967296"),
            List.of("message.timestamp.type", "CreateTime", "LogAppendTime", "createtime"),
            List.of("message.timestamp.after.max.ms", "0", "9223372036854775807", "-1"),
            List.of("message.timestamp.before.max.ms", "86400000", "-1"),
            List.of("delete.retention.ms", "0", "1000", "-1"),
            List.of("min.compaction.lag.ms", "0", "60000", "-1"),
            List.of("max.compaction.lag.ms", "30000", "9223372036854775807", "0"),
            List.of("min.cleanable.dirty.ratio", "0.01", "1", "1.5"),
            List.of("min.insync.replicas", "1", "2", "0", "banana"),
            List.of("compression.type", "uncompressed", "producer", "gzip", "zip"),
            List.of("compression.gzip.level", "9", "10"),
            List.of("segment.bytes", "1048576", "1000"),
            List.of("segment.ms", "60000", "0"),
            List.of("flush.messages", "1", "0"),
            List.of("preallocate", "false", "FALSE", "no"),
            List.of("unclean.leader.election.enable", "true", ""),
            List.of("remote.storage.enable", "false", "true"),
            List.of("retention.msec", "1000"));

    private final Trial trial;

    private Settings(Trial trial) {
        this.trial = trial;
    }

    static void run(Trial trial) {
        var settings = new Settings(trial);
        var topic = Topics.made(trial, "a", 1, List.of()).name();
        for (int n = 0; n < 8; n++) {
            var changed = trial.oneIn(3) ? settings.create(trial.topic("t" + n)) : settings.alter(topic);
            settings.describe(changed);
        }
        trial.ask(DESCRIBE_CONFIGS, describing(BROKER, "1", List.of("message.max.bytes", "num.io.threads")));
        // It only validates, since others use the broker.
        var change = alteration("1", List.of(setting("message.max.bytes", "1048588"))).with("validate_only", true);
        change.list("resources").get(0).with("resource_type", BROKER);
        trial.ask(INCREMENTAL_ALTER_CONFIGS, change);
    }

    static Fields setting(String name, String value) {
        return Fields.of("name", name, "value", value, "config_operation", SET);
    }

    static Fields alteration(String topic, List<Fields> settings) {
        var resource = Fields.of("resource_type", TOPIC, "resource_name", topic, "configs", settings);
        return Fields.of("resources", List.of(resource), "validate_only", false);
    }

    static Fields description(String topic, List<String> names) {
        return describing(TOPIC, topic, names);
    }

    private static Fields describing(int type, String name, List<String> names) {
        var resource = Fields.of("resource_type", type, "resource_name", name, "configuration_keys", names);
        return Fields.of("resources", List.of(resource), "include_synonyms", false, "include_documentation", false);
    }

    private Fields anySetting() {
        var choice = trial.pick(CHOICES);
        var setting = setting(choice.get(0), trial.pick(choice.subList(1, choice.size())));
        if (trial.twist("a null value", 30)) setting.with("value", null);
        return setting;
    }

    /** Names the twist after the setting, so that mismatches are told apart by it. */
    private List<Fields> alone(Fields setting) {
        trial.twist(setting.get("name") + "=" + setting.get("value"), 1);
        return List.of(setting);
    }

    private String create(String name) {
        var request = Topics.creation(List.of(Topics.topic(name, 1, alone(anySetting()))));
        trial.ask(CREATE_TOPICS, request.with("validate_only", trial.oneIn(3)));
        return name;
    }

    private String alter(String existing) {
        var topic = trial.twist("a missing topic") ? Topics.missing().name() : existing;
        var api = trial.oneIn(4) ? ALTER_CONFIGS : INCREMENTAL_ALTER_CONFIGS;
        var setting = anySetting();
        if (api == INCREMENTAL_ALTER_CONFIGS) {
            if (trial.twist("deleted", 6)) setting.with("config_operation", DELETE);
            if (trial.twist("not a list")) setting = setting("retention.ms", "1").with("config_operation", APPEND);
            if (trial.twist("a list's item", 8)) {
                setting = setting("cleanup.policy", trial.oneOf("compact", "delete"))
                        .with("config_operation", trial.oneOf(APPEND, SUBTRACT));
            }
        }
        var settings = trial.twist("named twice") ? List.of(setting, setting) : alone(setting);
        trial.ask(api, alteration(topic, settings).with("validate_only", trial.oneIn(5)));
        return topic;
    }

    private void describe(String topic) {
        var names = trial.oneIn(4) ? trial.several(3, n -> trial.pick(CHOICES).get(0)) : null;
        var request = description(trial.twist("an illegal name", 30) ? "a b" : topic, names);
        trial.ask(DESCRIBE_CONFIGS, request.with("include_synonyms", trial.twist("with synonyms", 8)));
    }
}
