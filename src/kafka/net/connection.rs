//! One connection to one broker. Its task dials, logs in, and then passes requests on without
//! waiting for the answers in between. It ends at the first failure, when it is idle, or when the
//! last request is answered after another connection has taken its place.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::dialer::{Dialer, Session};
use super::io_thread::IoThread;
use super::{Address, Lane};
use crate::model::error::{Error, RefusedFor};
use crate::wire::{Malformed, Request};

/// The most requests that wait to be sent. More callers wait for room.
const MOST_QUEUED: usize = 64;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

#[derive(Clone)]
pub(super) struct Connection {
    address: Address,
    dialer: Arc<Dialer>,
    requests: mpsc::Sender<(Vec<u8>, Responder)>,
    /// `None` while it is opening.
    state: watch::Receiver<Option<Result<Session, Error>>>,
}

type Responder = oneshot::Sender<Bytes>;

impl Connection {
    pub fn open(io: &IoThread, dialer: Arc<Dialer>, address: Address, lane: Lane) -> Self {
        let ((requests, mut queued), (report, state)) =
            (mpsc::channel(MOST_QUEUED), watch::channel(None));
        let connection = Self { address: address.clone(), dialer: dialer.clone(), requests, state };
        io.spawn(async move {
            let converse = async {
                let (socket, session) = dialer.dial(&address).await?;
                report.send_replace(Some(Ok(session)));
                let ended = converse(socket, &mut queued, &dialer, lane).await;
                ended.map_err(|cause| dialer.note_failure(&address, &cause))
            };
            let Err(failure) = converse.await else { return };
            tracing::debug!(error = %failure.error, "a connection to Kafka failed");
            report.send_replace(Some(Err(failure.error)));
            let fail_all = async { while queued.recv().await.is_some() {} };
            let _ = timeout(failure.pause, fail_all).await;
        });
        connection
    }

    /// Whether the next request needs a new connection. This one still answers those that it has.
    pub fn is_spent(&self) -> bool {
        self.requests.is_closed()
            || matches!(&*self.state.borrow(), Some(Ok(session)) if session.is_retired())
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
        let correlation = self.dialer.next_correlation();
        let frame = request.to_frame(version, correlation, &self.dialer.client_name);
        let frame = frame.map_err(|why| Error::invalid("request to Kafka", why.0))?;
        let (responder, response) = oneshot::channel();
        let _ = self.requests.send((frame, responder)).await;
        let Ok(response) = response.await else { return Err(self.failure().await) };
        R::response(response, version, correlation)
            .map_err(|why| self.dialer.unreachable(address, &unreadable(why)))
    }

    async fn version<R: Request>(&self, up_to: i16) -> Result<Option<i16>, Error> {
        match self.state.clone().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Ok(session))) => Ok(session.newest::<R>(up_to)),
            Ok(Some(Err(error))) => Err(error.clone()),
            _ => Err(Error::Closed),
        }
    }

    async fn failure(&self) -> Error {
        match self.state.clone().wait_for(|state| matches!(state, Some(Err(_)))).await.as_deref() {
            Ok(Some(Err(error))) => error.clone(),
            _ => self.dialer.unreachable(&self.address, &io::Error::other("the connection closed")),
        }
    }
}

/// `Ok` once nobody needs the connection, or the broker has closed it while it was idle.
async fn converse(
    socket: Box<dyn Socket>,
    queued: &mut mpsc::Receiver<(Vec<u8>, Responder)>,
    dialer: &Dialer,
    lane: Lane,
) -> io::Result<()> {
    let Dialer { options, settings, .. } = dialer;
    let (incoming, mut outgoing) = tokio::io::split(socket);
    let in_flight = &Semaphore::new(options.in_flight);
    let (sent, mut awaited) = mpsc::unbounded_channel();
    let write = async move {
        while let Some((frame, responder)) = queued.recv().await {
            let place = in_flight.acquire().await;
            if !responder.is_closed() && sent.send((responder, place)).is_ok() {
                outgoing.write_all(&frame).await?;
                outgoing.flush().await?;
            }
        }
        Ok(())
    };
    let read = async move {
        let mut incoming = BufReader::new(incoming);
        loop {
            let (responder, _place) = tokio::select! {
                biased;
                Some(next) = awaited.recv() => next,
                _ = incoming.fill_buf() => return Ok(()),
                () = sleep(options.idle_time(lane)) => return Ok(()),
            };
            let frame = read_frame(&mut incoming, settings.response_bytes, options.silence(lane));
            let _ = responder.send(frame.await?);
        }
    };
    tokio::select! {
        ended = write => ended,
        ended = read => ended,
    }
}

/// The time limit is on silence, not on the whole, so that a slow link is no failure.
pub(super) async fn read_frame(
    socket: &mut (impl AsyncRead + Unpin),
    most: usize,
    silence: Duration,
) -> io::Result<Bytes> {
    let closed = || io::Error::other("it closed the connection; is security.protocol right?");
    let length = within(silence, socket.read_u32()).await.map_err(|error| match error.kind() {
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
        if within(silence, socket.read_buf(&mut (&mut frame).limit(missing))).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(frame.into())
}

pub(super) async fn within<T>(
    time: Duration,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("no answer within {time:?}"));
    timeout(time, step).await.map_err(late)?
}

pub(super) fn unreadable(why: Malformed) -> io::Error {
    io::Error::other(format!("its answer cannot be read: {why}"))
}
