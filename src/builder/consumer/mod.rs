//! A consumer's builder and its settings. [`start`] has the handler forms.

mod start;

use std::time::Duration;

use actix::Addr;

use crate::broker::Broker;
use crate::consumer::Consumer;
use crate::consumer::decoder::Decoder;
use crate::consumer::pacing::Rate;
use crate::consumer::retry::Retry;
use crate::consumer::settings::{ConsumerSettings, OutOfRange};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::codec::Raw;
use crate::model::position::Position;
use crate::model::topic::TopicRef;

/// Sets up a [`Consumer`]. Get one from [`Consumer::builder`], and end with one of the
/// `start` methods, each of which resolves once the consumer has joined its group, unless it is to
/// [join in the background](Self::join_in_background).
#[derive(Debug)]
#[must_use]
pub struct ConsumerBuilder<T = Raw> {
    decoder: Decoder<T>,
    plan: Plan,
}

/// All of a builder that does not depend on its payloads.
#[derive(Debug)]
struct Plan {
    broker: Addr<Broker>,
    settings: ConsumerSettings,
    start: Position,
    dead_letter_topic: Option<Name>,
    instance: Option<String>,
    is_in_background: bool,
    adopts_state: bool,
    /// What the state topic is made with, if it is missing.
    state_spec: Option<CreateTopic>,
}

impl Consumer {
    /// A consumer of `topic`. Those that share a `group` split the partitions between them.
    ///
    /// ```
    /// use actix::Actor;
    /// use partix::{Broker, CaughtUp, Committed, Consumer, CreateTopic, Delivery, Publish, Retry};
    ///
    /// #[actix::main]
    /// async fn main() -> Result<(), partix::Error> {
    ///     let broker = Broker::default().start();
    ///     broker.send(CreateTopic::new("orders", 1)).await??;
    ///     broker.send(Publish::new("orders", "950").key("customer-17")).await??;
    ///
    ///     let billing = Consumer::builder(&broker, "orders", "billing")
    ///         .concurrency(64)
    ///         .retry(Retry::attempts(3))
    ///         .start(|delivery: Delivery| async move {
    ///             let cents: u64 = std::str::from_utf8(delivery.value())?.parse()?;
    ///             println!("charging {cents}");
    ///             Ok(())
    ///         })
    ///         .await?;
    ///
    ///     billing.send(CaughtUp).await??;
    ///     assert_eq!(broker.send(Committed::new("orders", "billing", 0)).await??, 1);
    ///     Ok(())
    /// }
    /// ```
    pub fn builder<R: TopicRef>(
        broker: &Addr<Broker>,
        topic: R,
        group: impl AsRef<str>,
    ) -> ConsumerBuilder<R::Payload> {
        let settings = ConsumerSettings::new(topic.topic_name(), Name::new(group));
        let plan = Plan {
            broker: broker.clone(),
            settings,
            start: Position::Earliest,
            dead_letter_topic: None,
            instance: None,
            is_in_background: false,
            adopts_state: false,
            state_spec: None,
        };
        ConsumerBuilder { decoder: topic.format().into(), plan }
    }
}

impl<T: 'static> ConsumerBuilder<T> {
    /// Its name in logs and snapshots. The default is random.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.plan.settings.name = name.into();
        self
    }

    /// Handles up to this many records of each partition at once: oldest first, and in order
    /// within a key, through retries too. Records with no key are unordered. The default is 1.
    pub fn concurrency(mut self, records: usize) -> Self {
        self.plan.settings.concurrency = records;
        self
    }

    /// What follows a failure. The default is 5 attempts, and then a dead letter.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.plan.settings.retry = retry;
        self
    }

    /// Cancels a handler call that takes longer than this, which spends an attempt.
    /// The default is 30 s.
    pub fn timeout(mut self, longest: Duration) -> Self {
        self.plan.settings.timeout = longest;
        self
    }

    /// How long running handlers may take to finish when a partition is to move. After that they
    /// are cancelled, and it moves anyway. The default is 5 s longer than the [`timeout`](Self::timeout), and
    /// at least 35 s.
    pub fn handover(mut self, longest: Duration) -> Self {
        self.plan.settings.chosen_handover = Some(longest);
        self
    }

    /// What to do when the group's offset is no longer in the log.
    pub fn out_of_range(mut self, policy: OutOfRange) -> Self {
        self.plan.settings.out_of_range = policy;
        self
    }

    /// Where to begin in each partition in which the group has no commit. The default is the
    /// earliest record. The place is fixed before the start resolves, so with
    /// [`Position::Latest`] the consumer gets all that is published after that.
    pub fn start_from(mut self, position: Position) -> Self {
        self.plan.start = position;
        self
    }

    /// Hands over no record sooner than this after its timestamp. Records keep their order, and one
    /// with a timestamp in the future holds its partition up for no longer than the delay.
    ///
    /// The start fails unless the topic keeps its records for longer than this.
    pub fn delay(mut self, time: Duration) -> Self {
        self.plan.settings.delay = time;
        self
    }

    /// Begins at most this many handler calls in any `span`, over all of this consumer's
    /// partitions. A retry is a call, and so is a whole batch.
    pub fn rate_limit(mut self, calls: u32, span: Duration) -> Self {
        self.plan.settings.rate = Some(Rate { calls, span });
        self
    }

    /// Lets a batch wait until it is full, or its first record has waited this long. It is only
    /// for [`start_batched`](Self::start_batched) and its like.
    pub fn linger(mut self, longest: Duration) -> Self {
        self.plan.settings.linger = Some(longest);
        self
    }

    /// Gives the handler an `Option` of each payload, which is `None` for a
    /// [tombstone](crate::Publish::tombstone). Without this, the codec is given an empty value. If it refuses
    /// that, as JSON does, the consumer ends with an error and leaves the deletion uncommitted.
    ///
    /// It covers the inputs so far, and none that [`also`](Self::also) adds after it.
    ///
    /// ```
    /// # async fn start(broker: actix::Addr<partix::Broker>, cities: partix::Topic<String>) -> Result<(), partix::Error> {
    /// use partix::{Consumer, Delivery};
    ///
    /// Consumer::builder(&broker, &cities, "mailer")
    ///     .with_deletions()
    ///     .start(|delivery: Delivery<Option<String>>| async move {
    ///         match delivery.payload() {
    ///             Some(city) => println!("{:?} lives in {city}", delivery.key()),
    ///             None => println!("{:?} has left", delivery.key()),
    ///         }
    ///         Ok(())
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn with_deletions(self) -> ConsumerBuilder<Option<T>> {
        ConsumerBuilder { decoder: self.decoder.with_deletions(), plan: self.plan }
    }

    /// Turns each payload into what the handler is to get, as a rule to make room for [`also`](Self::also).
    pub fn map<U: 'static>(
        self,
        map: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> ConsumerBuilder<U> {
        ConsumerBuilder { decoder: self.decoder.map(map), plan: self.plan }
    }

    /// Reads `topic` too, and turns its payloads into the handler's with `map`. A consumer has up to 16 inputs.
    ///
    /// They must have as many partitions as each other, and whoever holds a partition holds it in all of
    /// them. Its records are merged by timestamp, the earlier input first on a tie, and each input keeps
    /// its own order. A batch may have records of several, and each input has its own dead letters.
    ///
    /// A record waits for the earlier ones that are stored, also in a Kafka transaction that is still open, but not for any that
    /// have yet to be published.
    ///
    /// ```
    /// # async fn start(broker: actix::Addr<partix::Broker>, orders: partix::Topic<String>, payments: partix::Topic<u64>) -> Result<(), partix::Error> {
    /// use partix::{Consumer, Delivery};
    ///
    /// enum Input {
    ///     Placed(String),
    ///     Paid(u64),
    /// }
    ///
    /// Consumer::builder(&broker, &orders, "audit")
    ///     .map(Input::Placed)
    ///     .also(&payments, Input::Paid)
    ///     .start(|delivery: Delivery<Input>| async move {
    ///         match delivery.payload() {
    ///             Input::Placed(item) => println!("{:?} is for {item}", delivery.key()),
    ///             Input::Paid(cents) => println!("{:?} got {cents}", delivery.key()),
    ///         }
    ///         Ok(())
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn also<R: TopicRef>(
        mut self,
        topic: R,
        map: impl Fn(R::Payload) -> T + Send + Sync + 'static,
    ) -> Self {
        self.plan.settings.inputs.push(topic.topic_name());
        Self { decoder: self.decoder.also(topic.topic_name(), topic.format(), map), ..self }
    }

    /// Where dead letters go, instead of `<topic>.<group>.dlq`. It is created on first need.
    pub fn dead_letter_topic(mut self, topic: impl TopicRef) -> Self {
        self.plan.dead_letter_topic = Some(topic.topic_name());
        self
    }

    /// Lets the start resolve without waiting for a Kafka group to take the consumer in, which
    /// after a crash takes the rest of the dead member's session. A join that is refused later ends
    /// the consumer, as [`WhenEnded`](crate::WhenEnded) tells. In memory a join never waits.
    pub fn join_in_background(mut self) -> Self {
        self.plan.is_in_background = true;
        self
    }

    /// Makes it a static member of a Kafka group: a consumer that starts with the same `id` takes
    /// its place and its partitions at once, with no rebalance. The embedded broker ignores it.
    ///
    /// The id must last over restarts and be unique in the group, over all its topics. A second
    /// consumer with the same id ends the first. A static member that stops keeps its partitions
    /// until its session is over.
    pub fn static_member(mut self, id: impl Into<String>) -> Self {
        self.plan.instance = Some(id.into());
        self
    }

    /// Lets a [stateful](Self::start_stateful) consumer take the state that it finds, although the group's commits
    /// do not go with it. That is for state which you have put there yourself, or have moved with the group's
    /// offsets to another cluster, or for a group whose inputs have changed. Use it for one start, since it turns off the check that keeps a record from
    /// being applied twice.
    pub fn adopt_state(mut self) -> Self {
        self.plan.adopts_state = true;
        self
    }
}
