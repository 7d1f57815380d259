//! Running a server, and stopping it and the broker in the right order.

use std::fmt::Debug;
use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix_http::{Request, Response};
use actix_service::IntoServiceFactory;
use actix_web::HttpServer;
use actix_web::body::MessageBody;
use actix_web::dev::{AppConfig, Server, ServiceFactory};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Web;
use super::signals::stop_requested;
use crate::message::lifecycle::Shutdown;
use crate::model::error::Error;
use crate::model::report::ShutdownReport;
use crate::model::time::from_now;

/// The longest that requests under way, or a client that has stopped reading, delay the drain.
const REQUEST_TIME: Duration = Duration::from_secs(5);

/// The longest that streams are given to close before the server is told to stop.
const STREAM_TIME: Duration = Duration::from_millis(100);

impl Web {
    /// Runs `server` until SIGINT or SIGTERM, and then stops as [`run_until`](Self::run_until) does.
    pub async fn run<F, I, S, B>(
        &self,
        server: HttpServer<F, I, S, B>,
        within: Duration,
    ) -> Result<ShutdownReport, Error>
    where
        F: Fn() -> I + Send + Clone + 'static,
        I: IntoServiceFactory<S, Request>,
        S: ServiceFactory<Request, Config = AppConfig> + 'static,
        S::Error: Into<actix_web::Error>,
        S::InitError: Debug,
        S::Response: Into<Response<B>>,
        S::Service: 'static,
        B: MessageBody + 'static,
    {
        let stop = stop_requested().map_err(|error| failed("cannot catch signals", &error))?;
        self.run_until(server, stop, within).await
    }

    /// Runs `server` until `stop` is ready. Then it ends the event streams and waiting reads, stops
    /// the server, and sends the broker [`Shutdown`], whose reply it returns.
    ///
    /// All of that takes at most `within`. Requests under way get half of it, or 5 s if that is
    /// less. If the server fails, the consumers are still drained before that error is returned.
    pub async fn run_until<F, I, S, B>(
        &self,
        server: HttpServer<F, I, S, B>,
        stop: impl Future<Output = ()>,
        within: Duration,
    ) -> Result<ShutdownReport, Error>
    where
        F: Fn() -> I + Send + Clone + 'static,
        I: IntoServiceFactory<S, Request>,
        S: ServiceFactory<Request, Config = AppConfig> + 'static,
        S::Error: Into<actix_web::Error>,
        S::InitError: Debug,
        S::Response: Into<Response<B>>,
        S::Service: 'static,
        B: MessageBody + 'static,
    {
        // The server's own signal handling would stop the actix system under the consumers.
        let server = server.disable_signals().shutdown_timeout(REQUEST_TIME.as_secs()).run();
        self.supervise(server, stop, within).await
    }

    async fn supervise(
        &self,
        server: Server,
        stop: impl Future<Output = ()>,
        within: Duration,
    ) -> Result<ShutdownReport, Error> {
        let (handle, mut server) = (server.handle(), pin!(server));
        let ended = tokio::select! {
            biased;
            ended = &mut server => Some(ended),
            () = stop => None,
        };
        let (deadline, requests_deadline) =
            (from_now(within), from_now(REQUEST_TIME.min(within / 2)));
        self.shared.is_stopping.send_replace(true);
        let stopping = async {
            self.streams_closed().await;
            tokio::join!(handle.stop(true), server).1
        };
        let served = match ended {
            Some(ended) => ended,
            None => timeout_at(requests_deadline, stopping).await.unwrap_or_else(|_| {
                tracing::warn!("some HTTP connections are still open; draining all the same");
                Ok(())
            }),
        };
        let report = self.broker.send(Shutdown::within(deadline - Instant::now())).await?;
        served.map_err(|error| failed("the HTTP server failed", &error))?;
        report
    }

    /// A worker that is stopped with a connection open looks again only a second later.
    async fn streams_closed(&self) {
        let closed = async {
            while self.shared.open_streams.load(Ordering::Relaxed) > 0 {
                sleep(STREAM_TIME / 10).await;
            }
        };
        let _ = timeout(STREAM_TIME, closed).await;
    }
}

fn failed(what: &str, error: &io::Error) -> Error {
    Error::Unavailable { reason: format!("{what}: {error}") }
}
