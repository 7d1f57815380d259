//! Reading and writing a group's commits, with their copies, from outside its consumers.

use std::ops::Range;
use std::time::Duration;

use tokio::time::timeout;

use super::GroupAccess;
use crate::dead_letter::DeadLetterTarget;
use crate::kafka::admin::cursors::{Cursors, NewCopies, Turn};
use crate::kafka::admin::description::MemberDescription;
use crate::kafka::admin::offsets::{NewOffset, SavedAs, SavedOffset};
use crate::kafka::member::MemberHandle;
use crate::kafka::net::errors::retry;
use crate::kafka::read::log::PartitionLog;
use crate::model::error::Error;
use crate::model::gap::Place;

/// How long a refusal waits for a rebalance to end, to learn which topic to name.
const NAMING_TIME: Duration = Duration::from_secs(2);

/// What a look at the commits does about a transaction that holds some.
#[derive(Clone, Copy)]
pub(super) enum Freshness {
    /// It gives the last that are finished.
    Latest,
    /// It waits, since its caller is going to move them on.
    Settled,
}

/// Commits that Kafka has taken, and whose copies are still to be stored.
pub(super) struct Committed {
    copies: Option<NewCopies>,
}

impl GroupAccess<'_> {
    /// For each partition its commit, or else the copy of one.
    pub(super) async fn saved(
        &self,
        freshness: Freshness,
    ) -> Result<Vec<Option<SavedOffset>>, Error> {
        let Self { cluster, layout, group, right, .. } = self;
        let mut saved = match freshness {
            Freshness::Latest => cluster.latest_commits(layout, group, *right).await?,
            Freshness::Settled => {
                cluster.settled_commits(layout, group, *right, &layout.all_partitions()).await?
            }
        };
        if saved.contains(&None) {
            for (saved, copy) in saved.iter_mut().zip(self.cursors().of_group(group).await?) {
                *saved = saved.take().or(copy);
            }
        }
        Ok(saved)
    }

    /// Copies the commits that another tool has made, or a process that died before it could.
    pub(super) async fn copy_if_behind(&self, saved: &[Option<SavedOffset>]) -> Result<(), Error> {
        let is_commit = |saved: &SavedOffset| saved.kind != SavedAs::Copy;
        if !saved.iter().flatten().any(is_commit) {
            return Ok(());
        }
        let copies = self.cursors().of_group(&self.group).await?;
        let is_behind = |&partition: &u32| {
            let copied = copies[partition as usize].as_ref().map(|copy| copy.offset);
            saved[partition as usize].as_ref().is_some_and(|saved| Some(saved.offset) != copied)
        };
        let behind = Vec::from_iter(self.all().filter(is_behind));
        if behind.is_empty() {
            return Ok(());
        }
        // Running consumers make their own, which an older one must not follow.
        let description = self.cluster.describe_group(&self.group).await?;
        match description.members_on(description.subscribed_for(self.topic())).next() {
            Some(_) => Ok(()),
            None => self.in_turn(async |_| self.cursors().renew(&self.group, &behind).await).await,
        }
    }

    pub(super) async fn write_if_idle(
        &self,
        operation: &'static str,
        offsets: Vec<NewOffset>,
    ) -> Result<(), Error> {
        self.check_idle(operation).await?;
        self.write(operation, offsets).await
    }

    pub(super) async fn check_idle(&self, operation: &'static str) -> Result<(), Error> {
        if self.is_idle().await? { Ok(()) } else { Err(self.running(operation)) }
    }

    async fn is_idle(&self) -> Result<bool, Error> {
        // With no member here, the coordinator itself refuses if there are any elsewhere.
        let has_proxy = !self.known.members().is_empty();
        Ok(self.members_here().is_empty() && !(has_proxy && self.has_members_elsewhere().await?))
    }

    pub(super) async fn write(
        &self,
        operation: &'static str,
        offsets: Vec<NewOffset>,
    ) -> Result<(), Error> {
        match self.try_write(&offsets).await? {
            true => Ok(()),
            false => Err(self.running_elsewhere(operation).await),
        }
    }

    /// As [`Self::write_if_idle`], but it is `false` if the group has members.
    pub(super) async fn write_unless_running(&self, offsets: &[NewOffset]) -> Result<bool, Error> {
        Ok(self.is_idle().await? && self.try_write(offsets).await?)
    }

    async fn try_write(&self, offsets: &[NewOffset]) -> Result<bool, Error> {
        let Some(committed) = self.try_commit(offsets).await? else { return Ok(false) };
        self.store_copies(committed).await.map_err(may_take_effect)?;
        Ok(true)
    }

    /// `None` if Kafka refuses it because the group has members.
    pub(super) async fn try_commit(
        &self,
        offsets: &[NewOffset],
    ) -> Result<Option<Committed>, Error> {
        let copies = self.cursors().prepare(&self.group, offsets).await?;
        let is_taken = self.commit_anyhow(offsets).await.map_err(may_take_effect)?;
        Ok(is_taken.then_some(Committed { copies }))
    }

    pub(super) async fn store_copies(&self, committed: Committed) -> Result<(), Error> {
        match committed.copies {
            Some(copies) => copies.store(self.cluster).await,
            None => Ok(()),
        }
    }

    pub(super) fn cursors(&self) -> Cursors<'_> {
        self.cluster.cursors(&self.layout)
    }

    pub(super) fn is_cursor(&self) -> bool {
        DeadLetterTarget::is_cursor(self.topic(), &self.group)
    }

    /// A group with members takes commits only from them, but from any of them for any topic.
    async fn commit_anyhow(&self, offsets: &[NewOffset]) -> Result<bool, Error> {
        let as_member = || async {
            let Some(member) = self.known.members().pop() else { return Ok(false) };
            let (topic, offsets) = (self.layout.name.clone(), offsets.to_vec());
            // This commit cannot be called off, so the group's next request waits until it has ended.
            let guard = self.guard.clone();
            let commit = actix::spawn(async move {
                let saved = member.client.commit([(topic, offsets)].into()).await;
                drop(guard);
                saved
            });
            commit.await.unwrap_or(Err(Error::Closed)).map(|()| true)
        };
        Ok(retry(as_member).await?
            || self.cluster.commit_as_outsider(&self.layout.name, &self.group, offsets).await?)
    }

    /// Waits for the group to settle, since only then does it say who reads what.
    pub(super) async fn has_members_elsewhere(&self) -> Result<bool, Error> {
        let settled = || async {
            let description = self.cluster.describe_group(&self.group).await?;
            let subscribed = description.subscribed_for(self.topic());
            let mut theirs = Vec::from_iter(description.members_on(subscribed));
            if !description.is_stable && !theirs.is_empty() {
                return Err(self.rebalancing());
            }
            for ours in self.members_here() {
                let is_ours = |it: &&MemberDescription| it.is(&ours.name, ours.instance.as_deref());
                theirs.iter().position(is_ours).map(|at| theirs.swap_remove(at));
            }
            Ok(!theirs.is_empty())
        };
        retry(settled).await
    }

    pub(super) fn members_here(&self) -> Vec<MemberHandle> {
        self.known
            .members()
            .into_iter()
            .filter(|member| member.inputs.contains(&self.layout.name))
            .collect()
    }

    /// Commits with which the group begins anew in their partitions.
    pub(super) async fn new_starts(
        &self,
        places: impl IntoIterator<Item = (u32, Place)>,
    ) -> Result<Vec<NewOffset>, Error> {
        let now = self.cluster.pace(&self.layout, None).await?.map(|pace| pace.caught_up);
        let new = |(partition, place): (u32, Place)| {
            NewOffset::in_layout(&self.layout, partition, place).caught_up_at(now)
        };
        Ok(places.into_iter().map(new).collect())
    }

    /// A commit with which the group has read on.
    pub(super) async fn next_commit(
        &self,
        partition: u32,
        offset: u64,
    ) -> Result<NewOffset, Error> {
        let saved = self.saved(Freshness::Latest).await?.swap_remove(partition as usize);
        let earliest = self.cluster.bounds_of(&self.layout, partition).await?.earliest;
        let place = saved.as_ref().map_or_else(|| Place::starting_at(earliest), SavedOffset::place);
        place.check_move(offset, self.topic(), &self.group)?;
        let new = NewOffset::in_layout(&self.layout, partition, place.read_on_to(offset, earliest));
        let Some(pace) = self.cluster.pace(&self.layout, saved.as_ref()).await? else {
            return Ok(new);
        };
        let log = PartitionLog::new(self.cluster, self.layout.clone(), partition);
        Ok(new.caught_up_at(Some(pace.caught_up_at(&log, offset).await?)))
    }

    /// While `change` runs, no other process moves the group in this way. A dead-letter cursor may
    /// have no topic to take turns in, and is moved from one process.
    pub(super) async fn in_turn<T>(
        &self,
        change: impl AsyncFnOnce(&Turn) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let turn = match self.is_cursor() {
            true => Turn::alone(self.cluster),
            false => self.cursors().take_turn(&self.group).await?,
        };
        let changed = change(&turn).await;
        turn.end().await;
        changed
    }

    pub(super) fn topic(&self) -> &str {
        &self.layout.name
    }

    pub(super) fn all(&self) -> Range<u32> {
        0..self.layout.partitions()
    }

    pub(super) fn running(&self, operation: &'static str) -> Error {
        Error::group_running(self.topic(), &self.group, operation)
    }

    /// Kafka refuses an outsider for members on any topic, so this names one that they read.
    pub(super) async fn running_elsewhere(&self, operation: &'static str) -> Error {
        let look = || async {
            let description = self.cluster.describe_group(&self.group).await?;
            if description.shows_inputs() { Ok(description) } else { Err(self.rebalancing()) }
        };
        let Ok(Ok(description)) = timeout(NAMING_TIME, retry(look)).await else {
            return Error::group_running_somewhere(self.topic(), &self.group, operation);
        };
        let subscribed = description.subscribed_for(self.topic());
        match description.topics().min() {
            Some(other) if description.members_on(subscribed).next().is_none() => {
                Error::group_running(other, &self.group, operation)
            }
            _ => self.running(operation),
        }
    }

    fn rebalancing(&self) -> Error {
        Error::Unavailable { reason: format!("group {:?} is still rebalancing", self.group) }
    }
}

fn may_take_effect(error: Error) -> Error {
    match error {
        Error::Unavailable { reason } => {
            Error::Unavailable { reason: format!("{reason}; the commit may still take effect") }
        }
        error => error,
    }
}
