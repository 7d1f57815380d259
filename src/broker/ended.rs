//! What consumers that have ended leave behind: their counts, so that the sum for a name never
//! falls, and why they ended.

use std::collections::{BTreeMap, BTreeSet};

use crate::consumer::EndedConsumer;
use crate::model::Name;

const MOST_KEPT: usize = 1_000;

/// A topic, a group and a consumer's name.
pub(super) type ConsumerKey = (Name, Name, String);

#[derive(Default)]
pub(super) struct EndedConsumers {
    /// Each with a number that rises with every end.
    by_name: BTreeMap<ConsumerKey, (u64, EndedConsumer)>,
    ends: u64,
}

impl EndedConsumers {
    /// It keeps the names that ended last, and any that a consumer is using.
    pub fn add(
        &mut self,
        key: ConsumerKey,
        mut ended: EndedConsumer,
        in_use: impl FnOnce() -> BTreeSet<ConsumerKey>,
    ) {
        if let Some((_, earlier)) = self.by_name.get(&key) {
            ended.info.add_counts_of(&earlier.info);
        }
        self.ends += 1;
        self.by_name.insert(key, (self.ends, ended));
        // In bulk, so that an end costs the same however many there have been.
        if self.by_name.len() > 2 * MOST_KEPT && self.ends.is_multiple_of(MOST_KEPT as u64) {
            let (oldest_kept, in_use) = (self.ends - MOST_KEPT as u64, in_use());
            self.by_name.retain(|key, (end, _)| *end > oldest_kept || in_use.contains(key));
        }
    }

    /// In the order they ended.
    #[cfg(feature = "web")]
    pub fn all(&self) -> Vec<EndedConsumer> {
        let mut all = Vec::from_iter(self.by_name.values());
        all.sort_by_key(|(end, _)| *end);
        all.into_iter().map(|(_, ended)| ended.clone()).collect()
    }
}
