//! Starting a consumer on a broker.

use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Recipient};

use crate::actor::{context, ensure_arbiter};
use crate::backend::{BackendClient, GroupRequest, TopicRequest};
use crate::broker::{BackendInfo, Broker, DescribeBackend, RegisterConsumer};
use crate::consumer::actor_handler::ActorHandler;
use crate::consumer::batch::Batch;
use crate::consumer::delivery::Delivery;
use crate::consumer::handler::{CallHandler, ClosureHandler};
use crate::consumer::nack::Nack;
use crate::consumer::pacing::Rate;
use crate::consumer::retry::Retry;
use crate::consumer::settings::{ConsumerSettings, OutOfRange};
use crate::consumer::state::keyed::{Event, Keyed};
use crate::consumer::state::{StatefulHandler, set_up};
use crate::consumer::transform::TransformHandler;
use crate::consumer::{Consumer, StateTopics};
use crate::dead_letter::DeadLetterTarget;
use crate::lease::{self, JoinRequest};
use crate::message::publish::Publish;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::codec::{Format, Raw};
use crate::model::error::Error;
use crate::model::limits::check_kafka_name;
use crate::model::position::{Position, Starts};
use crate::model::state::GroupTag;
use crate::model::topic::{Topic, TopicRef};

/// Sets up a [`Consumer`]. Get one from [`Consumer::builder`], and end with one of the
/// `start` methods, each of which resolves once the consumer has joined its group, unless it is to
/// [join in the background](Self::join_in_background).
#[derive(Debug)]
#[must_use]
pub struct ConsumerBuilder<T = Raw> {
    broker: Addr<Broker>,
    format: Format<T>,
    settings: ConsumerSettings,
    start: Position,
    dead_letter_topic: Option<Name>,
    instance: Option<String>,
    is_in_background: bool,
    adopts_state: bool,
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
        ConsumerBuilder {
            broker: broker.clone(),
            format: topic.format(),
            settings,
            start: Position::Earliest,
            dead_letter_topic: None,
            instance: None,
            is_in_background: false,
            adopts_state: false,
        }
    }
}

impl<T: 'static> ConsumerBuilder<T> {
    /// Its name in logs and snapshots. The default is random.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Handles up to this many records of each partition at once: oldest first, and in order
    /// within a key, through retries too. Records with no key are unordered. The default is 1.
    pub fn concurrency(mut self, records: usize) -> Self {
        self.settings.concurrency = records;
        self
    }

    /// What follows a failure. The default is 5 attempts, and then a dead letter.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.settings.retry = retry;
        self
    }

    /// Cancels a handler call that takes longer than this, which spends an attempt.
    /// The default is 30 s.
    pub fn timeout(mut self, longest: Duration) -> Self {
        self.settings.timeout = longest;
        self
    }

    /// How long running handlers may take to finish when a partition is to move. After that they
    /// are cancelled, and it moves anyway. The default is 5 s longer than the [`timeout`](Self::timeout), and
    /// at least 35 s.
    pub fn handover(mut self, longest: Duration) -> Self {
        self.settings.chosen_handover = Some(longest);
        self
    }

    /// What to do when the group's offset is no longer in the log.
    pub fn out_of_range(mut self, policy: OutOfRange) -> Self {
        self.settings.out_of_range = policy;
        self
    }

    /// Where to begin in each partition in which the group has no commit. The default is the
    /// earliest record. The place is fixed before the start resolves, so with
    /// [`Position::Latest`] the consumer gets all that is published after that.
    pub fn start_from(self, position: Position) -> Self {
        Self { start: position, ..self }
    }

    /// Hands over no record sooner than this after its timestamp. Records keep their order, and one
    /// with a timestamp in the future holds its partition up for no longer than the delay.
    ///
    /// The start fails unless the topic keeps its records for longer than this.
    pub fn delay(mut self, time: Duration) -> Self {
        self.settings.delay = time;
        self
    }

    /// Begins at most this many handler calls in any `span`, over all of this consumer's
    /// partitions. A retry is a call, and so is a whole batch.
    pub fn rate_limit(mut self, calls: u32, span: Duration) -> Self {
        self.settings.rate = Some(Rate { calls, span });
        self
    }

    /// Lets a batch wait until it is full, or its first record has waited this long. It is only
    /// for [`start_batched`](Self::start_batched) and its like.
    pub fn linger(mut self, longest: Duration) -> Self {
        self.settings.linger = Some(longest);
        self
    }

    /// Gives the handler an `Option` of each payload, which is `None` for a
    /// [tombstone](Publish::tombstone). Without this, the codec is given an empty value. If it refuses
    /// that, as JSON does, the consumer ends with an error and leaves the deletion uncommitted.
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
        ConsumerBuilder {
            format: self.format.with_deletions(self.settings.topic.clone()),
            broker: self.broker,
            settings: self.settings,
            start: self.start,
            dead_letter_topic: self.dead_letter_topic,
            instance: self.instance,
            is_in_background: self.is_in_background,
            adopts_state: self.adopts_state,
        }
    }

    /// Where dead letters go, instead of `<topic>.<group>.dlq`. It is created on first need.
    pub fn dead_letter_topic(self, topic: impl TopicRef) -> Self {
        Self { dead_letter_topic: Some(topic.topic_name()), ..self }
    }

    /// Lets the start resolve without waiting for a Kafka group to take the consumer in, which
    /// after a crash takes the rest of the dead member's session. A join that is refused later ends
    /// the consumer, as [`WhenEnded`](crate::WhenEnded) tells. In memory a join never waits.
    pub fn join_in_background(self) -> Self {
        Self { is_in_background: true, ..self }
    }

    /// Makes it a static member of a Kafka group: a consumer that starts with the same `id` takes
    /// its place and its partitions at once, with no rebalance. The embedded broker ignores it.
    ///
    /// The id must last over restarts and be unique in the group, over all its topics. A second
    /// consumer with the same id ends the first. A static member that stops keeps its partitions
    /// until its session is over.
    pub fn static_member(self, id: impl Into<String>) -> Self {
        Self { instance: Some(id.into()), ..self }
    }

    /// Lets a [stateful](Self::start_stateful) consumer take the state that it finds, although the group's commits
    /// do not go with it. That is for state which you have put there yourself, or have moved with the group's
    /// offsets to another cluster. Use it for one start, since it turns off the check that keeps a record from
    /// being applied twice.
    pub fn adopt_state(self) -> Self {
        Self { adopts_state: true, ..self }
    }

    /// Starts with a handler for one record at a time. `Ok` is the acknowledgement.
    pub async fn start<F, Done>(self, handler: F) -> Result<Addr<Consumer>, Error>
    where
        F: FnMut(Delivery<T>) -> Done + 'static,
        Done: Future<Output = Result<(), Nack>>,
    {
        let handler = ClosureHandler::<Delivery<T>, F>::new(self.format.clone(), handler);
        self.launch(handler, |events| events).await
    }

    /// Starts with a handler for up to `size` records of one partition at a time. It takes those
    /// that are there, and waits for a batch to fill only if it is to [`linger`](Self::linger).
    ///
    /// A batch that has spent its attempts, or is rejected, is tried in halves, so that only the
    /// records at fault become dead letters.
    pub async fn start_batched<F, Done>(
        self,
        size: usize,
        handler: F,
    ) -> Result<Addr<Consumer>, Error>
    where
        F: FnMut(Batch<T>) -> Done + 'static,
        Done: Future<Output = Result<(), Nack>>,
    {
        let handler = ClosureHandler::<Batch<T>, F>::new(self.format.clone(), handler);
        self.batch_size(size).launch(handler, |events| events).await
    }

    /// Starts with a handler whose outputs are stored together with its commit, or not at all. So
    /// each record makes its outputs once, through retries, rebalances and crashes.
    ///
    /// They may go to any topics, and leave in the order of their records. One that can never be
    /// stored makes a dead letter of its record, and a full or missing topic stalls the consumer.
    /// `transform` itself may run more than once for a record. On Kafka this uses transactions.
    pub async fn start_transform<F, Done, Outputs>(
        mut self,
        transform: F,
    ) -> Result<Addr<Consumer>, Error>
    where
        F: FnMut(Delivery<T>) -> Done + 'static,
        Done: Future<Output = Result<Outputs, Nack>>,
        Outputs: IntoIterator<Item = Publish>,
    {
        self.settings.is_transform = true;
        let handler = ClosureHandler::<Delivery<T>, F>::new(self.format.clone(), transform);
        self.launch(TransformHandler(handler), |events| events).await
    }

    /// As [`start_transform`](Self::start_transform), for batches as in [`start_batched`](Self::start_batched).
    pub async fn start_batched_transform<F, Done, Outputs>(
        mut self,
        size: usize,
        transform: F,
    ) -> Result<Addr<Consumer>, Error>
    where
        F: FnMut(Batch<T>) -> Done + 'static,
        Done: Future<Output = Result<Outputs, Nack>>,
        Outputs: IntoIterator<Item = Publish>,
    {
        self.settings.is_transform = true;
        let handler = ClosureHandler::<Batch<T>, F>::new(self.format.clone(), transform);
        self.batch_size(size).launch(TransformHandler(handler), |events| events).await
    }

    /// Starts with a handler that keeps state and timers for each record key, in the topic `state`.
    ///
    /// A key's events run one at a time, and each sees what the one before left. Its state, timers and outputs
    /// are stored together with the commit, or none is, and whichever consumer gets the partition reads them
    /// back. The handler itself may run more than once for an event. A record with no key becomes a dead letter.
    ///
    /// This creates `state`, compacted, and a topic for the timers. It fails unless `state` has as many
    /// partitions as the input, and no other group keeps its state there.
    ///
    /// ```
    /// # #[cfg(feature = "json")] #[actix::main] async fn main() -> Result<(), partix::Error> {
    /// use actix::Actor;
    /// use partix::{Broker, CaughtUp, Consumer, CreateTopic, Event, Keyed, Publish, Table, Topic};
    ///
    /// let (broker, counts) = (Broker::default().start(), Topic::<u64>::json("counts", 4));
    /// broker.send(CreateTopic::new("visits", 4)).await??;
    /// let counter = Consumer::builder(&broker, "visits", "counter")
    ///     .start_stateful(&counts, async |count: &mut Keyed<u64>, _: Event| {
    ///         *count.get_or_default() += 1;
    ///         Ok(())
    ///     })
    ///     .await?;
    ///
    /// broker.send(Publish::new("visits", "/pricing").key("ada")).await??;
    /// counter.send(CaughtUp).await??;
    /// assert_eq!(Table::latest(&broker, &counts).await?.get("ada")?, Some(1));
    /// # Ok(()) }
    /// # #[cfg(not(feature = "json"))] fn main() {}
    /// ```
    pub async fn start_stateful<S: 'static, F>(
        mut self,
        state: &Topic<S>,
        handler: F,
    ) -> Result<Addr<Consumer>, Error>
    where
        F: AsyncFn(&mut Keyed<S>, Event<T>) -> Result<(), Nack> + 'static,
    {
        let Self { broker, settings, adopts_state, .. } = &mut self;
        let timers = GroupTag::of(&settings.topic, &settings.group).timers_topic(state.name());
        let topics = StateTopics { state: state.topic_name(), timers, adopts: *adopts_state };
        // Before the topics are made, which bind the state to this group.
        settings.check()?;
        let BackendInfo { limits, capabilities, .. } = broker.send(DescribeBackend).await??;
        limits.check_group_name(&settings.group)?;
        limits.check_topic_name(state.name())?;
        // In memory it is the limit on state that is to be met first, since that one fails loudly.
        let budget = (!capabilities.is_durable)
            .then(|| limits.state_memory.saturating_mul(2).max(limits.topic_budget));
        let spec = CreateTopic { budget, ..CreateTopic::from(state).compact().or_any_existing() };
        set_up(&Broker::client(broker), settings, &topics, spec).await?;
        settings.is_transform = true;
        settings.state = Some(topics);
        let handler = StatefulHandler::new(self.format.clone(), state.format(), handler);
        self.launch(handler, |events| events).await
    }

    /// Starts with an actor of yours as the handler. Its reply is the acknowledgement.
    ///
    /// `factory` builds the actor for the first delivery, and again whenever it has panicked,
    /// stopped, or been killed because a delivery timed out. The timeout runs from the moment that
    /// the actor takes the delivery up, so time spent behind other deliveries does not count.
    pub async fn start_actor<A>(
        self,
        factory: impl FnMut() -> A + 'static,
    ) -> Result<Addr<Consumer>, Error>
    where
        T: Send,
        A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
    {
        let handler = ActorHandler::new(self.format.clone(), factory);
        self.launch(handler, |events| events).await
    }

    pub(crate) fn batch_size(mut self, size: usize) -> Self {
        (self.settings.batch_size, self.settings.takes_batches) = (size, true);
        self
    }

    /// `relay` may put something between the source and the consumer, as the simulation does.
    pub(crate) async fn launch(
        self,
        handler: impl CallHandler,
        relay: impl FnOnce(Recipient<lease::Event>) -> Recipient<lease::Event>,
    ) -> Result<Addr<Consumer>, Error> {
        let Self { broker, settings, start, dead_letter_topic, instance, is_in_background, .. } =
            self;
        settings.check()?;
        if instance.as_deref().is_some_and(|id| check_kafka_name(id).is_err()) {
            let reason = "it must be 1 to 249 ASCII letters, digits, `.`, `_` and `-`";
            return Err(Error::invalid("static member id", reason));
        }
        ensure_arbiter("use #[actix::main], or start the consumer with OnBrokerThread")?;
        let target = DeadLetterTarget::new(&settings.topic, &settings.group, dead_letter_topic);
        target.check()?;

        // What the source says before the actor runs waits in its mailbox.
        let ctx = context::<Consumer>();
        let register = RegisterConsumer {
            target,
            name: settings.name.clone(),
            static_id: instance.clone(),
            consumer: ctx.address(),
        };
        let link = broker.send(register).await??;
        let events = relay(ctx.address().recipient());
        let (name, handover) = (settings.name.clone(), settings.handover());
        check_delay(&link.client, &settings).await?;
        link.dead_letters.keep_letters().await?;
        let starts = find_starts(&link.client, &settings.topic, start).await?;
        let joining = JoinRequest {
            name,
            events,
            starts,
            handover,
            instance,
            is_transform: settings.is_transform,
            is_in_background,
        };
        let join = |reply| GroupRequest::Join(joining, reply);
        let source = link.client.ask_group(&settings.topic, &settings.group, join).await?;
        Ok(ctx.run(Consumer::new(settings, handler, source, Some(link))))
    }
}

async fn check_delay(client: &BackendClient, settings: &ConsumerSettings) -> Result<(), Error> {
    let ConsumerSettings { topic, delay, .. } = settings;
    if delay.is_zero() {
        return Ok(());
    }
    let info = client.ask_topic(topic, TopicRequest::Describe).await?;
    let Some(age) = info.max_age.filter(|age| age <= delay) else { return Ok(()) };
    let reason = format!(
        "topic {topic:?} drops its records after {age:?}, so none would last for {delay:?}; \
         shorten the delay, or give the topic a longer max_age"
    );
    Err(Error::invalid("delay", reason))
}

/// An offset is checked only where it is used, since a group that has commits may be far past it.
async fn find_starts(
    client: &BackendClient,
    topic: &Name,
    start: Position,
) -> Result<Starts, Error> {
    let locate = |at| client.ask_topic(topic, move |reply| TopicRequest::Locate(at, None, reply));
    Ok(match start {
        Position::Earliest => Starts::default(),
        Position::Offset(offset) => {
            let partitions = locate(Position::Latest).await?.len();
            Starts { offsets: vec![offset; partitions].into(), is_exact: true }
        }
        _ => Starts { offsets: locate(start).await?.into(), is_exact: false },
    })
}
