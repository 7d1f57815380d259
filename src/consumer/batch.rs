//! Several records in a handler's hands.

use std::collections::VecDeque;
use std::fmt;

use super::delivery::{Attempt, Delivery, undecodable};
use super::handler::HandlerInput;
use super::nack::Nack;
use crate::model::chunk::Run;
use crate::model::codec::{Format, Raw};
use crate::model::record::Record;

/// Records of one partition, in offset order, that a handler acknowledges together.
/// It is never empty.
///
/// [`values`](Self::values) and [`payloads`](Self::payloads) are the cheapest ways through it.
/// For keys, offsets and headers, iterate over the batch itself, which gives a [`Delivery`] each.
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

    fn decode(
        format: &Format<T>,
        first: Record,
        batch: &[Run],
        attempt: Attempt,
    ) -> Result<Self, Nack> {
        let partition = first.partition();
        let runs = if batch.is_empty() { vec![first.into_run()] } else { batch.to_vec() };
        let mut payloads = Vec::with_capacity(runs.iter().map(Run::len).sum());
        for run in &runs {
            let before = payloads.len();
            format.decode_all(run.values(), &mut payloads).map_err(|error| {
                undecodable(run.record(partition, payloads.len() - before).is_tombstone(), error)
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

    /// The value of each record, decoded as the [`Topic`](crate::Topic) declares.
    pub fn payloads(&self) -> &[T] {
        &self.payloads
    }

    /// Its records, without giving the batch up.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let (partition, attempt) = (self.partition, self.attempt);
        self.runs
            .iter()
            .flat_map(move |run| run.records(partition))
            .map(move |it| attempt.place(it))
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
        let record = self.attempt.place(run.record(self.partition, 0));
        run.advance(1);
        self.runs.pop_front_if(|run| run.is_empty());
        let delivery = Delivery::new(record, payload, self.attempt);
        self.attempt.missed = 0;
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
