//! The line protocol's server.

mod owner;
mod session;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use self::owner::PartitionOwner;
use self::session::Session;
use super::codec::{ERR_UNAVAILABLE, LineReply};
use crate::broker::{Broker, OutsideMembers, RegisterOutsiders};
use crate::message::group::RegisterGroup;
use crate::message::read::Locate;
use crate::message::topic::DescribeTopic;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::partitioner::check_partition;
use crate::model::position::Position;
use crate::model::topic::TopicRef;

/// Serves one topic and one group of a broker over the line protocol.
///
/// While a reader holds a partition, this broker shows it as a member of the group.
///
/// The protocol has no authentication: whoever can connect can read the topic and move the group.
///
/// ```no_run
/// # async fn serve(broker: actix::Addr<partix::Broker>) -> Result<(), Box<dyn std::error::Error>> {
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:7070").await?;
/// let server = partix::LineServer::open(&broker, "orders", "billing").await?;
/// server.run_until(listener, std::future::pending()).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct LineServer {
    broker: Addr<Broker>,
    topic: String,
    group: String,
    /// One for each partition that the topic has been seen to have.
    owners: Mutex<Vec<Arc<PartitionOwner>>>,
    connections: usize,
    idle_timeout: Duration,
    handover: Duration,
}

impl LineServer {
    /// Checks that `topic` exists and registers `group` on it.
    pub async fn open(
        broker: &Addr<Broker>,
        topic: impl TopicRef,
        group: impl AsRef<str>,
    ) -> Result<Self, Error> {
        let info = broker.send(DescribeTopic::new(topic)).await??;
        broker.send(RegisterGroup::new(&info.name, &group)).await??;
        Ok(Self {
            broker: broker.clone(),
            topic: info.name,
            group: group.as_ref().into(),
            owners: Mutex::new(info.partitions.iter().map(|_| Arc::default()).collect()),
            connections: 512,
            idle_timeout: Duration::from_secs(5 * 60),
            handover: Duration::from_secs(3),
        })
    }

    /// The most connections at once. One more gets an `ERR` and is closed. The default is 512.
    pub fn connections(self, most: usize) -> Self {
        Self { connections: most, ..self }
    }

    /// Closes a connection that sends no request, or takes no reply, for this long.
    /// The default is 5 minutes.
    pub fn idle_timeout(self, longest: Duration) -> Self {
        Self { idle_timeout: longest, ..self }
    }

    /// How long a new reader waits for the last commit of the one before. The default is 3 s.
    pub fn handover(self, longest: Duration) -> Self {
        Self { handover: longest, ..self }
    }

    /// Serves until `stop` is ready, and then closes every connection.
    pub async fn run_until(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        within("the number of connections", self.connections, 1..=usize::MAX)?;
        let (server, mut sessions, mut stop) = (Arc::new(self), JoinSet::new(), pin!(stop));
        server.broker.do_send(RegisterOutsiders {
            topic: server.topic.clone(),
            group: server.group.clone(),
            members: Arc::<Self>::downgrade(&server),
        });
        while let Either::Right((accepted, _)) = select(&mut stop, pin!(listener.accept())).await {
            while sessions.try_join_next().is_some() {}
            match accepted {
                Ok((stream, _)) if sessions.len() >= server.connections => server.turn_away(stream),
                Ok((stream, peer)) => {
                    sessions.spawn(Session::new(server.clone(), peer).run(stream));
                }
                Err(error) => {
                    // Most likely there are no file descriptors left, which takes time to pass.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        sessions.shutdown().await;
        Ok(())
    }

    /// The topic's partition count as it is now.
    async fn count_partitions(&self) -> Result<u32, Error> {
        let starts = self.broker.send(Locate::new(&self.topic, Position::Earliest)).await??;
        let mut owners = self.owners.lock();
        if owners.len() < starts.len() {
            owners.resize_with(starts.len(), Arc::default);
        }
        Ok(starts.len() as u32)
    }

    async fn owner(&self, partition: u32) -> Result<Arc<PartitionOwner>, Error> {
        if partition as usize >= self.owners.lock().len() {
            check_partition(&self.topic, partition, self.count_partitions().await?)?;
        }
        Ok(self.owners.lock()[partition as usize].clone())
    }

    fn turn_away(&self, stream: TcpStream) {
        tracing::warn!(limit = self.connections, "too many line connections");
        let mut line = Vec::new();
        let reason =
            format!("{ERR_UNAVAILABLE}: there are already {} connections", self.connections);
        LineReply::Err(reason.into()).write(&mut line);
        // A fresh socket has room for one line, so this need not wait.
        let _ = stream.into_std().and_then(|mut stream| std::io::Write::write(&mut stream, &line));
    }
}

impl OutsideMembers for LineServer {
    fn holders(&self) -> Vec<(u32, String)> {
        let owners = self.owners.lock();
        let held = |(partition, owner): (u32, &Arc<PartitionOwner>)| {
            Some((partition, owner.holder_name()?))
        };
        (0..).zip(owners.iter()).filter_map(held).collect()
    }
}
