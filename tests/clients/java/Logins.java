import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.errors.UnsupportedSaslMechanismException;

/** Kafka's Java client logs in over TLS with each mechanism. */
public class Logins {
    static final String PASSWORD = System.getenv("LOGIN_PASSWORD");
    static final String USER = System.getenv("LOGIN_USER");

    public static void main(String[] args) throws Exception {
        Check.program("Java client", () -> {
            for (var mechanism : List.of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")) {
                var settings = withPassword(mechanism, USER, PASSWORD);
                var records = List.of(new ProducerRecord<>(mechanism, 0, Clients.NOW, "key", "v".repeat(100_000)));
                Clients.send(settings, records);
                var member = new Member(mechanism, settings);
                member.expect(records);
                member.stop();
                refused(SaslAuthenticationException.class, withPassword(mechanism, USER, "wrong"));
                refused(SaslAuthenticationException.class, withPassword(mechanism, "nobody", PASSWORD));
            }
            var token = "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"ada\";";
            refused(UnsupportedSaslMechanismException.class, settings("OAUTHBEARER", token));
        });
    }

    static Map<String, String> withPassword(String mechanism, String user, String password) {
        var module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
        return settings(mechanism, "%s required username=\"%s\" password=\"%s\";".formatted(module, user, password));
    }

    static Map<String, String> settings(String mechanism, String login) {
        return Map.of(
                "security.protocol", "SASL_SSL",
                "ssl.truststore.type", "PEM",
                "ssl.truststore.location", System.getenv("LOGIN_CA"),
                "sasl.mechanism", mechanism,
                "sasl.jaas.config", "org.apache.kafka.common.security." + login);
    }

    /** A client that is left to wait gets a TimeoutException instead. */
    static void refused(Class<? extends Exception> expected, Map<String, String> settings) throws Exception {
        try (var admin = Admin.create(Check.settings(settings))) {
            Check.refused(expected, admin.listTopics().names());
        }
    }
}
