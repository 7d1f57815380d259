//! The Kafka listener: one node that serves an embedded broker's topics over Kafka's protocol.
//!
//! A [`connection`] passes the [`gate`], and then takes one frame at a time. [`dispatch`] decodes it,
//! and one of the [`requests`] answers it by asking the broker. Only the [`coordinator`] and the
//! [`transactions`] have state of their own.

mod attachment;
mod code;
mod connection;
mod coordinator;
mod dispatch;
mod gate;
mod login;
mod oversized;
mod requests;
mod service;
#[cfg(test)]
mod tests;
#[cfg(feature = "kafka-server-tls")]
mod tls;
mod topic_ids;
mod transactions;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::gate::{Gate, GateSettings, Strangers};
use self::service::{ListenerSettings, Service};
use crate::broker::{Broker, BrokerPhase, DescribeBackend};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::within;

const MIB: usize = 1 << 20;

/// Lets any Kafka client use an embedded broker: produce, fetch, run consumer groups and manage topics.
///
/// With no [users](Self::user), whoever can connect can do all of that. So an address beyond
/// loopback needs a user, or else [`open_to_anyone`](Self::open_to_anyone).
///
/// ```no_run
/// # async fn serve(broker: actix::Addr<partix::Broker>) -> Result<(), Box<dyn std::error::Error>> {
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:9092").await?;
/// partix::KafkaServer::new(&broker).run_until(listener, std::future::pending()).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct KafkaServer {
    broker: Addr<Broker>,
    settings: ListenerSettings,
}

impl KafkaServer {
    /// A server for `broker`, which must be an embedded one.
    pub fn new(broker: &Addr<Broker>) -> Self {
        let settings = ListenerSettings {
            advertised: None,
            auto_create: None,
            connections: 1024,
            request_bytes: 16 * MIB,
            bytes_under_way: 128 * MIB,
            members: 10_000,
            transactions: 10_000,
            idle_timeout: Duration::from_secs(10 * 60),
            gate: GateSettings::default(),
        };
        Self { broker: broker.clone(), settings }
    }

    /// The address that clients are told to connect to. By default each is told the one that it
    /// has reached, which is wrong only behind a forwarded port.
    pub fn advertise(mut self, host: impl AsRef<str>, port: u16) -> Self {
        self.settings.advertised = Some((Name::new(host), port));
        self
    }

    /// Creates a topic with this many partitions when a client asks for one that is missing.
    pub fn auto_create(mut self, partitions: u32) -> Self {
        self.settings.auto_create = Some(partitions);
        self
    }

    /// Adds a user. Once there is one, every client must log in, with SASL's `SCRAM-SHA-256`,
    /// `SCRAM-SHA-512` or `PLAIN`. Every user may do everything.
    ///
    /// There can be 100. A name is ASCII of up to 255 bytes, and a password has up to 1,024.
    /// Neither may be empty or have a control character.
    pub fn user(mut self, name: impl AsRef<str>, password: impl AsRef<str>) -> Result<Self, Error> {
        self.settings.gate.passwords.add(name.as_ref(), password.as_ref())?;
        Ok(self)
    }

    /// Serves TLS 1.2 and 1.3, and nothing in plain. Both arguments are PEM text: the server's
    /// certificate followed by its issuers', and its private key, which must not be encrypted.
    #[cfg(feature = "kafka-server-tls")]
    pub fn tls(mut self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        self.settings.gate.tls = Some(tls::Tls::new(chain.as_ref(), key.as_ref())?);
        Ok(self)
    }

    /// Allows an address beyond loopback with no users, so that whoever reaches it can read, write
    /// and delete everything. If there are users, clients must still log in.
    pub fn open_to_anyone(mut self) -> Self {
        self.settings.gate.is_open_to_anyone = true;
        self
    }

    /// Offers `PLAIN` on an address beyond loopback without TLS, where by default only SCRAM is
    /// offered. Whoever sees the traffic can then read the passwords.
    pub fn allow_clear_passwords(mut self) -> Self {
        self.settings.gate.allows_clear_passwords = true;
        self
    }

    /// The most connections at once. One more takes the place of the oldest that is still in its
    /// login or TLS handshake, or else is closed at once. The default is 1,024.
    pub fn connections(mut self, most: usize) -> Self {
        self.settings.connections = most;
        self
    }

    /// The most bytes in a request, and in its records once they are decompressed. The default is 16 MiB.
    pub fn request_bytes(mut self, most: usize) -> Self {
        self.settings.request_bytes = most;
        self
    }

    /// The most bytes that all requests under way may take together, and again all responses,
    /// beyond 64 KiB for each connection. The default is 128 MiB.
    pub fn bytes_under_way(mut self, most: usize) -> Self {
        self.settings.bytes_under_way = most;
        self
    }

    /// The most members of all groups together. The default is 10,000.
    pub fn members(mut self, most: usize) -> Self {
        self.settings.members = most;
        self
    }

    /// The most transactions that are open at once. The default is 10,000.
    pub fn transactions(mut self, most: usize) -> Self {
        self.settings.transactions = most;
        self
    }

    /// Closes a connection that sends no request for this long. The default is 10 minutes.
    pub fn idle_timeout(mut self, longest: Duration) -> Self {
        self.settings.idle_timeout = longest;
        self
    }

    /// Serves until `stop` is ready or the broker has shut down, and then closes every connection.
    ///
    /// From the start of a [`Shutdown`](crate::Shutdown) it takes no more records, but clients can
    /// still fetch and commit.
    pub async fn run_until(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let address = listener.local_addr();
        let address = address.map_err(|why| Error::invalid("listener", why.to_string()))?;
        let gate = Arc::new(Gate::new(&self.settings.gate, address.ip()).await?);
        let mut strangers = Strangers::new(&self.settings.gate);
        let service = Arc::new(self.open().await?);
        let (mut phase, mut connections) = (service.phase.clone(), JoinSet::new());
        let (mut stop, mut clock) = (pin!(stop), pin!(service.run_clocks()));
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = &mut stop => break,
                _ = phase.wait_for(|phase| *phase == BrokerPhase::Sealed) => break,
                never = &mut clock => match never {},
            };
            while connections.try_join_next().is_some() {}
            let limit = service.settings.connections;
            match accepted {
                Ok((tcp, peer)) => match strangers.place(connections.len() >= limit) {
                    Some(place) => {
                        let (service, gate) = (service.clone(), gate.clone());
                        connections.spawn(connection::serve(service, gate, tcp, peer, place));
                    }
                    None => tracing::warn!(%peer, limit, "too many Kafka connections"),
                },
                Err(error) => {
                    // Most likely there are no file descriptors left, which takes time to pass.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        connections.shutdown().await;
        Ok(())
    }

    async fn open(self) -> Result<Service, Error> {
        let Self { broker, settings } = self;
        let backend = broker.send(DescribeBackend).await??;
        if backend.capabilities.is_remote {
            let reason =
                "a Kafka listener serves only an embedded broker; connect clients to the cluster";
            return Err(Error::invalid("back end", reason));
        }
        settings.auto_create.map_or(Ok(()), |count| backend.limits.check_partitions(count))?;
        within("the number of connections", settings.connections, 1..=usize::MAX)?;
        within("the request size in bytes", settings.request_bytes, 1024..=256 * MIB)?;
        let largest_request = settings.request_bytes;
        within("the bytes under way", settings.bytes_under_way, largest_request..=usize::MAX)?;
        if settings.idle_timeout.is_zero() {
            return Err(Error::invalid("idle timeout", "it must be longer than zero"));
        }
        if let Some((host, port)) = &settings.advertised {
            within("the length of the advertised host", host.len(), 1..=255)?;
            within("the advertised port", usize::from(*port), 1..=u16::MAX.into())?;
        }
        Ok(Service::new(broker, backend, settings))
    }
}
