//! From a `kafka://` URL to client settings. No error from here quotes a value: it may be a secret.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;

use crate::model::error::Error;

/// What the guarantees rest on, under every name that librdkafka has for it.
const RESERVED: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "isolation.level",
    "metadata.broker.list",
    "partition.assignment.strategy",
    "partitioner",
    "request.required.acks",
    "transactional.id",
];

#[derive(Clone, Copy)]
pub(super) enum ClientRole<'a> {
    Admin,
    Producer,
    /// Asks about topics, and belongs to no group.
    Probe,
    /// Fetches, or reads and commits offsets, without joining its group.
    Reader {
        group: &'a str,
    },
    Member {
        group: &'a str,
        name: &'a str,
        handover: Duration,
    },
}

pub(crate) struct KafkaSettings {
    servers: String,
    chosen: BTreeMap<String, String>,
    /// The largest record that the broker's limits let through.
    pub(super) record_bytes: usize,
}

impl KafkaSettings {
    /// `rest` is the URL after `kafka://`. Settings in `extra` override those in its query.
    pub fn parse(
        rest: &str,
        extra: &[(String, String)],
        record_bytes: usize,
    ) -> Result<Self, Error> {
        let malformed = |reason: &str| Error::invalid("broker URL", reason);
        let (servers, query) = rest.split_once('?').unwrap_or((rest, ""));
        let servers = servers.strip_suffix('/').unwrap_or(servers);
        if servers.contains('@') {
            return Err(malformed(
                "credentials go in the query, as sasl.username and sasl.password",
            ));
        }
        if !servers.split(',').all(is_host_and_port) {
            return Err(malformed(
                "kafka:// must be followed by HOST:PORT, or several with commas between",
            ));
        }
        let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let decoded =
                pair.split_once('=').and_then(|(name, value)| decode(name).zip(decode(value)));
            decoded.ok_or_else(|| malformed("its query must be NAME=VALUE pairs, percent-encoded"))
        });
        let chosen = pairs
            .chain(extra.iter().cloned().map(Ok))
            .map(|pair| pair.map(|(name, value)| (usual_name(name), value)))
            .collect::<Result<BTreeMap<_, _>, _>>()?;
        chosen.iter().try_for_each(|(name, value)| check(name, value))?;
        Ok(Self { servers: servers.into(), chosen, record_bytes })
    }

    pub(super) fn servers(&self) -> &str {
        &self.servers
    }

    pub(super) fn config(&self, role: ClientRole) -> ClientConfig {
        let record_bytes = self.record_bytes.to_string();
        let mut defaults = vec![("client.id", "partix")];
        let mut fixed =
            vec![("bootstrap.servers", &*self.servers), ("allow.auto.create.topics", "false")];
        if let ClientRole::Producer = role {
            defaults.extend([
                ("linger.ms", "1"),
                ("message.timeout.ms", "30000"),
                ("message.max.bytes", &record_bytes),
            ]);
            // The publisher keeps a lower limit of its own, so that a batch never half fits.
            defaults.extend([
                ("queue.buffering.max.messages", "0"),
                ("queue.buffering.max.kbytes", "2147483647"),
            ]);
            fixed.extend([
                ("enable.idempotence", "true"),
                ("acks", "all"),
                ("partitioner", "murmur2_random"),
            ]);
        }
        if let ClientRole::Reader { group } | ClientRole::Member { group, .. } = role {
            defaults.extend([("heartbeat.interval.ms", "500"), ("fetch.wait.max.ms", "100")]);
            defaults
                .extend([("queued.max.messages.kbytes", "4096"), ("fetch.queue.backoff.ms", "5")]);
            fixed.extend([
                ("group.id", group),
                ("auto.offset.reset", "error"),
                ("enable.partition.eof", "true"),
            ]);
            fixed.extend([("enable.auto.commit", "false"), ("enable.auto.offset.store", "false")]);
        }
        let poll_interval;
        if let ClientRole::Member { name, handover, .. } = role {
            // Kafka drops a member whose rebalance takes longer. Its default is 5 minutes, and the
            // most that librdkafka accepts is a day.
            poll_interval = (handover.as_millis() + 10_000).clamp(300_000, 86_400_000).to_string();
            defaults.push(("max.poll.interval.ms", &poll_interval));
            fixed.extend([
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("client.id", name),
            ]);
        }
        let chosen = self.chosen.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (name, value) in defaults.into_iter().chain(chosen).chain(fixed) {
            config.set(name, value);
        }
        config
    }

    /// `text` from librdkafka or a broker, with any secret that it repeats taken out.
    pub(super) fn scrub(&self, text: &str) -> String {
        let is_secret = |name: &str| {
            ["password", "secret", "key.pem", "jaas", "passphrase", "oauthbearer.config"]
                .iter()
                .any(|word| name.contains(word))
        };
        let secrets =
            self.chosen.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        secrets.fold(text.into(), |text: String, (_, secret)| text.replace(secret, "[secret]"))
    }
}

/// Under two names, a user's setting and our default would both be applied, in no fixed order.
fn usual_name(name: String) -> String {
    match name.strip_prefix("topic.").unwrap_or(&name) {
        "queue.buffering.max.ms" => "linger.ms".into(),
        "delivery.timeout.ms" | "message.timeout.ms" => "message.timeout.ms".into(),
        _ => name,
    }
}

fn is_host_and_port(server: &str) -> bool {
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._:[]".contains(c))
    };
    server
        .rsplit_once(':')
        .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0))
}

fn check(name: &str, value: &str) -> Result<(), Error> {
    let refuse = |reason| Err(Error::invalid("Kafka setting", reason));
    if RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(name)) {
        return refuse(format!("{name} cannot be changed, since partix's guarantees rest on it"));
    }
    if ClientConfig::new().set(name, value).create_native_config().is_ok() {
        return Ok(());
    }
    // What looks like no setting may be the tail of a password with an unescaped `&` in it.
    let looks_like_a_name =
        name.contains('.') && name.chars().all(|c| c.is_ascii_lowercase() || c == '.');
    refuse(match looks_like_a_name {
        true => format!("librdkafka does not know {name}, or does not accept its value"),
        false => "librdkafka does not accept one of them; is each value percent-encoded?".into(),
    })
}
