//! The idempotency keys that this broker has sent. Kafka stores whatever it is given, so a different
//! request under one of them must be refused before it is sent.
//!
//! A key that finds no room here is sent all the same. Like one that another process has used, it is
//! left to the readers.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::actor::{Reply, Respond};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::{KeyLedger, Refusals, Requests, Standing};
use crate::model::pending::{Appended, PendingBatch, Route};
use crate::model::position::MessageId;
use crate::model::time::Millis;

/// A topic's name and id.
type Incarnation = (Name, u128);

pub(crate) struct SentKeys {
    /// Apart from the readers', or a process that reads what it publishes would count each key twice.
    ledger: Arc<KeyLedger>,
    began: Instant,
    topics: Mutex<HashMap<Incarnation, Requests<Sent>>>,
}

#[derive(Clone, Copy)]
struct Sent {
    /// How many copies of the request are stored, or may be.
    copies: u32,
    is_confirmed: bool,
}

impl SentKeys {
    /// It has the limits of `readers`.
    pub fn new(readers: &KeyLedger) -> Arc<Self> {
        let ledger = KeyLedger::with_limits(readers.window, readers.most_keys);
        Arc::new(Self { ledger, began: Instant::now(), topics: Mutex::default() })
    }

    /// Frees expired keys, whether or not anything is published, for as long as there are users.
    pub fn sweeper(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let pause = self.ledger.time_between_sweeps().clamp(100, 10_000) as u64;
        let keys = Arc::downgrade(self);
        async move {
            while keys.upgrade().map(|keys| keys.sweep()).is_some() {
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
        }
    }

    /// Notes the keys of a batch that is about to be sent. It gives `None` if there are none.
    pub fn claim(
        self: &Arc<Self>,
        topic: Incarnation,
        batch: &PendingBatch,
        route: &Route,
    ) -> Result<Option<Claim>, Error> {
        if !batch.chunk.has_headers() {
            return Ok(None);
        }
        let (time, mut topics) = (self.time(), self.topics.lock());
        let requests =
            topics.entry(topic.clone()).or_insert_with(|| Requests::new(self.ledger.clone()));
        let mut standings = requests.judge(&batch.chunk, route, time);
        if standings.is_empty() {
            return Ok(None);
        }
        let refusals = batch.on_reuse.refusals(&topic.0, &batch.chunk, &standings)?;
        let mut noted = 0;
        for (slot, standing) in standings.iter_mut().enumerate() {
            match *standing {
                Standing::New(_) if !self.ledger.has_room_for(noted + 1) => {
                    *standing = Standing::Unkeyed;
                }
                Standing::New(entry) => {
                    let (record, partition) = (batch.chunk.parts(slot), route.partition_of(slot));
                    let sent = Sent { copies: 1, is_confirmed: false };
                    requests.note(entry, &record, partition, time, sent);
                    noted += 1;
                }
                Standing::Repeat(entry, _) => {
                    requests.renew(entry, time);
                    if let Some(sent) = requests.kept_mut(entry) {
                        sent.copies = sent.copies.saturating_add(1);
                    }
                }
                Standing::Unkeyed | Standing::RepeatInBatch(_) | Standing::Reused => {}
            }
        }
        requests.report();
        Ok(Some(Claim { keys: self.clone(), topic, standings, refusals }))
    }

    fn sweep(&self) {
        let now = self.time();
        self.topics.lock().retain(|_, requests| {
            requests.sweep_if_due(now);
            requests.next_sweep().is_some()
        });
    }

    fn time(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }
}

/// The keys of one batch on its way. Dropping it says that none of its records is stored.
pub(crate) struct Claim {
    keys: Arc<SentKeys>,
    topic: Incarnation,
    standings: Vec<Standing<Sent>>,
    refusals: Refusals,
}

impl Claim {
    /// Whether the record at this place in the batch must not be sent.
    pub fn refuses(&self, slot: usize) -> bool {
        self.standings[slot].is_reused()
    }

    /// Its records are stored. Says of each whether a copy of it is known to have been already.
    pub fn confirm(mut self) -> Vec<bool> {
        let standings = std::mem::take(&mut self.standings);
        let mut topics = self.keys.topics.lock();
        let mut requests = topics.get_mut(&self.topic);
        let is_repeat = |standing| match standing {
            Standing::New(entry) | Standing::Repeat(entry, _) => {
                let sent = requests.as_mut().and_then(|requests| requests.kept_mut(entry));
                sent.is_some_and(|sent| std::mem::replace(&mut sent.is_confirmed, true))
            }
            Standing::RepeatInBatch(_) => true,
            Standing::Unkeyed | Standing::Reused => false,
        };
        standings.into_iter().map(is_repeat).collect()
    }

    /// A reply that takes the ids of the records that were sent, and answers for the whole batch.
    pub fn answering(self, reply: Reply<Appended>) -> Reply<Vec<MessageId>> {
        Reply::Mapped(Box::new(ClaimedPublish { claim: self, reply }))
    }

    fn appended(mut self, sent: Vec<MessageId>) -> Appended {
        let (refusals, mut sent) = (std::mem::take(&mut self.refusals), sent.into_iter());
        let id = |(slot, is_repeat)| {
            let id = if refusals.contains_key(&slot) { None } else { sent.next() };
            let id = id.unwrap_or(MessageId::new(0, 0));
            if is_repeat { id.repeated() } else { id }
        };
        let ids = self.confirm().into_iter().enumerate().map(id).collect();
        Appended::except(ids, refusals)
    }

    /// Its records may be stored, so their keys stay taken.
    fn leave_in_doubt(mut self) {
        self.standings.clear();
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut topics = self.keys.topics.lock();
        let Some(requests) = topics.get_mut(&self.topic) else { return };
        for standing in &self.standings {
            if let Standing::New(entry) | Standing::Repeat(entry, _) = *standing
                && let Some(sent) = requests.kept_mut(entry)
            {
                sent.copies -= 1;
                if sent.copies == 0 {
                    requests.forget(entry);
                }
            }
        }
        requests.report();
    }
}

struct ClaimedPublish {
    claim: Claim,
    reply: Reply<Appended>,
}

impl Respond<Vec<MessageId>> for ClaimedPublish {
    /// The claim ends before the caller hears, so that its next publish finds it ended.
    fn respond(self: Box<Self>, sent: Result<Vec<MessageId>, Error>) -> bool {
        let Self { claim, reply } = *self;
        reply.deliver(match sent {
            Ok(ids) => Ok(claim.appended(ids)),
            Err(error @ Error::OutcomeUnknown { .. }) => {
                claim.leave_in_doubt();
                Err(error)
            }
            Err(error) => {
                drop(claim);
                Err(error)
            }
        })
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_abandoned()
    }

    fn poll_abandoned(&mut self, cx: &mut Context) -> Poll<()> {
        self.reply.poll_abandoned(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::chunk::RecordParts;
    use crate::model::pending::RecordOptions;

    fn claim(keys: &Arc<SentKeys>, key: &str, value: &str) -> Result<Claim, Error> {
        let (mut options, mut batch) = (RecordOptions::default(), PendingBatch::default());
        options.set_idempotency_key(key.as_bytes());
        let record = RecordParts { value: Some(value.as_bytes()), ..Default::default() };
        batch.push(options.over(record), None)?;
        Ok(keys.claim(("t".into(), 1), &batch, &Route::Whole(0))?.unwrap())
    }

    fn fail(claim: Result<Claim, Error>, error: Error) {
        claim.unwrap().answering(Reply::channel().0).fail(error);
    }

    #[test]
    fn a_key_is_free_again_only_when_every_copy_of_its_request_is_certainly_absent() {
        let keys = SentKeys::new(&KeyLedger::with_limits(60_000, 10));
        let is_taken = || matches!(claim(&keys, "req", "eve"), Err(Error::KeyReused { .. }));
        let [first, second] = [(); 2].map(|()| claim(&keys, "req", "ada"));
        fail(first, Error::unknown_topic("t"));
        assert!(is_taken());
        fail(second, Error::unknown_topic("t"));
        assert!(!is_taken());

        let unknown = Error::OutcomeUnknown { topic: "t".into(), reason: String::new() };
        fail(claim(&keys, "req", "ada"), unknown);
        assert!(is_taken());
        let is_known_repeat = || claim(&keys, "req", "ada").unwrap().confirm();
        assert_eq!([is_known_repeat(), is_known_repeat()], [[false], [true]]);
    }

    #[test]
    fn a_key_beyond_the_limit_is_sent_and_not_remembered() {
        let keys = SentKeys::new(&KeyLedger::with_limits(60_000, 1));
        let send = |key, value| claim(&keys, key, value).map(Claim::confirm).is_ok();
        assert!(send("a", "1") && send("b", "1") && send("b", "2") && !send("a", "2"));
    }
}
