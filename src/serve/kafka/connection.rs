//! One client's connection. Like Kafka, it answers one request before it reads the next, so a client
//! holds at most one frame's memory, and replies keep their order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::OptionFuture;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{timeout, timeout_at};

use super::gate::{Gate, Place};
use super::service::Service;
use super::{dispatch, oversized};
use crate::actor::room::{Room, RoomPool};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::time::from_now;

/// What a request, and a response, may take without drawing on the listener's totals. So small
/// ones go through whatever other clients do.
pub(super) const ALLOWANCE: usize = 64 << 10;

/// How long a frame may take to arrive or be read, once it has begun.
const FRAME_TIME: Duration = Duration::from_secs(30);
const ROOM_TIME: Duration = Duration::from_secs(5);

/// A connection, with or without TLS.
pub(super) type Stream = BufReader<Box<dyn Socket>>;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// Why a connection is closed.
pub(super) enum Cut {
    /// The client has gone, or had nothing to say.
    Quietly,
    Because(String),
}

impl From<io::Error> for Cut {
    fn from(_: io::Error) -> Self {
        Self::Quietly
    }
}

impl From<Error> for Cut {
    fn from(error: Error) -> Self {
        Self::Because(error.to_string())
    }
}

/// The client at the other end.
pub(super) struct Peer {
    pub address: SocketAddr,
    /// Where it is to reach us.
    pub host: Name,
    pub port: i32,
}

/// The memory that one request or response takes.
pub(super) struct Footprint<'a> {
    pool: &'a RoomPool,
    room: Room,
    bytes: usize,
}

impl<'a> Footprint<'a> {
    pub fn new(pool: &'a RoomPool) -> Self {
        Self { pool, room: Room::default(), bytes: 0 }
    }

    pub async fn grow(&mut self, bytes: usize) -> Result<(), Error> {
        let missing = self.add(bytes);
        if missing > 0 {
            let taken = timeout(ROOM_TIME, self.pool.take(missing)).await;
            self.room.add(taken.map_err(|_| self.pool.full())??);
        }
        Ok(())
    }

    fn grow_at_once(&mut self, bytes: usize) -> Result<(), Error> {
        let missing = self.add(bytes);
        self.pool.try_take(missing).map(|room| self.room.add(room))
    }

    /// Returns the room that it then lacks.
    fn add(&mut self, bytes: usize) -> usize {
        self.bytes += bytes;
        self.bytes.saturating_sub(ALLOWANCE + self.room.amount())
    }
}

pub(super) async fn serve(
    service: Arc<Service>,
    gate: Arc<Gate>,
    tcp: TcpStream,
    address: SocketAddr,
    place: Place,
) {
    let serving = async {
        tcp.set_nodelay(true)?;
        let reached = tcp.local_addr()?;
        let reached = || (reached.ip().to_canonical().to_string().into(), reached.port());
        let (host, port) = service.settings.advertised.clone().unwrap_or_else(reached);
        let peer = Peer { address, host, port: port.into() };
        let stream = gate.pass(&service, &peer, tcp, place).await?;
        take_requests(&service, &peer, stream).await
    };
    let Err(cut) = serving.await;
    if let Cut::Because(reason) = cut {
        tracing::warn!(peer = %address, reason, "a Kafka connection is closed");
    }
}

async fn take_requests(
    service: &Service,
    peer: &Peer,
    mut stream: Stream,
) -> Result<std::convert::Infallible, Cut> {
    let too_slow = |what| move |_| Cut::Because(format!("it took over {FRAME_TIME:?} to {what}"));
    loop {
        let idle_until = from_now(service.settings.idle_timeout);
        if timeout_at(idle_until, stream.fill_buf()).await.map_err(|_| Cut::Quietly)??.is_empty() {
            return Err(Cut::Quietly);
        }
        let mut footprint = Footprint::new(&service.request_room);
        let arrival = read_request(&mut stream, peer, service, &mut footprint);
        let arrival = timeout(FRAME_TIME, arrival).await.map_err(too_slow("send a request"))??;
        let Some(frame) = arrival else { continue };
        let only_waits = dispatch::only_waits(&frame);
        let survey =
            OptionFuture::from(dispatch::is_survey(&frame).then(|| service.surveys.acquire()))
                .await;
        let response = tokio::select! {
            biased;
            response = dispatch::answer(service, peer, frame, footprint) => response?,
            () = hang_up(&mut stream), if only_waits => return Err(Cut::Quietly),
        };
        let Some(response) = response else { continue };
        let mut footprint = Footprint::new(&service.response_room);
        match survey {
            // A wait would hold up the surveys of others, or else leave this one uncounted.
            Some(_turn) => footprint.grow_at_once(response.len())?,
            None => footprint.grow(response.len()).await?,
        }
        timeout(FRAME_TIME, stream.write_all(&response))
            .await
            .map_err(too_slow("read a response"))??;
    }
}

/// `None` if it was too large, and has been refused.
async fn read_request(
    stream: &mut Stream,
    peer: &Peer,
    service: &Service,
    footprint: &mut Footprint<'_>,
) -> Result<Option<Bytes>, Cut> {
    let (length, limit) = (stream.read_u32().await? as usize, service.settings.request_bytes);
    if length > limit && length <= oversized::MOST_BYTES {
        let refusal = oversized::refuse(stream, peer, length, limit).await?;
        stream.write_all(&refusal).await?;
        return Ok(None);
    }
    read_body(stream, length, limit, footprint).await.map(Some)
}

pub(super) async fn read_frame(
    stream: &mut Stream,
    most_bytes: usize,
    footprint: &mut Footprint<'_>,
) -> Result<Bytes, Cut> {
    let length = stream.read_u32().await? as usize;
    read_body(stream, length, most_bytes, footprint).await
}

/// Memory is reserved as the bytes arrive, and not on the word of the length.
async fn read_body(
    stream: &mut Stream,
    length: usize,
    most_bytes: usize,
    footprint: &mut Footprint<'_>,
) -> Result<Bytes, Cut> {
    if length > most_bytes {
        return Err(Cut::Because(match &(length as u32).to_be_bytes() {
            [0x16, 0x03, ..] => "it speaks TLS, and this listener is plain".into(),
            b"GET " | b"POST" | b"PUT " | b"HEAD" | b"PRI " => "it speaks HTTP, not Kafka".into(),
            _ => format!("its request of {length} bytes is over the limit of {most_bytes}"),
        }));
    }
    let mut frame = Vec::new();
    while frame.len() < length {
        if frame.len() == frame.capacity() {
            let more = (3 * frame.len()).max(ALLOWANCE).min(length - frame.len());
            footprint.grow(more).await?;
            frame.reserve_exact(more);
        }
        let rest = (length - frame.len()) as u64;
        if (&mut *stream).take(rest).read_buf(&mut frame).await? == 0 {
            return Err(Cut::Because("it hung up in the middle of a request".into()));
        }
    }
    Ok(frame.into())
}

async fn hang_up(stream: &mut Stream) {
    if stream.fill_buf().await.is_ok_and(|next_request| !next_request.is_empty()) {
        std::future::pending().await
    }
}
