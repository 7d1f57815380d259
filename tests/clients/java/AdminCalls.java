import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Each admin call, and then a look at what it did. */
record AdminCalls(Admin admin) {
    static final String NAME = "managed";
    static final TopicPartition FIRST = new TopicPartition(NAME, 0), SECOND = new TopicPartition(NAME, 1);

    static void check() throws Exception {
        try (var admin = Admin.create(Check.settings(Map.of()))) {
            var calls = new AdminCalls(admin);
            calls.createTopics();
            calls.alterPolicy();
            calls.alterBatches();
            calls.describeCluster();
            calls.deleteGroup(calls.listOffsets());
            calls.deleteRecords();
            calls.deleteTopic();
        }
    }

    void createTopics() throws Exception {
        var plain = new NewTopic(NAME, 2, (short) 1);
        var compacted = new NewTopic("compacted", 1, (short) 1).configs(Map.of("cleanup.policy", "compact"));
        admin.createTopics(List.of(plain, compacted)).all().get();
        Check.refused(TopicExistsException.class, admin.createTopics(List.of(plain)).all());
        var copied = admin.createTopics(List.of(new NewTopic("copied", 1, (short) 3)));
        Check.refused(InvalidReplicationFactorException.class, copied.all());
        Check.equal("delete", policyOf(NAME), "the default policy");
        Check.equal("compact", policyOf("compacted"), "the policy asked for");

        var grown = admin.createPartitions(Map.of(NAME, NewPartitions.increaseTo(3)));
        Check.refused(InvalidPartitionsException.class, grown.all());
        var described = admin.describeTopics(List.of(NAME)).allTopicNames().get().get(NAME);
        Check.equal(2, described.partitions().size(), "partitions");
    }

    void alterPolicy() throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, "compacted");
        var append = new AlterConfigOp(new ConfigEntry("cleanup.policy", "delete"), AlterConfigOp.OpType.APPEND);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(append))).all().get();
        Check.equal("compact,delete", policyOf("compacted"), "the altered policy");
    }

    /** Each codec that a topic can have is read, with the time that the log gave. */
    void alterBatches() throws Exception {
        var name = "stamped";
        var stamped = new NewTopic(name, 1, (short) 1).configs(Map.of("message.timestamp.type", "LogAppendTime"));
        Check.equal(37, admin.createTopics(List.of(stamped)).config(name).get().entries().size(), "settings");
        var value = "value".repeat(50_000);
        Clients.send(Map.of(), List.of(new ProducerRecord<>(name, 0, 1L, null, value)));
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, name);
        for (var codec : List.of("gzip", "snappy", "lz4", "zstd")) {
            var set = new AlterConfigOp(new ConfigEntry("compression.type", codec), AlterConfigOp.OpType.SET);
            admin.incrementalAlterConfigs(Map.of(resource, List.of(set))).all().get();
            var text = new StringDeserializer();
            try (var consumer = new KafkaConsumer<>(Check.settings(Map.of()), text, text)) {
                consumer.assign(List.of(new TopicPartition(name, 0)));
                consumer.seekToBeginning(consumer.assignment());
                var record = consumer.poll(Duration.ofMinutes(1)).iterator().next();
                Check.equal(true, value.equals(record.value()), "the value in " + codec);
                Check.equal("LogAppendTime", record.timestampType().name, "the kind of timestamp");
            }
        }
    }

    void describeCluster() throws Exception {
        var node = admin.describeCluster().controller().get();
        var broker = new ConfigResource(ConfigResource.Type.BROKER, node.idString());
        var settings = admin.describeConfigs(List.of(broker)).all().get().get(broker);
        Check.equal("1048588", settings.get("message.max.bytes").value(), "the broker's largest batch");
        var folders = admin.describeLogDirs(List.of(node.id())).allDescriptions().get().get(node.id());
        Check.equal(0L, folders.values().iterator().next().replicaInfos().get(FIRST).size(), "an empty partition's size");
    }

    String policyOf(String topic) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        return admin.describeConfigs(List.of(resource)).all().get().get(resource).get("cleanup.policy").value();
    }

    /** Returns the records that it has produced. */
    List<ProducerRecord<String, String>> listOffsets() throws Exception {
        long now = Clients.NOW;
        var records = new ArrayList<ProducerRecord<String, String>>();
        // The newest is not the last.
        for (long time : List.of(now, now + 10, now + 30, now + 20)) {
            records.add(new ProducerRecord<>(NAME, 0, time, null, "value"));
        }
        records.add(new ProducerRecord<>(NAME, 1, now, null, "value"));
        Clients.send(Map.of(), records);
        Check.equal(List.of(0L, -1L), find(OffsetSpec.earliest()), "the earliest");
        Check.equal(List.of(4L, -1L), find(OffsetSpec.latest()), "the latest");
        Check.equal(List.of(1L, now + 10), find(OffsetSpec.forTimestamp(now + 10)), "at a record's time");
        Check.equal(List.of(2L, now + 30), find(OffsetSpec.forTimestamp(now + 15)), "between times");
        Check.equal(List.of(-1L, -1L), find(OffsetSpec.forTimestamp(now + 31)), "past every time");
        Check.equal(List.of(2L, now + 30), find(OffsetSpec.maxTimestamp()), "the newest");
        return records;
    }

    /** An offset and its time. */
    List<Long> find(OffsetSpec spec) throws Exception {
        var found = admin.listOffsets(Map.of(FIRST, spec)).partitionResult(FIRST).get();
        return List.of(found.offset(), found.timestamp());
    }

    void deleteGroup(List<ProducerRecord<String, String>> records) throws Exception {
        var member = new Member(NAME, Map.of());
        member.expect(records);
        var described = admin.describeConsumerGroups(List.of(NAME)).all().get().get(NAME);
        var shares = described.members().stream().map(it -> it.assignment().topicPartitions()).toList();
        Check.equal(List.of(Set.of(FIRST, SECOND)), shares, "the members' shares");
        Check.refused(GroupNotEmptyException.class, admin.deleteConsumerGroups(List.of(NAME)).all());
        var whileRead = admin.deleteConsumerGroupOffsets(NAME, Set.of(FIRST));
        Check.refused(GroupSubscribedToTopicException.class, whileRead.all());
        member.stop();

        Check.equal(Map.of(FIRST, 4L, SECOND, 1L), commits(), "commits");
        admin.deleteConsumerGroupOffsets(NAME, Set.of(FIRST)).all().get();
        Check.equal(Map.of(SECOND, 1L), commits(), "commits after one is deleted");
        Check.equal(true, hasGroup(), "the group is listed");
        admin.deleteConsumerGroups(List.of(NAME)).all().get();
        Check.equal(false, hasGroup(), "the deleted group is listed");
        Check.equal(Map.of(), commits(), "the deleted group's commits");
        Check.refused(GroupIdNotFoundException.class, admin.deleteConsumerGroups(List.of(NAME)).all());
    }

    Map<TopicPartition, Long> commits() throws Exception {
        var offsets = new HashMap<TopicPartition, Long>();
        var commits = admin.listConsumerGroupOffsets(NAME).partitionsToOffsetAndMetadata().get();
        commits.forEach((partition, commit) -> offsets.put(partition, commit.offset()));
        return offsets;
    }

    boolean hasGroup() throws Exception {
        return admin.listGroups().all().get().stream().anyMatch(it -> it.groupId().equals(NAME));
    }

    void deleteRecords() throws Exception {
        var deleted = admin.deleteRecords(Map.of(FIRST, RecordsToDelete.beforeOffset(3)));
        Check.equal(3L, deleted.lowWatermarks().get(FIRST).get().lowWatermark(), "the low watermark");
        Check.equal(List.of(3L, -1L), find(OffsetSpec.earliest()), "the earliest that is left");
        var pastTheEnd = admin.deleteRecords(Map.of(FIRST, RecordsToDelete.beforeOffset(5)));
        Check.refused(OffsetOutOfRangeException.class, pastTheEnd.all());
    }

    void deleteTopic() throws Exception {
        admin.deleteTopics(List.of(NAME)).all().get();
        Check.equal(false, admin.listTopics().names().get().contains(NAME), "the deleted topic is listed");
        Check.refused(UnknownTopicOrPartitionException.class, admin.deleteTopics(List.of(NAME)).all());
    }
}
