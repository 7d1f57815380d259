import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.time.Duration;
import java.util.*;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;
import java.util.function.*;
import org.apache.kafka.common.protocol.ApiKeys;

/** One broker, for the length of one seed. */
final class Side implements AutoCloseable {
    static final Duration PATIENCE = Duration.ofMinutes(2);

    /** Clients send the request again on these, and never show them. */
    private static final Set<Object> TRANSIENT = Set.of(
            "CONCURRENT_TRANSACTIONS", "COORDINATOR_LOAD_IN_PROGRESS", "COORDINATOR_NOT_AVAILABLE", "NOT_COORDINATOR");

    final Broker broker;
    final Ids ids = new Ids();
    final Map<Reconciler.Member, Long> epochs = new HashMap<>();
    int step;
    private final long began = System.currentTimeMillis();
    private final String prefix = newPrefix();
    private final List<Connection> connections = new ArrayList<>();
    private Connection main;

    Side(Broker broker) {
        this.broker = broker;
    }

    private static String newPrefix() {
        var letters = ThreadLocalRandom.current().ints(Trial.OWN.length() - 1, 'a', 'z' + 1);
        return letters.collect(StringBuilder::new, StringBuilder::appendCodePoint, StringBuilder::append) + "-";
    }

    Fields ask(ApiKeys api, int version, Fields fields) {
        return ask(new Request(api, version, fields));
    }

    Fields ask(Request request) {
        return new Normalizer(this, request, began).apply(peek(request));
    }

    /** The answer as it came. Ids in it are not named, so it does not matter how often a side is asked. */
    Fields peek(Request request) {
        return poll(() -> askOnce(request), answer -> !isTransient(request, answer));
    }

    private static boolean isTransient(Request request, Fields answer) {
        if (request.api() == METADATA && request.fields().get("allow_auto_topic_creation").equals(true)) {
            return answer.errors().contains("UNKNOWN_TOPIC_OR_PARTITION")
                    || answer.errors().contains("LEADER_NOT_AVAILABLE");
        }
        return answer.errors().stream().anyMatch(TRANSIENT::contains);
    }

    private Fields askOnce(Request request) {
        if (main == null || main.isClosed()) {
            main = connect();
        }
        main.send(request, this::resolve);
        if (request.api() == PRODUCE && request.fields().number("acks") == 0) {
            // It has no answer, and a refusal closes the connection. The next request tells which it was.
            var next = new Request(API_VERSIONS, 0, Fields.of());
            main.send(next, this::resolve);
            return Fields.of("error_code", main.receive(next).get("error_code"));
        }
        return main.receive(request);
    }

    /** For a request that waits for others. It has a connection to itself. */
    Connection begin(Request request) {
        var connection = connect();
        connection.send(request, this::resolve);
        return connection;
    }

    Fields receive(Connection connection, Request request) {
        return new Normalizer(this, request, began).apply(connection.receive(request));
    }

    private Connection connect() {
        var connection = new Connection(broker.address(), prefix);
        connections.add(connection);
        return connection;
    }

    private Object resolve(String name, Object given) {
        var value = broker.overrides().getOrDefault(name, given);
        if (value instanceof Reconciler.Epoch epoch) return epoch.on(this);
        return value instanceof Batch batch ? batch.write(ids) : ids.valueOf(value);
    }

    /** The first result that is final, or the last when patience ends. */
    static <T> T poll(Supplier<T> attempt, Predicate<T> isFinal) {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        for (long pause = 2; ; pause = Math.min(2 * pause, 200)) {
            var result = attempt.get();
            if (isFinal.test(result) || System.nanoTime() > deadline) {
                return result;
            }
            LockSupport.parkNanos(pause * 1_000_000);
        }
    }

    @Override
    public void close() {
        connections.forEach(Connection::close);
    }
}
