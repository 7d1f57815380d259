//! Where a group goes on in a partition, if that can be done with nothing missed in silence.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::log::PartitionLog;
use crate::kafka::offsets::SavedOffset;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::time::to_millis;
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
        let Some(kept) = tombstone_time.filter(|_| saved.offset > 0) else { return Ok(()) };
        let oldest = SystemTime::now().checked_sub(kept).unwrap_or(SystemTime::UNIX_EPOCH);
        let copies = self.cursors(layout).of_group(group).await?;
        let was_away = copies[partition as usize].is_some_and(|it| it.time < to_millis(oldest));
        if was_away && self.has_hole(layout, partition, saved.offset, oldest).await? {
            return Err(missed_deletions(&layout.name, group, partition, saved.offset, kept));
        }
        Ok(())
    }

    /// Whether compaction has removed a record at or after `from` that may be older than `time`.
    async fn has_hole(
        &self,
        layout: &Arc<TopicLayout>,
        partition: u32,
        from: u64,
        time: SystemTime,
    ) -> Result<bool, Error> {
        let until = self.locate(layout, partition..partition + 1, Position::Time(time)).await?[0];
        let mut unbroken_to = from;
        let follow = |batch: &RecordBatch<'_>| {
            if batch.is_marker() && batch.end == unbroken_to + 1 {
                unbroken_to = batch.end;
                return Ok(());
            }
            let most_bytes = self.clients().settings.response_bytes;
            batch.read(most_bytes, |offset, _| unbroken_to += u64::from(offset == unbroken_to))?;
            Ok(())
        };
        match PartitionLog::new(self, layout.clone(), partition).scan(from..until, follow).await {
            // That is a gap, of which the group is told.
            Err(Error::OffsetOutOfRange { .. }) => Ok(false),
            scanned => scanned.map(|_| unbroken_to < until),
        }
    }
}

fn missed_deletions(topic: &str, group: &str, partition: u32, at: u64, kept: Duration) -> Error {
    let reason = format!(
        "group {group:?} was away from partition {partition} of topic {topic:?} for longer than \
         Kafka keeps a tombstone ({kept:?}, its delete.retention.ms), and may have missed \
         deletions; clear what it has built and Seek it to the earliest record, or Seek it to \
         offset {at} to go on all the same"
    );
    Error::invalid("commit", reason)
}
