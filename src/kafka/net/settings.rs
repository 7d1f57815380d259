//! From a `kafka://` URL to client settings. No error from here quotes a value: it may be a secret.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;

use super::{Address, OidcSettings, Secrets, TokenSource, Unfollowed, probe_authorities};
use crate::model::error::Error;
use crate::model::token::TokenFunction;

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
    "group.protocol",
    "isolation.level",
    "metadata.broker.list",
    "partition.assignment.strategy",
    "partitioner",
    "request.required.acks",
    "test.mock.num.brokers",
    "transactional.id",
];

/// How often readers look for partitions that were added, and for a topic that was deleted.
pub(crate) const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Kafka drops a member whose rebalance takes longer than `max.poll.interval.ms`, and gives its
/// partitions to another. So that is kept above the handover, and librdkafka accepts a day at most.
const REJOIN_TIME: Duration = Duration::from_secs(10);
pub(crate) const LONGEST_HANDOVER: Duration = Duration::from_hours(24).saturating_sub(REJOIN_TIME);

/// The outputs of a transform that has died wait until its session is over, so that is shorter than
/// Kafka's 45 s.
const TRANSFORM_SESSION: Duration = Duration::from_secs(10);

/// How long a producer lets records gather for a request, unless the user has set `linger.ms`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linger {
    Short,
    Long,
}

impl Linger {
    fn millis(self) -> u32 {
        match self {
            Self::Short => 1,
            Self::Long => 5,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ClientRole<'a> {
    /// Its batches have no more than `batch_bytes`, unless one record does.
    Producer {
        batch_bytes: usize,
        linger: Linger,
    },
    Transactions {
        id: &'a str,
        batch_bytes: usize,
    },
    /// A producer that is made only to see whether the settings agree. It connects nowhere.
    Trial,
    Member {
        group: &'a str,
        name: &'a str,
        instance: Option<&'a str>,
        rack: Option<&'a str>,
        handover: Duration,
        session: Duration,
    },
}

type Setting = (&'static str, String);

pub(crate) struct KafkaSettings {
    pub(crate) servers: Vec<Address>,
    /// The user's settings over partix's defaults.
    chosen: BTreeMap<String, String>,
    oidc: OidcSettings,
    secrets: Secrets,
    /// Set by [`Self::start_tokens`], if the login takes a token.
    pub(crate) tokens: Option<TokenSource>,
    /// The largest record that the broker's limits let through.
    pub(crate) record_bytes: usize,
    /// The most that one fetch asks for.
    pub(crate) fetch_bytes: usize,
    pub(crate) fetch_wait: Duration,
    session: Duration,
    /// The limit on a response, and on what one batch in it decompresses to.
    pub(crate) response_bytes: usize,
    /// Whether a group may do without a copy of its commits, where the cluster refuses one.
    pub may_forget_groups: bool,
    /// The budget of a topic that drops its oldest records, if it has none of its own.
    pub topic_budget: usize,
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
        let addresses: Option<_> = servers.split(',').map(address).collect();
        let addresses = addresses.ok_or_else(|| {
            malformed("kafka:// must be followed by HOST:PORT, or several with commas between")
        })?;
        let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let decoded =
                pair.split_once('=').and_then(|(name, value)| decode(name).zip(decode(value)));
            decoded.ok_or_else(|| malformed("its query must be NAME=VALUE pairs, percent-encoded"))
        });
        let mut given = pairs
            .chain(extra.iter().cloned().map(Ok))
            .map(|pair| pair.map(|(name, value)| (usual_name(name), value)))
            .collect::<Result<BTreeMap<_, _>, _>>()?;
        let secrets = Secrets::among(&given);
        probe_authorities(&mut given);
        let oidc = OidcSettings::take_from(&mut given);
        take_unfollowed(&mut given)?;
        given.iter().try_for_each(|(name, value)| check(name, value))?;
        let defaults = [
            ("bootstrap.servers", servers),
            ("allow.auto.create.topics", "false"),
            ("client.id", "partix"),
            ("fetch.wait.max.ms", "100"),
            ("heartbeat.interval.ms", "500"),
        ];
        let defaults = defaults.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut settings = Self {
            servers: addresses,
            chosen: defaults.into_iter().chain(given).collect(),
            oidc,
            secrets,
            tokens: None,
            record_bytes,
            fetch_bytes: 0,
            fetch_wait: Duration::ZERO,
            session: Duration::ZERO,
            response_bytes: 0,
            may_forget_groups: false,
            topic_budget: 0,
        };
        settings.fetch_bytes = settings.number("max.partition.fetch.bytes").min(1 << 20);
        // A partition that is new to the long poll waits this long to get into it.
        settings.fetch_wait =
            Duration::from_millis(settings.number("fetch.wait.max.ms").clamp(10, 1_000) as u64);
        settings.response_bytes =
            settings.number("receive.message.max.bytes").max(record_bytes + (2 << 20));
        settings.session = Duration::from_millis(settings.number("session.timeout.ms") as u64);
        if settings.number("heartbeat.interval.ms") >= settings.number("session.timeout.ms") {
            let reason = "heartbeat.interval.ms must be below session.timeout.ms";
            return Err(Error::invalid("Kafka setting", reason));
        }
        Ok(settings)
    }

    /// Gets the first token, if the login takes one. `function` is the user's own.
    pub async fn start_tokens(&mut self, function: Option<TokenFunction>) -> Result<(), Error> {
        let has_login = self.get("security.protocol").is_some_and(|it| it.starts_with("sasl"));
        if !has_login || self.get("sasl.mechanism").as_deref() != Some("OAUTHBEARER") {
            return Ok(());
        }
        let function = function.xor(self.oidc.function(&self.secrets)?).ok_or_else(|| {
            let reason = "OAUTHBEARER needs either sasl.oauthbearer.method=oidc or \
                          BrokerBuilder::kafka_token, and not both";
            Error::invalid("Kafka setting", reason)
        })?;
        self.tokens = Some(TokenSource::start(function, self.secrets.clone()).await?);
        Ok(())
    }

    /// Whether it is set, and not left to librdkafka's default.
    pub(crate) fn is_chosen(&self, name: &str) -> bool {
        self.chosen.contains_key(name)
    }

    /// How long a member may be silent before its group drops it.
    pub(crate) fn session(&self, is_transform: bool) -> Duration {
        if !is_transform || self.chosen.contains_key("session.timeout.ms") {
            return self.session;
        }
        let three_heartbeats =
            Duration::from_millis(3 * self.number("heartbeat.interval.ms") as u64);
        TRANSFORM_SESSION.max(three_heartbeats).min(self.session)
    }

    /// A setting as librdkafka understands it, under whichever name it was given, or its default.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let native = ClientConfig::from_iter(self.chosen.clone()).create_native_config().ok()?;
        native.get(name).ok().filter(|value| !value.is_empty())
    }

    /// 0 for a negative one, which turns something off.
    pub(crate) fn number(&self, name: &str) -> usize {
        self.get(name).and_then(|value| value.parse().ok()).unwrap_or(0)
    }

    pub(crate) fn config(&self, role: ClientRole) -> ClientConfig {
        let (defaults, fixed) = match role {
            ClientRole::Producer { batch_bytes, linger } => self.of_producer(batch_bytes, linger),
            ClientRole::Transactions { id, batch_bytes } => {
                let (mut defaults, mut fixed) = self.of_producer(batch_bytes, Linger::Short);
                // A transaction that follows another at once is turned away until that has ended.
                // The pause cannot be shorter, since it never grows for a broker that says that it
                // is not the leader.
                defaults.push(("retry.backoff.ms", "20".into()));
                // A closing connection ends a wait for a missing coordinator, and so frees a
                // producer that was given up on.
                defaults.push(("connections.max.idle.ms", "30000".into()));
                // Readers wait at the transaction of a process that has died for this long.
                let timeout =
                    self.chosen.get("transaction.timeout.ms").map_or("10000", String::as_str);
                defaults.push(("transaction.timeout.ms", timeout.into()));
                fixed.extend([
                    ("transactional.id", id.into()),
                    ("message.timeout.ms", timeout.into()),
                    // After going back to the URL's brokers, librdkafka 2.16 waits without end for
                    // the group coordinator that it has dropped. A producer that reaches no broker
                    // fails to abort, and the one that replaces it starts from the URL.
                    ("metadata.recovery.strategy", "none".into()),
                ]);
                (defaults, fixed)
            }
            ClientRole::Trial => {
                let (defaults, mut fixed) = self.of_producer(usize::MAX, Linger::Short);
                fixed.push(("bootstrap.servers", String::new()));
                (defaults, fixed)
            }
            ClientRole::Member { group, name, instance, rack, handover, session } => {
                let mut fixed = self.of_member(handover);
                fixed.push(("session.timeout.ms", session.as_millis().to_string()));
                fixed.extend([("group.id", group.into()), ("client.id", name.into())]);
                fixed.extend(instance.map(|id| ("group.instance.id", id.into())));
                fixed.extend(rack.map(|rack| ("client.rack", rack.into())));
                (Vec::new(), fixed)
            }
        };
        let owned = |(name, value): Setting| (name.to_owned(), value);
        let (defaults, fixed) = (defaults.into_iter().map(owned), fixed.into_iter().map(owned));
        defaults.chain(self.chosen.clone()).chain(fixed).collect()
    }

    /// Those that the user may change, and those that stand whatever the user chose.
    fn of_producer(&self, batch_bytes: usize, linger: Linger) -> (Vec<Setting>, Vec<Setting>) {
        let defaults = vec![
            ("linger.ms", linger.millis().to_string()),
            ("message.timeout.ms", "30000".into()),
            ("message.max.bytes", self.record_bytes.to_string()),
            // The publisher keeps a lower limit of its own, so that a batch never half fits.
            ("queue.buffering.max.messages", "0".into()),
            ("queue.buffering.max.kbytes", "2147483647".into()),
        ];
        let fixed = vec![
            ("enable.idempotence", "true".into()),
            ("acks", "all".into()),
            ("partitioner", "murmur2_random".into()),
            ("batch.size", self.number("batch.size").min(batch_bytes).to_string()),
        ];
        (defaults, fixed)
    }

    fn of_member(&self, handover: Duration) -> Vec<Setting> {
        let poll_interval =
            self.number("max.poll.interval.ms").max(self.number("session.timeout.ms"));
        let poll_interval = poll_interval.max((handover + REJOIN_TIME).as_millis() as usize);
        let check_interval = TOPIC_CHECK_INTERVAL.as_millis() as usize;
        let refresh_interval = match self.number("topic.metadata.refresh.interval.ms") {
            0 => check_interval,
            chosen => chosen.min(check_interval),
        };
        vec![
            ("group.protocol", "classic".into()),
            ("partition.assignment.strategy", "cooperative-sticky".into()),
            ("enable.auto.commit", "false".into()),
            ("enable.auto.offset.store", "false".into()),
            ("max.poll.interval.ms", poll_interval.to_string()),
            ("topic.metadata.refresh.interval.ms", refresh_interval.to_string()),
        ]
    }

    pub(crate) fn has_chosen_linger(&self) -> bool {
        self.chosen.contains_key("linger.ms")
    }

    /// `text` from librdkafka or a broker, with any secret that it repeats taken out.
    pub(crate) fn scrub(&self, text: &str) -> String {
        self.secrets.scrub(text)
    }
}

/// Under two names, a user's setting and our default would both be applied, in no fixed order.
fn usual_name(name: String) -> String {
    match name.strip_prefix("topic.").unwrap_or(&name) {
        "queue.buffering.max.ms" => "linger.ms".into(),
        "delivery.timeout.ms" | "message.timeout.ms" => "message.timeout.ms".into(),
        "max.in.flight.requests.per.connection" => "max.in.flight".into(),
        "sasl.mechanisms" => "sasl.mechanism".into(),
        "sasl.oauthbearer.client.credentials.client.id"
        | "sasl.oauthbearer.client.credentials.client.secret" => {
            name.replace("client.credentials.", "")
        }
        _ => name,
    }
}

/// Refuses what only librdkafka's connections would follow, and drops it where it changes nothing.
fn take_unfollowed(given: &mut BTreeMap<String, String>) -> Result<(), Error> {
    for (name, value) in given.iter() {
        let Some(Unfollowed { usual, reason, .. }) = Unfollowed::named(name) else { continue };
        let reason = match usual {
            Some(usual) if value.eq_ignore_ascii_case(usual) => continue,
            Some(usual) => format!("{name} can only be {usual}: {reason}"),
            None => format!("{} cannot be used: {reason}", name.escape_debug()),
        };
        return Err(Error::invalid("Kafka setting", reason));
    }
    given.retain(|name, _| Unfollowed::named(name).is_none());
    Ok(())
}

fn address(server: &str) -> Option<Address> {
    let (host, port) = server.rsplit_once(':')?;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let is_host =
        !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._:".contains(c));
    let port = port.parse().ok().filter(|&port| is_host && port > 0)?;
    Some(Address { host: host.into(), port })
}

fn check(name: &str, value: &str) -> Result<(), Error> {
    let refuse = |reason| Err(Error::invalid("Kafka setting", reason));
    if name == "group.instance.id" {
        return refuse(format!("{name} cannot be changed here; use a consumer's static_member"));
    }
    let native = ClientConfig::new().set(name, value).create_native_config();
    let is_off = || native.as_ref().is_ok_and(|it| it.get(name).is_ok_and(|it| it == "false"));
    if RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(name))
        || (name == "check.crcs" && is_off())
    {
        return refuse(format!("{name} cannot be changed, since partix's guarantees rest on it"));
    }
    if native.is_ok() {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn of_member(query: &str, handover: Duration, name: &str) -> String {
        let settings = KafkaSettings::parse(&format!("[::1]:9092?{query}"), &[], 1 << 20).unwrap();
        let role = ClientRole::Member {
            group: "g",
            name: "n",
            instance: None,
            rack: None,
            handover,
            session: settings.session,
        };
        settings.config(role).create_native_config().unwrap().get(name).unwrap()
    }

    #[test]
    fn no_setting_lets_kafka_move_a_partition_before_its_handover_is_over() {
        let interval = |query, handover| of_member(query, handover, "max.poll.interval.ms");
        assert_eq!(interval("", Duration::from_secs(35)), "300000");
        assert_eq!(interval("max.poll.interval.ms=10000", Duration::from_secs(60)), "70000");
        assert_eq!(interval("max.poll.interval.ms=10000", Duration::ZERO), "45000");
        assert_eq!(interval("", LONGEST_HANDOVER), "86400000");
    }

    #[test]
    fn a_member_is_on_the_classic_protocol_and_looks_for_new_partitions_whatever_is_set() {
        let name = "topic.metadata.refresh.interval.ms";
        assert_eq!(of_member("", Duration::ZERO, "group.protocol"), "classic");
        for (chosen, used) in [("-1", "10000"), ("300000", "10000"), ("500", "500")] {
            assert_eq!(of_member(&format!("{name}={chosen}"), Duration::ZERO, name), used);
        }
    }
}
