import java.util.List;
import java.util.function.Consumer;
import java.util.stream.LongStream;

/** What a seed does. Seeds take these in turn. */
enum Scenario {
    TOPICS(Topics::run),
    SETTINGS(Settings::run),
    WRITES(Writes::run),
    IDEMPOTENCE(Idempotence::run),
    TRANSACTIONS(Transactions::run),
    COMMITS(Commits::run),
    CLASSIC_GROUPS(ClassicGroups::run),
    CONSUMER_GROUPS(ConsumerGroups::run);

    final Consumer<Trial> steps;

    Scenario(Consumer<Trial> steps) {
        this.steps = steps;
    }

    static Scenario of(long seed) {
        return values()[(int) (seed % values().length)];
    }

    List<Long> seeds(long count, long first) {
        return LongStream.iterate(first, seed -> seed + 1)
                .filter(seed -> of(seed) == this)
                .limit(count)
                .boxed()
                .toList();
    }
}
