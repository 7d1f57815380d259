//! Requests about groups. Those of one group take turns, which makes each atomic in this process.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _, DefaultConsumerContext};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{sleep, timeout};

use super::client::Clients;
use super::cluster::{Cluster, TopicLayout};
use super::commit_watch::CommitWatches;
use super::cursors::Cursors;
use super::description::{GroupDescription, MemberDescription, describing};
use super::errors::{Action, CALL_TIME, LOOK_AGAIN, Right, retry};
use super::member::{EndConsumer, KafkaMember, MemberHandle, Suspend, Suspension};
use super::net::Lane;
use super::offsets::{NewOffset, SavedAs, SavedOffset, warn_if_late_start};
use super::reads::Reads;
use super::settings::ClientRole;
use super::survey::group_info;
use super::transaction::Transactor;
use crate::backend::CommitWithOutputs;
use crate::dead_letter::DeadLetterTarget;
use crate::lease::{JoinRequest, Source};
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::{Gap, Place};
use crate::model::position::{Bounds, MessageId, Position, SeekTarget, Starts};
use crate::model::record::Records;
use crate::model::report::GroupInfo;
use crate::wire::messages::{OffsetDeleteRequest, TopicPartitions};

/// A start waits this long to save a new group's offsets. After that its member does it.
const REGISTER_TIME: Duration = Duration::from_secs(3);

pub(super) struct Groups {
    cluster: Cluster,
    pub cursors: Cursors,
    known: RefCell<HashMap<Name, Rc<KnownGroup>>>,
    watches: CommitWatches,
}

#[derive(Default)]
struct KnownGroup {
    lock: Arc<Mutex<()>>,
    /// Its consumers in this process, on any topic.
    members: RefCell<Vec<MemberHandle>>,
    transactor: OnceCell<Transactor>,
}

impl KnownGroup {
    fn members(&self) -> Vec<MemberHandle> {
        self.members.borrow_mut().retain(|member| member.address.connected());
        self.members.borrow().clone()
    }
}

/// One group on one topic, for the length of a request.
pub(super) struct GroupAccess<'a> {
    cluster: &'a Cluster,
    /// Set if the group is a dead-letter cursor.
    cursors: Option<&'a Cursors>,
    layout: Arc<TopicLayout>,
    group: Name,
    right: Right,
    known: Rc<KnownGroup>,
    guard: Rc<OwnedMutexGuard<()>>,
}

impl Groups {
    pub fn new(cluster: Cluster, cursors: Cursors) -> Self {
        Self { cluster, cursors, known: RefCell::default(), watches: CommitWatches::default() }
    }

    /// `right` is what the request takes on the topic and on the group.
    pub async fn lock(
        &self,
        topic: &str,
        group: Name,
        right: Right,
    ) -> Result<GroupAccess<'_>, Error> {
        let known = {
            let mut known = self.known.borrow_mut();
            if known.len() == known.capacity() {
                known.retain(|_, it| Rc::strong_count(it) > 1 || !it.members().is_empty());
                // Leaves the next look as far off as this one was costly.
                let kept = known.len();
                known.reserve(kept);
            }
            known.entry(group.clone()).or_default().clone()
        };
        let guard = Rc::new(known.lock.clone().lock_owned().await);
        let layout =
            self.cluster.layout(Action::new("use", right).topic(topic).group(&group)).await?;
        let cursors = DeadLetterTarget::is_cursor(topic, &group).then_some(&self.cursors);
        Ok(GroupAccess { cluster: &self.cluster, cursors, layout, group, right, known, guard })
    }

    /// It does not take the group's turn.
    pub async fn await_commit(
        &self,
        topic: &str,
        group: &Name,
        id: MessageId,
    ) -> Result<(), Error> {
        let layout =
            self.cluster.recent_layout(Action::look_up(topic), Some(id.partition())).await?;
        layout.scope(Some(id.partition()))?;
        let (watch, mut looks) = (self.watches.watch(&layout, group), 0u32);
        loop {
            match watch.look(&self.cluster, &layout, id.partition()).await? {
                Some(committed) if committed > id.offset() => return Ok(()),
                None if looks == 0 => {
                    self.lock(topic, group.clone(), Right::Describe).await?.describe(true).await?;
                }
                _ => {}
            }
            looks = looks.saturating_add(1);
            sleep(LOOK_AGAIN.delay(looks / 8, fastrand::f64())).await;
        }
    }

    pub fn end_members(&self, topic: &str) {
        let members = self.known.borrow().values().flat_map(|it| it.members()).collect::<Vec<_>>();
        let theirs = members.iter().filter(|member| member.topic == topic);
        theirs.for_each(|member| member.address.do_send(EndConsumer(Error::unknown_topic(topic))));
    }
}

impl GroupAccess<'_> {
    pub async fn register(&self, starts: &Starts) -> Result<bool, Error> {
        let saved = self.saved_in(self.all()).await?;
        // A cursor's copy becomes a commit again, which is all that a member looks at.
        let is_missing =
            |saved: &Option<SavedOffset>| saved.is_none_or(|it| it.kind == SavedAs::Copy);
        if !saved.iter().any(is_missing) {
            return Ok(false);
        }
        let bounds = self.cluster.bounds(&self.layout, self.all()).await?;
        let missing = self.all().zip(bounds).zip(&saved).filter(|(_, saved)| is_missing(saved));
        let start = |((partition, bounds), copy): ((u32, Bounds), &Option<SavedOffset>)| {
            let chosen = || starts.in_partition(self.topic(), partition, bounds);
            Ok((partition, copy.map_or_else(chosen, |copy| Ok(copy.offset))?))
        };
        let starts = missing.map(start).collect::<Result<Vec<_>, Error>>()?;
        let is_new = saved.iter().all(Option::is_none);
        let has_begun = self.begin_at(starts.clone()).await?;
        for (partition, start) in starts {
            if has_begun && saved[partition as usize].is_none() {
                warn_if_late_start(self.topic(), &self.group, partition, start);
            }
        }
        Ok(has_begun && is_new)
    }

    pub async fn describe(&self, must_exist: bool) -> Result<GroupInfo, Error> {
        let committed = self.committed_in(self.all()).await?;
        let bounds = self.cluster.bounds(&self.layout, self.all()).await?;
        // Only `DescribeGroup` shows members.
        let description = match must_exist {
            true => self.cluster.describe_group(&self.group).await?,
            false => GroupDescription::default(),
        };
        let info = group_info(self.topic(), &self.group, &committed, &bounds, &description);
        if must_exist && info.members.is_empty() && committed.iter().all(Option::is_none) {
            return Err(self.unknown());
        }
        Ok(info)
    }

    pub async fn committed(&self, partition: u32) -> Result<u64, Error> {
        let saved = self.saved_in(self.layout.scope(Some(partition))?).await?[0];
        Ok(self.place(partition, saved).await?.offset)
    }

    /// The group comes to exist. The wait for records does not hold up its other requests.
    pub async fn poll(self, reads: &Reads, options: ReadOptions) -> Result<Records, Error> {
        let Place { offset, untold } = self.place_to_read(options.partition).await?;
        drop(self.guard);
        Ok(reads.fetch_in(self.layout, offset, options).await?.with_gap(untold))
    }

    pub async fn consume(&self, reads: &Reads, options: ReadOptions) -> Result<Records, Error> {
        let Place { offset, untold } = self.place_to_read(options.partition).await?;
        let records = reads.fetch_in(self.layout.clone(), offset, options).await?;
        let next = NewOffset::in_layout(&self.layout, options.partition, records.next_offset());
        self.write_if_idle("Consume", vec![next]).await?;
        Ok(records.with_gap(untold))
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
        if let Some(from) = from {
            let cursor = self.committed(partition).await?;
            if cursor != from {
                return Err(Error::moved(self.topic(), &self.group, partition, cursor));
            }
        }
        self.write_if_idle("Commit", self.new_offsets([(partition, offset)])).await
    }

    /// A redrive's commit. It has no member of its own, so it goes as one of the group's, if there is one.
    pub async fn commit_with_outputs(&self, request: CommitWithOutputs) -> Result<bool, Error> {
        let CommitWithOutputs { partition, fence, commit, .. } = request;
        if fence.is_raised() {
            return Ok(false);
        }
        let (member, group) = (self.known.members().pop(), self.group.clone());
        let membership = move |clients: &Clients| match member {
            Some(member) => member.client.membership(),
            None => {
                let role = ClientRole::Member {
                    group: &group,
                    name: "partix",
                    instance: None,
                    handover: Duration::ZERO,
                };
                let outsider: BaseConsumer = clients.make(role, DefaultConsumerContext)?;
                clients.detach(outsider).group_metadata().ok_or(Error::Closed)
            }
        };
        let transactor = self
            .known
            .transactor
            .get_or_init(|| Transactor::new(self.cluster.clone(), self.group.clone()));
        let offsets = self.new_offsets([(partition, commit.place.offset)]);
        transactor.commit(membership, self.layout.name.clone(), offsets, commit.outputs).await?;
        // The outputs are stored, so this may not fail the commit. The next look at the cursor copies it.
        if let Some(cursors) = self.cursors {
            let _ = cursors
                .write(&self.layout, (self.group.clone(), partition), Some(commit.place.offset))
                .await;
        }
        Ok(true)
    }

    pub async fn seek(&self, to: SeekTarget, partition: Option<u32>) -> Result<(), Error> {
        let scope = self.layout.scope(partition)?;
        self.describe(true).await?;
        // First, so that a seek that cannot be made disturbs no consumer.
        let located = self.locate(&to, scope.clone()).await?;
        if self.has_members_elsewhere().await? {
            return Err(self.running("Seek, with some of them in other processes,"));
        }
        let mut suspensions = Vec::new();
        for member in self.members_here() {
            let suspended = timeout(CALL_TIME, member.address.send(Suspend(scope.clone())));
            suspensions.push(suspended.await.map_err(|_| Error::Timeout)?);
        }
        let write = async {
            let located = match to {
                SeekTarget::Position(_) => located,
                // It depends on the commits, which stand still only now.
                SeekTarget::Previewed { .. } => self.locate(&to, scope.clone()).await?,
            };
            self.write("Seek", self.new_offsets(scope.zip(located))).await
        };
        let written = write.await;
        suspensions.into_iter().flatten().flatten().for_each(Suspension::resume);
        written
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
                let committed = self.committed_in(scope.clone()).await?;
                SeekTarget::fit(self.topic(), moves, scope, bounds.into_iter().zip(committed))
            }
        }
    }

    pub async fn delete(&self) -> Result<(), Error> {
        if !self.members_here().is_empty() {
            return Err(self.running("DeleteGroup"));
        }
        if self.committed_in(self.all()).await?.iter().all(Option::is_none) {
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

    pub async fn join(self, joining: JoinRequest) -> Result<Box<dyn Source>, Error> {
        // So the group exists from now on, and a missing right shows without a wait for the join.
        if let Ok(Err(error)) = timeout(REGISTER_TIME, self.register(&joining.starts)).await
            && !error.is_transient()
        {
            return Err(error);
        }
        let launch = KafkaMember::launch(self.cluster.clone(), self.layout, self.group, joining);
        let (handle, joined) = launch.await?;
        self.known.members.borrow_mut().push(handle);
        // A join may wait for a whole rebalance, which must not hold up the group's other requests.
        drop(self.guard);
        joined.await
    }

    /// The group gets a commit in every partition, since only that shows what it misses there.
    async fn place_to_read(&self, partition: u32) -> Result<Place, Error> {
        self.layout.scope(Some(partition))?;
        let mut saved = self.saved_in(self.all()).await?;
        if saved.contains(&None) {
            self.register(&Starts::default()).await?;
            saved = self.saved_in(self.all()).await?;
        }
        self.place(partition, saved[partition as usize]).await
    }

    /// Where the group goes on.
    async fn place(&self, partition: u32, saved: Option<SavedOffset>) -> Result<Place, Error> {
        let Some(saved) = saved else {
            return Ok(self.cluster.bounds_of(&self.layout, partition).await?.earliest.into());
        };
        let truncation = self.cluster.truncation_below(&self.layout, partition, saved).await?;
        if let Some(to) = truncation {
            let (topic, group, from) = (self.topic(), self.group.as_str(), saved.offset);
            tracing::warn!(
                topic,
                group,
                partition,
                from,
                to,
                "the log was cut short below a commit"
            );
        }
        Ok(Place { offset: truncation.unwrap_or(saved.offset), untold: saved.untold })
    }

    /// Saves a group's first offsets. It is `false` if running consumers do that for themselves.
    async fn begin_at(&self, starts: Vec<(u32, u64)>) -> Result<bool, Error> {
        match self.write_if_idle("RegisterGroup", self.new_offsets(starts)).await {
            Err(Error::GroupRunning { .. }) => Ok(false),
            written => written.map(|()| true),
        }
    }

    async fn committed_in(&self, scope: Range<u32>) -> Result<Vec<Option<u64>>, Error> {
        Ok(self.saved_in(scope).await?.iter().map(|saved| saved.map(|it| it.offset)).collect())
    }

    async fn saved_in(&self, scope: Range<u32>) -> Result<Vec<Option<SavedOffset>>, Error> {
        let mut saved = self
            .cluster
            .saved_offsets(&self.layout, &self.group, self.right, scope.clone())
            .await?;
        let Some(cursors) = self.cursors else { return Ok(saved) };
        let copies = match saved.contains(&None) {
            true => cursors.read(&self.layout).await?,
            false => HashMap::new(),
        };
        for (partition, saved) in scope.zip(&mut saved) {
            let (key, log) = ((self.group.clone(), partition), self.layout.version(partition));
            match saved {
                Some(saved) => cursors.catch_up(&self.layout, key, saved.offset).await?,
                None => {
                    *saved = copies.get(&key).map(|&offset| SavedOffset {
                        offset,
                        log,
                        untold: Gap::default(),
                        kind: SavedAs::Copy,
                    })
                }
            }
        }
        Ok(saved)
    }

    async fn write_if_idle(
        &self,
        operation: &'static str,
        offsets: Vec<NewOffset>,
    ) -> Result<(), Error> {
        // With no member here, the coordinator itself refuses if there are any elsewhere.
        let has_proxy = !self.known.members().is_empty();
        if !self.members_here().is_empty() || (has_proxy && self.has_members_elsewhere().await?) {
            return Err(self.running(operation));
        }
        self.write(operation, offsets).await
    }

    async fn write(&self, operation: &'static str, offsets: Vec<NewOffset>) -> Result<(), Error> {
        let is_saved = self.commit_anyhow(&offsets).await.map_err(|error| match error {
            Error::Unavailable { reason } => {
                Error::Unavailable { reason: format!("{reason}; the commit may still take effect") }
            }
            error => error,
        });
        if !is_saved? {
            return Err(self.running(operation));
        }
        let Some(cursors) = self.cursors else { return Ok(()) };
        for new in offsets {
            let offset = Some(new.offset).filter(|_| !new.is_deletion());
            cursors.write(&self.layout, (self.group.clone(), new.partition), offset).await?;
        }
        Ok(())
    }

    /// A group with members takes commits only from them, but from any of them for any topic.
    async fn commit_anyhow(&self, offsets: &[NewOffset]) -> Result<bool, Error> {
        let as_member = || async {
            let Some(member) = self.known.members().pop() else { return Ok(false) };
            let (topic, offsets) = (self.layout.name.clone(), offsets.to_vec());
            // This commit cannot be called off, so the group's next request waits until it has ended.
            let guard = self.guard.clone();
            let commit = actix::spawn(async move {
                let saved = member.client.commit(topic, offsets).await;
                drop(guard);
                saved
            });
            commit.await.unwrap_or(Err(Error::Closed)).map(|()| true)
        };
        Ok(retry(as_member).await?
            || self.cluster.commit_as_outsider(&self.layout.name, &self.group, offsets).await?)
    }

    /// Waits for the group to settle, since only then does it say who reads what.
    async fn has_members_elsewhere(&self) -> Result<bool, Error> {
        let settled = || async {
            let description = self.cluster.describe_group(&self.group).await?;
            let mut theirs = Vec::from_iter(description.members_on(self.topic()));
            if !description.is_stable && !theirs.is_empty() {
                let reason = format!("group {:?} is still rebalancing", self.group);
                return Err(Error::Unavailable { reason });
            }
            for ours in self.members_here() {
                let is_ours = |it: &&MemberDescription| it.is(&ours.name, ours.instance.as_deref());
                theirs.iter().position(is_ours).map(|at| theirs.swap_remove(at));
            }
            Ok(!theirs.is_empty())
        };
        retry(settled).await
    }

    fn members_here(&self) -> Vec<MemberHandle> {
        self.known.members().into_iter().filter(|member| member.topic == self.topic()).collect()
    }

    fn new_offsets(&self, offsets: impl IntoIterator<Item = (u32, u64)>) -> Vec<NewOffset> {
        let new = |(partition, offset)| NewOffset::in_layout(&self.layout, partition, offset);
        offsets.into_iter().map(new).collect()
    }

    fn topic(&self) -> &str {
        &self.layout.name
    }

    fn all(&self) -> Range<u32> {
        0..self.layout.partitions()
    }

    fn running(&self, operation: &'static str) -> Error {
        Error::group_running(self.topic(), &self.group, operation)
    }

    fn unknown(&self) -> Error {
        Error::unknown_group(self.topic(), &self.group)
    }
}
