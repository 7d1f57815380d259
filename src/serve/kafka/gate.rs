//! What a connection must pass before it is served: TLS and a login, where the listener has them.
//! Until then it is a stranger, which gets little time and memory, and gives way to a newer one.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::*;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::connection::{ALLOWANCE, Cut, Footprint, Peer, Stream, read_frame};
use super::dispatch;
use super::login::Mechanism;
use super::login::exchange::{Denial, Exchange, Step};
use super::login::users::{Passwords, Users};
use super::service::Service;
#[cfg(feature = "kafka-server-tls")]
use super::tls::Tls;
use crate::model::error::Error;

/// For TLS and the login together.
const ENTRY_TIME: Duration = Duration::from_secs(30);

/// As on Kafka. It slows down guessing, and a client that tries again at once.
const DENIAL_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct GateSettings {
    pub passwords: Passwords,
    pub is_open_to_anyone: bool,
    pub allows_clear_passwords: bool,
    #[cfg(feature = "kafka-server-tls")]
    pub tls: Option<Tls>,
}

impl GateSettings {
    /// The ways to log in that a listener on `address` offers. With none, it asks for no login.
    pub fn mechanisms(&self, address: IpAddr) -> Result<Vec<Mechanism>, Error> {
        let is_local = address.to_canonical().is_loopback();
        if !self.passwords.is_empty() {
            let offers_plain = is_local || self.has_tls() || self.allows_clear_passwords;
            let is_offered = |it: &Mechanism| offers_plain || *it != Mechanism::Plain;
            return Ok(Mechanism::ALL.into_iter().filter(is_offered).collect());
        }
        if is_local || self.is_open_to_anyone {
            return Ok(Vec::new());
        }
        let reason = format!(
            "{address} is beyond loopback, and the Kafka listener has no users; add one with \
             `KafkaServer::user`, or call `open_to_anyone` to serve there without a login"
        );
        Err(Error::invalid("address", reason))
    }

    fn has_tls(&self) -> bool {
        cfg_select! {
            feature = "kafka-server-tls" => self.tls.is_some(),
            _ => false,
        }
    }
}

pub(super) struct Gate {
    #[cfg(feature = "kafka-server-tls")]
    tls: Option<Tls>,
    users: Option<Users>,
    offered: Vec<Mechanism>,
}

impl Gate {
    pub async fn new(settings: &GateSettings, address: IpAddr) -> Result<Self, Error> {
        let offered = settings.mechanisms(address)?;
        let mut users = None;
        if !offered.is_empty() {
            let (passwords, secret) = (settings.passwords.clone(), random()?);
            let deriving = tokio::task::spawn_blocking(move || Users::derive(&passwords, secret));
            users = Some(deriving.await.map_err(|_| Error::Closed)?);
        }
        Ok(Self {
            #[cfg(feature = "kafka-server-tls")]
            tls: settings.tls.clone(),
            users,
            offered,
        })
    }

    pub async fn pass(
        &self,
        service: &Service,
        peer: &Peer,
        tcp: TcpStream,
        mut place: Place,
    ) -> Result<Stream, Cut> {
        let entry = async {
            let mut stream = self.secure(tcp).await?;
            if let Some(users) = &self.users {
                let nonce = BASE64_URL_SAFE_NO_PAD.encode(random()?);
                let exchange = Exchange::new(users, &self.offered, nonce);
                log_in(service, peer, &mut stream, exchange).await?;
            }
            Ok::<_, Cut>(stream)
        };
        let stream = tokio::select! {
            entered = tokio::time::timeout(ENTRY_TIME, entry) => entered.map_err(|_| {
                Cut::Because(format!("its login or TLS handshake took over {ENTRY_TIME:?}"))
            })??,
            Ok(()) = &mut place.0 => return Err(displaced()),
        };
        place.keep().map(|()| stream)
    }

    async fn secure(&self, tcp: TcpStream) -> Result<Stream, Cut> {
        #[cfg(feature = "kafka-server-tls")]
        if let Some(tls) = &self.tls {
            return Ok(BufReader::new(Box::new(tls.accept(tcp).await?)));
        }
        Ok(BufReader::new(Box::new(tcp)))
    }
}

async fn log_in(
    service: &Service,
    peer: &Peer,
    stream: &mut Stream,
    mut exchange: Exchange<'_>,
) -> Result<(), Cut> {
    loop {
        // A frame of this size draws nothing on the totals that the users share.
        let mut footprint = Footprint::new(&service.request_room);
        let frame = read_frame(stream, ALLOWANCE, &mut footprint).await?;
        match exchange.take(frame.clone()) {
            Ok(Step::TellVersions) => {
                let reply = dispatch::answer(service, peer, frame, footprint).await?;
                stream.write_all(&reply.unwrap_or_default()).await?;
            }
            Ok(Step::Reply(reply)) => stream.write_all(&reply).await?,
            Ok(Step::Admit(reply)) => return Ok(stream.write_all(&reply).await?),
            Err(Denial { reply, reason }) => {
                tokio::time::sleep(DENIAL_DELAY).await;
                // The reason is logged even if the client has gone.
                _ = stream.write_all(&reply.unwrap_or_default()).await;
                return Err(Cut::Because(reason));
            }
        }
    }
}

fn random() -> Result<[u8; 32], Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|why| Error::invalid("random source", why.to_string()))?;
    Ok(bytes)
}

/// The connections that have not passed the gate, oldest first.
pub(super) struct Strangers {
    /// `None` where there is nothing to pass, so that a connection is never a stranger.
    waiting: Option<VecDeque<oneshot::Sender<()>>>,
}

/// A stranger's place among the connections, which can be taken from it.
pub(super) struct Place(oneshot::Receiver<()>);

impl Strangers {
    pub fn new(settings: &GateSettings) -> Self {
        let is_guarded = settings.has_tls() || !settings.passwords.is_empty();
        Self { waiting: is_guarded.then(VecDeque::new) }
    }

    /// A place for a new connection. When all are taken it gets the oldest stranger's, if there is
    /// one, so that connections which never log in cannot keep the users out.
    pub fn place(&mut self, are_all_taken: bool) -> Option<Place> {
        let (displace, place) = oneshot::channel();
        let Some(waiting) = &mut self.waiting else {
            return (!are_all_taken).then_some(Place(place));
        };
        waiting.retain(|stranger| !stranger.is_closed());
        if are_all_taken {
            while waiting.pop_front()?.send(()).is_err() {}
        }
        waiting.push_back(displace);
        Some(Place(place))
    }
}

impl Place {
    /// It may have been given away at the last moment.
    fn keep(mut self) -> Result<(), Cut> {
        self.0.close();
        self.0.try_recv().map_or(Ok(()), |()| Err(displaced()))
    }
}

fn displaced() -> Cut {
    Cut::Because("it had not yet logged in, and a newer connection needed its place".into())
}
