//! One connection to one broker. Its task dials, logs in, and then passes requests on without
//! waiting for the answers in between. It ends at the first failure, or when it is idle.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::sasl::Sasl;
use super::tls::Tls;
use super::{Address, Lane};
use crate::kafka::errors::{CALL_TIME, code};
use crate::kafka::io_thread::IoThread;
use crate::kafka::settings::KafkaSettings;
use crate::model::error::{Error, RefusedFor};
use crate::wire::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::wire::{Malformed, Request};

/// The most requests that wait to be sent, and that wait for an answer. More callers wait for room.
const MOST_QUEUED: usize = 64;

/// A failed connection goes on giving its error for this long, which spaces the attempts to dial.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
const LOGIN_PAUSE: Duration = Duration::from_secs(1);

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub(super) struct Dialer {
    settings: Arc<KafkaSettings>,
    client_name: String,
    tls: Option<Tls>,
    sasl: Option<Sasl>,
    has_logged_in: AtomicBool,
    correlation: AtomicI32,
}

#[derive(Clone)]
pub(super) struct Connection {
    address: Address,
    dialer: Arc<Dialer>,
    requests: mpsc::Sender<(Vec<u8>, Responder)>,
    /// `None` while it is opening.
    state: watch::Receiver<Option<Result<Versions, Error>>>,
}

type Responder = oneshot::Sender<Bytes>;

/// What the broker serves of each request.
#[derive(Default)]
struct Versions(HashMap<i16, RangeInclusive<i16>>);

impl Versions {
    fn newest<R: Request>(&self, up_to: i16) -> Option<i16> {
        let served = self.0.get(&R::KEY)?;
        R::VERSIONS.rev().find(|version| *version <= up_to && served.contains(version))
    }
}

impl Connection {
    pub fn open(io: &IoThread, dialer: Arc<Dialer>, address: Address, lane: Lane) -> Self {
        let ((requests, mut queued), (report, state)) =
            (mpsc::channel(MOST_QUEUED), watch::channel(None));
        let connection = Self { address: address.clone(), dialer: dialer.clone(), requests, state };
        let idle_time = Duration::from_secs(if lane == Lane::Questions { 60 } else { 15 });
        io.spawn(async move {
            let converse = async {
                let (socket, versions) = within_call_time(dialer.dial(&address)).await?;
                report.send_replace(Some(Ok(versions)));
                let frame_bytes = dialer.settings.response_bytes;
                converse(socket, &mut queued, frame_bytes, idle_time).await
            };
            let Err(failure) = converse.await else { return };
            let is_login = failure.kind() == ErrorKind::PermissionDenied;
            report.send_replace(Some(Err(dialer.explain(&address, &failure))));
            let fail_all = async { while queued.recv().await.is_some() {} };
            let _ = timeout(if is_login { LOGIN_PAUSE } else { REDIAL_PAUSE }, fail_all).await;
        });
        connection
    }

    pub fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    pub async fn serves<R: Request>(&self) -> Result<bool, Error> {
        Ok(self.version::<R>(i16::MAX).await?.is_some())
    }

    pub async fn ask<R: Request>(&self, request: &R, up_to: i16) -> Result<R::Response, Error> {
        let (address, name) = (&self.address, R::NAME);
        let version = self.version::<R>(up_to).await?.ok_or_else(|| Error::Refused {
            reason: format!("Kafka at {address} serves no version of {name} that partix knows"),
            cause: RefusedFor::Other,
        })?;
        let correlation = self.dialer.correlation.fetch_add(1, Ordering::Relaxed);
        let frame = request.to_frame(version, correlation, &self.dialer.client_name);
        let frame = frame.map_err(|why| Error::invalid("request to Kafka", why.0))?;
        let (responder, response) = oneshot::channel();
        let _ = self.requests.send((frame, responder)).await;
        let Ok(response) = response.await else { return Err(self.failure().await) };
        R::response(response, version, correlation)
            .map_err(|why| self.dialer.explain(address, &unreadable(why)))
    }

    async fn version<R: Request>(&self, up_to: i16) -> Result<Option<i16>, Error> {
        match self.state.clone().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Ok(versions))) => Ok(versions.newest::<R>(up_to)),
            Ok(Some(Err(error))) => Err(error.clone()),
            _ => Err(Error::Closed),
        }
    }

    async fn failure(&self) -> Error {
        match self.state.clone().wait_for(|state| matches!(state, Some(Err(_)))).await.as_deref() {
            Ok(Some(Err(error))) => error.clone(),
            _ => self.dialer.explain(&self.address, &io::Error::other("the connection closed")),
        }
    }
}

impl Dialer {
    pub fn new(settings: Arc<KafkaSettings>) -> Result<Self, Error> {
        let protocol = settings.get("security.protocol").unwrap_or_default();
        Ok(Self {
            client_name: settings.get("client.id").unwrap_or_default(),
            tls: protocol.ends_with("ssl").then(|| Tls::new(&settings)).transpose()?,
            sasl: protocol.starts_with("sasl").then(|| Sasl::new(&settings)).transpose()?,
            has_logged_in: AtomicBool::new(false),
            correlation: AtomicI32::new(0),
            settings,
        })
    }

    async fn dial(&self, address: &Address) -> io::Result<(Box<dyn Socket>, Versions)> {
        let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
        tcp.set_nodelay(true)?;
        let mut socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => Box::new(tls.connect(&address.host, tcp).await?),
            None => Box::new(tcp),
        };
        let served = self.exchange(&mut socket, &ApiVersionsRequest::default(), 0).await?.requests;
        let versions = Versions(served.iter().map(|it| (it.key, it.min..=it.max)).collect());
        if let Some(sasl) = &self.sasl {
            self.log_in(&mut socket, sasl).await?;
        }
        Ok((socket, versions))
    }

    async fn log_in(&self, socket: &mut Box<dyn Socket>, sasl: &Sasl) -> io::Result<()> {
        let denied = |why: &str| io::Error::new(ErrorKind::PermissionDenied, why);
        let handshake = SaslHandshakeRequest { mechanism: sasl.mechanism().into() };
        let offered = self.exchange(socket, &handshake, 1).await?;
        if offered.error != 0 {
            return Err(denied(&format!(
                "{}; it has {:?}",
                code(offered.error),
                offered.mechanisms
            )));
        }
        let (mut login, first) = sasl.begin()?;
        let mut next = Some(first);
        while let Some(message) = next {
            let step = SaslAuthenticateRequest { message: message.into() };
            let answer = self.exchange(socket, &step, 0).await?;
            if answer.error != 0 {
                return Err(denied(&answer.error_text.unwrap_or_default()));
            }
            next = login.answer(&answer.message)?;
        }
        self.has_logged_in.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn exchange<R: Request>(
        &self,
        socket: &mut Box<dyn Socket>,
        request: &R,
        version: i16,
    ) -> io::Result<R::Response> {
        let frame = request.to_frame(version, 0, &self.client_name).map_err(unreadable)?;
        socket.write_all(&frame).await?;
        socket.flush().await?;
        R::response(read_frame(socket, 1 << 20).await?, version, 0).map_err(unreadable)
    }

    /// A login that has worked before is not final when it fails: a broker that is starting may not
    /// know its users yet.
    fn explain(&self, address: &Address, failure: &io::Error) -> Error {
        let cause = self.settings.scrub(&failure.to_string());
        let cause = cause.replace(char::is_control, " ");
        if failure.kind() != ErrorKind::PermissionDenied || self.sasl.is_none() {
            return Error::Unavailable {
                reason: format!("cannot reach Kafka at {address}: {cause}"),
            };
        }
        let reason =
            format!("cannot log in to Kafka at {address}: SASL authentication error: {cause}");
        match self.has_logged_in.load(Ordering::Relaxed) {
            true => Error::Unavailable { reason },
            false => Error::Refused { reason, cause: RefusedFor::Other },
        }
    }
}

/// `Ok` once nobody needs the connection, or the broker has closed it while it was idle.
async fn converse(
    socket: Box<dyn Socket>,
    queued: &mut mpsc::Receiver<(Vec<u8>, Responder)>,
    frame_bytes: usize,
    idle_time: Duration,
) -> io::Result<()> {
    let (incoming, mut outgoing) = tokio::io::split(socket);
    let (sent, mut awaited) = mpsc::channel::<Responder>(MOST_QUEUED);
    let write = async move {
        while let Some((frame, responder)) = queued.recv().await {
            if !responder.is_closed() && sent.send(responder).await.is_ok() {
                outgoing.write_all(&frame).await?;
                outgoing.flush().await?;
            }
        }
        Ok(())
    };
    let read = async move {
        let mut incoming = BufReader::new(incoming);
        loop {
            let responder = tokio::select! {
                biased;
                Some(responder) = awaited.recv() => responder,
                _ = incoming.fill_buf() => return Ok(()),
                () = sleep(idle_time) => return Ok(()),
            };
            let _ = responder.send(read_frame(&mut incoming, frame_bytes).await?);
        }
    };
    tokio::select! {
        ended = write => ended,
        ended = read => ended,
    }
}

/// The time limit is on silence, not on the whole, so that a slow link is no failure.
async fn read_frame(socket: &mut (impl AsyncRead + Unpin), most: usize) -> io::Result<Bytes> {
    let closed = || io::Error::other("it closed the connection; is security.protocol right?");
    let length = within_call_time(socket.read_u32()).await.map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => closed(),
        _ => error,
    })? as usize;
    if length > most {
        return Err(io::Error::other(format!(
            "its answer claims {length} bytes, and {most} are allowed; is it a Kafka listener, \
             and is security.protocol right?"
        )));
    }
    let mut frame = Vec::with_capacity(length.min(2 << 20));
    while let missing @ 1.. = length - frame.len() {
        if within_call_time(socket.read_buf(&mut (&mut frame).limit(missing))).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(frame.into())
}

async fn within_call_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("no answer within {CALL_TIME:?}"));
    timeout(CALL_TIME, step).await.map_err(late)?
}

fn unreadable(why: Malformed) -> io::Error {
    io::Error::other(format!("its answer cannot be read: {why}"))
}
