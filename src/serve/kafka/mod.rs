//! The Kafka listener: one node that serves an embedded broker's topics over Kafka's protocol.
//!
//! A [`connection`] takes one frame at a time, [`dispatch`] decodes it, and one of the [`requests`]
//! answers it by asking the broker. Only the [`coordinator`] has state of its own.

mod attachment;
mod code;
mod connection;
mod coordinator;
mod dispatch;
mod login;
mod requests;
mod service;
#[cfg(test)]
mod tests;
mod topic_ids;
mod transactions;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::service::{ListenerSettings, Service};
use crate::broker::{Broker, BrokerPhase, DescribeBackend};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::within;

const MIB: usize = 1 << 20;

/// Lets any Kafka client use an embedded broker: produce, fetch, run consumer groups and manage topics.
///
/// It has no logins, so whoever can connect can do all of that.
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

    /// The most connections at once. One more is closed at once. The default is 1,024.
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
                Ok((_, peer)) if connections.len() >= limit => {
                    tracing::warn!(%peer, limit, "too many Kafka connections");
                }
                Ok((stream, peer)) => {
                    connections.spawn(connection::serve(service.clone(), stream, peer));
                }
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
