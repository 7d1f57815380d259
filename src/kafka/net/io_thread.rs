//! The one thread that drives a cluster's connections and polls its group members, so that neither
//! waits for a busy handler. A source of tokens has another, for the same reason.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::model::error::Error;

/// The thread ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct IoThread {
    runtime: Handle,
    _keeps_running: Arc<oneshot::Sender<()>>,
}

/// Work on the thread, which is cancelled when this is dropped.
pub(crate) struct IoTask<T>(JoinHandle<Result<T, Error>>);

impl IoThread {
    pub async fn start() -> Result<Self, Error> {
        Self::named("partix-kafka-io").await
    }

    pub async fn named(name: &str) -> Result<Self, Error> {
        let ((started, handle), (keeps_running, ended)) = (oneshot::channel(), oneshot::channel());
        let run = move || {
            let built = Builder::new_current_thread()
                .enable_all()
                .thread_name("partix-kafka-call")
                .thread_keep_alive(Duration::from_millis(500))
                .build();
            match built {
                Ok(runtime) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(ended);
                    // A commit has no timeout, so blocking calls are not waited for.
                    runtime.shutdown_background();
                }
                Err(error) => _ = started.send(Err(Error::no_thread(error))),
            }
        };
        spawn_thread(name, run)?;
        let runtime = handle.await.map_err(|_| Error::Closed)??;
        Ok(Self { runtime, _keeps_running: Arc::new(keeps_running) })
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(work);
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> IoTask<T> {
        IoTask(self.runtime.spawn(work))
    }

    /// Runs `call` on a helper thread. Once begun it cannot be cancelled.
    pub fn run_blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> IoTask<T> {
        IoTask(self.runtime.spawn_blocking(call))
    }
}

pub(crate) fn spawn_thread(name: &str, run: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop).map_err(Error::no_thread)
}

impl<T> Future for IoTask<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|ended| {
            ended.unwrap_or_else(|error| {
                Err(error.try_into_panic().map_or(Error::Closed, |panic| Error::panicked(&*panic)))
            })
        })
    }
}

impl<T> Drop for IoTask<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
