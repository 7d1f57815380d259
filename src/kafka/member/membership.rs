//! The steps of a member that wait for Kafka, and the membership that its consumer holds.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use actix::Addr;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, OptionFuture};
use tokio::time::{Instant, sleep};

use super::KafkaMember;
use super::company::Admission;
use super::lease::{InputLease, KafkaLease};
use super::state::{Command, LeaseCommit, OpenedLease};
use super::takeover::Writer;
use crate::actor::{Answer, Reply, ask};
use crate::kafka::admin::groups::Pace;
use crate::kafka::admin::offsets::{NewOffset, SavedAs, SavedOffset};
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, LOOK_AGAIN, Right, retry};
use crate::kafka::publish::transaction::WriterId;
use crate::kafka::read::log::PartitionLog;
use crate::lease::{
    AtomicCommit, FIRST_INPUT, Input, LeaseEntry, PerInput, Source, check_equal_counts,
};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::position::{LogVersion, Starts};
use crate::model::time::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(20), cap: Duration::from_secs(2) };

/// One member of one group.
#[derive(Clone)]
pub(super) struct MemberContext {
    pub cluster: Cluster,
    /// It subscribes to the first alone, and reads the same partitions of the others.
    pub inputs: Arc<[MemberInput]>,
    pub group: Name,
    pub name: String,
    pub instance: Option<String>,
    pub session: Duration,
    /// Set if it runs a transform.
    pub writer: Option<Arc<Writer>>,
    /// Whether the topic had other members at the last look, even idle ones.
    pub has_company: Arc<AtomicBool>,
    pub member: Addr<KafkaMember>,
}

pub(super) struct MemberInput {
    /// As it was at the start. The member never reads another topic of this name.
    pub layout: Arc<TopicLayout>,
    pub starts: Starts,
}

/// Where a lease begins in one input.
struct Start {
    place: Place,
    standing: Standing,
    /// `false` if the place lies past the end.
    is_in_log: bool,
    /// Whether the commit has the note that this member would give it.
    is_noted: bool,
}

/// What a commit's note says of its reader.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub log: LogVersion,
    pub pace: Option<Pace>,
}

impl MemberContext {
    /// Its first input.
    pub fn topic(&self) -> &Name {
        &self.inputs[FIRST_INPUT].layout.name
    }

    /// What the commits in `input` say of it.
    fn read_beside(&self, input: Input) -> Option<Name> {
        (input != FIRST_INPUT).then(|| self.topic().clone())
    }

    pub fn writer_id(&self) -> Option<WriterId> {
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
                            (self.topic().as_str(), &*self.group, lease.partition);
                        tracing::warn!(topic, group, partition, %error, "will try again");
                    }
                    failures = failures.saturating_add(1);
                    sleep(RETRY.delay(failures, fastrand::f64())).await;
                }
                result => return result,
            }
        }
    }

    pub async fn open(self, lease: LeaseEntry<()>, admission: Option<Admission>) {
        // One that is refused has ended the consumer.
        if let Some(Err(_)) = OptionFuture::from(admission).await {
            return;
        }
        let opened = self.retry_while_leased(&lease, || self.try_open(&lease)).await;
        self.member.do_send(Command::Opened(lease.partition, lease.id, opened));
    }

    async fn try_open(&self, lease: &LeaseEntry<()>) -> Result<OpenedLease, Error> {
        let (partition, layouts) = (lease.partition, self.layouts_now().await?);
        let behind =
            |_| Action::read(self.topic()).unavailable("a new partition does not show yet");
        layouts[FIRST_INPUT].scope(Some(partition)).map_err(behind)?;
        if let Some(writer) = &self.writer {
            writer.take_over(self, &layouts[FIRST_INPUT], partition).await?;
        }
        let mut starts = Vec::new();
        for (input, layout) in layouts.iter().enumerate() {
            starts.push(self.find_start(input, layout, partition).await?);
        }
        let places = PerInput::from_iter(starts.iter().map(|start| start.place.clone()));
        // With its note, the group hears of it if the log changes under this offset, and the next
        // owner knows whose transaction may be open.
        if starts.iter().all(|it| it.is_in_log) && !starts.iter().all(|it| it.is_noted) {
            let standings = PerInput::from_iter(starts.iter().map(|start| start.standing));
            self.commit(lease, &standings, places.clone()).await?;
        }
        let read = |(layout, start): (_, &Start)| {
            InputLease::new(
                PartitionLog::new(&self.cluster, layout, partition),
                start.standing.pace,
            )
        };
        let inputs = layouts.into_iter().zip(&starts).map(read).collect();
        Ok(OpenedLease {
            places,
            committed: starts.iter().map(|it| it.is_in_log.then_some(it.place.offset)).collect(),
            lease: Box::new(KafkaLease::new(self.clone(), lease.clone(), inputs)),
        })
    }

    async fn find_start(
        &self,
        input: Input,
        layout: &Arc<TopicLayout>,
        partition: u32,
    ) -> Result<Start, Error> {
        let Self { cluster, group, .. } = self;
        let mut committed =
            cluster.settled_commits(layout, group, Right::Read, &[partition]).await?;
        let saved = match committed.swap_remove(partition as usize) {
            None => cluster.cursors(layout).of_group(group).await?.swap_remove(partition as usize),
            committed => committed,
        };
        let bounds = cluster.bounds_of(layout, partition).await?;
        let place = match &saved {
            Some(saved) => {
                cluster.check_place(layout, partition, saved).await?;
                match saved.kind {
                    SavedAs::PlainCommit => Place::taken_over_at(saved.offset),
                    SavedAs::NotedCommit | SavedAs::Copy => saved.place(),
                }
            }
            None => Place::starting_at(self.inputs[input].starts.in_partition(
                &layout.name,
                partition,
                bounds,
            )?),
        };
        let is_noted = |it: &SavedOffset| {
            it.kind == SavedAs::NotedCommit
                && it.writer == self.writer_id()
                && it.first_input == self.read_beside(input)
        };
        Ok(Start {
            is_in_log: place.offset <= bounds.end,
            is_noted: saved.as_ref().is_some_and(is_noted),
            standing: Standing {
                log: layout.version(partition),
                pace: cluster.pace(layout, saved.as_ref()).await?,
            },
            place,
        })
    }

    /// The answer is `false` if the lease is over.
    pub fn commit(
        &self,
        lease: &LeaseEntry<()>,
        standings: &[Standing],
        places: PerInput<Place>,
    ) -> Answer<bool> {
        let commit = AtomicCommit {
            places,
            cursor: None,
            outputs: Vec::new(),
            may_wait: true,
            is_alone: false,
        };
        self.commit_with(lease, standings, commit)
    }

    pub fn commit_with(
        &self,
        lease: &LeaseEntry<()>,
        standings: &[Standing],
        commit: AtomicCommit,
    ) -> Answer<bool> {
        let AtomicCommit { places, cursor, outputs, may_wait, is_alone } = commit;
        let offset = |(input, place): (Input, Place)| {
            let (Standing { log, pace }, layout) = (standings[input], &self.inputs[input].layout);
            let place = Place { first_input: self.read_beside(input), ..place };
            NewOffset::new(&layout.cluster_id, log, lease.partition, place)
                .caught_up_at(pace.map(|pace| pace.caught_up))
                .written_by(self.writer_id())
        };
        ask(&self.member, |reply| {
            Command::Commit(LeaseCommit {
                lease: lease.id,
                partition: lease.partition,
                offsets: places.into_iter().enumerate().map(offset).collect(),
                cursor,
                outputs,
                can_be_split: !may_wait,
                is_alone,
                reply,
            })
        })
    }

    /// Gives their partition count, or ends the consumer if an input is gone, forbidden or has another.
    pub async fn check_topic(self) -> Option<u32> {
        match self.layouts_now().await {
            Ok(layouts) => return Some(layouts[FIRST_INPUT].partitions()),
            Err(error) if error.is_transient() => {}
            Err(error) => self.member.do_send(Command::End(error)),
        }
        None
    }

    pub async fn layouts_now(&self) -> Result<Vec<Arc<TopicLayout>>, Error> {
        let mut layouts = Vec::new();
        for MemberInput { layout, .. } in &*self.inputs {
            let look_up =
                || self.cluster.look_up(Action::read(&layout.name), Some(layout.incarnation()));
            layouts.push(retry(look_up).await?);
        }
        check_equal_counts(layouts.iter().map(|it| (&it.name, it.partitions())))?;
        Ok(layouts)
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
    fn caught_up(&self, ends: Vec<Vec<u64>>) -> LocalBoxFuture<'static, Result<Vec<u32>, Error>> {
        let (context, partitions, mut looks) =
            (self.0.clone(), ends.first().map_or(0, Vec::len) as u32, 0u32);
        Box::pin(async move {
            loop {
                let held = ask(&context.member, |reply| Command::AwaitCommits(ends.clone(), reply));
                let held = held.await?;
                let has_all =
                    held.iter().filter(|&&it| it < partitions).count() == partitions as usize;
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
