import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java client: producers, groups of each kind, and the admin calls. */
public class Clients {
    static final long NOW = System.currentTimeMillis();
    static final Map<String, ?> NEWER = Map.of("group.protocol", "consumer");

    public static void main(String[] args) throws Exception {
        Check.program("Java client", () -> {
            shareAndResume("eager", Map.of(), 4);
            var cooperative = Map.of("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
            shareAndResume("cooperative", cooperative, 2);
            restartStaticMember("static", Map.of());
            shareAndResume("newer", NEWER, 2);
            expectEmpty("newer", GroupType.CONSUMER);
            restartStaticMember("newer-static", with(NEWER, "group.remote.assignor", "range"));
            subscribeByPattern();
            roundTrip();
            AdminCalls.check();
        });
    }

    static Map<String, ?> with(Map<String, ?> settings, String name, Object value) {
        var more = new HashMap<String, Object>(settings);
        more.put(name, value);
        return more;
    }

    static void send(Map<String, ?> settings, List<ProducerRecord<String, String>> records) throws Exception {
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(Check.settings(settings), text, text)) {
            for (Future<?> sent : records.stream().map(producer::send).toList()) {
                sent.get();
            }
        }
    }

    static List<ProducerRecord<String, String>> produce(String topic, String label) throws Exception {
        var records = new ArrayList<ProducerRecord<String, String>>();
        for (int n = 0; n < 100; n++) {
            records.add(new ProducerRecord<>(topic, n / 25, NOW + n, null, label + n));
        }
        send(Map.of(), records);
        return records;
    }

    static void expectSplit(String topic, String label, Member first, Member second) throws Exception {
        Check.waitFor("a split", () -> first.partitions.size() == 2 && second.partitions.size() == 2);
        Check.equal(true, Collections.disjoint(first.partitions, second.partitions), "disjoint shares");
        var records = produce(topic, label);
        first.expectShareOf(records);
        second.expectShareOf(records);
    }

    static void shareAndResume(String topic, Map<String, ?> settings, int revoked) throws Exception {
        var records = produce(topic, "alone");
        var first = new Member(topic, settings);
        first.expect(records);

        var second = new Member(topic, settings);
        expectSplit(topic, "split", first, second);
        Check.equal(revoked, first.revoked.size(), "partitions that the first member gave up");

        second.stop();
        Check.waitFor("a takeover", () -> first.partitions.size() == 4);
        first.expect(produce(topic, "taken-over"));
        first.stop();

        records = produce(topic, "resumed");
        var third = new Member(topic, settings);
        third.expect(records);
        third.stop();
    }

    /** Each comes back to its partitions in the same generation, the leader too. */
    static void restartStaticMember(String topic, Map<String, ?> settings) throws Exception {
        var records = produce(topic, "alone");
        var members = new Member[2];
        members[0] = new Member(topic, with(settings, "group.instance.id", "0"));
        members[0].expect(records);
        members[1] = new Member(topic, with(settings, "group.instance.id", "1"));
        expectSplit(topic, "split", members[0], members[1]);
        int generation = members[0].generation;
        for (int n : List.of(1, 0)) {
            var before = Set.copyOf(members[n].partitions);
            members[n].stop();
            members[n] = new Member(topic, with(settings, "group.instance.id", "" + n));
            expectSplit(topic, "restarted" + n, members[0], members[1]);
            Check.equal(before, members[n].partitions, "partitions after a restart");
            Check.equal(generation, members[n].generation, "the generation after a restart");
        }
        for (var member : members) {
            member.stop();
        }
    }

    /** A group that its members have left keeps its kind. */
    static void expectEmpty(String group, GroupType kind) throws Exception {
        try (var admin = Admin.create(Check.settings(Map.of()))) {
            var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
            Check.equal(kind, described.type(), "the group's kind");
            Check.equal(GroupState.EMPTY, described.groupState(), "the group's state");
        }
    }

    /** The coordinator matches the pattern, against whole names. */
    static void subscribeByPattern() throws Exception {
        produce("match-1-not", "other");
        var records = produce("match-1", "matched");
        var member = Member.matching("match-\\d", "matching", NEWER);
        member.expect(records);
        member.stop();
    }

    static void roundTrip() throws Exception {
        List<Header> headers = List.of(
                new RecordHeader("twice", new byte[] {1}),
                new RecordHeader("twice", new byte[0]),
                new RecordHeader("null", null));
        var all = new ArrayList<ProducerRecord<String, String>>();
        for (var codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            // The first is larger than a block of snappy or lz4, and the times are out of order.
            List<ProducerRecord<String, String>> records = List.of(
                    new ProducerRecord<>("whole", 0, NOW, codec, codec.repeat(50_000), headers),
                    new ProducerRecord<>("whole", 0, NOW + 9, "tombstone", (String) null),
                    new ProducerRecord<>("whole", 0, NOW - 9, "", ""));
            send(Map.of("compression.type", codec), records);
            all.addAll(records);
        }
        var member = new Member("whole", Map.of());
        member.expect(all);
        member.stop();
    }
}
