//! How many keys and timers each partition has. Those that this process holds are known; the others are
//! counted from the topics.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use actix_web::HttpRequest;
use actix_web::web::Data;
use serde_json::{Value, json};

use super::findings::{self, Findings};
use super::group::KeyedGroup;
use super::scan::{Part, Scan};
use crate::broker::{SurveyConsumers, memory_of_key, memory_of_timer};
use crate::model::error::Error;
use crate::model::record::Record;
use crate::model::report::{CursorInfo, GroupInfo, Restore, StateInfo};
use crate::model::state::read_timer;
use crate::model::time::{Millis, from_millis, to_millis, wall_clock};
use crate::serve::web::groups::GroupPath;
use crate::serve::web::query::Query;
use crate::serve::web::refusal::{Refusal, RouteResult};
use crate::serve::web::state::LocalConsumers;
use crate::serve::web::{Web, bookmark};

/// Keys and timers of one partition. That many take about 200 MB to count, and more than the default
/// limit to hold.
const MOST_COUNTED: usize = 7_000_000;

pub(in crate::serve::web) async fn figures(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
) -> RouteResult {
    findings::reply(web, names, &request, &Query::of(&request, &["progress"])?, count).await
}

pub(super) async fn count(
    web: &Web,
    group: &KeyedGroup,
    findings: &Findings,
) -> Result<(), Refusal> {
    let inputs = group.inputs();
    findings.add(json!({
        "topic": group.first_input,
        "group": group.name,
        "inputs": Value::from_iter(inputs.iter().map(|it| &*it.info.topic)),
        "state_topic": &*group.topics.state,
        "timer_topic": &*group.topics.timers,
        "log": bookmark::log(group.topics.incarnation),
    }));
    let _turn = web.shared.counting.lock().await;
    let consumers = web.broker.send(SurveyConsumers).await??;
    let local = LocalConsumers::of_all(&consumers).remove(&(&*group.first_input, &*group.name));
    let local = local.unwrap_or_default().states();
    let held = |partition| local.get(&partition).copied().filter(|it| it.restore.is_none());

    let mut scan = Scan::open(web, &group.topics, findings).await?;
    scan.announce(|partition| held(partition).is_none());
    let (mut all, mut rows) = (Vec::new(), Vec::new());
    for partition in 0..scan.partitions() {
        let info = match held(partition) {
            Some(info) => info,
            None => Tally::of(&mut scan, partition).await?.describe(wall_clock()),
        };
        let cursor = inputs.first().and_then(|it| it.info.partitions.get(partition as usize));
        rows.push(row(partition, cursor, local.get(&partition), Some(&info)));
        all.push(info);
    }
    let sum = |figure: fn(&StateInfo) -> u64| all.iter().map(figure).sum::<u64>();
    findings.add(json!({
        "keys": sum(|it| it.keys),
        "bytes": sum(|it| it.bytes as u64),
        "timers": sum(|it| it.timers),
        "overdue_timers": sum(|it| it.overdue_timers),
        "partitions": rows,
        "incomplete": scan.incomplete,
    }));
    Ok(())
}

/// With the figures that take no reading. `group` is that of the first input.
pub(in crate::serve::web) fn partition_rows(group: &GroupInfo, local: &LocalConsumers) -> Value {
    let states = local.states();
    let of_cursor = |cursor: &CursorInfo| {
        let held = states.get(&cursor.partition);
        row(cursor.partition, Some(cursor), held, held.filter(|it| it.restore.is_none()))
    };
    group.partitions.iter().map(of_cursor).collect()
}

fn row(
    partition: u32,
    cursor: Option<&CursorInfo>,
    held: Option<&StateInfo>,
    figures: Option<&StateInfo>,
) -> Value {
    let restore = held.map_or(cursor.and_then(|it| it.restore), |it| it.restore);
    let committed = cursor.and_then(|it| it.place.next_timer);
    let next_timer = figures.map_or(committed, |it| it.next_timer.map(to_millis));
    json!({
        "partition": partition,
        "owner": cursor.and_then(|it| it.owner.as_deref()),
        "keys": figures.map(|it| it.keys),
        "bytes": figures.map(|it| it.bytes),
        "timers": figures.map(|it| it.timers),
        "overdue_timers": figures.map(|it| it.overdue_timers),
        "next_timer": next_timer,
        "restore": restore.map(|Restore { read, all }| json!({ "read": read, "all": all })),
    })
}

/// One partition, with hashes for keys and sizes for values.
#[derive(Default)]
struct Tally {
    hasher: RandomState,
    keys: HashMap<u64, KeyTally>,
    timers: HashMap<u64, Millis>,
    timer_bytes: usize,
}

#[derive(Default)]
struct KeyTally {
    key_bytes: u32,
    value_bytes: Option<u32>,
    timers: u32,
}

impl Tally {
    async fn of(scan: &mut Scan<'_>, partition: u32) -> Result<Self, Error> {
        let mut tally = Self::default();
        scan.read(Part::State, partition, |record| tally.take_value(record)).await?;
        scan.read(Part::Timers, partition, |record| tally.take_timer(record)).await?;
        Ok(tally)
    }

    fn take_value(&mut self, record: &Record) -> Result<(), Error> {
        let Some(key) = record.key() else { return Ok(()) };
        self.change(key, |it| it.value_bytes = record.parts().value.map(|it| it.len() as u32))
    }

    fn take_timer(&mut self, record: &Record) -> Result<(), Error> {
        let Some((key, name, due)) = read_timer(&record.parts()) else { return Ok(()) };
        let id = self.hasher.hash_one((key, name));
        let before = match due {
            Some(due) => self.timers.insert(id, due),
            None => self.timers.remove(&id),
        };
        let (added, removed) = (u32::from(due.is_some()), u32::from(before.is_some()));
        let size = memory_of_timer(key.len(), name.len());
        self.timer_bytes = self.timer_bytes + added as usize * size - removed as usize * size;
        self.change(key, |it| it.timers = it.timers + added - removed)
    }

    fn change(&mut self, key: &[u8], change: impl FnOnce(&mut KeyTally)) -> Result<(), Error> {
        let id = self.hasher.hash_one(key);
        let new = KeyTally { key_bytes: key.len() as u32, ..KeyTally::default() };
        let entry = self.keys.entry(id).or_insert(new);
        change(entry);
        if entry.value_bytes.is_none() && entry.timers == 0 {
            self.keys.remove(&id);
        }
        if self.keys.len() + self.timers.len() > MOST_COUNTED {
            let reason = format!(
                "a partition has over {MOST_COUNTED} keys and timers, which is too many to count; ask \
                 the process that holds it"
            );
            return Err(Error::invalid("state", reason));
        }
        Ok(())
    }

    fn describe(&self, now: SystemTime) -> StateInfo {
        let memory = |it: &KeyTally| {
            memory_of_key(it.key_bytes as usize) + it.value_bytes.unwrap_or(0) as usize
        };
        let clock = to_millis(now);
        StateInfo {
            keys: self.keys.values().filter(|it| it.value_bytes.is_some()).count() as u64,
            timers: self.timers.len() as u64,
            bytes: self.timer_bytes + self.keys.values().map(memory).sum::<usize>(),
            overdue_timers: self.timers.values().filter(|&&due| due < clock).count() as u64,
            next_timer: self.timers.values().min().copied().map(from_millis),
            restore: None,
            moved_at: None,
        }
    }
}
