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

/// The sender yields after every 100 records. This channel drops what a receiver falls behind on,
/// and tokio lets a receiver take 128 at a turn.
pub fn broadcast(work: Work, receivers: usize) -> Result<f64> {
    on_new_system(async {
        let sender = broadcast::Sender::<Arc<[u8]>>::new(1024);
        let tallies = Tally::several(receivers);
        let receive = |tally: &Tally| {
            let (mut receiver, tally) = (sender.subscribe(), tally.clone());
            actix::spawn(async move {
                while let Ok(record) = receiver.recv().await {
                    tally.add(&record);
                }
            })
        };
        let receiving = try_join_all(tallies.iter().map(receive));
        let (mut buffer, began) = (work.buffer(), Instant::now());
        for first in work.batches() {
            for (sent, record) in (1..).zip(work.fill(&mut buffer, first)) {
                sender.send(record.into())?;
                if sent % 100 == 0 {
                    tokio::task::yield_now().await;
                }
            }
        }
        drop(sender);
        receiving.await?;
        work.rate(began, &tallies)
    })
}

/// On one thread, as the others are: send a batch, receive it.
pub fn crossbeam(work: Work) -> Result<f64> {
    let (sender, receiver) = crossbeam_channel::bounded::<Box<[u8]>>(BATCH as usize);
    let (tally, mut buffer, began) = (Tally::default(), work.buffer(), Instant::now());
    for first in work.batches() {
        work.fill(&mut buffer, first).try_for_each(|record| sender.send(record.into()))?;
        receiver.try_iter().for_each(|record| tally.add(&record));
    }
    work.rate(began, &[tally])
}

/// The floor: each batch is copied to the next place in as much memory as a topic has, and read.
pub fn memory_copy(work: Work) -> Result<f64> {
    // Touched beforehand, so that no page fault is timed.
    let mut log = std::hint::black_box(vec![1u8; 256 << 20]);
    log.clear();
    let (tally, mut buffer, began) = (Tally::default(), work.buffer(), Instant::now());
    for first in work.batches() {
        let bytes = work.fill(&mut buffer, first).len() * work.size;
        if log.len() + bytes > log.capacity() {
            log.clear();
        }
        log.extend_from_slice(&buffer[..bytes]);
        log[log.len() - bytes..].chunks_exact(work.size).for_each(|record| tally.add(record));
    }
    work.rate(began, &[tally])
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
