//! The actix-web scope: an HTTP API, event streams, metrics and a dashboard.

pub(crate) mod access;
mod body;
mod bookmark;
mod dashboard;
mod dead_letters;
mod events;
mod groups;
mod json;
mod keyed;
mod metrics;
mod ndjson;
mod overview;
mod publish;
mod query;
mod records;
mod refusal;
mod routes;
mod seek;
mod shutdown;
mod signals;
mod state;
mod streaming;
mod survey;
mod topics;
mod transactions;
mod unread;
mod watch;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use actix::Addr;
use actix_web::Scope;
use tokio::sync::watch::Sender;

use self::access::Access;
use self::survey::Surveyor;
use crate::actor::room::RoomPool;
use crate::broker::Broker;
use crate::model::error::Error;
use crate::model::time::wall_clock;

const BODY_BYTES: usize = 4 << 20;

/// The total for all bodies under way, and again for all unread replies.
const BYTES_UNDER_WAY: usize = 64 << 20;

/// A broker's HTTP API, event streams, metrics and dashboard, to mount in an actix-web app.
///
/// Make it once, outside the `HttpServer::new` closure, and clone it: clones share their limits
/// and stop together.
///
/// ```no_run
/// use std::time::Duration;
///
/// use actix_web::{App, HttpServer};
/// use partix::{Access, Broker, Web};
///
/// #[actix::main]
/// async fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let broker = Broker::connect("memory://").await?;
///     let web = Web::new(&broker, Access::token(std::env::var("PARTIX_TOKEN")?)?);
///
///     let mounted = web.clone();
///     let server = HttpServer::new(move || App::new().service(mounted.scope("/partix")));
///     web.run(server.bind("127.0.0.1:8080")?, Duration::from_secs(20)).await?;
///     Ok(())
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Web {
    broker: Addr<Broker>,
    access: Access,
    body_bytes: usize,
    bodies: RoomPool,
    replies: RoomPool,
    streams: usize,
    read_wait: Duration,
    heartbeat: Duration,
    shared: Arc<WebShared>,
}

/// What all of a server's workers have in common.
struct WebShared {
    started: SystemTime,
    open_streams: AtomicUsize,
    is_stopping: Sender<bool>,
    surveyor: Surveyor,
    /// Places for the requests that read a group's state from its topics.
    readings: RoomPool,
    /// A count takes memory for each key, so there is one at a time.
    counting: tokio::sync::Mutex<()>,
}

/// One of the places for event streams and waiting reads, held until it is dropped.
struct StreamPermit(Arc<WebShared>);

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.0.open_streams.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Web {
    /// Serves `broker` to those whom `access` admits.
    pub fn new(broker: &Addr<Broker>, access: Access) -> Self {
        let shared = WebShared {
            started: wall_clock(),
            open_streams: AtomicUsize::new(0),
            is_stopping: Sender::new(false),
            surveyor: Surveyor::default(),
            readings: RoomPool::new("readings of state under way", keyed::MOST_AT_ONCE),
            counting: Default::default(),
        };
        Self {
            broker: broker.clone(),
            access,
            body_bytes: BODY_BYTES,
            bodies: room_for_bodies(BODY_BYTES),
            replies: RoomPool::new("bytes of replies that are not yet read", BYTES_UNDER_WAY),
            streams: 256,
            read_wait: Duration::from_secs(30),
            heartbeat: Duration::from_secs(15),
            shared: Arc::new(shared),
        }
    }

    /// The most bytes in the body of a publish. The default is 4 MiB. All bodies under way may
    /// together take 64 MiB, or four times this if that is more.
    pub fn body_bytes(self, most: usize) -> Self {
        Self { body_bytes: most, bodies: room_for_bodies(most), ..self }
    }

    /// The most event streams and waiting reads at once. The default is 256.
    pub fn streams(self, most: usize) -> Self {
        Self { streams: most, ..self }
    }

    /// The longest that a read may ask to wait, and that a redrive is waited for.
    /// The default is 30 s.
    pub fn read_wait(self, longest: Duration) -> Self {
        Self { read_wait: longest, ..self }
    }

    /// How long an event stream stays silent before it sends a comment. The default is 15 s, and
    /// the least is 10 ms.
    pub fn heartbeat(self, every: Duration) -> Self {
        Self { heartbeat: every.max(Duration::from_millis(10)), ..self }
    }

    /// The routes, under `path`. The scope answers for everything there, so with `""` register it
    /// after the app's own routes.
    pub fn scope(&self, path: &str) -> Scope {
        routes::scope(self.clone(), path.trim_end_matches('/'))
    }

    fn take_permit(&self) -> Result<StreamPermit, Error> {
        let earlier = self.shared.open_streams.fetch_add(1, Ordering::Relaxed);
        let permit = StreamPermit(self.shared.clone());
        if earlier >= self.streams {
            return Err(Error::Busy {
                what: "open streams and waiting reads",
                limit: self.streams,
            });
        }
        Ok(permit)
    }

    async fn stopping(&self) {
        let _ = self.shared.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }
}

fn room_for_bodies(largest: usize) -> RoomPool {
    RoomPool::new(
        "bytes of request bodies under way",
        largest.saturating_mul(4).max(BYTES_UNDER_WAY),
    )
}

impl fmt::Debug for Web {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Web").field("access", &self.access).finish_non_exhaustive()
    }
}
