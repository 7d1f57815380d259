//! Several records in a handler's hands.

use std::collections::VecDeque;
use std::fmt;

use super::decoder::Decoder;
use super::delivery::{Attempt, Delivery, undecodable};
use super::handler::{Call, HandlerInput};
use super::nack::Nack;
use crate::model::chunk::Run;
use crate::model::codec::Raw;
use crate::model::gap::Gap;
use crate::model::record::Record;

/// Records of one partition, in offset order, that a handler acknowledges together.
/// It is never empty. With [several inputs](crate::ConsumerBuilder::also), it may have records of each, and each keeps its order.
///
/// [`values`](Self::values), [`keys_and_values`](Self::keys_and_values) and
/// [`payloads`](Self::payloads) are the cheapest ways through it.
/// For offsets and headers, iterate over the batch itself, which gives a [`Delivery`] each.
///
/// ```
/// async fn archive(batch: partix::Batch) -> Result<(), partix::Nack> {
///     println!("{} bytes", batch.values().map(<[u8]>::len).sum::<usize>());
///     for delivery in batch {
///         println!("{} has the key {:?}", delivery.id(), delivery.key());
///     }
///     Ok(())
/// }
/// ```
pub struct Batch<T = Raw> {
    partition: u32,
    runs: Vec<Run>,
    payloads: Vec<T>,
    attempt: Attempt,
}

impl<T: 'static> HandlerInput for Batch<T> {
    type Payload = T;

    fn decode(decoder: &Decoder<T>, call: Call<'_>) -> Result<Self, Nack> {
        let Call { partition, batch, attempt, .. } = call;
        let runs =
            if batch.is_empty() { vec![call.first_record().into_run()] } else { batch.to_vec() };
        let mut payloads = Vec::with_capacity(runs.iter().map(Run::len).sum());
        for run in &runs {
            let before = payloads.len();
            decoder.decode_all(run, &mut payloads).map_err(|error| {
                undecodable(&run.record(partition, payloads.len() - before), attempt, error)
            })?;
        }
        Ok(Self { partition, runs, payloads, attempt })
    }
}

impl<T> Batch<T> {
    /// How many records it has.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.payloads.len()
    }

    /// The value of each record.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.runs.iter().flat_map(Run::values)
    }

    /// The key and the value of each record. A tombstone's value is empty.
    ///
    /// ```
    /// # use {actix::Actor, partix::*};
    /// # #[actix::main]
    /// # async fn main() -> Result<(), Error> {
    /// # let broker = Broker::default().start();
    /// # broker.send(CreateTopic::new("prices", 1)).await??;
    /// let prices = [NewRecord::new("3").key("tea"), NewRecord::new("4")];
    /// broker.send(PublishBatch::new("prices", prices)).await??;
    /// let handler = |batch: Batch| async move {
    ///     let pairs = Vec::from_iter(batch.keys_and_values());
    ///     assert_eq!(pairs, [(Some(&b"tea"[..]), &b"3"[..]), (None, &b"4"[..])]);
    ///     Ok(())
    /// };
    /// let shop = Consumer::builder(&broker, "prices", "shop").start_batched(10, handler).await?;
    /// # shop.send(CaughtUp).await??;
    /// # assert!(broker.send(ListDeadLetters::new("prices", "shop")).await??.letters.is_empty());
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn keys_and_values(&self) -> impl Iterator<Item = (Option<&[u8]>, &[u8])> {
        self.runs.iter().flat_map(Run::parts).map(|it| (it.key, it.value.unwrap_or_default()))
    }

    /// The value of each record, decoded as the [`Topic`](crate::Topic) declares.
    pub fn payloads(&self) -> &[T] {
        &self.payloads
    }

    /// Its records, without giving the batch up.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let (partition, attempt) = (self.partition, self.attempt);
        self.runs
            .iter()
            .flat_map(move |run| (0..run.len()).map(move |nth| attempt.record(run, partition, nth)))
    }

    /// Which attempt this is, from 1. It starts again for each part of a batch that is split.
    pub fn attempt(&self) -> u32 {
        self.attempt.number
    }
}

impl<T> IntoIterator for Batch<T> {
    type Item = Delivery<T>;
    type IntoIter = Deliveries<T>;

    fn into_iter(self) -> Deliveries<T> {
        let Self { partition, runs, payloads, attempt } = self;
        Deliveries { partition, runs: runs.into(), payloads: payloads.into_iter(), attempt }
    }
}

/// The deliveries of a [`Batch`], in order.
pub struct Deliveries<T = Raw> {
    partition: u32,
    runs: VecDeque<Run>,
    payloads: std::vec::IntoIter<T>,
    attempt: Attempt,
}

impl<T> Iterator for Deliveries<T> {
    type Item = Delivery<T>;

    #[inline]
    fn next(&mut self) -> Option<Delivery<T>> {
        let (payload, run) = (self.payloads.next()?, self.runs.front_mut()?);
        let delivery =
            Delivery::new(self.attempt.record(run, self.partition, 0), payload, self.attempt);
        run.advance(1);
        self.runs.pop_front_if(|run| run.is_empty());
        self.attempt.gap = Gap::default();
        Some(delivery)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.payloads.size_hint()
    }
}

impl<T> ExactSizeIterator for Deliveries<T> {}

impl<T> fmt::Debug for Deliveries<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").field("left", &self.len()).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("first", &self.records().next())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
