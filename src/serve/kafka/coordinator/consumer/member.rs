//! One member, and its way from the partitions that it has to those that it is to have.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::assignors::Assignor;
use super::heartbeat::{AWAY, Heartbeat, JOINING};
use super::subscription::{Interest, Partition};
use crate::actor::room::Room;
use crate::model::Name;
use crate::serve::kafka::code::{Code, Refusal};
use crate::serve::kafka::coordinator::member::{ATTACHMENT_BYTES, MEMBER_BYTES};
use crate::wire::messages::PartitionsById;

/// Kafka's default `group.consumer.session.timeout.ms`.
pub(super) const SESSION: Duration = Duration::from_secs(45);

/// About what a name in a subscription takes beside its text.
const NAME_BYTES: usize = 64;

/// Partitions, each with the member's epoch when it was granted.
type Grants = BTreeMap<Partition, i32>;

pub(super) struct Member {
    pub epoch: i32,
    previous_epoch: i32,
    pub instance: Option<Name>,
    pub rack: Option<Name>,
    pub client: Name,
    pub host: Name,
    pub assignor: Option<Assignor>,
    pub interest: Interest,
    /// The assignor's goal for it.
    pub target: BTreeSet<Partition>,
    /// What it has been told that it may read.
    pub assigned: Grants,
    /// What it has been told to give up, and is still its own until it says that it has.
    revoking: Grants,
    rebalance_time: Duration,
    revoke_by: Instant,
    expires: Instant,
    /// What its names take, which are fixed or replaced one by one.
    pub name_bytes: usize,
    pub room: Room,
    _place: Room,
}

impl Member {
    pub fn new(place: Room, now: Instant) -> Self {
        Self {
            epoch: JOINING,
            previous_epoch: JOINING,
            instance: None,
            rack: None,
            client: Name::default(),
            host: Name::default(),
            assignor: None,
            interest: Interest::default(),
            target: BTreeSet::new(),
            assigned: Grants::new(),
            revoking: Grants::new(),
            rebalance_time: Duration::ZERO,
            revoke_by: now,
            expires: now + SESSION,
            name_bytes: 0,
            room: Room::default(),
            _place: place,
        }
    }

    /// The epoch before its own passes too if it claims nothing more, since an answer may be lost.
    pub fn check_epoch(&self, beat: &Heartbeat) -> Result<(), Refusal> {
        let is_within = |owned: &HashSet<_>| owned.iter().all(|it| self.assigned.contains_key(it));
        let missed_an_answer = self.epoch != AWAY
            && beat.epoch == self.previous_epoch
            && beat.owned.as_ref().is_some_and(is_within);
        if beat.is_joining() || beat.epoch == self.epoch || missed_an_answer {
            return Ok(());
        }
        Err(Code::FencedMemberEpoch.because(format!(
            "the member's epoch is {}, not {}, so it must give up its partitions and join again",
            self.epoch, beat.epoch
        )))
    }

    /// What its names will take once it has heard this.
    pub fn name_bytes_after(&self, beat: &Heartbeat) -> usize {
        let length = |new: &Option<Name>, old: &Option<Name>| {
            new.as_ref().or(old.as_ref()).map_or(0, |name| name.len())
        };
        beat.member.len() + length(&beat.instance, &self.instance) + length(&beat.rack, &self.rack)
    }

    pub fn hear(&mut self, beat: &Heartbeat, now: Instant) {
        self.name_bytes = self.name_bytes_after(beat);
        self.instance = beat.instance.clone().or(self.instance.take());
        self.rack = beat.rack.clone().or(self.rack.take());
        (self.client, self.host) = (beat.client.clone(), beat.host.clone());
        self.assignor = beat.assignor.or(self.assignor);
        self.rebalance_time = beat.rebalance_time.unwrap_or(self.rebalance_time);
        self.expires = now + SESSION;
    }

    /// Takes the next step to its target, which is of this `epoch`. It first gives up all that it
    /// must, and only then gets the epoch and whatever of its target is not `held` by another.
    /// Returns whether its partitions have changed.
    pub fn reconcile(
        &mut self,
        owned: Option<&HashSet<Partition>>,
        epoch: i32,
        held: &mut HashSet<Partition>,
        now: Instant,
    ) -> bool {
        let may_own_any = |grants: &Grants| {
            grants.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if may_own_any(&self.revoking) {
            return false;
        }
        self.release_revoked(held);
        let (kept, lost) = std::mem::take(&mut self.assigned)
            .into_iter()
            .partition(|it| self.target.contains(&it.0));
        (self.assigned, self.revoking) = (kept, lost);
        let mut has_changed = !self.revoking.is_empty();
        if may_own_any(&self.revoking) {
            self.revoke_by = now + self.rebalance_time;
            return true;
        }
        self.release_revoked(held);
        if self.epoch != epoch {
            (self.previous_epoch, self.epoch) = (self.epoch, epoch);
        }
        for &partition in &self.target {
            if held.insert(partition) {
                self.assigned.insert(partition, epoch);
                has_changed = true;
            }
        }
        has_changed
    }

    /// A static member has stopped. Whoever comes back as its instance gets what it was assigned.
    pub fn go_away(&mut self, held: &mut HashSet<Partition>) {
        self.release_revoked(held);
        self.assigned.values_mut().for_each(|since| *since = JOINING);
        self.epoch = AWAY;
    }

    pub fn release_all(mut self, held: &mut HashSet<Partition>) {
        self.revoking.append(&mut self.assigned);
        self.release_revoked(held);
    }

    fn release_revoked(&mut self, held: &mut HashSet<Partition>) {
        std::mem::take(&mut self.revoking).keys().for_each(|partition| _ = held.remove(partition));
    }

    /// Its epoch when it was granted this, if it is still its own.
    pub fn holds_since(&self, partition: Partition) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    pub fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    pub fn has_reached(&self, epoch: i32) -> bool {
        self.epoch == epoch && !self.is_revoking() && self.assigned.len() == self.target.len()
    }

    /// When it is put out of the group, unless it is heard from or has given up what it must.
    pub fn deadline(&self) -> Instant {
        if self.is_revoking() { self.expires.min(self.revoke_by) } else { self.expires }
    }

    /// Tells each topic which of its partitions this member reads.
    pub fn show_partitions(&self) {
        for (&id, attachment) in &self.interest.attachments {
            let assigned = self.assigned.range((id, 0)..=(id, u32::MAX));
            // It fails only if the topic has gone, which the next look finds.
            drop(attachment.set_partitions(assigned.map(|(partition, _)| partition.1).collect()));
        }
    }
}

/// What a member with this interest takes beside its own names.
pub(super) fn bytes_for(interest: &Interest) -> usize {
    let subscription = &interest.subscription;
    let matched = interest.matches.iter().flat_map(|it| it.names.iter());
    let names = subscription.names.iter().chain(&subscription.pattern).chain(matched);
    let topics = interest.topics.len().max(interest.attachments.len());
    MEMBER_BYTES + names.map(|it| NAME_BYTES + it.len()).sum::<usize>() + ATTACHMENT_BYTES * topics
}

/// `partitions` are in order.
pub(super) fn by_topic<'a>(partitions: impl Iterator<Item = &'a Partition>) -> Vec<PartitionsById> {
    let mut topics = Vec::<PartitionsById>::new();
    for &(id, partition) in partitions {
        match topics.last_mut().filter(|topic| topic.id == id) {
            Some(topic) => topic.partitions.push(partition),
            None => topics.push(PartitionsById { id, partitions: vec![partition] }),
        }
    }
    topics
}
