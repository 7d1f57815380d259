//! Starting a consumer on the line protocol. The [`connection`] actor is its source of leases.
//!
//! The steps of one record are inlined by force, here and in the codec, which `line_time_vs_go` shows.

mod census;
mod connection;
mod lease;
mod link;

use std::fmt;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{Addr, AsyncContext};
use futures::{FutureExt, TryFutureExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, ToSocketAddrs};

use self::census::MOST_PARTITIONS;
use self::connection::{Connection, Dial, LineCounts, LineSettings};
use self::link::LinkLimits;
use crate::actor::{context, ensure_arbiter};
use crate::consumer::Consumer;
use crate::consumer::delivery::Delivery;
use crate::consumer::handler::ClosureHandler;
use crate::consumer::nack::Nack;
use crate::consumer::retry::Retry;
use crate::consumer::settings::ConsumerSettings;
use crate::message::consumer::WhenEnded;
use crate::model::chunk::MAX_CHUNK_BYTES;
use crate::model::codec::Format;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::report::Ending;

/// A [`Consumer`] that reads a log over the line protocol, one connection for each partition.
///
/// It fetches a record, runs the handler to its end, and commits. When a connection breaks, it
/// dials again and goes on from the saved position.
///
/// ```no_run
/// use partix::{Delivery, LineReader};
///
/// #[actix::main]
/// async fn main() -> Result<(), partix::Error> {
///     let reader = LineReader::tcp("127.0.0.1:7070", 2)
///         .start(|delivery: Delivery| async move {
///             println!("{}", std::str::from_utf8(delivery.value())?);
///             Ok(())
///         })
///         .await?;
///     let ending = reader.ended().await?;
///     println!("{ending:?}: fetched={} committed={}", reader.fetched(), reader.committed());
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone)]
pub struct LineReader {
    consumer: Addr<Consumer>,
    counts: Arc<LineCounts>,
}

/// Sets up a [`LineReader`].
#[must_use]
pub struct LineReaderBuilder {
    dial: Dial,
    settings: LineSettings,
    consumer: ConsumerSettings,
}

impl LineReader {
    /// A reader of partitions `0..partitions`, which opens every connection by calling `dial`.
    pub fn builder<Dialling, S>(
        mut dial: impl FnMut() -> Dialling + 'static,
        partitions: u32,
    ) -> LineReaderBuilder
    where
        Dialling: Future<Output = io::Result<S>> + 'static,
        S: AsyncRead + AsyncWrite + 'static,
    {
        // The longest line holds the largest default value, in base64.
        let link = LinkLimits { reply_timeout: Duration::from_secs(10), line_bytes: 2 << 20 };
        LineReaderBuilder {
            dial: Box::new(move || dial().map_ok(|stream| Box::pin(stream) as _).boxed_local()),
            settings: LineSettings {
                partitions,
                asks_for_partitions: false,
                follows: false,
                dial_attempts: None,
                link,
            },
            consumer: ConsumerSettings::new("line".into(), "line".into()),
        }
    }

    /// As [`builder`](Self::builder), dialling `address` by TCP.
    pub fn tcp(
        address: impl ToSocketAddrs + Clone + 'static,
        partitions: u32,
    ) -> LineReaderBuilder {
        let connect = async |address| {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(stream)
        };
        Self::builder(move || connect(address.clone()), partitions)
    }

    /// Its consumer, to send [`Stop`](crate::Stop), [`Pause`](crate::Pause) and the rest to.
    pub fn consumer(&self) -> &Addr<Consumer> {
        &self.consumer
    }

    /// Waits for it to end, and says why it did.
    pub async fn ended(&self) -> Result<Ending, Error> {
        self.consumer.send(WhenEnded).await?
    }

    /// How many records the server has sent it.
    pub fn fetched(&self) -> u64 {
        self.counts.fetched.load(Ordering::Relaxed)
    }

    /// How many of its commits the server has answered with `OK`.
    pub fn committed(&self) -> u64 {
        self.counts.committed.load(Ordering::Relaxed)
    }
}

impl LineReaderBuilder {
    /// Asks the server how many partitions it has, and reads any beyond the count given too.
    /// That takes one more request. Of a server that does not know it, the count given is read.
    /// A reader that [follows](Self::follow) asks again every 10 s, on a connection of its own.
    pub fn all_partitions(mut self) -> Self {
        self.settings.asks_for_partitions = true;
        self
    }

    /// Waits for more records at the end of the log, instead of ending there.
    pub fn follow(mut self) -> Self {
        self.settings.follows = true;
        self
    }

    /// What follows a handler's failure. There is nowhere to put a dead letter, so giving up on a
    /// record ends the reader with [`Error::Handler`]. The default is 5 attempts.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.consumer.retry = retry;
        self
    }

    /// Cancels a handler call that takes longer than this, which spends an attempt.
    /// The default is 30 s.
    pub fn timeout(mut self, longest: Duration) -> Self {
        self.consumer.timeout = longest;
        self
    }

    /// How long a dial or a reply may take before it dials again. The default is 10 s.
    pub fn reply_timeout(mut self, longest: Duration) -> Self {
        self.settings.link.reply_timeout = longest;
        self
    }

    /// Ends with an error once a partition's connection has failed this often with no progress
    /// between. By default it never gives up.
    pub fn dial_attempts(mut self, attempts: u32) -> Self {
        self.settings.dial_attempts = Some(attempts);
        self
    }

    /// The most bytes in a reply, its ending included. The default is 2 MiB.
    pub fn line_bytes(mut self, most: usize) -> Self {
        self.settings.link.line_bytes = most;
        self
    }

    /// Starts it. This does not wait for a connection.
    pub async fn start<F, Done>(self, handler: F) -> Result<LineReader, Error>
    where
        F: FnMut(Delivery) -> Done + 'static,
        Done: Future<Output = Result<(), Nack>>,
    {
        let Self { dial, settings, consumer } = self;
        within("the partition count", settings.partitions as usize, 1..=MOST_PARTITIONS as usize)?;
        within("the line limit in bytes", settings.link.line_bytes, 1..=MAX_CHUNK_BYTES)?;
        within(
            "the number of dial attempts",
            settings.dial_attempts.unwrap_or(1) as usize,
            1..=u32::MAX as usize,
        )?;
        if settings.link.reply_timeout.is_zero() {
            return Err(Error::invalid("reply timeout", "it must be longer than zero"));
        }
        consumer.check()?;
        ensure_arbiter("use #[actix::main]")?;

        let (ctx, counts) = (context::<Consumer>(), Arc::<LineCounts>::default());
        let source = Connection::launch(dial, settings, counts.clone(), ctx.address().recipient());
        let consumer = ctx.run(Consumer::new(
            consumer,
            ClosureHandler::<Delivery, _>::new(Format::RAW.into(), handler),
            source,
            None,
        ));
        Ok(LineReader { consumer, counts })
    }
}

impl fmt::Debug for LineReaderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LineReaderBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
