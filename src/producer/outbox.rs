//! What the clones of a producer share, and the task on the broker's thread that empties it.
//!
//! A topic's partition count can change under a producer. The back end then places each batch's
//! records anew. A key's records are all in one of the old queues, so they stay in order. Once the
//! producer has learnt the new count, it lets those queues run empty, and goes on with new ones.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::task::AtomicWaker;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::losses::{Losses, Sender};
use super::queue::{BatchResult, ProducerQueue, ResultListener};
use super::sizes::Sizes;
use crate::backend::{BackendClient, TopicRequest};
use crate::broker::{BackendInfo, Outbox};
use crate::model::Name;
use crate::model::chunk::RecordParts;
use crate::model::error::Error;
use crate::model::partitioner::Partitioner;
use crate::model::pending::Appended;
use crate::model::position::Position;
use crate::model::report::TopicInfo;

pub(super) struct ProducerOutbox {
    pub topic: Name,
    client: BackendClient,
    needs_keys: bool,
    /// The callers that found the queue full. They go on in the order they came.
    waiting: AtomicUsize,
    waiting_line: tokio::sync::Mutex<()>,
    room_made: Notify,
    state: Mutex<OutboxState>,
    pump: AtomicWaker,
    _sizes: Sizes,
}

struct OutboxState {
    queue: ProducerQueue,
    partitioner: Partitioner,
    /// The count to change to. Until then the queue takes nothing.
    new_partitions: Option<u32>,
    losses: Losses,
    is_closed: bool,
}

impl OutboxState {
    /// `false` while records that were placed by the old count are still queued.
    #[cold]
    fn change_to(&mut self, partitions: u32) -> bool {
        let is_changed = self.queue.set_partitions(partitions);
        if is_changed {
            self.partitioner = Partitioner::new(partitions, fastrand::u32(..));
            self.new_partitions = None;
        }
        is_changed
    }
}

/// Dropped with the last clone of a producer, so that the pump ends once it has sent everything.
pub(super) struct CloseOnDrop(pub Arc<ProducerOutbox>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.pump.wake();
    }
}

/// Dropped with the pump. If the broker's thread ends under it, nobody is left waiting.
struct FailOnDrop(Arc<ProducerOutbox>);

impl Drop for FailOnDrop {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        let partitions = self.0.state.lock().queue.partitions();
        (0..partitions).for_each(|partition| self.0.settle(partition, Err(Error::Closed)));
    }
}

struct WaitingCaller<'a>(&'a AtomicUsize);

impl<'a> WaitingCaller<'a> {
    fn count(waiting: &'a AtomicUsize) -> Self {
        waiting.fetch_add(1, Ordering::Relaxed);
        Self(waiting)
    }
}

impl Drop for WaitingCaller<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl ProducerOutbox {
    pub fn new(topic: &TopicInfo, backend: &BackendInfo, client: BackendClient) -> Self {
        let partitions = topic.partitions.len() as u32;
        let sizes = Sizes::take(topic, backend);
        let state = OutboxState {
            queue: ProducerQueue::new(partitions, sizes.batch_bytes, sizes.queue_bytes),
            // Short-lived producers would otherwise all begin with partition 0.
            partitioner: Partitioner::new(partitions, fastrand::u32(..)),
            new_partitions: None,
            losses: Losses::new(Name::new(&topic.name), backend.counters.clone()),
            is_closed: false,
        };
        Self {
            topic: Name::new(&topic.name),
            client,
            needs_keys: topic.is_compacted == Some(true),
            waiting: AtomicUsize::new(0),
            waiting_line: tokio::sync::Mutex::new(()),
            room_made: Notify::new(),
            state: Mutex::new(state),
            pump: AtomicWaker::new(),
            _sizes: sizes,
        }
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// Tries `push` whenever room is made, first come first served, until it says `true`.
    pub async fn in_turn(
        &self,
        mut push: impl FnMut() -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let _counted = WaitingCaller::count(&self.waiting);
        let _turn = self.waiting_line.lock().await;
        let mut has_counted = false;
        loop {
            let room_made = self.room_made.notified();
            match push() {
                Ok(true) => return Ok(()),
                Ok(false) => room_made.await,
                // It may have been added since the last count.
                Err(Error::UnknownPartition { .. }) if !has_counted => {
                    self.count_partitions().await?;
                    has_counted = true;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn count_partitions(&self) -> Result<(), Error> {
        let locate = |reply| TopicRequest::Locate(Position::Earliest, None, reply);
        let partitions = self.client.ask_topic(&self.topic, locate).await?.len() as u32;
        let mut state = self.state.lock();
        state.new_partitions = Some(partitions).filter(|&it| it != state.queue.partitions());
        Ok(())
    }

    #[inline(always)]
    pub fn push_if_room(
        &self,
        record: RecordParts<'_>,
        chosen: Option<u32>,
        sender: Sender,
        listener: &mut ResultListener<'_>,
    ) -> Result<bool, Error> {
        // The topic would refuse the whole batch for it.
        if self.needs_keys {
            record.check_for_compaction(&self.topic)?;
        }
        let mut state = self.state.lock();
        // Checked under the lock, so that no record slips in between a failure and its report.
        let has_losses = !state.losses.is_empty();
        if has_losses && matches!(listener, ResultListener::Later) {
            state.losses.check_enqueue(sender)?;
        }
        if state.is_closed {
            return Err(Error::Closed);
        }
        if state.new_partitions.is_some_and(|partitions| !state.change_to(partitions)) {
            return Ok(false);
        }
        if !state.queue.has_room_for(record.stored_size()) {
            return Ok(false);
        }
        let partition = match chosen {
            Some(_) => state.partitioner.choose(&self.topic, chosen, None)?,
            None => state.partitioner.place(record.routing_key()),
        };
        let is_news = state.queue.push(partition, record, sender, listener);
        if chosen.is_some() {
            state.queue.pin_last(partition);
        }
        if has_losses {
            state.losses.go_on(sender);
        }
        drop(state);
        if is_news {
            self.pump.wake();
        }
        Ok(true)
    }

    pub async fn flush(&self, sender: Sender) -> Result<(), Error> {
        let losses_before = self.state.lock().losses.count();
        self.drained().await;
        self.state.lock().losses.check_flush(sender, losses_before)
    }

    pub fn pump(self: Arc<Self>) -> impl Future<Output = ()> + Send {
        let (outbox, mut sent) = (FailOnDrop(self), FuturesUnordered::new());
        let mut counting: Option<BoxFuture<'static, ()>> = None;
        poll_fn(move |cx| {
            let outbox = &outbox.0;
            outbox.pump.register(cx.waker());
            loop {
                counting.take_if(|counting| counting.poll_unpin(cx).is_ready());
                let mut state = outbox.state.lock();
                while let Some((partition, batch)) = state.queue.next_to_send() {
                    let append = |reply| TopicRequest::Append(batch, reply);
                    let stored = outbox.client.ask_topic(&outbox.topic, append);
                    sent.push(stored.map(move |stored| (partition, stored)));
                }
                let (is_closed, is_changing) = (state.is_closed, state.new_partitions.is_some());
                drop(state);
                let (partition, stored) = match sent.poll_next_unpin(cx) {
                    Poll::Ready(Some(ended)) => ended,
                    Poll::Ready(None) if is_closed => return Poll::Ready(()),
                    Poll::Ready(None) | Poll::Pending => return Poll::Pending,
                };
                if counting.is_none() && !is_changing && was_placed_anew(&stored, partition) {
                    // If it fails, the next such batch brings another try.
                    let outbox = outbox.clone();
                    counting = Some(async move { _ = outbox.count_partitions().await }.boxed());
                }
                outbox.settle(partition, stored);
            }
        })
    }

    fn settle(&self, partition: u32, stored: BatchResult) {
        let error = stored.as_ref().err().cloned();
        let records = {
            let OutboxState { queue, losses, .. } = &mut *self.state.lock();
            queue.settle(partition, stored, losses)
        };
        self.room_made.notify_waiters();
        if let Some(error) = error.filter(|_| records > 0) {
            tracing::warn!(topic = self.topic.as_str(), partition, records, %error, "queued records failed");
        }
    }
}

/// Whether a batch for `partition` met a topic with another partition count.
fn was_placed_anew(stored: &BatchResult, partition: u32) -> bool {
    match stored {
        Ok(Appended::InARow(first, _)) => first.partition() != partition,
        Ok(Appended::Each(ids)) => ids.iter().any(|id| id.partition() != partition),
        // The ids of refused records mean nothing, and the next batch will tell.
        Ok(Appended::Partly(_)) => false,
        Err(error) => matches!(error, Error::UnknownPartition { .. }),
    }
}

impl Outbox for ProducerOutbox {
    fn drained(&self) -> BoxFuture<'static, ()> {
        let results = self.state.lock().queue.last_results();
        async move {
            for result in results {
                result.wait().await;
            }
        }
        .boxed()
    }
}
