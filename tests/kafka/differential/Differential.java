import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.LongStream;

/** Sends seeded sequences of requests to Kafka and to the listener, and compares the answers. See `run`. */
public final class Differential {
    /** Seeds mostly wait, for Kafka's controller and for its rebalances. */
    private static final int SEEDS_AT_ONCE = 24;

    /** This many meet every known difference. */
    private static final int SEEDS_FOR_ALL_DIFFERENCES = 1000;

    public static void main(String[] args) throws Exception {
        var mode = args[0];
        long count = Long.parseLong(args[1]), first = Long.parseLong(args[2]);
        var only = Optional.of(args[3]).filter(it -> !it.isEmpty()).map(Differential::scenarioNamed);
        var seeds =
                only.map(it -> it.seeds(count, first)).orElse(LongStream.range(first, first + count).boxed().toList());
        var kafka = Broker.at(System.getenv("PARTIX_KAFKA"), true);
        var faults = new ArrayList<String>();
        if (mode.equals("self-check")) {
            faults.addAll(report(run(seeds, kafka, kafka, new Findings(true, false)), "Kafka against itself"));
            faults.addAll(SelfCheck.faultsMissed(kafka));
        } else {
            var listener = Broker.at(System.getenv("BOOTSTRAP"), false);
            var findings = run(seeds, kafka, listener, new Findings(mode.equals("keep-going"), true));
            faults.addAll(report(findings, count + " seeds from " + first));
            faults.addAll(Differences.faultsOfTheManual());
            if (count >= SEEDS_FOR_ALL_DIFFERENCES && only.isEmpty() && !findings.isOver()) {
                faults.addAll(Differences.stale(findings.met));
            }
        }
        faults.forEach(System.out::println);
        System.exit(faults.isEmpty() ? 0 : 1);
    }

    private static Scenario scenarioNamed(String name) {
        var known = List.of(Scenario.values());
        return known.stream().filter(it -> it.name().equalsIgnoreCase(name)).findFirst()
                .orElseThrow(() -> new IllegalArgumentException("No scenario is named " + name + ". Try: " + known));
    }

    private static List<String> report(Findings findings, String title) {
        System.out.println(title + ": " + findings.summary());
        return findings.hasMismatch() ? List.of(findings.mismatches()) : List.of();
    }

    static Findings run(List<Long> seeds, Broker kafka, Broker ours, Findings findings) throws Exception {
        return run(seeds, SEEDS_AT_ONCE, kafka, ours, findings);
    }

    static Findings run(List<Long> seeds, int atOnce, Broker kafka, Broker ours, Findings findings) throws Exception {
        var next = new AtomicInteger();
        Callable<Void> worker = () -> {
            try (var settler = new Settler(kafka)) {
                for (int n; (n = next.getAndIncrement()) < seeds.size() && !findings.isOver(); ) {
                    long seed = seeds.get(n);
                    var trial = runOne(() -> new Trial(seed, kafka, ours, settler, findings), true, findings);
                    if (seeds.size() == 1 && !findings.isOver()) trial.steps.forEach(System.out::println);
                }
            }
            return null;
        };
        var threads = Executors.newCachedThreadPool();
        try {
            for (var result : threads.invokeAll(Collections.nCopies(Math.min(atOnce, seeds.size()), worker))) {
                result.get();
            }
        } finally {
            threads.shutdown();
        }
        return findings;
    }

    private static Trial runOne(Supplier<Trial> newTrial, boolean isFirstTry, Findings findings) {
        var trial = newTrial.get();
        try {
            trial.run(isFirstTry);
            return trial;
        } catch (Trial.InDoubt doubt) {
            var again = runOne(newTrial, false, findings);
            if (!again.hasMismatch && !findings.isOver()) {
                System.out.println("Seed " + trial.seed + " matched only at its second try: " + doubt.getMessage());
            }
            return again;
        } catch (RuntimeException error) {
            throw new IllegalStateException(
                    "Seed " + trial.seed + " broke off:\n" + String.join("\n", trial.steps), error);
        }
    }
}
