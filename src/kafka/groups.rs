//! Requests about groups. Those of one group take turns, which makes each atomic in this process.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard};
use tokio::time::{Instant, sleep, timeout};

use super::client::{CALL_TIME, ConsumerClient, Detached, code_of, drain, is_final};
use super::cluster::{Cluster, LOOK_AGAIN};
use super::description::{GroupDescription, describe_group, describe_groups};
use super::member::{EndConsumer, KafkaMember, MemberHandle, Suspend, Suspension};
use super::offsets::{self, Offsets};
use super::reads::Reads;
use crate::lease::{JoinRequest, Source};
use crate::message::read::ReadOptions;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::model::record::Records;
use crate::model::report::{CursorInfo, GroupInfo};
use crate::model::time::from_now;

/// Offsets can be read only through a client made for their group. This many idle ones are kept.
const IDLE_CLIENTS: usize = 64;

pub(super) struct Groups {
    cluster: Cluster,
    known: RefCell<HashMap<Name, Rc<KnownGroup>>>,
}

#[derive(Default)]
struct KnownGroup {
    lock: Arc<Mutex<()>>,
    client: OnceCell<Arc<Detached<Arc<ConsumerClient>>>>,
    /// Its consumers in this process, on any topic.
    members: RefCell<Vec<MemberHandle>>,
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
    topic: Name,
    group: Name,
    known: Rc<KnownGroup>,
    guard: Option<Rc<OwnedMutexGuard<()>>>,
}

impl Groups {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, known: RefCell::default() }
    }

    /// Reads the group's state without waiting for its turn.
    fn unlocked(&self, topic: Name, group: Name) -> GroupAccess<'_> {
        let mut known = self.known.borrow_mut();
        if known.len() > IDLE_CLIENTS && !known.contains_key(&group) {
            known.retain(|_, it| Rc::strong_count(it) > 1 || !it.members().is_empty());
        }
        let known = known.entry(group.clone()).or_default().clone();
        GroupAccess { cluster: &self.cluster, topic, group, known, guard: None }
    }

    pub async fn lock(&self, topic: Name, group: Name) -> GroupAccess<'_> {
        let unlocked = self.unlocked(topic, group);
        GroupAccess {
            guard: Some(Rc::new(unlocked.known.lock.clone().lock_owned().await)),
            ..unlocked
        }
    }

    /// Kafka lists groups by cluster, not by topic, so each has to be asked.
    pub async fn list(&self, topic: &Name) -> Result<Vec<String>, Error> {
        let scope = 0..self.cluster.count_partitions(topic).await?;
        let uses_topic = async |description: GroupDescription| {
            let group = self.unlocked(topic.clone(), Name::new(&description.group));
            let is_reading = description.is_stable && !description.members.is_empty();
            let is_used =
                is_reading || group.read(scope.clone()).await?.iter().any(Option::is_some);
            Ok::<_, Error>(is_used.then_some(description.group))
        };
        let all = futures::stream::iter(describe_groups(&self.cluster, topic, None).await?);
        let found: Vec<_> = all.map(uses_topic).buffer_unordered(16).try_collect().await?;
        let mut names: Vec<_> = found.into_iter().flatten().collect();
        names.sort();
        Ok(names)
    }

    pub fn end_members(&self, topic: &str) {
        let members = self.known.borrow().values().flat_map(|it| it.members()).collect::<Vec<_>>();
        let theirs = members.iter().filter(|member| member.topic == topic);
        theirs.for_each(|member| member.address.do_send(EndConsumer(Error::unknown_topic(topic))));
    }
}

impl GroupAccess<'_> {
    pub async fn register(&self) -> Result<bool, Error> {
        let scope = self.cluster.scope(&self.topic, None).await?;
        let committed = self.read(scope.clone()).await?;
        let is_new = committed.iter().all(Option::is_none);
        if committed.contains(&None) {
            let bounds = self.cluster.bounds(&self.topic, scope.clone()).await?;
            let missing =
                scope.zip(bounds).zip(committed).filter(|(_, committed)| committed.is_none());
            self.begin_at(
                missing.map(|((partition, bounds), _)| (partition, bounds.earliest)).collect(),
            )
            .await?;
        }
        Ok(is_new)
    }

    pub async fn describe(&self, must_exist: bool) -> Result<GroupInfo, Error> {
        let scope = self.cluster.scope(&self.topic, None).await?;
        let committed = self.read(scope.clone()).await?;
        let bounds = self.cluster.bounds(&self.topic, scope.clone()).await?;
        // Only `DescribeGroup` shows members, and asking for them needs every broker to be up.
        let description =
            if must_exist { self.describe_group().await? } else { GroupDescription::default() };
        if must_exist && description.members.is_empty() && committed.iter().all(Option::is_none) {
            return Err(self.unknown());
        }
        let cursor = |((partition, committed), bounds)| CursorInfo {
            owner: description.owner(partition).map(|member| member.name.clone()),
            ..CursorInfo::new(partition, committed, bounds)
        };
        Ok(GroupInfo {
            topic: self.topic.to_string(),
            group: self.group.to_string(),
            members: description.members.iter().map(|member| member.name.clone()).collect(),
            partitions: scope.zip(committed).zip(bounds).map(cursor).collect(),
        })
    }

    pub async fn committed(&self, partition: u32) -> Result<u64, Error> {
        Ok(self.place(partition).await?.0)
    }

    /// As [`Self::committed`], and the group comes to exist.
    pub async fn cursor(&self, partition: u32) -> Result<u64, Error> {
        let (offset, is_committed) = self.place(partition).await?;
        if !is_committed {
            self.begin_at(vec![(partition, offset)]).await?;
        }
        Ok(offset)
    }

    pub async fn consume(&self, reads: &Reads, options: ReadOptions) -> Result<Records, Error> {
        let (offset, _) = self.place(options.partition).await?;
        let records = reads.fetch(&self.topic, offset, options).await?;
        self.write_if_idle("Consume", vec![(options.partition, records.next_offset())], false)
            .await?;
        Ok(records)
    }

    pub async fn commit(
        &self,
        partition: u32,
        offset: u64,
        from: Option<u64>,
    ) -> Result<(), Error> {
        let bounds = self.cluster.bounds_of(&self.topic, partition).await?;
        if offset > bounds.end {
            return Err(Error::out_of_range(&self.topic, partition, offset, bounds));
        }
        if let Some(from) = from {
            let cursor = self.committed(partition).await?;
            if cursor != from {
                return Err(Error::moved(&self.topic, &self.group, partition, cursor));
            }
        }
        self.write_if_idle("Commit", vec![(partition, offset)], false).await
    }

    pub async fn seek(
        &self,
        position: Position,
        partition: Option<u32>,
        must_exist: bool,
    ) -> Result<(), Error> {
        let scope = self.cluster.scope(&self.topic, partition).await?;
        if must_exist {
            self.describe(true).await?;
        }
        let offsets = scope
            .clone()
            .zip(self.cluster.locate(&self.topic, scope.clone(), position).await?)
            .collect();
        let ours = self.members_here();
        if self.has_members_elsewhere().await? {
            return Err(self.running("Seek, with some of them in other processes,"));
        }
        let mut suspensions = Vec::new();
        for member in ours {
            let suspended = timeout(CALL_TIME, member.address.send(Suspend(scope.clone())));
            suspensions.push(suspended.await.map_err(|_| Error::Timeout)?);
        }
        let written = self.write("Seek", offsets, false).await;
        suspensions.into_iter().flatten().flatten().for_each(Suspension::resume);
        written
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let scope = self.cluster.scope(&self.topic, None).await?;
        if !self.members_here().is_empty() {
            return Err(self.running("DeleteGroup"));
        }
        if self.read(scope.clone()).await?.iter().all(Option::is_none) {
            return Err(self.unknown());
        }
        let earliest = self.cluster.locate(&self.topic, scope.clone(), Position::Earliest).await?;
        self.write_if_idle("DeleteGroup", scope.zip(earliest).collect(), true).await?;
        let topics = self.cluster.layouts().await?;
        if !self.on_client("read offsets", move |client| offsets::has_any(client, &topics)).await? {
            // Refused if it has members on another topic, and then the commits that mark it deleted stay.
            let _ = self.cluster.delete_group(&self.group).await;
        }
        Ok(())
    }

    pub async fn join(mut self, joining: JoinRequest) -> Result<Box<dyn Source>, Error> {
        self.cluster.count_partitions(&self.topic).await?;
        let (handle, joined) = KafkaMember::launch(
            self.cluster.clone(),
            self.topic.clone(),
            self.group.clone(),
            joining,
        )
        .await?;
        self.known.members.borrow_mut().push(handle);
        // A join may wait for a whole rebalance, which must not hold up the group's other requests.
        self.guard = None;
        joined.await
    }

    async fn place(&self, partition: u32) -> Result<(u64, bool), Error> {
        let scope = self.cluster.scope(&self.topic, Some(partition)).await?;
        match self.read(scope).await?.pop().flatten() {
            Some(offset) => Ok((offset, true)),
            None => Ok((self.cluster.bounds_of(&self.topic, partition).await?.earliest, false)),
        }
    }

    /// Saves a group's first offsets. Running consumers do that for themselves.
    async fn begin_at(&self, offsets: Offsets) -> Result<(), Error> {
        match self.write_if_idle("RegisterGroup", offsets, false).await {
            Err(Error::GroupRunning { .. }) => Ok(()),
            result => result,
        }
    }

    async fn read(&self, scope: Range<u32>) -> Result<Vec<Option<u64>>, Error> {
        let topic = self.topic.clone();
        self.on_client("read offsets", move |client| offsets::read(client, &topic, scope.clone()))
            .await
    }

    async fn write_if_idle(
        &self,
        operation: &'static str,
        offsets: Offsets,
        is_deletion: bool,
    ) -> Result<(), Error> {
        // With no member here, the coordinator itself refuses if there are any elsewhere.
        let has_proxy = !self.known.members().is_empty();
        if !self.members_here().is_empty() || (has_proxy && self.has_members_elsewhere().await?) {
            return Err(self.running(operation));
        }
        self.write(operation, offsets, is_deletion).await
    }

    /// A group with members takes commits only from them, but from any of them for any topic.
    async fn write(
        &self,
        operation: &'static str,
        offsets: Offsets,
        is_deletion: bool,
    ) -> Result<(), Error> {
        let deadline = from_now(CALL_TIME);
        loop {
            let (topic, offsets) = (self.topic.clone(), offsets.clone());
            let (proxy, client) = (self.known.members().pop(), self.client().await?);
            let is_outsider = proxy.is_none();
            let write = move |_: &_| match proxy {
                Some(member) => Ok(offsets::write(&member.client, &topic, &offsets, is_deletion)),
                None => Ok(offsets::write(&client, &topic, &offsets, is_deletion)),
            };
            // A commit cannot be called off, so the group's next request waits until it has ended.
            let (clients, guard) = (self.cluster.clients().clone(), self.guard.clone());
            let commit =
                actix::spawn(async move { clients.call(write).inspect(|_| drop(guard)).await });
            let unsure = || Error::Unavailable {
                reason: format!(
                    "Kafka did not confirm a commit within {CALL_TIME:?}; it may still take effect"
                ),
            };
            let Err(error) = timeout(CALL_TIME, commit)
                .await
                .map_err(|_| unsure())?
                .unwrap_or(Err(Error::Closed))?
            else {
                return Ok(());
            };
            let has_members = matches!(
                code_of(&error),
                Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress
            );
            if is_outsider && has_members {
                return Err(self.running(operation));
            }
            if is_final(code_of(&error)) || Instant::now() >= deadline {
                return Err(self.cluster.clients().explain("commit", &error));
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    /// Waits for the group to settle, since only then does it say who reads what.
    async fn has_members_elsewhere(&self) -> Result<bool, Error> {
        let deadline = from_now(CALL_TIME);
        loop {
            let description = self.describe_group().await?;
            if description.is_stable || description.members.is_empty() {
                return Ok(description.members.len() > self.members_here().len());
            }
            if Instant::now() >= deadline {
                return Err(Error::Unavailable {
                    reason: format!("group {:?} is still rebalancing", self.group),
                });
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn describe_group(&self) -> Result<GroupDescription, Error> {
        describe_group(self.cluster, &self.topic, &self.group).await
    }

    fn members_here(&self) -> Vec<MemberHandle> {
        self.known.members().into_iter().filter(|member| member.topic == self.topic).collect()
    }

    async fn client(&self) -> Result<Arc<Detached<Arc<ConsumerClient>>>, Error> {
        self.known
            .client
            .get_or_try_init(|| self.cluster.clients().reader(&self.group))
            .await
            .cloned()
    }

    async fn on_client<T: Send + 'static>(
        &self,
        action: &'static str,
        call: impl Fn(&ConsumerClient) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T, Error> {
        let client = self.client().await?;
        let call = self.cluster.clients().call(move |clients| {
            let result = call(&client);
            drain(&client);
            result.map_err(|error| clients.explain(action, &error))
        });
        call.await
    }

    fn running(&self, operation: &'static str) -> Error {
        Error::group_running(&self.topic, &self.group, operation)
    }

    fn unknown(&self) -> Error {
        Error::unknown_group(&self.topic, &self.group)
    }
}
