import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.*;
import org.apache.kafka.common.protocol.ApiKeys;

/** What is tested. `overrides` replace fields of its requests, so that it seems to have a fault. */
record Broker(String address, boolean isKafka, Map<ApiKeys, Versions> served, Map<String, Object> overrides) {
    record Versions(int min, int max) {
        Versions and(Versions other) {
            return new Versions(Math.max(min, other.min), Math.min(max, other.max));
        }
    }

    static Broker at(String address, boolean isKafka) {
        var served = new EnumMap<ApiKeys, Versions>(ApiKeys.class);
        try (var connection = new Connection(address, Trial.OWN)) {
            var request = new Request(API_VERSIONS, 0, Fields.of());
            connection.send(request, (name, value) -> value);
            for (var range : connection.receive(request).list("api_keys")) {
                var api = ApiKeys.forId((int) range.number("api_key"));
                var advertised = new Versions((int) range.number("min_version"), (int) range.number("max_version"));
                served.put(api, advertised.and(new Versions(api.oldestVersion(), api.latestVersion())));
            }
        }
        return new Broker(address, isKafka, served, Map.of());
    }

    Broker thatAlwaysReads(String field, Object value) {
        return new Broker(address, isKafka, served, Map.of(field, value));
    }
}
