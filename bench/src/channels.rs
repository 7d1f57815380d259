//! The in-process peers. None of them acknowledges, commits or replays.

use std::sync::Arc;
use std::time::Instant;

use actix::prelude::*;
use actix_broker::{Broker, BrokerSubscribe, SystemBroker};
use anyhow::Result;
use futures::future::try_join_all;
use tokio::sync::{broadcast, oneshot};

use crate::measure::on_new_system;
use crate::work::{BATCH, Tally, Work};

/// The sender yields after each batch: this channel drops what its receivers fall behind on.
pub fn broadcast<P>(work: Work, receivers: usize, own: fn(&[u8]) -> P) -> Result<f64>
where
    P: AsRef<[u8]> + Clone + 'static,
{
    on_new_system(async {
        let sender = broadcast::Sender::<P>::new(2 * BATCH as usize);
        let tallies = Tally::several(receivers);
        let receive = |tally: &Tally| {
            let (mut receiver, tally) = (sender.subscribe(), tally.clone());
            // tokio's fairness budget would stop it after 128 records, and it would fall behind.
            actix::spawn(tokio::task::unconstrained(async move {
                while let Ok(record) = receiver.recv().await {
                    tally.add(record.as_ref());
                }
            }))
        };
        let receiving = try_join_all(tallies.iter().map(receive));
        let (mut buffer, began) = (work.buffer(), Instant::now());
        for first in work.batches() {
            work.fill(&mut buffer, first).for_each(|record| _ = sender.send(own(record)));
            tokio::task::yield_now().await;
        }
        drop(sender);
        receiving.await?;
        work.rate(began, &tallies)
    })
}

#[derive(Clone, Message)]
#[rtype(result = "()")]
struct Issued(Arc<[u8]>);

struct Subscriber {
    tally: Tally,
    expected: u64,
    subscribed: Option<oneshot::Sender<()>>,
    done: Option<oneshot::Sender<()>>,
}

impl Actor for Subscriber {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.set_mailbox_capacity(0);
        self.subscribe_async::<SystemBroker, Issued>(ctx);
        self.subscribed.take().map(|subscribed| subscribed.send(()));
    }
}

impl Handler<Issued> for Subscriber {
    type Result = ();

    fn handle(&mut self, Issued(record): Issued, _: &mut Context<Self>) {
        self.tally.add(&record);
        if self.tally.count() == self.expected {
            self.done.take().map(|done| done.send(()));
        }
    }
}

pub fn actix_broker(work: Work) -> Result<f64> {
    on_new_system(async {
        let ((subscribed, is_subscribed), (done, is_done)) =
            (oneshot::channel(), oneshot::channel());
        let tally = Tally::default();
        let (subscribed, done) = (Some(subscribed), Some(done));
        let _subscriber =
            Subscriber { tally: tally.clone(), expected: work.count, subscribed, done }.start();
        is_subscribed.await?;
        let (mut buffer, began) = (work.buffer(), Instant::now());
        for first in work.batches() {
            for record in work.fill(&mut buffer, first) {
                Broker::<SystemBroker>::issue_async(Issued(record.into()));
            }
            tokio::task::yield_now().await;
        }
        is_done.await?;
        work.rate(began, &[tally])
    })
}
