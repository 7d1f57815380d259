//! librdkafka's settings for a connection. partix's own connections follow each, or it is refused.
//! Those of TLS and of a login are followed in `tls`, `sasl` and `tokens`.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream, lookup_host};

use super::errors::CALL_TIME;
use super::settings::KafkaSettings;
use super::{Address, Lane};
use crate::model::time::Backoff;

/// The most requests that wait for an answer on one connection.
const MOST_IN_FLIGHT: usize = 64;

pub(crate) struct Unfollowed {
    /// With a dot at its end, it stands for all that begin so.
    name: &'static str,
    /// The value that asks for what partix does anyway.
    pub usual: Option<&'static str>,
    pub reason: &'static str,
}

const fn refuse(name: &'static str, reason: &'static str) -> Unfollowed {
    Unfollowed { name, usual: None, reason }
}

const fn only(name: &'static str, usual: &'static str, reason: &'static str) -> Unfollowed {
    Unfollowed { name, usual: Some(usual), reason }
}

const ASKS_VERSIONS: &str = "partix always asks a broker which versions it serves";
const USE_OPENSSL_CONF: &str = "set that up in OpenSSL's own configuration file (OPENSSL_CONF), \
                                which all of partix's connections follow";
const USE_A_FUNCTION: &str = "partix gets tokens by OIDC client credentials, or from the function \
                              given to BrokerBuilder::kafka_token";

const UNFOLLOWED: &[Unfollowed] = &[
    only("api.version.fallback.ms", "0", ASKS_VERSIONS),
    only("api.version.request", "true", ASKS_VERSIONS),
    refuse("broker.version.fallback", ASKS_VERSIONS),
    only("client.dns.lookup", "use_all_dns_ips", "the other is for Kerberos, which partix lacks"),
    only("enable.sasl.oauthbearer.unsecure.jwt", "false", USE_A_FUNCTION),
    refuse("enable_sasl_queue", USE_A_FUNCTION),
    only(
        "metadata.recovery.strategy",
        "rebootstrap",
        "partix goes back to the URL's brokers when no other answers",
    ),
    refuse("plugin.library.paths", "a plugin would not reach partix's own connections"),
    refuse("sasl.oauthbearer.assertion.", USE_A_FUNCTION),
    refuse("sasl.oauthbearer.config", USE_A_FUNCTION),
    refuse(
        "sasl.oauthbearer.extensions",
        "the rdkafka crate cannot pass SASL extensions to librdkafka; log in with a password \
         or an API key",
    ),
    only("sasl.oauthbearer.grant.type", "client_credentials", USE_A_FUNCTION),
    only("sasl.oauthbearer.metadata.authentication.type", "none", USE_A_FUNCTION),
    only("sasl.oauthbearer.sub.claim.name", "sub", "only the broker reads a token's subject"),
    only("socket.max.fails", "1", "partix closes a connection at its first failure"),
    only("ssl.ca.certificate.stores", "Root", "name the authorities in ssl.ca.location"),
    refuse("ssl.engine.", USE_OPENSSL_CONF),
    refuse("ssl.providers", USE_OPENSSL_CONF),
];

impl Unfollowed {
    pub fn named(name: &str) -> Option<&'static Self> {
        UNFOLLOWED.iter().find(|it| match it.name.ends_with('.') {
            true => name.starts_with(it.name),
            false => name == it.name,
        })
    }
}

pub(super) struct ConnectionOptions {
    /// For all of dialling and logging in.
    pub setup_time: Duration,
    pub versions_time: Duration,
    pub in_flight: usize,
    /// A failed connection goes on giving its error for this long, which spaces the attempts to dial.
    pub redial_pause: Backoff,
    silence: Duration,
    fetch_wait: Duration,
    idle_time: Option<Duration>,
    family: String,
    keeps_alive: bool,
    has_no_delay: bool,
    /// 0 leaves these two to the system.
    send_buffer: u32,
    receive_buffer: u32,
}

impl ConnectionOptions {
    pub fn new(settings: &KafkaSettings) -> Self {
        let millis = |name| Duration::from_millis(settings.number(name) as u64);
        let chosen = |name| settings.is_chosen(name).then(|| millis(name));
        let is_on = |name| settings.get(name).as_deref() == Some("true");
        let first_pause = millis("reconnect.backoff.ms");
        Self {
            setup_time: chosen("socket.connection.setup.timeout.ms").unwrap_or(CALL_TIME),
            versions_time: millis("api.version.request.timeout.ms"),
            in_flight: settings.number("max.in.flight").clamp(1, MOST_IN_FLIGHT),
            redial_pause: Backoff {
                first: first_pause,
                cap: chosen("reconnect.backoff.max.ms").unwrap_or_default().max(first_pause),
            },
            silence: chosen("socket.timeout.ms").unwrap_or(CALL_TIME),
            fetch_wait: settings.fetch_wait,
            idle_time: chosen("connections.max.idle.ms"),
            family: settings.get("broker.address.family").unwrap_or_default(),
            keeps_alive: is_on("socket.keepalive.enable"),
            has_no_delay: is_on("socket.nagle.disable"),
            send_buffer: settings.number("socket.send.buffer.bytes") as u32,
            receive_buffer: settings.number("socket.receive.buffer.bytes") as u32,
        }
    }

    /// How long a broker that owes an answer may say nothing.
    pub fn silence(&self, lane: Lane) -> Duration {
        match lane {
            Lane::Records | Lane::Waiting => self.silence + self.fetch_wait,
            _ => self.silence,
        }
    }

    pub fn idle_time(&self, lane: Lane) -> Duration {
        match self.idle_time {
            Some(Duration::ZERO) => Duration::MAX,
            Some(chosen) => chosen,
            None => Duration::from_secs(if lane == Lane::Questions { 60 } else { 15 }),
        }
    }

    /// The name is resolved each time, which meets any `broker.address.ttl`.
    pub async fn connect(&self, address: &Address) -> io::Result<TcpStream> {
        let is_allowed = |found: &SocketAddr| match self.family.as_str() {
            "v4" => found.is_ipv4(),
            "v6" => found.is_ipv6(),
            _ => true,
        };
        let family = &self.family;
        let mut failure =
            io::Error::other(format!("it has no address for broker.address.family={family}"));
        for found in lookup_host((address.host.as_str(), address.port)).await?.filter(is_allowed) {
            match self.connect_to(found).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_keepalive(self.keeps_alive)?;
        socket.set_nodelay(self.has_no_delay)?;
        if self.send_buffer > 0 {
            socket.set_send_buffer_size(self.send_buffer)?;
        }
        if self.receive_buffer > 0 {
            socket.set_recv_buffer_size(self.receive_buffer)?;
        }
        socket.connect(address).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::net::fake;

    #[tokio::test]
    async fn a_socket_has_the_options_that_were_chosen() {
        let (_listener, port) = fake::listen().await;
        let open = async |query: &str| {
            let settings = KafkaSettings::parse(&format!("127.0.0.1:{port}?{query}"), &[], 1 << 20);
            let settings = settings.unwrap();
            let stream = ConnectionOptions::new(&settings).connect(&settings.servers[0]).await;
            TcpSocket::from_std_stream(stream.unwrap().into_std().unwrap())
        };
        let usual = open("").await;
        assert!(usual.nodelay().unwrap() && !usual.keepalive().unwrap());
        let chosen = open(
            "socket.keepalive.enable=true&socket.nagle.disable=false\
             &socket.send.buffer.bytes=5000&socket.receive.buffer.bytes=20000",
        )
        .await;
        assert!(!chosen.nodelay().unwrap() && chosen.keepalive().unwrap());
        // Linux doubles them.
        assert!((5_000..=10_000).contains(&chosen.send_buffer_size().unwrap()));
        assert!((20_000..=40_000).contains(&chosen.recv_buffer_size().unwrap()));
    }
}
