//! What a member actor hands a consumer: its membership, and a lease for each partition.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix::Addr;
use futures::FutureExt;
use futures::future::{BoxFuture, LocalBoxFuture};
use tokio::time::{Instant, sleep};

use super::commits::CommitLease;
use super::poller::GroupClient;
use super::{AwaitCommits, EndConsumer, KafkaMember, Leave, Opened, Release};
use crate::actor::{Reply, ask};
use crate::kafka::cluster::{Cluster, LOOK_AGAIN};
use crate::kafka::description::describe_group;
use crate::kafka::fetch::{FetchClient, FetchError, PartitionFetcher};
use crate::kafka::offsets;
use crate::lease::{Fence, Fetched, Lease, LeaseError, LeaseId, Source};
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::position::Bounds;
use crate::model::time::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(20), cap: Duration::from_secs(2) };

/// One member of one group on one topic, and its clients.
#[derive(Clone)]
pub(super) struct MemberContext {
    pub cluster: Cluster,
    pub topic: Name,
    pub group: Name,
    pub name: String,
    pub client: Arc<GroupClient>,
    pub fetch_client: FetchClient,
    pub member: Addr<KafkaMember>,
}

impl MemberContext {
    /// Tries `step` until it works, fails for good, or its lease is over.
    async fn retry_while_leased<T, F>(
        &self,
        partition: u32,
        fence: &Fence,
        step: impl Fn() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut failures = 0u32;
        loop {
            match step().await {
                Err(error)
                    if error.is_transient() && !fence.is_raised() && self.member.connected() =>
                {
                    // The first failure is most often just a rebalance.
                    if failures > 0 {
                        let (topic, group) = (self.topic.as_str(), self.group.as_str());
                        tracing::warn!(topic, group, partition, %error, "will try again");
                    }
                    failures = failures.saturating_add(1);
                    sleep(RETRY.delay(failures, fastrand::f64())).await;
                }
                result => return result,
            }
        }
    }

    /// Finds where a new lease starts, and opens its fetcher there.
    pub async fn open(self, partition: u32, lease: LeaseId, fence: Fence) {
        let open = || async {
            let (client, topic) = (self.client.clone(), self.topic.clone());
            let committed = self.cluster.clients().call(move |clients| {
                let found = offsets::read(&client, &topic, partition..partition + 1);
                found.map_err(|error| clients.explain("read offsets", &error))
            });
            let position = match committed.await?.pop().flatten() {
                Some(committed) => committed,
                None => {
                    // Saved, so that the group exists and hears of it if these records are evicted.
                    let earliest = self.cluster.bounds_of(&self.topic, partition).await?.earliest;
                    self.commit(partition, lease, earliest).await?;
                    earliest
                }
            };
            self.fetcher(partition, position).await
        };
        self.member.do_send(Opened(
            partition,
            lease,
            self.retry_while_leased(partition, &fence, open).await,
        ));
    }

    async fn fetcher(&self, partition: u32, offset: u64) -> Result<PartitionFetcher, Error> {
        let closing =
            || Error::Busy { what: "readers of this partition that are still closing", limit: 1 };
        self.fetch_client.reserve(&self.topic, partition).ok_or_else(closing)?.open(offset).await
    }

    async fn commit(&self, partition: u32, lease: LeaseId, offset: u64) -> Result<bool, Error> {
        let answer = ask(&self.member, |reply| CommitLease { partition, lease, offset, reply });
        answer.await
    }

    pub async fn check_topic(self) {
        if let Err(error @ Error::UnknownTopic { .. }) =
            self.cluster.count_partitions(&self.topic).await
        {
            self.member.do_send(EndConsumer(error));
        }
    }

    pub fn lease(
        &self,
        partition: u32,
        id: LeaseId,
        fence: Fence,
        fetcher: PartitionFetcher,
    ) -> Box<dyn Lease> {
        let (context, reading) = (self.clone(), FetchState::Open(fetcher.into()));
        Box::new(KafkaLease { context, partition, id, fence, reading, committing: None })
    }

    /// Whether `held` is this member's whole share. Another may just have left, and Kafka tells the
    /// rest of that only at their next heartbeat.
    async fn is_settled_with(&self, held: &[u32], partitions: usize) -> bool {
        let Ok(description) = describe_group(&self.cluster, &self.topic, &self.group).await else {
            return true;
        };
        let is_ours =
            |share: &[u32]| share.len() == held.len() && held.iter().all(|it| share.contains(it));
        description.is_stable
            && (0..partitions as u32).all(|partition| description.owner(partition).is_some())
            && description
                .members
                .iter()
                .any(|member| member.name == self.name && is_ours(&member.partitions))
    }
}

pub(super) struct KafkaMembership(pub MemberContext);

impl Source for KafkaMembership {
    fn caught_up(&self, ends: Vec<u64>) -> LocalBoxFuture<'static, Result<(), Error>> {
        let context = self.0.clone();
        Box::pin(async move {
            loop {
                let held = ask(&context.member, |reply| AwaitCommits(ends.clone(), reply));
                let held = held.await?;
                if held.len() >= ends.len() || context.is_settled_with(&held, ends.len()).await {
                    return Ok(());
                }
                sleep(LOOK_AGAIN).await;
            }
        })
    }

    fn leave(&self, deadline: Instant) -> LocalBoxFuture<'static, ()> {
        let answer = ask(&self.0.member, |reply| Leave(deadline, reply));
        answer.map(drop).boxed_local()
    }
}

impl Drop for KafkaMembership {
    fn drop(&mut self) {
        self.0.member.do_send(Leave(Instant::now(), Reply::Unheard(None)));
    }
}

enum FetchState {
    Open(Box<PartitionFetcher>),
    /// A new fetcher, or else the bounds that the offset lies outside.
    Opening(BoxFuture<'static, Result<Result<PartitionFetcher, Bounds>, Error>>),
    Closed,
}

struct KafkaLease {
    context: MemberContext,
    partition: u32,
    id: LeaseId,
    fence: Fence,
    reading: FetchState,
    committing: Option<BoxFuture<'static, Result<bool, Error>>>,
}

impl KafkaLease {
    fn reopen(&self, offset: u64) -> FetchState {
        let (context, partition, fence) =
            (self.context.clone(), self.partition, self.fence.clone());
        FetchState::Opening(Box::pin(async move {
            let reopen = || async {
                sleep(LOOK_AGAIN).await;
                context.cluster.count_partitions(&context.topic).await?;
                let bounds = context.cluster.bounds_of(&context.topic, partition).await?;
                Ok(if bounds.admits(offset) {
                    Ok(context.fetcher(partition, offset).await?)
                } else {
                    Err(bounds)
                })
            };
            context.retry_while_leased(partition, &fence, reopen).await
        }))
    }

    /// An error that is left after the retries is the consumer's end, unless the lease was over.
    fn lease_error(&self, error: Error) -> LeaseError {
        if self.fence.is_raised() {
            return LeaseError::Fenced;
        }
        self.context.member.do_send(EndConsumer(error.clone()));
        LeaseError::Broken(error)
    }
}

impl Lease for KafkaLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        offset: u64,
        size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        loop {
            self.reading = match &mut self.reading {
                FetchState::Open(fetcher) => match ready!(fetcher.poll_read(cx, size)) {
                    Ok(runs) => {
                        return Poll::Ready(Ok(Fetched::Records { runs, next: fetcher.next() }));
                    }
                    Err(FetchError::Fatal(error)) => {
                        return Poll::Ready(Err(self.lease_error(error)));
                    }
                    Err(FetchError::PositionLost) => FetchState::Closed,
                },
                FetchState::Closed => self.reopen(offset),
                FetchState::Opening(opening) => {
                    let opened = ready!(opening.poll_unpin(cx));
                    self.reading = FetchState::Closed;
                    match opened.map_err(|error| self.lease_error(error))? {
                        Ok(fetcher) => FetchState::Open(fetcher.into()),
                        Err(bounds) => return Poll::Ready(Ok(Fetched::OutOfRange(bounds))),
                    }
                }
            };
        }
    }

    fn poll_commit(&mut self, cx: &mut Context, offset: u64) -> Poll<Result<(), LeaseError>> {
        let commit = || {
            let (context, partition, id, fence) =
                (self.context.clone(), self.partition, self.id, self.fence.clone());
            async move {
                context
                    .retry_while_leased(partition, &fence, || context.commit(partition, id, offset))
                    .await
            }
            .boxed()
        };
        let saved = ready!(self.committing.get_or_insert_with(commit).poll_unpin(cx));
        self.committing = None;
        Poll::Ready(if saved.map_err(|error| self.lease_error(error))? {
            Ok(())
        } else {
            Err(LeaseError::Fenced)
        })
    }
}

impl Drop for KafkaLease {
    fn drop(&mut self) {
        self.context.member.do_send(Release(self.partition, self.id));
    }
}
