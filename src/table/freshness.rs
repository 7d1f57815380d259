//! Keeping a table ahead of a compaction that waits for nobody.
//!
//! Kafka removes a tombstone a fixed time after it has removed the values before it. So a table that
//! held everything less than that time ago has missed none, and nor has one that finds no record gone.

use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::{BoxStream, unfold};
use tokio::time::{Instant, sleep};

use crate::backend::{BackendClient, TopicRequest};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::TopicInfo;

const LEAST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Freshness {
    tombstone_time: Duration,
    /// It holds all that was published before this, or began to read then.
    as_of: Moment,
    /// The look that it has yet to catch up with.
    next: Option<Look>,
    looks: BoxStream<'static, Look>,
}

struct Look {
    asked: Moment,
    info: TopicInfo,
}

/// By both clocks, since one may be set back, and the other stops while the machine sleeps.
#[derive(Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Freshness {
    /// `None` if the topic keeps its tombstones until the table has read them.
    pub fn of(client: &BackendClient, info: &TopicInfo) -> Option<Self> {
        let first_time = info.tombstone_time?;
        let (client, topic) = (client.clone(), Name::new(&info.name));
        let look = move |time: Duration| {
            let (client, topic) = (client.clone(), topic.clone());
            async move {
                loop {
                    sleep((time / 8).clamp(LEAST_PAUSE, LONGEST_PAUSE)).await;
                    let asked = Moment::now();
                    // Whatever is wrong with the topic is for the table's reads to report.
                    if let Ok(info) = client.ask_topic(&topic, TopicRequest::Describe).await {
                        let time = info.tombstone_time.unwrap_or(time);
                        return Some((Look { asked, info }, time));
                    }
                }
            }
        };
        let looks = unfold(first_time, look).boxed();
        Some(Self { tombstone_time: first_time, as_of: Moment::now(), next: None, looks })
    }

    /// For a table that has found records gone from a partition.
    pub fn check_hole(&self, topic: &str, partition: u32) -> Result<(), Error> {
        let (behind, kept) = (self.as_of.elapsed(), self.tombstone_time);
        if behind < kept {
            return Ok(());
        }
        let reason = format!(
            "it may have missed a deletion: it was up to {behind:.1?} behind topic {topic:?}, which \
             keeps a tombstone for {kept:?} (delete.retention.ms), and records of partition \
             {partition} are gone; open a new table"
        );
        Err(Error::invalid("table", reason))
    }

    /// The table holds all that lies below `offsets`, and each hole there has been checked.
    pub fn advance(&mut self, cx: &mut Context, offsets: &[u64]) {
        loop {
            if let Some(Look { asked, info }) = &self.next {
                if info.partitions.iter().any(|it| it.end > super::offset_in(offsets, it.partition))
                {
                    return;
                }
                self.as_of = *asked;
                self.next = None;
            }
            let Poll::Ready(Some(look)) = self.looks.poll_next_unpin(cx) else { return };
            self.tombstone_time = look.info.tombstone_time.unwrap_or(self.tombstone_time);
            self.next = Some(look);
        }
    }
}
