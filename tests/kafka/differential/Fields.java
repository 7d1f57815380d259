import java.util.*;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** A request or an answer, or a part of one, under the names that Kafka's schemas give. */
final class Fields {
    final Map<String, Object> values = new LinkedHashMap<>();

    static Fields of(Object... namesAndValues) {
        return new Fields().with(namesAndValues);
    }

    Fields with(Object... namesAndValues) {
        for (int n = 0; n < namesAndValues.length; n += 2) {
            values.put((String) namesAndValues[n], namesAndValues[n + 1]);
        }
        return this;
    }

    Fields copy() {
        var copy = new Fields();
        copy.values.putAll(values);
        return copy;
    }

    boolean has(String name) {
        return values.containsKey(name);
    }

    Object get(String name) {
        return values.get(name);
    }

    long number(String name) {
        return ((Number) values.get(name)).longValue();
    }

    List<Fields> list(String name) {
        return get(name) instanceof List<?> items ? items.stream().map(Fields.class::cast).toList() : List.of();
    }

    /** This and every part of it, at any depth. */
    Stream<Fields> parts() {
        var inner = values.values().stream().flatMap(it -> it instanceof List<?> list ? list.stream() : Stream.of(it));
        var parts = inner.filter(Fields.class::isInstance).map(Fields.class::cast);
        return Stream.concat(Stream.of(this), parts.flatMap(Fields::parts));
    }

    /** Every value of that name, at any depth. */
    List<Object> all(String name) {
        return parts().filter(it -> it.has(name)).map(it -> it.get(name)).toList();
    }

    static boolean isErrorCode(String name) {
        return name.equals("error_code") || name.equals("partition_error_code");
    }

    /** The errors at any depth. */
    List<Object> errors() {
        var entries = parts().flatMap(it -> it.values.entrySet().stream());
        var codes = entries.filter(it -> isErrorCode(it.getKey())).map(Map.Entry::getValue);
        return codes.filter(it -> !it.equals("NONE")).toList();
    }

    boolean isOk() {
        return errors().isEmpty();
    }

    @Override
    public String toString() {
        var entries = values.entrySet().stream().map(it -> it.getKey() + "=" + it.getValue());
        return entries.collect(Collectors.joining(" ", "{", "}"));
    }
}
