//! Searching a topic.

use crate::model::Name;
use crate::model::record::Record;
use crate::model::topic::TopicRef;

replies!(Search => Found);

/// Looks through a topic from its newest record back. With no key or text, every record matches.
///
/// Each message is one step, which ends once it has found [`max`](Self::max) records or 4 MiB of
/// them, or has looked through 250,000 records or 32 MiB, or after 2 s.
/// Records that arrive after the first step are not seen.
///
/// ```
/// # async fn find(broker: actix::Addr<partix::Broker>) -> Result<(), partix::Error> {
/// let mut next = Some(partix::Search::new("orders").key("order-7"));
/// while let Some(search) = next {
///     let found = broker.send(search).await??;
///     found.records.iter().for_each(|record| println!("{}", record.id()));
///     next = found.next;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Search {
    pub(crate) topic: Name,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) text: Option<Vec<u8>>,
    pub(crate) partition: Option<u32>,
    pub(crate) before: Option<u64>,
    pub(crate) max: usize,
    /// The topic's incarnation, and in each partition the offset below which it has yet to look.
    pub(crate) resume: Option<(u64, Vec<u64>)>,
    /// The same, with the offsets below which it does not look.
    pub(crate) since: Option<(u64, Vec<u64>)>,
}

impl Search {
    /// Searches all of `topic`, for up to 100 records a step.
    pub fn new(topic: impl TopicRef) -> Self {
        Self {
            topic: topic.topic_name(),
            key: None,
            text: None,
            partition: None,
            before: None,
            max: 100,
            resume: None,
            since: None,
        }
    }

    /// Finds only records with exactly this key.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().into()), ..self }
    }

    /// Finds only records with these bytes in their key, their value or a header's value.
    pub fn text(self, text: impl AsRef<[u8]>) -> Self {
        Self { text: Some(text.as_ref().into()), ..self }
    }

    /// Looks in this partition alone.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Begins below this offset. It needs a [`partition`](Self::partition).
    pub fn before(self, offset: u64) -> Self {
        Self { before: Some(offset), ..self }
    }

    /// The most records that a step finds, up to 10,000.
    pub fn max(self, records: usize) -> Self {
        Self { max: records, ..self }
    }
}

/// The answer to one step of a [`Search`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Found {
    /// Newest first: by offset within a partition, and by timestamp between them. A record counts as
    /// no older than those before it in its partition, and within a millisecond partitions take turns.
    pub records: Vec<Record>,
    /// How many records this step has passed, found or not. None counts in two steps.
    pub searched: u64,
    /// Each partition that an open transaction kept this step from reading to its end, with the
    /// offset from which nothing was searched.
    pub held_back: Vec<(u32, u64)>,
    /// Whether the timestamps have left the order between partitions open, as when a record has an older
    /// one than any record before it in its partition. The order is then a guess at the one they were stored in.
    pub is_disordered: bool,
    /// The next step, until the oldest record has been looked at.
    pub next: Option<Search>,
    #[cfg_attr(not(feature = "web"), allow(dead_code))]
    pub(crate) incarnation: u64,
}
