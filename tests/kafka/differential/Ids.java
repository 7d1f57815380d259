import java.util.*;
import org.apache.kafka.common.Uuid;

/** The ids that one broker has chosen. Each is known by the step that first showed it, which both sides share. */
final class Ids {
    /** The kinds of id, each with a value that no broker gives out. */
    enum Kind {
        TOPIC(new Uuid(7, 7)),
        PRODUCER(1L << 40),
        MEMBER("stranger");

        final Object unknown;

        Kind(Object unknown) {
            this.unknown = unknown;
        }
    }

    record Id(Kind kind, int step, int place) {
        @Override
        public String toString() {
            return "<" + kind.name().toLowerCase() + " " + step + "." + place + ">";
        }
    }

    private final Map<Object, Id> byValue = new HashMap<>();
    private final Map<Id, Object> byId = new HashMap<>();

    Object name(Kind kind, Object value, int step) {
        if (value == null || List.of(kind.unknown, Uuid.ZERO_UUID, -1L, "").contains(value)) {
            return value;
        }
        return byValue.computeIfAbsent(value, unused -> {
            int place = (int) byId.keySet().stream().filter(it -> it.step == step && it.kind == kind).count();
            var id = new Id(kind, step, place);
            byId.put(id, value);
            return id;
        });
    }

    /** Anything but an {@link Id} stands for itself. */
    Object valueOf(Object value) {
        return value instanceof Id id ? byId.getOrDefault(id, id.kind.unknown) : value;
    }
}
