//! The Apache Kafka back end.
//!
//! ```text
//! Kafka ──▶ publisher task ──▶ librdkafka's producer
//!   ├─────▶ a member actor for each consumer ──▶ librdkafka's group member
//!   └─────▶ a task for each other request, and for each lease's fetch ──▶ net: our own connections
//! ```
//!
//! librdkafka runs the two protocols that keep state: idempotent publishing, and group membership.
//! Everything else is one request and its answer.
//!
//! | Room | Holds |
//! |---|---|
//! | [`net`] | connections, logins, settings, error codes, and making librdkafka's clients |
//! | [`admin`] | topics, groups and commits |
//! | [`read`] | fetching, and waiting for records |
//! | [`publish`] | publishes and transactions |
//! | [`member`] | a consumer's place in its group, and its leases |

mod admin;
mod cluster;
mod member;
mod net;
mod order;
mod publish;
mod read;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, OptionFuture};
use tokio::time::{Instant, timeout_at};

use self::admin::cursors::holds_copies;
use self::admin::groups::{GroupAccess, Groups};
use self::admin::survey;
pub(crate) use self::cluster::Cluster;
use self::net::errors::{Action, Right};
pub(crate) use self::net::settings::KafkaSettings;
use self::net::settings::TOPIC_CHECK_INTERVAL;
use self::order::{Barriers, Earlier};
use self::publish::Publisher;
use self::read::reads::Reads;
use crate::actor::Reply;
use crate::backend::{
    Backend, Capabilities, GroupRequest, Leftovers, MemoryUse, Request, TopicRequest,
};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::KeyLedger;
use crate::model::limits::check_kafka_name;
use crate::model::position::{Position, SeekTarget};
use crate::model::time::from_now;

/// The most requests that may be under way, publishes apart.
const MOST_REQUESTS: usize = 10_000;

pub(crate) struct Kafka {
    /// `None` once it is closed.
    shared: Option<Rc<KafkaShared>>,
    key_ledger: Arc<KeyLedger>,
}

struct KafkaShared {
    cluster: Cluster,
    publisher: Publisher,
    reads: Reads,
    groups: Groups,
    barriers: Barriers,
    requests: Cell<usize>,
}

impl Kafka {
    pub fn new(cluster: Cluster) -> Self {
        let publisher = Publisher::start(cluster.clone());
        let key_ledger = cluster.key_ledger().clone();
        let shared = Some(Rc::new(KafkaShared {
            publisher,
            reads: Reads::new(cluster.clone()),
            groups: Groups::new(cluster.clone()),
            barriers: Barriers::default(),
            requests: Cell::new(0),
            cluster,
        }));
        Self { shared, key_ledger }
    }
}

/// A request under way, which counts against the limit until it is dropped.
struct RequestPermit(Rc<KafkaShared>);

impl RequestPermit {
    async fn run<T>(self, work: impl AsyncFnOnce(&KafkaShared) -> T) -> T {
        work(&self.0).await
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.0.requests.update(|count| count - 1);
    }
}

impl KafkaShared {
    fn admit(self: &Rc<Self>) -> Result<RequestPermit, Error> {
        if self.requests.get() >= MOST_REQUESTS {
            return Err(Error::Busy { what: "requests to Kafka under way", limit: MOST_REQUESTS });
        }
        self.requests.update(|count| count + 1);
        Ok(RequestPermit(self.clone()))
    }

    /// Tasks start in the order they are spawned, which keeps the requests of a group in order.
    fn answer<T: Send + 'static>(
        self: &Rc<Self>,
        reply: Reply<T>,
        work: impl AsyncFnOnce(&Self) -> Result<T, Error> + 'static,
    ) {
        match self.admit() {
            Ok(admitted) => reply.later(admitted.run(work)),
            Err(error) => reply.fail(error),
        }
    }

    /// As [`Self::answer`], for a read that may wait long: it ends when its caller goes away.
    fn read<T: Send + 'static>(
        self: &Rc<Self>,
        reply: Reply<T>,
        work: impl AsyncFnOnce(&Self) -> Result<T, Error> + 'static,
    ) {
        match self.admit() {
            Ok(admitted) => reply.when(admitted.run(work)),
            Err(error) => reply.fail(error),
        }
    }

    /// The changes of the topic that are under way, and the publishes to it.
    fn earlier(&self, topic: &Name) -> Earlier {
        self.barriers.earlier(topic).and(self.publisher.flush_topic(topic))
    }

    /// As [`Self::answer`], after all that was sent about `topic` and before all that will be.
    fn change<T: Send + 'static>(
        self: &Rc<Self>,
        topic: &Name,
        reply: Reply<T>,
        work: impl AsyncFnOnce(&Self) -> Result<T, Error> + 'static,
    ) {
        let (earlier, later) = (self.earlier(topic), self.barriers.raise(topic));
        self.answer(reply, async move |it| {
            let _later = later;
            earlier.over().await?;
            work(it).await
        });
    }

    /// As [`Self::answer`], after all that was sent about `topic`.
    fn look<T: Send + 'static>(
        self: &Rc<Self>,
        topic: Name,
        reply: Reply<T>,
        work: impl AsyncFnOnce(&Cluster, &Name) -> Result<T, Error> + 'static,
    ) {
        let earlier = self.earlier(&topic);
        self.answer(reply, async move |it| {
            earlier.over().await?;
            work(&it.cluster, &topic).await
        });
    }

    fn on_topic(self: &Rc<Self>, topic: Name, request: TopicRequest) {
        match request {
            TopicRequest::Append(batch, reply) => {
                let earlier = self.barriers.earlier(&topic);
                self.publisher.send(topic, earlier, batch, reply);
            }
            TopicRequest::AppendEach(all) => {
                all.into_iter().for_each(|it| self.on_topic(topic.clone(), it.into_append()));
            }
            TopicRequest::Flush(reply) => {
                self.on_topic(topic, TopicRequest::Locate(Position::Latest, None, reply));
            }
            TopicRequest::Fetch(offset, options, reply) => {
                // A reader that follows the log comes to every record anyway.
                let earlier =
                    options.log.map_or_else(|| self.earlier(&topic), |_| Earlier::default());
                self.read(reply, async move |it| {
                    earlier.over().await?;
                    it.reads.fetch(&topic, offset, options).await
                });
            }
            TopicRequest::Locate(position, partition, reply) => {
                // The end must count earlier publishes, for however long they take.
                let (changed, flushed) = (self.barriers.earlier(&topic), self.publisher.flush());
                self.answer(reply, async move |it| {
                    changed.over().await?;
                    flushed.await;
                    let layout = it.cluster.layout(Action::look_up(&topic)).await?;
                    it.cluster.locate(&layout, layout.scope(partition)?, position).await
                });
            }
            TopicRequest::Unpin(_, reply) => reply.send(Ok(())),
            TopicRequest::Describe(reply) | TopicRequest::Pin(_, reply) => {
                self.look(topic, reply, async |cluster, topic| cluster.describe(topic).await);
            }
            TopicRequest::Measure(reply) => {
                self.look(topic, reply, async |cluster, topic| cluster.measure(topic).await);
            }
            TopicRequest::KeepLetters(reply) => {
                self.look(topic, reply, async |cluster, topic| cluster.keep_letters(topic).await);
            }
            TopicRequest::ListGroups(reply) => {
                self.look(topic, reply, async |cluster, topic| {
                    survey::list_groups(cluster, topic).await
                });
            }
            TopicRequest::DeleteGroup(group, reply) => {
                self.in_group(topic, group, Right::Read, reply, async |it| it.delete().await);
            }
            TopicRequest::Client(request) => {
                request
                    .fail(Error::invalid("back end", "only an embedded one serves Kafka clients"));
            }
            TopicRequest::Group(group, request) => self.on_group(topic, group, request),
        }
    }

    fn in_group<T: Send + 'static>(
        self: &Rc<Self>,
        topic: Name,
        group: Name,
        right: Right,
        reply: Reply<T>,
        work: impl AsyncFnOnce(GroupAccess) -> Result<T, Error> + 'static,
    ) {
        let earlier = self.earlier(&topic);
        self.answer(reply, async move |it| {
            work(it.groups.lock(&topic, group, right, earlier).await?).await
        });
    }

    fn on_group(self: &Rc<Self>, topic: Name, group: Name, request: GroupRequest) {
        use Right::{Describe, Read};
        match request {
            GroupRequest::Register { reply, .. } => {
                self.in_group(topic, group, Read, reply, async |it| it.register().await);
            }
            GroupRequest::Describe { must_exist, reply } => {
                self.in_group(topic, group, Describe, reply, async move |it| {
                    it.describe(must_exist).await
                });
            }
            GroupRequest::Consume(options, reply) => {
                let earlier = self.earlier(&topic);
                self.answer(reply, async move |it| {
                    let access = it.groups.lock(&topic, group, Read, earlier).await?;
                    access.consume(&it.reads, options).await
                });
            }
            GroupRequest::Poll(options, reply) => {
                let earlier = self.earlier(&topic);
                self.read(reply, async move |it| {
                    it.groups
                        .lock(&topic, group, Read, earlier)
                        .await?
                        .poll(&it.reads, options)
                        .await
                });
            }
            GroupRequest::Commit { partition, offset, from, reply } => {
                self.in_group(topic, group, Read, reply, async move |it| {
                    it.commit(partition, offset, from).await
                });
            }
            GroupRequest::AwaitCommit(id, reply) => {
                self.read(reply, async move |it| it.groups.await_commit(&topic, &group, id).await)
            }
            GroupRequest::FindOrder(reply) => self.read(reply, async move |it| {
                let layout = it.cluster.recent_layout(Action::look_up(&topic), None).await?;
                it.cluster.cursors(&layout).order(&group, std::time::Instant::now()).await
            }),
            GroupRequest::SwapOrder { old, new, reply } => {
                self.in_group(topic, group, Describe, reply, async move |it| {
                    it.swap_order(old, new).await
                });
            }
            GroupRequest::Committed(partition, reply) => {
                self.in_group(topic, group, Describe, reply, async move |it| {
                    it.committed(partition).await
                });
            }
            GroupRequest::Seek { to, partition, reply } => {
                let earlier = self.earlier(&topic);
                let is_to_end = matches!(to, SeekTarget::Position(Position::Latest));
                let later = is_to_end.then(|| self.barriers.raise(&topic));
                self.answer(reply, async move |it| {
                    it.groups
                        .lock(&topic, group, Read, earlier)
                        .await?
                        .seek(to, partition, later)
                        .await
                });
            }
            GroupRequest::Join(joining, reply) => {
                self.in_group(topic, group, Read, reply, async |it| it.join(joining).await);
            }
            GroupRequest::CheckJoin(joining, reply) => {
                self.in_group(topic, group, Read, reply, async move |it| {
                    it.check_join(&joining).await.map(drop)
                });
            }
        }
    }
}

impl Backend for Kafka {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_durable: true,
            is_remote: true,
            forgets_offsets: true,
            new_partitions_check: Some(TOPIC_CHECK_INTERVAL),
            check_topic_name: check_kafka_name,
        }
    }

    fn submit(&mut self, request: Request) {
        let Some(shared) = &self.shared else { return request.fail(Error::Closed) };
        match request {
            Request::Topic(topic, request) => shared.on_topic(topic, request),
            Request::CreateTopic(spec, reply) => {
                shared.change(&spec.topic.clone(), reply, async move |it| {
                    it.cluster.create(spec).await
                })
            }
            Request::ListTopics(reply) => shared.answer(reply, async |it| {
                let names = it.cluster.layouts().await?.into_iter().map(|it| it.name.to_string());
                Ok(names.filter(|name| !holds_copies(name)).collect())
            }),
            Request::CommitWithOutputs(_, reply) => {
                reply.fail(Error::invalid(
                    "commit",
                    "on Kafka only a member of the group can make one",
                ));
            }
            Request::Survey(reply) => {
                shared.read(reply, async |it| survey::survey(&it.cluster).await)
            }
            Request::DeleteTopic(topic, reply) => {
                shared.change(&topic.clone(), reply, async move |it| {
                    it.cluster.delete(&topic).await?;
                    it.reads.forget(&topic);
                    it.groups.end_members(&topic);
                    it.cluster.delete_copies_of(&topic).await;
                    Ok(())
                })
            }
        }
    }

    fn flush(&self) -> LocalBoxFuture<'static, ()> {
        let flushed = self.shared.as_ref().map(|shared| shared.publisher.flush());
        OptionFuture::from(flushed).map(drop).boxed_local()
    }

    fn memory(&self) -> Option<MemoryUse> {
        None
    }

    fn key_ledger(&self) -> Arc<KeyLedger> {
        self.key_ledger.clone()
    }

    /// Nothing that was stored is lost with the process, so there is no backlog to report.
    fn close(&mut self, deadline: Instant) -> LocalBoxFuture<'static, Leftovers> {
        let publishes = self.shared.as_ref().map_or(0, |shared| shared.publisher.unanswered());
        let released = self.shared.take().map(|shared| shared.cluster.clients().all_released());
        async move {
            let soon = deadline.min(from_now(Duration::from_secs(2)));
            let _ = timeout_at(soon, OptionFuture::from(released)).await;
            Leftovers { backlog: Vec::new(), publishes }
        }
        .boxed_local()
    }
}
