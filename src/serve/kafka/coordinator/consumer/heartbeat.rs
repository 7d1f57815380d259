//! A member's heartbeat, checked. It joins, leaves, subscribes and acknowledges with this one request.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::assignors::Assignor;
use super::pattern::Pattern;
use super::subscription::{Interest, Partition};
use crate::model::Name;
use crate::serve::kafka::code::{Code, Refusal};
use crate::serve::kafka::coordinator::member::LONGEST_REBALANCE;
use crate::serve::kafka::service::random_id;
use crate::wire::messages::{ConsumerGroupHeartbeatRequest, PartitionsById};

/// The epochs that have a meaning of their own. A static member that is away keeps its partitions.
pub(super) const JOINING: i32 = 0;
pub(super) const LEAVING: i32 = -1;
pub(super) const AWAY: i32 = -2;

/// `None` says that nothing has changed since the last.
pub(in crate::serve::kafka) struct Heartbeat {
    pub group: Name,
    pub(super) member: Name,
    pub(super) epoch: i32,
    pub instance: Option<Name>,
    pub(super) rack: Option<Name>,
    pub client: Name,
    pub(super) host: Name,
    pub(super) rebalance_time: Option<Duration>,
    names: Option<Arc<BTreeSet<Name>>>,
    /// An empty one ends the subscription by a pattern.
    pattern: Option<Name>,
    pub(super) assignor: Option<Assignor>,
    pub(super) owned: Option<HashSet<Partition>>,
}

impl Heartbeat {
    pub fn new(
        request: ConsumerGroupHeartbeatRequest,
        client: Name,
        host: Name,
        version: i16,
    ) -> Result<Self, Refusal> {
        if let Some(flaw) = flaw_in(&request, version) {
            return Err(Code::InvalidRequest.because(flaw));
        }
        let assignor = request.assignor.as_deref().map(assignor_named).transpose()?;
        if let Some(pattern) = request.topic_pattern.as_ref().filter(|_| request.epoch >= JOINING) {
            Pattern::new(pattern)?;
        }
        let each =
            |PartitionsById { id, partitions }| partitions.into_iter().map(move |it| (id, it));
        let time = |millis: i32| Duration::from_millis(millis.max(0) as u64).min(LONGEST_REBALANCE);
        let new_id = || smol_str::format_smolstr!("{:032x}", random_id());
        Ok(Self {
            group: request.group,
            member: if request.member.is_empty() { new_id() } else { request.member },
            epoch: request.epoch,
            instance: request.instance,
            rack: request.rack,
            client,
            host,
            rebalance_time: (request.rebalance_ms != -1).then(|| time(request.rebalance_ms)),
            names: request.topics.map(|names| Arc::new(names.into_iter().collect())),
            pattern: request.topic_pattern,
            assignor,
            owned: request.owned.map(|owned| owned.into_iter().flat_map(each).collect()),
        })
    }

    pub fn is_joining(&self) -> bool {
        self.epoch == JOINING
    }

    pub fn is_leaving(&self) -> bool {
        self.epoch < JOINING
    }

    pub fn subscribes(&self) -> bool {
        self.names.is_some() || self.pattern.is_some()
    }

    /// A client repeats everything when it may have missed an answer, and is then told everything.
    pub(super) fn is_full(&self) -> bool {
        self.rebalance_time.is_some() && self.owned.is_some() && self.subscribes()
    }

    /// The member's interest with this one's changes to its subscription.
    pub(super) fn applied_to(&self, mut interest: Interest) -> Interest {
        if let Some(names) = &self.names {
            interest.subscription.names = names.clone();
        }
        if let Some(text) = &self.pattern {
            let pattern = Some(text.clone()).filter(|it| !it.is_empty());
            if interest.subscription.pattern != pattern {
                (interest.subscription.pattern, interest.matches) = (pattern, None);
            }
        }
        interest
    }
}

fn flaw_in(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let is_blank = |name: &Name| name.trim().is_empty();
    let is_joining = request.epoch == JOINING;
    // In version 0 the coordinator gives out the ids.
    let needs_id = version >= 1 || request.epoch > JOINING || request.epoch == LEAVING;
    let owns_nothing = request.owned.as_ref().is_some_and(Vec::is_empty);
    let subscribes = request.topics.is_some() || request.topic_pattern.is_some();
    let flaws = [
        (needs_id && is_blank(&request.member), "the member id is empty"),
        (is_blank(&request.group), "the group id is empty"),
        (request.instance.as_ref().is_some_and(is_blank), "the instance id is empty"),
        (request.rack.as_ref().is_some_and(is_blank), "the rack id is empty"),
        (is_joining && request.rebalance_ms == -1, "a join must give its rebalance timeout"),
        (is_joining && !owns_nothing, "a join must give an empty list of partitions"),
        (is_joining && !subscribes, "a join must give topics or a pattern"),
        (request.epoch == AWAY && request.instance.is_none(), "epoch -2 needs an instance id"),
        (request.epoch < AWAY, "the member epoch is below -2"),
    ];
    flaws.into_iter().find(|(is_found, _)| *is_found).map(|(_, flaw)| flaw)
}

fn assignor_named(name: &str) -> Result<Assignor, Refusal> {
    Assignor::ALL.into_iter().find(|it| it.name() == name).ok_or_else(|| {
        Code::UnsupportedAssignor
            .because(format!("the assignors are uniform and range, not {name}"))
    })
}
