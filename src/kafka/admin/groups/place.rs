//! Whether a group can go on from its commit with nothing missed in silence.
//!
//! Kafka removes a tombstone a fixed time after the values before it, and waits for nobody. A group
//! that had all of the log less than that time ago has missed none. So a commit says when that was.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::kafka::admin::offsets::SavedOffset;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::read::log::PartitionLog;
use crate::model::error::Error;
use crate::model::time::{Millis, to_millis};

/// A group that commits by hand counts as caught up with what is older than this part of the time.
const RECENT_PART: i64 = 8;

/// How well a group has kept up with a partition whose tombstones go in time.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    tombstone_time: Duration,
    /// When it last had all of the log, or began.
    pub caught_up: Millis,
}

impl Cluster {
    /// Fails if the log was cut short below `saved`.
    pub(crate) async fn check_place(
        &self,
        layout: &Arc<TopicLayout>,
        partition: u32,
        saved: &SavedOffset,
    ) -> Result<(), Error> {
        let check = |layout| async move {
            let log = PartitionLog::new(self, layout, partition);
            log.check_continues(saved.log, saved.offset).await
        };
        self.at_leaders(layout, check).await
    }

    /// `None` if the topic keeps its tombstones. A group that has read nothing begins now.
    pub(crate) async fn pace(
        &self,
        layout: &Arc<TopicLayout>,
        saved: Option<&SavedOffset>,
    ) -> Result<Option<Pace>, Error> {
        let caught_up =
            saved.filter(|it| it.offset > 0).and_then(|it| it.caught_up).unwrap_or_else(now);
        let tombstone_time = self.recent_limits(layout).await?.tombstone_time();
        Ok(tombstone_time.map(|tombstone_time| Pace { tombstone_time, caught_up }))
    }
}

impl Pace {
    /// For a read that has found the offset `removed` gone. Fails if that may have been a tombstone.
    pub async fn check(self, log: &PartitionLog, group: &str, removed: u64) -> Result<(), Error> {
        let oldest_kept = now().saturating_sub(self.millis());
        if self.caught_up >= oldest_kept || log.offset_at(oldest_kept).await? <= removed {
            return Ok(());
        }
        let reason = format!(
            "group {group:?} was behind in partition {} of topic {:?} for longer than Kafka keeps a \
             tombstone ({:?}, its delete.retention.ms), and may have missed deletions; clear what \
             it has built and seek it to the earliest record, or seek it to its own commit to go \
             on all the same",
            log.partition(),
            log.topic(),
            self.tombstone_time
        );
        Err(Error::invalid("commit", reason))
    }

    /// When a group that stands at `offset` was last caught up, by the records' own times.
    pub async fn caught_up_at(self, log: &PartitionLog, offset: u64) -> Result<Millis, Error> {
        let lately = now().saturating_sub(self.millis() / RECENT_PART);
        let is_newer = self.caught_up < lately && log.offset_at(lately).await? <= offset;
        Ok(if is_newer { lately } else { self.caught_up })
    }

    fn millis(self) -> Millis {
        self.tombstone_time.as_millis().try_into().unwrap_or(Millis::MAX)
    }
}

fn now() -> Millis {
    to_millis(SystemTime::now())
}
