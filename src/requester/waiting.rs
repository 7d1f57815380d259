//! The requests of one requester that wait for their replies, and the task that brings them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix::Addr;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::recent::RecentReplies;
use crate::broker::Broker;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::record::Record;
use crate::model::state::{ASK_HEADER, GroupTag, REPLY_HEADER, REQUEST_HEADER};
use crate::stream::{RecordStream, StreamItem};

const MOST_WAITING: usize = 10_000;
const REOPEN_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Waiting {
    /// Tells this requester's requests from those of all others.
    requester: String,
    asked: AtomicU64,
    group: GroupTag,
    replies: Mutex<BTreeMap<u64, oneshot::Sender<Record>>>,
    pub recent: Mutex<RecentReplies>,
}

/// One request's place among them, until it is dropped.
pub(super) struct Ticket<'a> {
    waiting: &'a Waiting,
    number: u64,
}

impl Waiting {
    pub fn new(group: GroupTag) -> Arc<Self> {
        Arc::new(Self {
            requester: format!("{:016x}", RandomState::new().hash_one(())),
            asked: AtomicU64::new(0),
            group,
            replies: Mutex::default(),
            recent: Mutex::default(),
        })
    }

    pub fn add(&self) -> Result<(Ticket<'_>, oneshot::Receiver<Record>), Error> {
        let number = self.asked.fetch_add(1, Ordering::Relaxed);
        let (mut replies, (reply, replied)) = (self.replies.lock(), oneshot::channel());
        if replies.len() >= MOST_WAITING {
            return Err(Error::Busy {
                what: "requests that wait for their replies",
                limit: MOST_WAITING,
            });
        }
        replies.insert(number, reply);
        Ok((Ticket { waiting: self, number }, replied))
    }

    /// A reply that this misses is still found, by the slower search for earlier ones.
    pub async fn follow(&self, mut stream: RecordStream, broker: Addr<Broker>, topic: Name) {
        loop {
            *self.recent.lock() = RecentReplies::starting_at(stream.offsets());
            while let Some(Ok(item)) = stream.next().await {
                match item {
                    StreamItem::Record(record) => self.deliver(record),
                    StreamItem::Gap { .. } => {
                        *self.recent.lock() = RecentReplies::starting_at(stream.offsets())
                    }
                }
            }
            sleep(REOPEN_AFTER).await;
            match RecordStream::open(&broker, topic.as_str(), Position::Latest).await {
                Ok(reopened) => stream = reopened,
                Err(Error::Closed) => return,
                Err(error) => {
                    tracing::warn!(topic = topic.as_str(), %error, "cannot follow the replies")
                }
            }
        }
    }

    fn deliver(&self, record: Record) {
        let request = record.header(REPLY_HEADER).and_then(|it| self.group.request_in(it));
        self.recent.lock().note(record.id(), request.zip(record.header(REQUEST_HEADER)));
        let number = request.and(record.header(ASK_HEADER)).and_then(|it| self.number_in(it));
        if let Some(reply) = number.and_then(|number| self.replies.lock().remove(&number)) {
            let _ = reply.send(record);
        }
    }

    /// `None` if another requester has made the header.
    fn number_in(&self, header: &[u8]) -> Option<u64> {
        str::from_utf8(header.strip_prefix(self.requester.as_bytes())?).ok()?.parse().ok()
    }
}

impl Ticket<'_> {
    pub fn header(&self) -> String {
        [&self.waiting.requester, itoa::Buffer::new().format(self.number)].concat()
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.waiting.replies.lock().remove(&self.number);
    }
}
