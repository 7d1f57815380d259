//! Looking for the dead letter of one record, from the newest back.

use tokio::time::Instant;

use super::DeadLetters;
use super::list::Stretch;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::reader::ScanBudget;

const MOST_SEARCHED: ReadSize = ReadSize { records: 100_000, bytes: 64 << 20 };

/// The letter that is sought is most often among the last few.
const FIRST_STEP: u64 = 16;
const LARGEST_STEP: ReadSize = ReadSize { records: 1_024, bytes: 1 << 20 };

pub(crate) enum Lookup {
    /// The newest letter of the record. It waits unless it has been redriven or purged.
    Found {
        error: String,
        is_waiting: bool,
    },
    /// The record has never had one.
    Absent,
    Unsure,
}

impl DeadLetters {
    pub async fn look_up(&self, origin: MessageId, deadline: Instant) -> Result<Lookup, Error> {
        let topic = self.describe().await?;
        let mut budget = ScanBudget::new(MOST_SEARCHED, deadline);
        let mut has_seen_all = topic.partitions.iter().all(|it| it.earliest == 0);
        // Without letters from before and after it, the group may have used another topic at the time.
        let (mut has_seen_earlier, mut has_seen_later) = (false, false);
        let origin_of = |record: &Record| {
            self.target
                .own_letter(record)
                .filter(|it| it.timer.is_none())
                .map(|letter| letter.origin)
        };
        let mut newest_done = None;
        for held in &topic.partitions {
            let (mut end, mut step, mut found) = (held.end, FIRST_STEP, None);
            while end > held.earliest && found.is_none() && !budget.is_spent() {
                let start = end.saturating_sub(step).max(held.earliest);
                let mut rest = Stretch { partition: held.partition, offsets: start..end };
                while let Some(records) = self.read_on(&mut rest, LARGEST_STEP).await? {
                    budget.count(&records);
                    for record in records {
                        match origin_of(&record).filter(|it| it.partition() == origin.partition()) {
                            Some(other) if other < origin => has_seen_earlier = true,
                            Some(other) if other > origin => has_seen_later = true,
                            Some(_) => found = Some(record),
                            None => {}
                        }
                    }
                }
                has_seen_all &= rest.offsets.is_empty();
                (end, step) = (start, (2 * step).min(LARGEST_STEP.records as u64));
            }
            has_seen_all &= end <= held.earliest;
            let Some(record) = found else { continue };
            let error = self.target.own_letter(&record).map_or("", |it| it.error).to_owned();
            let cursors = self.cursor(false).await?.unwrap_or_default();
            if cursors.get(held.partition as usize).is_none_or(|it| it.committed <= record.offset())
            {
                return Ok(Lookup::Found { error, is_waiting: true });
            }
            newest_done = Some(Lookup::Found { error, is_waiting: false });
        }
        let not_found = if has_seen_all && has_seen_earlier && has_seen_later {
            Lookup::Absent
        } else {
            Lookup::Unsure
        };
        Ok(newest_done.unwrap_or(not_found))
    }
}
