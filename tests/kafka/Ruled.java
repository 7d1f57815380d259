import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Rules like a hosted cluster's, for the strict broker's topics whose names begin "ruled-". */
public class Ruled implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata topic) {
        if (!topic.topic().startsWith("ruled-")) {
            return;
        }
        if ("-1".equals(topic.configs().get("retention.ms"))) {
            throw new PolicyViolationException("retention must have an end");
        }
        if (topic.configs().containsKey("segment.ms")) {
            throw new PolicyViolationException("segments are not yours to choose");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
