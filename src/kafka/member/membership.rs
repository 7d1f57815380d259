//! The steps of a member that wait for Kafka, and the membership that its consumer holds.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use actix::Addr;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};

use super::KafkaMember;
use super::lease::KafkaLease;
use super::state::{Command, LeaseCommit, OpenedLease};
use super::takeover::Writer;
use crate::actor::{Answer, Reply, ask};
use crate::kafka::admin::groups::Pace;
use crate::kafka::admin::offsets::{NewOffset, SavedAs, SavedOffset};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, LOOK_AGAIN, Right, retry};
use crate::kafka::publish::transaction::WriterId;
use crate::kafka::read::log::PartitionLog;
use crate::lease::{AtomicCommit, LeaseEntry, Source};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::position::{LogVersion, Starts};
use crate::model::time::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(20), cap: Duration::from_secs(2) };

/// One member of one group on one topic.
#[derive(Clone)]
pub(super) struct MemberContext {
    pub cluster: Cluster,
    /// As it was at the start. The member never reads another topic of this name.
    pub layout: Arc<TopicLayout>,
    pub group: Name,
    pub name: String,
    pub instance: Option<String>,
    pub starts: Starts,
    pub session: Duration,
    /// Set if it runs a transform.
    pub writer: Option<Arc<Writer>>,
    /// Whether the topic had other members at the last look, even idle ones.
    pub has_company: Arc<AtomicBool>,
    pub member: Addr<KafkaMember>,
}

/// What a commit's note says of its reader.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub log: LogVersion,
    pub pace: Option<Pace>,
}

impl MemberContext {
    pub fn topic(&self) -> &str {
        &self.layout.name
    }

    fn writer_id(&self) -> Option<WriterId> {
        self.writer.as_ref().map(|writer| writer.transactor.writer())
    }

    /// Tries `step` until it works, fails for good, or its lease is over.
    pub async fn retry_while_leased<T, F>(
        &self,
        lease: &LeaseEntry<()>,
        step: impl Fn() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut failures = 0u32;
        loop {
            match step().await {
                Err(error)
                    if error.is_transient()
                        && !lease.fence.is_raised()
                        && self.member.connected() =>
                {
                    // The first failures are most often just a rebalance.
                    if failures > 5 {
                        let (topic, group, partition) =
                            (self.topic(), &*self.group, lease.partition);
                        tracing::warn!(topic, group, partition, %error, "will try again");
                    }
                    failures = failures.saturating_add(1);
                    sleep(RETRY.delay(failures, fastrand::f64())).await;
                }
                result => return result,
            }
        }
    }

    pub async fn open(self, lease: LeaseEntry<()>) {
        let opened = self.retry_while_leased(&lease, || self.find_start(&lease)).await;
        self.member.do_send(Command::Opened(lease.partition, lease.id, opened));
    }

    async fn find_start(&self, lease: &LeaseEntry<()>) -> Result<OpenedLease, Error> {
        let (cluster, partition, layout) =
            (&self.cluster, lease.partition, self.layout_now().await?);
        let behind =
            |_| Action::read(self.topic()).unavailable("a new partition does not show yet");
        layout.scope(Some(partition)).map_err(behind)?;
        if let Some(writer) = &self.writer {
            writer.take_over(self, &layout, partition).await?;
        }
        let mut committed =
            cluster.settled_commits(&layout, &self.group, Right::Read, &[partition]).await?;
        let saved = match committed.swap_remove(partition as usize) {
            None => cluster
                .cursors(&layout)
                .of_group(&self.group)
                .await?
                .swap_remove(partition as usize),
            committed => committed,
        };
        let bounds = cluster.bounds_of(&layout, partition).await?;
        let place = match &saved {
            Some(saved) => {
                cluster.check_place(&layout, partition, saved).await?;
                match saved.kind {
                    SavedAs::PlainCommit => Place::taken_over_at(saved.offset),
                    SavedAs::NotedCommit | SavedAs::Copy => saved.place(),
                }
            }
            None => {
                Place::starting_at(self.starts.in_partition(self.topic(), partition, bounds)?)
            }
        };
        let is_in_log = place.offset <= bounds.end;
        let pace = cluster.pace(&layout, saved.as_ref()).await?;
        // With its note, the group hears of it if the log changes under this offset, and the next
        // owner knows whose transaction may be open.
        let is_noted =
            |it: SavedOffset| it.kind == SavedAs::NotedCommit && it.writer == self.writer_id();
        if is_in_log && !saved.is_some_and(is_noted) {
            self.commit(lease, Standing { log: layout.version(partition), pace }, place.clone())
                .await?;
        }
        let log = PartitionLog::new(cluster, layout.clone(), partition);
        let lease = Box::new(KafkaLease::new(self.clone(), lease.clone(), log, pace));
        Ok(OpenedLease { place, is_in_log, lease })
    }

    /// The answer is `false` if the lease is over.
    pub async fn commit(
        &self,
        lease: &LeaseEntry<()>,
        standing: Standing,
        place: Place,
    ) -> Result<bool, Error> {
        let commit = AtomicCommit {
            place,
            cursor: None,
            outputs: Vec::new(),
            may_wait: true,
            is_alone: false,
        };
        self.commit_with(lease, standing, commit).await
    }

    pub fn commit_with(
        &self,
        lease: &LeaseEntry<()>,
        standing: Standing,
        commit: AtomicCommit,
    ) -> Answer<bool> {
        let AtomicCommit { place, cursor, outputs, may_wait, is_alone } = commit;
        let offset = NewOffset::new(&self.layout.cluster_id, standing.log, lease.partition, place)
            .caught_up_at(standing.pace.map(|pace| pace.caught_up))
            .written_by(self.writer_id());
        ask(&self.member, |reply| {
            Command::Commit(LeaseCommit {
                lease: lease.id,
                offset,
                cursor,
                outputs,
                can_be_split: !may_wait,
                is_alone,
                reply,
            })
        })
    }

    /// Gives its partition count, or ends the consumer if the topic is gone or forbidden.
    pub async fn check_topic(self) -> Option<u32> {
        match self.layout_now().await {
            Ok(layout) => return Some(layout.partitions()),
            Err(error) if error.is_transient() => {}
            Err(error) => self.member.do_send(Command::End(error)),
        }
        None
    }

    pub async fn layout_now(&self) -> Result<Arc<TopicLayout>, Error> {
        let incarnation = Some(self.layout.incarnation());
        retry(|| self.cluster.look_up(Action::read(self.topic()), incarnation)).await
    }

    /// Whether `held` is this member's whole share. Another may just have left, and Kafka tells the
    /// rest of that only at their next heartbeat.
    async fn is_settled_with(&self, held: &[u32], partitions: u32) -> Result<bool, Error> {
        let (topic, description) = (self.topic(), self.cluster.describe_group(&self.group).await?);
        let is_ours =
            |share: &[u32]| share.len() == held.len() && held.iter().all(|it| share.contains(it));
        Ok(description.is_stable
            && !description.owners(topic, partitions).contains(&None)
            && description.members_on(topic).any(|it| {
                it.is(&self.name, self.instance.as_deref()) && is_ours(it.share_of(topic))
            }))
    }
}

pub(super) struct KafkaMembership(pub MemberContext);

impl Source for KafkaMembership {
    fn caught_up(&self, ends: Vec<u64>) -> LocalBoxFuture<'static, Result<Vec<u32>, Error>> {
        let (context, partitions, mut looks) = (self.0.clone(), ends.len() as u32, 0u32);
        Box::pin(async move {
            loop {
                let held = ask(&context.member, |reply| Command::AwaitCommits(ends.clone(), reply));
                let held = held.await?;
                let has_all = held.iter().filter(|&&it| it < partitions).count() == ends.len();
                if has_all || context.is_settled_with(&held, partitions).await? {
                    return Ok(held);
                }
                looks = looks.saturating_add(1);
                sleep(LOOK_AGAIN.delay(looks.min(3), fastrand::f64())).await;
            }
        })
    }

    fn leave(&self, deadline: Instant) -> LocalBoxFuture<'static, ()> {
        ask(&self.0.member, |reply| Command::Leave(deadline, reply)).map(drop).boxed_local()
    }
}

impl Drop for KafkaMembership {
    fn drop(&mut self) {
        self.0.member.do_send(Command::Leave(Instant::now(), Reply::Unheard(None)));
    }
}
