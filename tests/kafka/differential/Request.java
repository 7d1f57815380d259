import org.apache.kafka.common.protocol.ApiKeys;

/** One request, as both sides get it. */
record Request(ApiKeys api, int version, Fields fields) {
    @Override
    public String toString() {
        return api.name + " " + version + " " + fields;
    }
}
