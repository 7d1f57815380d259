//! Request and reply over two topics.
//!
//! A request carries a number that its reply repeats, by which it reaches the caller as soon as it is
//! stored. Only a request that is still unanswered after a moment asks what became of it.

mod earlier;
mod recent;
mod waiting;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures::future::{Either, OptionFuture, select};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout_at};

use self::earlier::find_reply;
use self::waiting::Waiting;
use crate::backend::{BackendClient, TopicRequest};
use crate::broker::{BackendInfo, Broker, DescribeBackend};
use crate::message::group::WhenCommitted;
use crate::message::lifecycle::OnBrokerThread;
use crate::message::publish::Publish;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::outcome::NotHandled;
use crate::model::payload::Payload;
use crate::model::position::{MessageId, Position};
use crate::model::record::Record;
use crate::model::state::{ASK_HEADER, GroupTag, REPLY_HEADER, REQUEST_HEADER};
use crate::model::time::from_now;
use crate::model::topic::{Topic, TopicRef};
use crate::reader::PartitionReader;
use crate::stream::RecordStream;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// The time that a reply gets to come by itself, and the pause after a failure that may pass.
const MOMENT: Duration = Duration::from_millis(50);

const MOST_SEARCHES: usize = 16;

/// Sends requests to a group, and waits for the replies that it [stores](crate::Delivery::reply).
/// It works from any process and thread, and clones share it.
///
/// ```
/// # #[cfg(feature = "json")] #[actix::main] async fn main() -> Result<(), partix::Error> {
/// use actix::Actor;
/// use partix::{Broker, Consumer, CreateTopic, Delivery, NewRecord, Requester, Topic};
///
/// let broker = Broker::default().start();
/// let (numbers, squares) = (Topic::<u32>::json("numbers", 2), Topic::<u32>::json("squares", 2));
/// broker.send(CreateTopic::from(&numbers)).await??;
/// let squarer = Requester::open(&broker, &numbers, "squarer", &squares).await?;
/// let square = move |it: Delivery<u32>| std::future::ready(Ok([it.reply(&squares, it.payload().pow(2))]));
/// Consumer::builder(&broker, &numbers, "squarer").start_transform(square).await?;
///
/// assert_eq!(squarer.ask(NewRecord::new(7).idempotency_key("req-1")).await?, 49);
/// # Ok(()) }
/// # #[cfg(not(feature = "json"))] fn main() {}
/// ```
pub struct Requester<Q, A> {
    shared: Arc<RequesterShared<Q, A>>,
    deadline: Duration,
}

struct RequesterShared<Q, A> {
    broker: Addr<Broker>,
    client: BackendClient,
    requests: Topic<Q>,
    group: Name,
    replies: Topic<A>,
    /// How far back a reply may lie.
    span: Duration,
    stores_repeats: bool,
    waiting: Arc<Waiting>,
    searches: Semaphore,
    /// Dropped with the last clone, which ends the task that follows the replies.
    _keeps_following: oneshot::Sender<()>,
}

impl<Q: 'static, A: 'static> Requester<Q, A> {
    /// For the `group` that reads `requests` and stores its replies in `replies`.
    ///
    /// If `replies` does not exist, this creates it. It then keeps a reply for twice the
    /// [idempotency window](crate::Limits::idempotency_window).
    pub async fn open(
        broker: &Addr<Broker>,
        requests: &Topic<Q>,
        group: impl AsRef<str>,
        replies: &Topic<A>,
    ) -> Result<Self, Error> {
        let (client, group) = (Broker::client(broker), Name::new(group));
        let BackendInfo { limits, capabilities, .. } = broker.send(DescribeBackend).await??;
        limits.check_group_name(&group)?;
        client.ask_topic(&requests.topic_name(), TopicRequest::Describe).await?;
        let span = limits.idempotency_window.saturating_mul(2);
        broker.send(CreateTopic::from(replies).max_age(span).or_any_existing()).await??;

        let stream = RecordStream::open(broker, replies.name(), Position::Latest).await?;
        let waiting = Waiting::new(GroupTag::of(requests.name(), &group));
        let (keeps_following, dropped) = oneshot::channel();
        let (follower, address, topic) = (waiting.clone(), broker.clone(), replies.topic_name());
        let follow =
            async move { _ = select(pin!(follower.follow(stream, address, topic)), dropped).await };
        let start = || async {
            actix::spawn(follow);
            Ok(())
        };
        broker.send(OnBrokerThread::new(start)).await??;
        let shared = RequesterShared {
            broker: broker.clone(),
            client,
            requests: requests.clone(),
            group,
            replies: replies.clone(),
            span,
            stores_repeats: capabilities.is_durable,
            waiting,
            searches: Semaphore::new(MOST_SEARCHES),
            _keeps_following: keeps_following,
        };
        Ok(Self { shared: Arc::new(shared), deadline: DEFAULT_DEADLINE })
    }

    /// Sets how long each request may take, which is 10 s by default.
    #[must_use]
    pub fn within(self, longest: Duration) -> Self {
        Self { deadline: longest, ..self }
    }

    /// Publishes the request, and resolves with the group's reply to it.
    ///
    /// | It fails with | If |
    /// |---|---|
    /// | [`Error::NotHandled`] | the group gave up on the request, or never came to it |
    /// | [`Error::KeyReused`] | a different request has used its idempotency key |
    /// | [`Error::OutcomeUnknown`] | its time is up. The request may still be handled. |
    /// | [`Error::Invalid`] | the group has handled the request, but there is no reply to it |
    /// | [`Error::Busy`] | 10,000 requests are waiting already. It was not sent. |
    ///
    /// Give a request an [idempotency key](crate::NewRecord::idempotency_key), and a retry of it gets the
    /// first one's reply, in any process.
    pub fn ask<R: Payload<Q>>(
        &self,
        request: R,
    ) -> impl Future<Output = Result<A, Error>> + Send + use<Q, A, R> {
        let (shared, longest) = (self.shared.clone(), self.deadline);
        let request = Publish::new(&shared.requests, request);
        async move {
            let mut trouble = None;
            let Ok(reply) =
                timeout_at(from_now(longest), shared.exchange(request, &mut trouble)).await
            else {
                let trouble = trouble.map_or(String::new(), |error| format!(": {error}"));
                let reason =
                    format!("group {:?} has not replied within {longest:?}{trouble}", shared.group);
                return Err(Error::OutcomeUnknown { topic: shared.requests.name().into(), reason });
            };
            let reply = reply?;
            shared.replies.format().decode(|| reply.value())
        }
    }
}

impl<Q: 'static, A: 'static> RequesterShared<Q, A> {
    /// `trouble` is the last failure that it is waiting out.
    async fn exchange(
        &self,
        request: Publish,
        trouble: &mut Option<Error>,
    ) -> Result<Record, Error> {
        let (ticket, replied) = self.waiting.add()?;
        let key = request
            .record
            .as_ref()
            .ok()
            .and_then(|it| it.parts().idempotency_key().map(<[u8]>::to_vec));
        let id = self.broker.send(request.header(ASK_HEADER, ticket.header())).await??;
        let look = async {
            if !id.is_repeat() {
                sleep(MOMENT).await;
            }
            loop {
                match self.look_up(id, key.as_deref()).await {
                    Err(Error::Timeout) => {}
                    // Its first consumer may be about to start.
                    Err(error @ Error::UnknownGroup { .. }) => *trouble = Some(error),
                    Err(error) if error.is_transient() && error != Error::Closed => {
                        *trouble = Some(error)
                    }
                    found => return found,
                }
                sleep(MOMENT).await;
            }
        };
        match select(replied, pin!(look)).await {
            Either::Left((reply, _)) => Ok(reply.map_err(|_| Error::Closed)?),
            Either::Right((found, _)) => found,
        }
    }

    /// Waits until the group is past the request, and then searches for its reply.
    async fn look_up(&self, id: MessageId, key: Option<&[u8]>) -> Result<Record, Error> {
        let topic = self.requests.name();
        let outcome = self.broker.send(WhenCommitted::new(topic, &self.group, id)).await?;
        match (&outcome, key) {
            (Ok(()) | Err(Error::NotHandled { why: NotHandled::Unknown, .. }), _) => {}
            (Err(Error::NotHandled { why: NotHandled::KeyReused, .. }), Some(key)) => {
                return Err(Error::KeyReused { topic: topic.into(), key: key.into() });
            }
            (Err(error), _) => return Err(error.clone()),
        }
        if !id.is_repeat() {
            sleep(MOMENT).await;
        }
        // Without a sure outcome, the reply under its key may be that of a different request.
        let key = key.filter(|_| outcome.is_ok());
        let first_key = if key.is_some() && self.is_stored_repeat(id).await? { key } else { None };
        let group = GroupTag::of(topic, &self.group);
        let request_of = |reply: &Record| {
            let request = group.request_in(reply.header(REPLY_HEADER)?)?;
            let is_earlier =
                request.partition() == id.partition() && request.offset() < id.offset();
            let is_first =
                is_earlier && first_key.is_some() && reply.header(REQUEST_HEADER) == first_key;
            (request == id || is_first).then_some(request.offset())
        };
        let remembered = key.and_then(|key| self.waiting.recent.lock().find(id.partition(), key));
        // One that is remembered takes few reads, and must not wait behind long searches.
        let _turn = OptionFuture::from(remembered.is_none().then(|| self.searches.acquire())).await;
        let found =
            find_reply(&self.client, &self.replies.topic_name(), self.span, remembered, request_of)
                .await?;
        found.ok_or_else(|| outcome.err().unwrap_or_else(|| self.unanswered(id)))
    }

    /// Kafka gives a repeat an id of its own, and only a reader can tell that it is one.
    async fn is_stored_repeat(&self, id: MessageId) -> Result<bool, Error> {
        if !self.stores_repeats {
            return Ok(false);
        }
        let mut reader =
            PartitionReader::new(self.client.clone(), self.requests.topic_name(), id.partition());
        let shown = reader.read_on(id.offset(), ReadSize::records(1)).await?;
        Ok(shown.iter().all(|record| record.offset() != id.offset()))
    }

    fn unanswered(&self, id: MessageId) -> Error {
        let reason = format!(
            "group {:?} has handled request {id} of topic {:?}, but topic {:?} holds no reply to it",
            self.group,
            self.requests.name(),
            self.replies.name()
        );
        Error::invalid_record("reply", reason)
    }
}

impl<Q, A> Clone for Requester<Q, A> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), deadline: self.deadline }
    }
}

impl<Q, A> fmt::Debug for Requester<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requester")
            .field("requests", &self.shared.requests)
            .field("group", &self.shared.group)
            .finish_non_exhaustive()
    }
}
