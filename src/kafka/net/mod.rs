//! Reaching the cluster. This file has partix's own connections to the brokers. A request is sent once: trying again is for the caller.

pub(super) mod client;
mod connection;
mod dialer;
pub(super) mod errors;
pub(super) mod io_thread;
mod options;
mod sasl;
mod secrets;
pub(super) mod settings;
mod tls;
mod tokens;

#[cfg(test)]
pub(super) mod fake;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::connection::Connection;
use self::dialer::Dialer;
pub(crate) use self::options::Unfollowed;
pub(crate) use self::secrets::Secrets;
pub(crate) use self::tls::probe_authorities;
pub(crate) use self::tokens::{OidcSettings, TokenSource};
use super::net::errors::Action;
use super::net::io_thread::IoThread;
use super::net::settings::KafkaSettings;
use crate::model::Name;
use crate::model::error::Error;
use crate::wire::Request;
use crate::wire::messages::{BrokerMetadata, FindCoordinatorRequest};

/// A question that any broker can answer goes to one more each time that this passes.
const ASK_ANOTHER_AFTER: Duration = Duration::from_millis(500);

const MOST_COORDINATORS_KEPT: usize = 4096;

/// The kinds of coordinator.
const OF_GROUP: i8 = 0;
const OF_TRANSACTIONS: i8 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Address {
    pub host: Name,
    pub port: u16,
}

/// A broker answers a connection's requests in order, so the slow kinds have connections of their
/// own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Questions,
    Records,
    /// The one long poll for new records.
    Waiting,
    /// Creating or deleting a topic. The connection serves that request alone.
    Change,
}

pub(crate) struct Brokers {
    io: IoThread,
    dialer: Arc<Dialer>,
    bootstrap: Vec<Address>,
    known: Mutex<KnownBrokers>,
    connections: Mutex<HashMap<(Address, Lane), Connection>>,
}

#[derive(Default)]
struct KnownBrokers {
    nodes: BTreeMap<i32, Address>,
    last_to_answer: Option<Address>,
    coordinators: HashMap<Name, Address>,
}

impl Address {
    fn new(host: &Name, port: i32) -> Self {
        Self { host: host.clone(), port: port as u16 }
    }

    pub fn of(broker: &BrokerMetadata) -> Self {
        Self::new(&broker.host, broker.port)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host.escape_debug(), self.port)
    }
}

impl Brokers {
    /// This reads certificates, so it blocks.
    pub fn new(settings: Arc<KafkaSettings>, io: IoThread) -> Result<Self, Error> {
        Ok(Self {
            io,
            bootstrap: settings.servers.clone(),
            dialer: Arc::new(Dialer::new(settings)?),
            known: Mutex::default(),
            connections: Mutex::default(),
        })
    }

    pub fn learn(&self, brokers: &[BrokerMetadata]) {
        let mut known = self.known.lock();
        known.nodes = brokers.iter().map(|it| (it.node, Address::of(it))).collect();
        // A bootstrap name is needed again only if all of these fail.
        if !known.nodes.values().any(|it| Some(it) == known.last_to_answer.as_ref()) {
            known.last_to_answer = None;
        }
    }

    /// As the cluster last listed them.
    pub fn all(&self) -> Vec<Address> {
        self.known.lock().nodes.values().cloned().collect()
    }

    pub async fn ask<R: Request>(
        &self,
        address: &Address,
        lane: Lane,
        request: &R,
    ) -> Result<R::Response, Error> {
        self.ask_up_to(i16::MAX, address, lane, request).await
    }

    pub async fn ask_up_to<R: Request>(
        &self,
        version: i16,
        address: &Address,
        lane: Lane,
        request: &R,
    ) -> Result<R::Response, Error> {
        self.connection(address, lane).ask(request, version).await
    }

    pub async fn serves<R: Request>(&self, address: &Address) -> Result<bool, Error> {
        self.connection(address, Lane::Questions).serves::<R>().await
    }

    /// Gives the first answer, and whose it is. A frozen broker delays it only a little.
    pub async fn ask_any<R: Request>(&self, request: &R) -> Result<(Address, R::Response), Error> {
        let ask = async |address: Address| {
            self.ask(&address, Lane::Questions, request).await.map(|response| (address, response))
        };
        let (mut untried, mut asked) = (self.candidates().into_iter(), FuturesUnordered::new());
        let mut failure = None;
        loop {
            asked.extend(untried.next().map(ask));
            match timeout(ASK_ANOTHER_AFTER, asked.next()).await {
                Ok(Some(Ok(answer))) => {
                    self.known.lock().last_to_answer = Some(answer.0.clone());
                    return Ok(answer);
                }
                Ok(Some(Err(error))) if !error.is_transient() => return Err(error),
                Ok(Some(Err(error))) => _ = failure.get_or_insert(error),
                Ok(None) => return Err(failure.unwrap_or(Error::Closed)),
                Err(_) => {}
            }
        }
    }

    /// Runs `ask` with the coordinator of the action's group, which is found anew after a failure.
    pub async fn at_coordinator<T, F>(
        &self,
        action: Action<'_>,
        ask: impl FnOnce(Address) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        // Taken out meanwhile, so that a call that is given up on leaves it forgotten too.
        let remembered = self.known.lock().coordinators.remove(action.group);
        let coordinator = match remembered {
            Some(coordinator) => coordinator,
            None => self.find_coordinator(action, OF_GROUP, action.group).await?,
        };
        let answer = ask(coordinator.clone()).await?;
        let coordinators = &mut self.known.lock().coordinators;
        if coordinators.len() >= MOST_COORDINATORS_KEPT {
            coordinators.clear();
        }
        coordinators.insert(action.group.into(), coordinator);
        Ok(answer)
    }

    pub async fn transaction_coordinator(
        &self,
        action: Action<'_>,
        id: &str,
    ) -> Result<Address, Error> {
        self.find_coordinator(action, OF_TRANSACTIONS, id).await
    }

    async fn find_coordinator(
        &self,
        action: Action<'_>,
        key_type: i8,
        key: &str,
    ) -> Result<Address, Error> {
        let find = FindCoordinatorRequest { group: key.into(), key_type, ..Default::default() };
        let (_, found) = self.ask_any(&find).await?;
        action.check(found.error).map(|()| Address::new(&found.host, found.port))
    }

    fn candidates(&self) -> Vec<Address> {
        let known = self.known.lock();
        let mut nodes = Vec::from_iter(known.nodes.values());
        fastrand::shuffle(&mut nodes);
        let mut candidates = Vec::new();
        for address in known.last_to_answer.iter().chain(nodes).chain(&self.bootstrap) {
            if !candidates.contains(address) {
                candidates.push(address.clone());
            }
        }
        candidates
    }

    fn connection(&self, address: &Address, lane: Lane) -> Connection {
        let open = || Connection::open(&self.io, self.dialer.clone(), address.clone(), lane);
        if lane == Lane::Change {
            return open();
        }
        let (mut connections, key) = (self.connections.lock(), (address.clone(), lane));
        if connections.get(&key).is_none_or(Connection::is_spent) {
            connections.retain(|_, connection| !connection.is_spent());
        }
        connections.entry(key).or_insert_with(open).clone()
    }
}
