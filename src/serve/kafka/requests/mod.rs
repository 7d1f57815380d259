//! The answer to each request. A refusal goes into the response, and never closes the connection.

pub(super) mod cluster;
pub(super) mod commits;
pub(super) mod consumer_groups;
pub(super) mod fetch;
mod fetched_batches;
pub(super) mod groups;
pub(super) mod membership;
pub(super) mod metadata;
pub(super) mod offsets;
pub(super) mod produce;
pub(super) mod producers;
pub(super) mod settings;
pub(super) mod topics;
pub(super) mod transactions;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::code::Code;
use super::connection::{Cut, Footprint, Peer};
use super::service::Service;
use crate::backend::{ClientRequest, PartitionOffsets, TopicOffsets};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::Bounds;
use crate::model::report::TopicInfo;
use crate::model::transaction::Isolation;
use crate::wire::RequestHeader;
use crate::wire::messages::READ_COMMITTED;

/// There is one leader, for ever.
const LEADER_EPOCH: i32 = 0;

/// One request under way.
pub(super) struct Call<'a> {
    pub service: &'a Service,
    pub peer: &'a Peer,
    pub header: RequestHeader,
    pub footprint: Footprint<'a>,
    /// Set if the client wants no response. Closing the connection is then the only way to refuse.
    pub unanswered: Option<Result<(), Cut>>,
}

fn bounds_in(topic: &Result<TopicInfo, Error>, partition: u32) -> Result<Bounds, Code> {
    let held = topic.as_ref().map_err(Code::of)?.partitions.get(partition as usize);
    let held = held.ok_or(Code::UnknownTopicOrPartition)?;
    Ok(Bounds { earliest: held.earliest, end: held.end })
}

/// `leader_epoch` is the one that the client believes in, if it says.
fn offsets_in(
    topic: &Result<TopicOffsets, Code>,
    partition: u32,
    leader_epoch: i32,
) -> Result<PartitionOffsets, Code> {
    let held = topic.as_ref().map_err(|code| *code)?.partitions.get(partition as usize);
    let held = held.copied().ok_or(Code::UnknownTopicOrPartition)?;
    match leader_epoch {
        -1 | LEADER_EPOCH => Ok(held),
        ..-1 => Err(Code::FencedLeaderEpoch),
        _ => Err(Code::UnknownLeaderEpoch),
    }
}

async fn offsets_of(service: &Service, topic: &Name) -> Result<TopicOffsets, Code> {
    service.ask_topic(topic, ClientRequest::Offsets).await.map_err(|error| Code::of(&error))
}

fn isolation_of(level: i8) -> Isolation {
    if level == READ_COMMITTED { Isolation::Stable } else { Isolation::Uncommitted }
}

/// A request that named something large many times would otherwise get it as often.
fn without_repeats<T, K: Eq + Hash>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// Clients may name a topic once for each of its partitions. `parts` gives its name and those.
fn merged<T, P>(topics: Vec<T>, parts: impl Fn(&mut T) -> (&Name, &mut Vec<P>)) -> Vec<T> {
    let (mut places, mut merged) = (HashMap::<_, usize>::new(), Vec::new());
    for mut topic in topics {
        let (name, partitions) = parts(&mut topic);
        match places.entry(name.clone()) {
            Entry::Occupied(place) => parts(&mut merged[*place.get()]).1.append(partitions),
            Entry::Vacant(place) => {
                place.insert(merged.len());
                merged.push(topic);
            }
        }
    }
    merged
}
