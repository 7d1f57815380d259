import java.util.*;

/** Shows that the test can fail. Kafka is compared with a Kafka that seems to misread one field, in each scenario. */
final class SelfCheck {
    private record Fault(Scenario scenario, String field, Object readAs) {}

    private static final List<Fault> FAULTS = List.of(
            new Fault(Scenario.TOPICS, "validate_only", false),
            new Fault(Scenario.SETTINGS, "config_operation", 0),
            new Fault(Scenario.WRITES, "fetch_offset", 0),
            new Fault(Scenario.IDEMPOTENCE, "timestamp", -1),
            new Fault(Scenario.TRANSACTIONS, "committed", true),
            new Fault(Scenario.TRANSACTIONS, "isolation_level", 0),
            new Fault(Scenario.TRANSACTIONS, "require_stable", false),
            new Fault(Scenario.COMMITS, "committed_metadata", ""),
            new Fault(Scenario.CLASSIC_GROUPS, "assignment", ""),
            new Fault(Scenario.CONSUMER_GROUPS, "server_assignor", "range"));

    static List<String> faultsMissed(Broker kafka) throws Exception {
        var missed = new ArrayList<String>();
        for (var fault : FAULTS) {
            var seeds = fault.scenario.seeds(40, 0);
            var faulty = kafka.thatAlwaysReads(fault.field, fault.readAs);
            if (!Differential.run(seeds, 3, kafka, faulty, new Findings(false, true)).hasMismatch()) {
                missed.add("No seed caught " + fault);
            }
        }
        System.out.println("Caught " + (FAULTS.size() - missed.size()) + " of " + FAULTS.size() + " planted faults");
        return missed;
    }
}
