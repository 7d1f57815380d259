//! A member's part in redrives: it looks for other processes' orders, and moves the cursor of the
//! dead letters in the transaction that stores their outputs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use actix::Recipient;
use tokio::time::sleep;

use super::membership::MemberContext;
use super::state::Command;
use crate::actor::ask;
use crate::kafka::admin::offsets::NewOffset;
use crate::kafka::net::errors::{Action, Right};
use crate::kafka::publish::transaction::GroupOffsets;
use crate::lease::{CursorMove, Event};
use crate::model::error::Error;
use crate::model::pending::OutputBatches;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

impl MemberContext {
    /// Runs until the member has gone. One that is alone in its group has no need to look.
    pub async fn watch_for_orders(self, events: Recipient<Event>) {
        while let Ok(held) = ask(&self.member, Command::CountPartitions).await {
            let since = Instant::now();
            sleep(BETWEEN_LOOKS).await;
            for input in self.inputs.iter().map(|input| &input.layout.name) {
                let is_ordered = async {
                    let layout =
                        self.cluster.recent_layout(Action::read(input), None).await.ok()?;
                    let cursors = self.cluster.cursors(&layout);
                    let is_shared = held < layout.partitions() || self.has_company.load(Relaxed);
                    let order = (held > 0 && is_shared).then(|| cursors.order(&self.group, since));
                    Some(order?.await.ok()??.is_live)
                };
                if is_ordered.await == Some(true) {
                    events.do_send(Event::RedriveOrdered(input.clone()));
                }
            }
        }
    }

    /// The commit that makes this move. Its copy is added to `outputs`.
    pub async fn prepare_move(
        &self,
        CursorMove { cursor, to }: CursorMove,
        outputs: &mut OutputBatches,
    ) -> Result<GroupOffsets, Error> {
        let (cluster, partition) = (&self.cluster, cursor.partition);
        let moved = |offset| Error::moved(&cursor.topic, &cursor.group, partition, offset);
        let layout = match cluster.layout(Action::read(&cursor.topic)).await {
            Ok(layout) if layout.incarnation() == cursor.incarnation => layout,
            Ok(_) | Err(Error::UnknownTopic { .. }) => return Err(moved(0)),
            Err(error) => return Err(error),
        };
        // Another process may have purged the letters since they were handed out.
        let saved =
            cluster.settled_commits(&layout, &cursor.group, Right::Read, &[partition]).await?;
        if let Some(saved) =
            saved[partition as usize].as_ref().filter(|it| it.offset != cursor.offset)
        {
            return Err(moved(saved.offset));
        }
        let offsets = vec![NewOffset::in_layout(&layout, partition, to)];
        if let Some(copies) = cluster.cursors(&layout).prepare(&cursor.group, &offsets).await? {
            copies.add_to(outputs);
        }
        Ok(GroupOffsets { group: cursor.group, offsets: [(cursor.topic, offsets)].into() })
    }
}
