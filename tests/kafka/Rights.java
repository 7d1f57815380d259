import static org.apache.kafka.common.acl.AclOperation.*;
import static org.apache.kafka.common.resource.ResourceType.*;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.resource.*;

/**
 * Gives the strict broker's users their rights, and no others, and one client a quota. Arguments: SERVERS, and
 * perhaps rules to add to those, each as "USER KIND NAME OPERATION".
 */
public class Rights {
    static final List<AclBinding> rules = new ArrayList<>();

    public static void main(String[] args) throws Exception {
        for (var rule : List.of(args).subList(1, args.length)) {
            var words = rule.split(" ");
            allow(words[0], ResourceType.fromString(words[1]), words[2], AclOperation.fromString(words[3]));
        }
        allow("service", TOPIC, "*", READ, WRITE, CREATE, DELETE, DESCRIBE_CONFIGS);
        allow("service", GROUP, "*", READ);
        allow("service", TRANSACTIONAL_ID, "partix-*", WRITE);
        for (var user : List.of("app", "reader", "lister", "narrow", "viewer", "mender")) {
            allow(user, GROUP, "app-*", READ);
        }
        allow("app", TOPIC, "app-*", READ, WRITE);
        allow("app", GROUP, "app-*", DELETE);
        allow("reader", TOPIC, "app-*", READ);
        allow("writer", TOPIC, "app-*", WRITE);
        allow("lister", TOPIC, "app-*", READ);
        allow("lister", CLUSTER, "kafka-cluster", DESCRIBE);
        allow("viewer", TOPIC, "app-*", READ, WRITE, CREATE, DESCRIBE_CONFIGS);
        allow("mender", TOPIC, "app-*", READ, WRITE, CREATE, ALTER_CONFIGS);
        allow("narrow", TOPIC, "narrow", READ);
        allow("narrow", TOPIC, "narrow.partix-cursors", READ, WRITE);
        try (var admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            admin.createAcls(rules).all().get();
            var throttled = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, "throttled"));
            var rate = new ClientQuotaAlteration.Op("producer_byte_rate", 200_000.0);
            admin.alterClientQuotas(List.of(new ClientQuotaAlteration(throttled, List.of(rate)))).all().get();
        }
    }

    static void allow(String user, ResourceType type, String name, AclOperation... operations) {
        var resource = name.endsWith("-*")
                ? new ResourcePattern(type, name.replace("*", ""), PatternType.PREFIXED)
                : new ResourcePattern(type, name, PatternType.LITERAL);
        for (var operation : operations) {
            rules.add(new AclBinding(resource, new AccessControlEntry("User:" + user, "*", operation, AclPermissionType.ALLOW)));
        }
    }
}
