import java.util.*;
import java.util.stream.Stream;

/** One value in which two answers differ. `path` names its field, and `item` the innermost list item around it. */
record Mismatch(Request request, String twist, String path, String item, Object kafka, Object ours) {
    static final String ABSENT = "absent";

    /** The order of a list means nothing to clients, so items are paired by the first of these that they have. */
    private static final List<String> KEYS = List.of("partition_index", "partition", "index", "resource_name", "source",
            "name", "topic", "topic_id", "group_id", "transactional_id", "member_id", "first_offset", "offset",
            "batch_index", "producer_id", "key", "api_key");

    static List<Mismatch> between(Request request, String twist, Fields kafka, Fields ours) {
        return new Mismatch(request, twist, "", "", kafka, ours).narrowed().toList();
    }

    private Stream<Mismatch> narrowed() {
        if (kafka instanceof Fields left && ours instanceof Fields right) {
            var names = union(left.values, right.values);
            // All else follows from a different error.
            var errors = names.stream().filter(Fields::isErrorCode).flatMap(name -> field(name, left, right)).toList();
            return errors.isEmpty() ? names.stream().flatMap(name -> field(name, left, right)) : errors.stream();
        }
        if (kafka instanceof List<?> leftItems && ours instanceof List<?> rightItems) {
            Map<String, Object> left = byKey(leftItems), right = byKey(rightItems);
            return union(left, right).stream().flatMap(key -> inner(path, key, key, left, right));
        }
        return Objects.equals(kafka, ours) ? Stream.of() : Stream.of(this);
    }

    private Stream<Mismatch> field(String name, Fields left, Fields right) {
        return inner(path.isEmpty() ? name : path + "." + name, item, name, left.values, right.values);
    }

    private Stream<Mismatch> inner(String path, String item, String key, Map<String, ?> left, Map<String, ?> right) {
        Object kafka = left.containsKey(key) ? left.get(key) : ABSENT;
        Object ours = right.containsKey(key) ? right.get(key) : ABSENT;
        return new Mismatch(request, twist, path, item, kafka, ours).narrowed();
    }

    private static Set<String> union(Map<String, ?> left, Map<String, ?> right) {
        var keys = new LinkedHashSet<>(left.keySet());
        keys.addAll(right.keySet());
        return keys;
    }

    private static Map<String, Object> byKey(List<?> items) {
        var byKey = new LinkedHashMap<String, Object>();
        for (var item : items) {
            var key = String.valueOf(item instanceof Fields fields ? keyOf(fields) : item);
            while (byKey.containsKey(key)) key += " again";
            byKey.put(key, item);
        }
        return byKey;
    }

    private static Object keyOf(Fields item) {
        return KEYS.stream().map(item::get).filter(Objects::nonNull).findFirst().orElse("");
    }

    String field() {
        return path.substring(path.lastIndexOf('.') + 1);
    }

    boolean isOfErrors() {
        return Fields.isErrorCode(field());
    }

    /** The same for all mismatches that are likely to have one cause. */
    String kind() {
        var detail = isOfErrors() ? ": Kafka " + kafka + ", ours " + ours + (twist.isEmpty() ? "" : " (" + twist + ")")
                : ABSENT.equals(ours) ? ": missing" : ABSENT.equals(kafka) ? ": extra" : "";
        return request.api().name + " " + path + detail;
    }

    @Override
    public String toString() {
        return path + (item.isEmpty() ? "" : " of " + item) + ": Kafka has " + kafka + ", and ours " + ours;
    }
}
