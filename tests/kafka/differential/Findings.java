import java.util.*;

/** What all the seeds of a run have found. */
final class Findings {
    private static final class Kind {
        final Set<Long> seeds = new TreeSet<>();
        final Set<Integer> versions = new TreeSet<>();
        final Set<String> twists = new TreeSet<>();
        final Set<String> values = new TreeSet<>();
        String example;
    }

    final Set<Differences.Known> met = new HashSet<>();
    private final boolean goesOn;
    private final boolean allowsKnown;
    private final Map<String, Kind> kinds = new TreeMap<>();
    private final Set<String> outcomes = new HashSet<>();
    private String first;
    private int steps;
    private int cutShort;

    Findings(boolean goesOn, boolean allowsKnown) {
        this.goesOn = goesOn;
        this.allowsKnown = allowsKnown;
    }

    synchronized void add(Trial trial, Request request, List<Mismatch> mismatches, Fields kafka, Fields ours) {
        steps++;
        kafka.errors().forEach(error -> outcomes.add(request.api().name + error));
        for (var mismatch : mismatches) {
            var known = known(mismatch);
            if (known.isPresent()) {
                met.add(known.get());
                continue;
            }
            if (first == null) {
                first = "Seed %d:\n%s\n\nKafka: %s\nOurs:  %s\n\n%s"
                        .formatted(trial.seed, String.join("\n", trial.steps), kafka, ours, mismatch);
            }
            var kind = kinds.computeIfAbsent(mismatch.kind(), unused -> new Kind());
            if (kind.example == null) {
                kind.example = "seed " + trial.seed + ", step " + trial.steps.get(trial.steps.size() - 1);
            }
            kind.seeds.add(trial.seed);
            kind.versions.add(request.version());
            kind.twists.add(mismatch.twist().isEmpty() ? "none" : mismatch.twist());
            if (!mismatch.isOfErrors()) {
                kind.values.add(cut(mismatch.toString().substring(mismatch.path().length()), 240));
            }
        }
    }

    Optional<Differences.Known> known(Mismatch mismatch) {
        return Differences.ALL.stream().filter(it -> allowsKnown && it.matcher().test(mismatch)).findFirst();
    }

    synchronized void cutShort() {
        cutShort++;
    }

    synchronized boolean hasMismatch() {
        return first != null;
    }

    boolean isOver() {
        return hasMismatch() && !goesOn;
    }

    /** The first mismatch in full or, in a run that goes on, each kind in brief. */
    synchronized String mismatches() {
        if (!goesOn) {
            return first;
        }
        var text = new StringBuilder();
        kinds.forEach((name, kind) -> {
            text.append("- %s\n    %d seeds; versions %s; twists %s\n    %s\n".formatted(
                    name, kind.seeds.size(), kind.versions, cut(kind.twists.toString(), 200), cut(kind.example, 600)));
            kind.values.stream().limit(3).forEach(it -> text.append("   ").append(it).append('\n'));
        });
        return text.toString();
    }

    synchronized String summary() {
        return "%d steps, %d kinds of refusal, %d seeds cut short, %d kinds of mismatch"
                .formatted(steps, outcomes.size(), cutShort, kinds.size());
    }

    private static String cut(String text, int most) {
        var line = text.replaceAll("\\p{Cntrl}", "?");
        return line.length() > most ? line.substring(0, most) + "..." : line;
    }
}
