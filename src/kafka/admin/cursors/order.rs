//! A group's order for a redrive, which its members in other processes look for.
//!
//! Its key is `<topic> redrive <group>`, and its value `<a random number in hex> <the letters' topic>
//! <partition> <end offset>`.

use std::time::{Instant, SystemTime};

use super::Cursors;
use super::entries::{Entries, Entry};
use crate::backend::RedriveOrder;
use crate::kafka::net::errors::Action;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::{Error, RefusedFor};
use crate::model::time::to_millis;

/// An order that is not renewed counts for this long, in case its process has died.
const ORDER_MILLIS: i64 = 30_000;

impl Cursors<'_> {
    /// As it was at some moment since `since`.
    pub async fn order(&self, group: &str, since: Instant) -> Result<Option<RedriveOrder>, Error> {
        if self.cluster.cursor_logs().goes_without(&self.topic.name, group) {
            return Ok(None);
        }
        let topic = match self.cluster.recent_layout(Action::read(&self.name()), None).await {
            Err(Error::UnknownTopic { .. } | Error::Refused { cause: RefusedFor::Right, .. }) => {
                return Ok(None);
            }
            topic => topic?,
        };
        let find = |entries: &Entries| read(entries.get(&self.order_key(group))?);
        self.cluster.read_cursors(&topic, since, find).await
    }

    /// It is `false` if the group keeps nothing among the cursors.
    pub async fn swap_order(
        &self,
        group: &str,
        old: Option<u64>,
        new: Option<RedriveOrder>,
    ) -> Result<bool, Error> {
        let Some(topic) = self.writable(group).await? else { return Ok(false) };
        let turn = self.take_turn(group).await?;
        let present = self.order(group, Instant::now()).await?;
        if present.filter(|it| it.is_live || Some(it.id) == old).map(|it| it.id) != old {
            return Err(RedriveOrder::busy());
        }
        let key = self.order_key(group);
        let value = new.map(|it| format!("{:x} {} {} {}", it.id, it.topic, it.partition, it.end));
        let (key, value) = (Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
        let record = Chunk::of(std::iter::once(RecordParts { key, value, ..Default::default() }));
        turn.check_time()?;
        self.cluster.append_cursors(&topic, &record).await?;
        turn.end().await;
        Ok(true)
    }

    fn order_key(&self, group: &str) -> String {
        format!("{} redrive {group}", self.topic.name)
    }
}

fn read(entry: &Entry) -> Option<RedriveOrder> {
    let [id, topic, partition, end] = Vec::from_iter(entry.value.split(' '))[..] else {
        return None;
    };
    Some(RedriveOrder {
        id: u64::from_str_radix(id, 16).ok()?,
        topic: topic.into(),
        partition: partition.parse().ok()?,
        end: end.parse().ok()?,
        is_live: entry.time >= to_millis(SystemTime::now()) - ORDER_MILLIS,
    })
}
