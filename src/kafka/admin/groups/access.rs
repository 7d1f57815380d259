//! What each request about one group on one topic does.

use std::ops::Range;
use std::sync::Arc;

use tokio::time::timeout;

use super::commits::Freshness::{self, Latest, Settled};
use super::{GroupAccess, Pace};
use crate::backend::RedriveOrder;
use crate::kafka::admin::cursors::Turn;
use crate::kafka::admin::description::{GroupDescription, describing};
use crate::kafka::admin::offsets::{NewOffset, SavedAs, SavedOffset};
use crate::kafka::admin::survey::{add_restores, group_info};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::member::{Suspend, Suspension};
use crate::kafka::net::Lane;
use crate::kafka::net::errors::CALL_TIME;
use crate::kafka::order::Barrier;
use crate::kafka::read::log::PartitionLog;
use crate::kafka::read::reads::Reads;
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::position::{Bounds, PartitionMove, Position, SeekReport, SeekTarget, Starts};
use crate::model::record::Records;
use crate::model::report::GroupInfo;
use crate::wire::messages::{OffsetDeleteRequest, TopicPartitions};

/// Where a group goes on in one partition.
struct GroupReader {
    cluster: Cluster,
    layout: Arc<TopicLayout>,
    group: Name,
    place: Place,
    pace: Option<Pace>,
}

impl GroupReader {
    async fn read(self, reads: &Reads, options: ReadOptions) -> Result<Records, Error> {
        let records = reads.fetch_in(self.layout.clone(), self.place.offset, options).await?;
        if let Some((pace, removed)) = self.pace.zip(records.first_removed) {
            let log = PartitionLog::new(&self.cluster, self.layout, options.partition);
            pace.check(&log, &self.group, removed).await?;
        }
        Ok(records.with_gap(self.place.untold))
    }
}

impl GroupAccess<'_> {
    pub async fn register(&self) -> Result<bool, Error> {
        let saved = self.saved(Latest).await?;
        let has_begun = self.fill_in(&saved, &Starts::default()).await?;
        // Each dead letter registers its cursor, which a look at it keeps copied.
        if !self.is_cursor() {
            self.copy_if_behind(&saved).await?;
        }
        Ok(has_begun && saved.iter().all(Option::is_none))
    }

    pub async fn describe(&self, must_exist: bool) -> Result<GroupInfo, Error> {
        // A redrive goes on from what it is told of its cursor, which no consumer keeps copied.
        let saved = self.saved(if self.is_cursor() { Settled } else { Latest }).await?;
        if self.is_cursor() {
            let _ = self.copy_if_behind(&saved).await;
        }
        let bounds = self.cluster.bounds(&self.layout, self.all()).await?;
        // Only `DescribeGroup` shows members.
        let description = match must_exist {
            true => self.cluster.describe_group(&self.group).await?,
            false => GroupDescription::default(),
        };
        let mut info = group_info(self.topic(), &self.group, &saved, &bounds, &description);
        if must_exist && info.members.is_empty() && saved.iter().all(Option::is_none) {
            return Err(self.unknown());
        }
        // Only a transform can have state. A user who may not read the cursors sees no restores.
        if !info.members.is_empty() && saved.iter().flatten().any(|it| it.writer.is_some()) {
            let first_input = info.first_input.as_ref().unwrap_or(&info.topic);
            let notices = self.cluster.restores_of(first_input, &self.group).await;
            add_restores(&mut info, &description, &notices.unwrap_or_default());
        }
        Ok(info)
    }

    pub async fn committed(&self, partition: u32) -> Result<u64, Error> {
        self.cursor(partition, Latest).await
    }

    async fn cursor(&self, partition: u32, freshness: Freshness) -> Result<u64, Error> {
        self.layout.scope(Some(partition))?;
        match &self.saved(freshness).await?[partition as usize] {
            Some(saved) => Ok(saved.offset),
            None => self.earliest(partition).await,
        }
    }

    /// The group comes to exist. The wait for records does not hold up its other requests.
    pub async fn poll(self, reads: &Reads, options: ReadOptions) -> Result<Records, Error> {
        let saved = self.begin_to_read(options.partition, Latest).await?;
        let reader = self.reader(options.partition, saved).await?;
        drop(self.guard);
        reader.read(reads, options).await
    }

    pub async fn consume(&self, reads: &Reads, options: ReadOptions) -> Result<Records, Error> {
        let (operation, partition) = ("Consume", options.partition);
        self.check_idle(operation).await?;
        let seen = self.begin_to_read(partition, Settled).await?;
        // A turn costs writes, which a look at a quiet partition can do without.
        let end = self.cluster.bounds_of(&self.layout, partition).await?.end;
        if seen.is_some_and(|saved| saved.offset == end && saved.untold.is_empty()) {
            return match self.has_members_elsewhere().await? {
                true => Err(self.running(operation)),
                false => Ok(Records::new(Vec::new(), end)),
            };
        }
        let read = async || {
            let saved = self.saved(Settled).await?.swap_remove(partition as usize);
            let records = self.reader(partition, saved).await?.read(reads, options).await?;
            Ok((records.next_offset(), records))
        };
        self.commit_in_turn(operation, partition, read).await
    }

    /// `read` gives the offset to commit.
    async fn commit_in_turn<T>(
        &self,
        operation: &'static str,
        partition: u32,
        read: impl AsyncFnOnce() -> Result<(u64, T), Error>,
    ) -> Result<T, Error> {
        let commit = async |turn: &Turn| {
            let (offset, answer) = read().await?;
            let commit = [self.next_commit(partition, offset).await?];
            turn.check_time()?;
            let Some(committed) = self.try_commit(&commit).await? else {
                return Err(self.running_elsewhere(operation).await);
            };
            // The caller must hear of this commit. The group's next request makes up for the copy.
            let _ = self.store_copies(committed).await;
            Ok(answer)
        };
        self.in_turn(commit).await
    }

    pub async fn commit(
        &self,
        partition: u32,
        offset: u64,
        from: Option<u64>,
    ) -> Result<(), Error> {
        let bounds = self.cluster.bounds_of(&self.layout, partition).await?;
        if offset > bounds.end {
            return Err(Error::out_of_range(self.topic(), partition, offset, bounds));
        }
        let Some(from) = from else {
            return self
                .write_if_idle("Commit", vec![self.next_commit(partition, offset).await?])
                .await;
        };
        self.check_idle("Commit").await?;
        let compare = async || match self.cursor(partition, Settled).await? {
            cursor if cursor == from => Ok((offset, ())),
            cursor => Err(Error::moved(self.topic(), &self.group, partition, cursor)),
        };
        self.commit_in_turn("Commit", partition, compare).await
    }

    /// `later` keeps later publishes from counting towards the end.
    pub async fn seek(
        &self,
        to: SeekTarget,
        partition: Option<u32>,
        later: Option<Barrier>,
    ) -> Result<SeekReport, Error> {
        let scope = self.layout.scope(partition)?;
        self.describe(true).await?;
        // First, so that a seek that cannot be made disturbs no consumer.
        let located = self.locate(&to, scope.clone()).await?;
        drop(later);
        self.moves_to(scope.clone(), located.clone()).await?;
        if self.has_members_elsewhere().await? {
            return Err(self.running("Seek, with some of them in other processes,"));
        }
        let mut suspensions = Vec::new();
        for member in self.members_here() {
            let suspended = timeout(CALL_TIME, member.address.send(Suspend(scope.clone())));
            suspensions.push(suspended.await.map_err(|_| Error::Timeout)?);
        }
        // Only now do the commits stand still.
        let write = async |turn: &Turn| {
            let located = match to {
                SeekTarget::Position(_) => located,
                SeekTarget::Previewed { .. } => self.locate(&to, scope.clone()).await?,
            };
            let (moves, places): (Vec<_>, Vec<_>) =
                self.moves_to(scope, located).await?.into_iter().unzip();
            let starts = self.new_starts(moves.iter().map(|it| it.partition).zip(places)).await?;
            turn.check_time()?;
            self.write("Seek", starts).await?;
            Ok(SeekReport { partitions: moves })
        };
        let written = self.in_turn(write).await;
        suspensions.into_iter().flatten().flatten().for_each(Suspension::resume);
        written
    }

    /// What a seek to these offsets does, and the places to which it brings the group.
    async fn moves_to(
        &self,
        scope: Range<u32>,
        offsets: Vec<u64>,
    ) -> Result<Vec<(PartitionMove, Place)>, Error> {
        let (saved, bounds) = futures::try_join!(
            self.saved(Latest),
            self.cluster.bounds(&self.layout, scope.clone())
        )?;
        let moved = |((partition, offset), held): ((u32, u64), Bounds)| {
            let before =
                saved[partition as usize].as_ref().map(SavedOffset::place).unwrap_or_default();
            before.check_move(offset, self.topic(), &self.group)?;
            let moved = PartitionMove::among_held(partition, before.offset, offset, held.earliest);
            Ok((moved, before.sought_to(offset)))
        };
        scope.zip(offsets).zip(bounds).map(moved).collect()
    }

    async fn locate(&self, to: &SeekTarget, scope: Range<u32>) -> Result<Vec<u64>, Error> {
        match to {
            SeekTarget::Position(at) => self.cluster.locate(&self.layout, scope, *at).await,
            SeekTarget::Previewed { incarnation, .. }
                if *incarnation != self.layout.incarnation() =>
            {
                Err(Error::replaced_topic(self.topic()))
            }
            SeekTarget::Previewed { moves, .. } => {
                let bounds = self.cluster.bounds(&self.layout, scope.clone()).await?;
                let saved = self.saved(Latest).await?.into_iter().skip(scope.start as usize);
                let committed = saved.map(|it| it.map(|saved| saved.offset));
                SeekTarget::fit(self.topic(), moves, scope, bounds.into_iter().zip(committed))
            }
        }
    }

    pub async fn swap_order(
        &self,
        old: Option<u64>,
        new: Option<RedriveOrder>,
    ) -> Result<bool, Error> {
        self.cursors().swap_order(&self.group, old, new).await
    }

    pub async fn delete(&self) -> Result<(), Error> {
        if !self.members_here().is_empty() {
            return Err(self.running("DeleteGroup"));
        }
        if self.saved(Latest).await?.iter().all(Option::is_none) {
            return Err(self.unknown());
        }
        let earliest = self.cluster.locate(&self.layout, self.all(), Position::Earliest).await?;
        let deletions =
            self.all().zip(earliest).map(|(it, offset)| NewOffset::deletion(it, offset));
        self.write_if_idle("DeleteGroup", deletions.collect()).await?;
        // Without the right to this, the commits that mark it deleted stay. Deleting the whole
        // group would take with it its offsets in topics that this user cannot see.
        let topics = vec![TopicPartitions {
            name: self.layout.name.clone(),
            partitions: self.all().collect(),
        }];
        let (request, brokers) =
            (&OffsetDeleteRequest { group: self.group.clone(), topics }, self.cluster.brokers());
        let ask = |at| async move { brokers.ask(&at, Lane::Questions, request).await };
        let _ = brokers.at_coordinator(describing(&self.group), ask).await;
        Ok(())
    }

    /// The group gets a commit in every partition, since only that shows what it misses there.
    async fn begin_to_read(
        &self,
        partition: u32,
        freshness: Freshness,
    ) -> Result<Option<SavedOffset>, Error> {
        self.layout.scope(Some(partition))?;
        let mut saved = self.saved(freshness).await?;
        if saved.contains(&None) {
            self.fill_in(&saved, &Starts::default()).await?;
            saved = self.saved(freshness).await?;
        }
        self.copy_if_behind(&saved).await?;
        Ok(saved.swap_remove(partition as usize))
    }

    async fn reader(
        &self,
        partition: u32,
        saved: Option<SavedOffset>,
    ) -> Result<GroupReader, Error> {
        let place = match &saved {
            Some(saved) => {
                self.cluster.check_place(&self.layout, partition, saved).await?;
                saved.place()
            }
            None => self.earliest(partition).await?.into(),
        };
        Ok(GroupReader {
            cluster: self.cluster.clone(),
            layout: self.layout.clone(),
            group: self.group.clone(),
            place,
            pace: self.cluster.pace(&self.layout, saved.as_ref()).await?,
        })
    }

    async fn earliest(&self, partition: u32) -> Result<u64, Error> {
        Ok(self.cluster.bounds_of(&self.layout, partition).await?.earliest)
    }

    /// Commits a start wherever `saved` has none, and a copy again, so that other tools see it. It
    /// is `false` if there was nothing to do, or if running consumers do that for themselves.
    pub(super) async fn fill_in(
        &self,
        saved: &[Option<SavedOffset>],
        starts: &Starts,
    ) -> Result<bool, Error> {
        let is_committed =
            |it: &Option<SavedOffset>| it.as_ref().is_some_and(|it| it.kind != SavedAs::Copy);
        if saved.iter().all(is_committed) {
            return Ok(false);
        }
        let fill = async |turn: &Turn| {
            // Another process may have begun meanwhile, and have read on.
            let saved = self.saved(Latest).await?;
            let bounds = self.cluster.bounds(&self.layout, self.all()).await?;
            let (mut offsets, mut new) = (Vec::new(), Vec::new());
            for (partition, (saved, bounds)) in self.all().zip(saved.iter().zip(bounds)) {
                match saved {
                    _ if is_committed(saved) => {}
                    Some(copy) => offsets.push(NewOffset::again(&self.layout, partition, copy)),
                    None => {
                        let start = starts.in_partition(self.topic(), partition, bounds)?;
                        new.push((partition, Place::starting_at(start)));
                    }
                }
            }
            offsets.extend(self.new_starts(new).await?);
            if offsets.is_empty() {
                return Ok(false);
            }
            turn.check_time()?;
            self.write_unless_running(&offsets).await
        };
        self.in_turn(fill).await
    }

    fn unknown(&self) -> Error {
        Error::unknown_group(self.topic(), &self.group)
    }
}
