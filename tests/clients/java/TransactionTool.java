import java.util.*;
import java.util.stream.Stream;

/** Kafka's kafka-transactions tool looks at an open transaction, and ends it. */
public class TransactionTool {
    public static void main(String[] args) throws Exception {
        Check.program("Kafka's tools", () -> {
            var scene = new Transactions();
            // The tool starts a JVM each time, which is slow on a busy machine.
            try (var producer = scene.producer(Map.of("transaction.timeout.ms", 240_000))) {
                scene.begin(producer, "committed");
                producer.commitTransaction();
                scene.begin(producer, "open");
                inspectAndEnd(scene.topic);
            }
        });
    }

    /** The topic and the transactional id have this name. */
    static void inspectAndEnd(String name) throws Exception {
        var listed = table("list").stream().filter(it -> it.get("TransactionalId").equals(name)).toList();
        Check.equal(1, listed.size(), "rows in the list");
        expect(listed.get(0), Map.of("TransactionState", "Ongoing", "Coordinator", "1"));
        var id = listed.get(0).get("ProducerId");

        var described = onlyRow("describe", "--transactional-id", name);
        expect(described, Map.of("ProducerId", id, "TransactionState", "Ongoing", "TransactionTimeoutMs", "240000"));
        var partitions = Set.of(described.get("TopicPartitions").split(","));
        Check.equal(Set.of(name + "-0", name + "-1"), partitions, "the transaction's partitions");
        expectRecent(described, "CurrentTransactionStartTimeMs");

        String[] describeProducers = {"describe-producers", "--topic", name, "--partition", "1"};
        var writer = onlyRow(describeProducers);
        expect(writer, Map.of("ProducerId", id, "ProducerEpoch", described.get("ProducerEpoch")));
        // A record and its marker come before.
        expect(writer, Map.of("CurrentTransactionStartOffset", "2"));
        expectRecent(writer, "LastTimestamp");

        table("forceTerminateTransaction", "--transactionalId", name);
        expect(onlyRow(describeProducers), Map.of("ProducerId", id, "CurrentTransactionStartOffset", "None"));
    }

    static void expect(Map<String, String> row, Map<String, String> cells) {
        cells.forEach((column, cell) -> Check.equal(cell, row.get(column), column));
    }

    static void expectRecent(Map<String, String> row, String column) {
        long age = System.currentTimeMillis() - Long.parseLong(row.get(column));
        Check.equal(true, 0 <= age && age < 240_000, column + " is recent, at an age of " + age + " ms");
    }

    static Map<String, String> onlyRow(String... arguments) throws Exception {
        var rows = table(arguments);
        Check.equal(1, rows.size(), "rows of " + arguments[0]);
        return rows.get(0);
    }

    /** What the tool prints, with each row's cells under their headings. */
    static List<Map<String, String>> table(String... arguments) throws Exception {
        var start = Stream.of("java", "org.apache.kafka.tools.TransactionsCommand", "--bootstrap-server", Check.BOOTSTRAP);
        var command = Stream.concat(start, Stream.of(arguments)).toList();
        var tool = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
        var lines = tool.inputReader().lines().peek(System.err::println).map(it -> it.split("\\s*\t")).toList();
        Check.equal(0, tool.waitFor(), "the status of " + arguments[0]);
        var rows = new ArrayList<Map<String, String>>();
        for (var cells : lines.stream().skip(1).toList()) {
            var row = new HashMap<String, String>();
            for (int n = 0; n < cells.length; n++) {
                row.put(lines.get(0)[n], cells[n]);
            }
            rows.add(row);
        }
        return rows;
    }
}
