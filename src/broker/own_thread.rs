//! Giving a broker a thread, and so an actix system, of its own.

use actix::{Addr, System};

use super::Broker;
use crate::actor::Reply;
use crate::model::error::Error;
use crate::model::time::is_clock_paused;

impl Broker {
    /// `make` is called on the new thread, which ends with the broker.
    pub(crate) fn start_on_own_thread(
        make: impl FnOnce() -> Result<Self, Error> + Send + 'static,
    ) -> Result<Addr<Self>, Error> {
        if is_clock_paused() {
            return Err(Error::paused_clock());
        }
        let (started, address) = std::sync::mpsc::sync_channel(1);
        let run = move || {
            System::new().block_on(async {
                let (keeps_thread_alive, stopped) = Reply::channel();
                let start = |broker: Self| {
                    broker.state.keeps_thread_alive.set(Some(keeps_thread_alive));
                    broker.start_here()
                };
                let _ = started.send(make().map(start));
                let _ = stopped.await;
            });
        };
        let thread = std::thread::Builder::new().name("partix-broker".into());
        thread.spawn(run).map_err(Error::no_thread)?;
        address.recv().map_err(|_| Error::Closed)?
    }
}
