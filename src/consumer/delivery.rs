//! A record in a handler's hands.

use std::fmt;
use std::ops::{Deref, Range};

use super::decoder::Decoder;
use super::handler::{Call, HandlerInput};
use super::nack::Nack;
use crate::dead_letter::format::DeadLetter;
use crate::message::publish::Publish;
use crate::model::chunk::Run;
use crate::model::codec::Raw;
use crate::model::error::Error;
use crate::model::gap::Gap;
use crate::model::payload::Payload;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::model::state::{ASK_HEADER, GroupHash, REPLY_HEADER, REQUEST_HEADER};
use crate::model::topic::TopicRef;

/// One attempt at one record. It derefs to the [`Record`], for `value()`, `key()` and the rest.
///
/// It is also an actix message, so that an actor can be the handler.
pub struct Delivery<T = Raw> {
    record: Record,
    payload: T,
    context: Attempt,
}

/// What a consumer knows about a delivery beyond its record. It has no `bool` and no padding, for
/// which the compiler would copy every delivery in odd, slow pieces.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attempt {
    pub number: u32,
    /// The [`GroupHash`] of the consumer, and in the highest bit whether the record is redriven.
    origin: u32,
    pub gap: Gap,
}

const REDRIVEN: u32 = 1 << 31;

impl Attempt {
    #[inline(always)]
    pub fn new(number: u32, group: GroupHash, is_redriven: bool, gap: Gap) -> Self {
        Self { number, origin: group.0 | if is_redriven { REDRIVEN } else { 0 }, gap }
    }

    #[inline(always)]
    pub fn is_redriven(&self) -> bool {
        self.origin & REDRIVEN != 0
    }

    /// A record of `run`. One that is redriven has the partition and offset that it first had.
    #[inline(always)]
    pub fn record(&self, run: &Run, partition: u32, nth: usize) -> Record {
        let id = MessageId::new(partition, run.offset() + nth as u64);
        run.record_as(if self.is_redriven() { origin(run, nth).unwrap_or(id) } else { id }, nth)
    }
}

#[cold]
fn origin(run: &Run, nth: usize) -> Option<MessageId> {
    DeadLetter::of(&run.record(0, nth)).map(|letter| letter.origin)
}

impl<T: 'static> HandlerInput for Delivery<T> {
    type Payload = T;

    #[inline(always)]
    fn decode(decoder: &Decoder<T>, call: Call<'_>) -> Result<Self, Nack> {
        let Call { partition, first, attempt, .. } = call;
        match decoder.decode_first(first) {
            Ok(payload) => Ok(Self::new(attempt.record(first, partition, 0), payload, attempt)),
            Err(error) => Err(undecodable(&call.first_record(), attempt, error)),
        }
    }
}

/// A deletion is a good record that the handler's type has no place for. To pass it by would leave
/// the key alive in whatever the handler keeps.
#[cold]
pub(super) fn undecodable(record: &Record, attempt: Attempt, error: Error) -> Nack {
    let (Error::Codec { topic, .. }, true) = (&error, record.is_tombstone()) else {
        return Nack::reject(error);
    };
    let remedy = "build the consumer with with_deletions() after its last input, which gives its handler None for one";
    if record.key().is_none() || attempt.is_redriven() {
        return Nack::reject(format!("it has no value to decode; {remedy}"));
    }
    let reason = format!("record {} of topic {topic:?} is a tombstone; {remedy}", record.id());
    Nack::ending(Error::invalid("consumer", reason))
}

impl<T> Delivery<T> {
    #[inline]
    pub(super) fn new(record: Record, payload: T, context: Attempt) -> Self {
        Self { record, payload, context }
    }

    /// The topic that it was read from, which tells [several inputs](crate::ConsumerBuilder::also) apart.
    pub fn topic(&self) -> &str {
        self.record.labelled_topic()
    }

    /// The value, decoded as the [`Topic`](crate::Topic) declares.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Takes the decoded value.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// Which attempt this is, from 1. [`Nack::unavailable`] does not raise it, and it starts again
    /// when the partition changes hands.
    pub fn attempt(&self) -> u32 {
        self.context.number
    }

    /// Whether it comes from a [`Redrive`](crate::Redrive). It then has the partition and offset
    /// that it first had, although later records of its key may have been handled since.
    pub fn is_redriven(&self) -> bool {
        self.context.is_redriven()
    }

    /// The reply that a [`Requester`](crate::Requester) of this group waits for. Store it as you would any
    /// output. It has this record's key, unless it has one of its own.
    pub fn reply<R: TopicRef>(&self, topic: R, value: impl Payload<R::Payload>) -> Publish {
        let mut reply = Publish::new(topic, value);
        let has_key = reply.record.as_ref().is_ok_and(|it| it.parts().key.is_some());
        if let Some(key) = self.key().filter(|_| !has_key) {
            reply = reply.key(key);
        }
        let group =
            GroupHash(self.context.origin & !REDRIVEN).on(self.topic()).reply_header(self.id());
        let headers = [
            (REPLY_HEADER, Some(group.as_bytes())),
            (ASK_HEADER, self.header(ASK_HEADER)),
            (REQUEST_HEADER, self.record.parts().idempotency_key()),
        ];
        let present = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        present.fold(reply, |reply, (name, value)| reply.header(name, value))
    }

    /// The offsets that were evicted before the group read them, if this is the first delivery since.
    /// If that happened more than once, it runs from the first of them to the last.
    pub fn gap(&self) -> Option<Range<u64>> {
        self.context.gap.offsets()
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Record;

    #[inline]
    fn deref(&self) -> &Record {
        &self.record
    }
}

impl<T> actix::Message for Delivery<T> {
    type Result = Result<(), Nack>;
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("record", &self.record)
            .field("attempt", &self.context.number)
            .finish_non_exhaustive()
    }
}
