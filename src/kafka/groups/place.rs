//! Where a group goes on in a partition, if that can be done with nothing missed in silence.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::log::PartitionLog;
use crate::kafka::offsets::SavedOffset;
use crate::model::error::Error;
use crate::model::time::{from_millis, to_millis};
use crate::wire::batch::RecordBatch;

impl Cluster {
    /// Fails if the group cannot go on from `saved` as if it had never been away.
    pub(in crate::kafka) async fn check_place(
        &self,
        layout: &Arc<TopicLayout>,
        group: &str,
        partition: u32,
        saved: SavedOffset,
    ) -> Result<(), Error> {
        let check = |layout| async move {
            let log = PartitionLog::new(self, layout, partition);
            log.check_continues(saved.log, saved.offset).await
        };
        self.at_leaders(layout, check).await?;
        // A group that has read nothing has nothing that a tombstone would take away.
        let tombstone_time = self.recent_limits(layout).await?.tombstone_time;
        let Some(tombstone_time) = tombstone_time.filter(|_| saved.offset > 0) else {
            return Ok(());
        };
        let Some(copy) = self.cursors(layout).of_group(group).await?[partition as usize] else {
            return Ok(());
        };
        let absence = Absence { group, since: from_millis(copy.time), tombstone_time };
        let log = PartitionLog::new(self, layout.clone(), partition);
        absence.check(&log, saved.offset..u64::MAX).await
    }
}

/// A time in which a group did not keep up with a compacted topic. Kafka's compaction waits for nobody.
pub(in crate::kafka) struct Absence<'a> {
    pub group: &'a str,
    pub since: SystemTime,
    pub tombstone_time: Duration,
}

impl Absence<'_> {
    /// Fails if a tombstone may have come and gone among these offsets meanwhile.
    pub async fn check(&self, log: &PartitionLog, offsets: Range<u64>) -> Result<(), Error> {
        let oldest_kept = SystemTime::now().checked_sub(self.tombstone_time);
        let Some(oldest_kept) = oldest_kept.filter(|&oldest| self.since < oldest) else {
            return Ok(());
        };
        let old_offsets =
            offsets.start..offsets.end.min(log.offset_at(to_millis(oldest_kept)).await?);
        if !has_hole(log.clone(), old_offsets).await? {
            return Ok(());
        }
        let Self { group, tombstone_time, .. } = self;
        let reason = format!(
            "group {group:?} was behind in partition {} of topic {:?} for longer than Kafka keeps a \
             tombstone ({tombstone_time:?}, its delete.retention.ms), and may have missed deletions; \
             clear what it has built and Seek it to the earliest record, or Seek it to offset {} to \
             go on all the same",
            log.partition(),
            log.topic(),
            offsets.start
        );
        Err(Error::invalid("commit", reason))
    }
}

/// Whether compaction has removed any of these.
async fn has_hole(mut log: PartitionLog, offsets: Range<u64>) -> Result<bool, Error> {
    let most_bytes = log.cluster().clients().settings.response_bytes;
    let mut unbroken_to = offsets.start;
    let follow = |batch: &RecordBatch<'_>| {
        if batch.is_marker() {
            unbroken_to += u64::from(batch.end == unbroken_to + 1);
            return Ok(());
        }
        batch
            .read(most_bytes, |offset, _| unbroken_to += u64::from(offset == unbroken_to))
            .map(drop)
    };
    match log.scan(offsets.clone(), follow).await {
        // That is a gap, of which the group is told.
        Err(Error::OffsetOutOfRange { .. }) => Ok(false),
        scanned => scanned.map(|_| unbroken_to < offsets.end),
    }
}
