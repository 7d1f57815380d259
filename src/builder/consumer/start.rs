//! Starting a consumer, with each form of handler.

use actix::{Actor, Addr, AsyncContext, Context, Handler, Recipient};

use super::{ConsumerBuilder, Plan};
use crate::actor::{context, ensure_arbiter};
use crate::backend::{BackendClient, GroupRequest, TopicRequest};
use crate::broker::{BackendInfo, DescribeBackend, RegisterConsumer};
use crate::consumer::actor_handler::ActorHandler;
use crate::consumer::batch::Batch;
use crate::consumer::decoder::Decoder;
use crate::consumer::delivery::Delivery;
use crate::consumer::handler::{CallHandler, ClosureHandler};
use crate::consumer::nack::Nack;
use crate::consumer::settings::ConsumerSettings;
use crate::consumer::state::keyed::{Event, Keyed};
use crate::consumer::state::{SetUp, StatefulHandler};
use crate::consumer::transform::TransformHandler;
use crate::consumer::{BrokerLink, Consumer, StateTopics};
use crate::dead_letter::DeadLetterTarget;
use crate::lease::{self, FIRST_INPUT, Input, JoinRequest, Source};
use crate::message::publish::Publish;
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::check_kafka_name;
use crate::model::position::{Position, Starts};
use crate::model::state::GroupTag;
use crate::model::topic::{Topic, TopicRef};

impl<T: 'static> ConsumerBuilder<T> {
    /// Starts with a handler for one record at a time. `Ok` is the acknowledgement.
    pub async fn start<F, Done>(self, handler: F) -> Result<Addr<Consumer>, Error>
    where
        F: FnMut(Delivery<T>) -> Done + 'static,
        Done: Future<Output = Result<(), Nack>>,
    {
        self.launch(|it| ClosureHandler::<Delivery<T>, F>::new(it, handler)).await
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
        self.batch_size(size).launch(|it| ClosureHandler::<Batch<T>, F>::new(it, handler)).await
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
        self.plan.settings.is_transform = true;
        self.launch(|it| TransformHandler(ClosureHandler::<Delivery<T>, F>::new(it, transform)))
            .await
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
        self.plan.settings.is_transform = true;
        let handler = |it| TransformHandler(ClosureHandler::<Batch<T>, F>::new(it, transform));
        self.batch_size(size).launch(handler).await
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
        let Plan { broker, settings, adopts_state, state_spec, .. } = &mut self.plan;
        let timers = GroupTag::of(settings.topic(), &settings.group).timers_topic(state.name());
        let topics = StateTopics { state: state.topic_name(), timers, adopts: *adopts_state };
        let BackendInfo { limits, capabilities, .. } = broker.send(DescribeBackend).await??;
        limits.check_topic_name(state.name())?;
        // In memory it is the limit on state that is to be met first, since that one fails loudly.
        let budget = (!capabilities.is_durable)
            .then(|| limits.state_memory.saturating_mul(2).max(limits.topic_budget));
        let spec = CreateTopic { budget, ..CreateTopic::from(state).compact().or_any_existing() };
        *state_spec = Some(spec);
        settings.is_transform = true;
        settings.state = Some(topics);
        self.launch(|it| StatefulHandler::new(it, state.format(), handler)).await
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
        self.launch(|it| ActorHandler::new(it, factory)).await
    }

    pub(crate) fn batch_size(mut self, size: usize) -> Self {
        self.plan.settings.batch_size = size;
        self.plan.settings.takes_batches = true;
        self
    }

    async fn launch<H: CallHandler>(
        self,
        handler: impl FnOnce(Decoder<T>) -> H,
    ) -> Result<Addr<Consumer>, Error> {
        self.launch_through(handler, |events| events).await
    }

    /// `relay` may put something between the source and the consumer, as the simulation does.
    pub(crate) async fn launch_through<H: CallHandler>(
        self,
        handler: impl FnOnce(Decoder<T>) -> H,
        relay: impl FnOnce(Recipient<lease::Event>) -> Recipient<lease::Event>,
    ) -> Result<Addr<Consumer>, Error> {
        let Self { decoder, plan } = self;
        plan.check()?;
        // What the source says before the actor runs waits in its mailbox.
        let ctx = context::<Consumer>();
        let link = plan.register(ctx.address()).await?;
        let joining = plan.prepare_join(&link, relay(ctx.address().recipient())).await?;
        let source = plan.join(&link, joining).await?;
        Ok(ctx.run(Consumer::new(plan.settings, handler(decoder), source, Some(link))))
    }
}

impl Plan {
    fn check(&self) -> Result<(), Error> {
        self.settings.check()?;
        if self.instance.as_deref().is_some_and(|id| check_kafka_name(id).is_err()) {
            let reason = "it must be 1 to 249 ASCII letters, digits, `.`, `_` and `-`";
            return Err(Error::invalid("static member id", reason));
        }
        ensure_arbiter("use #[actix::main], or start the consumer with OnBrokerThread")?;
        let is_chosen = |input: &&Name| self.dead_letter_topic.as_ref() == Some(input);
        let read_too = self.settings.inputs.iter().find(is_chosen);
        read_too.map_or(Ok(()), |input| self.letters_of(input).check())
    }

    fn letters_of(&self, input: &Name) -> DeadLetterTarget {
        DeadLetterTarget::new(input, &self.settings.group, self.dead_letter_topic.clone())
    }

    async fn register(&self, consumer: Addr<Consumer>) -> Result<BrokerLink, Error> {
        let register = |input: Input| {
            self.broker.send(RegisterConsumer {
                input,
                all_inputs: self.settings.inputs.clone(),
                target: self.letters_of(&self.settings.inputs[input]),
                name: self.settings.name.clone(),
                static_id: self.instance.clone(),
                consumer: consumer.clone(),
            })
        };
        let mut link = register(FIRST_INPUT).await??;
        for input in 1..self.settings.inputs.len() {
            link.inputs.extend(register(input).await??.inputs);
        }
        Ok(link)
    }

    async fn prepare_join(
        &self,
        link: &BrokerLink,
        events: Recipient<lease::Event>,
    ) -> Result<JoinRequest, Error> {
        let (settings, client) = (&self.settings, &link.client);
        check_inputs(client, settings).await?;
        let starts = find_starts(client, settings.topic(), self.start).await?;
        let mut also = Vec::new();
        for topic in &settings.inputs[1..] {
            also.push((topic.clone(), find_starts(client, topic, self.start).await?));
        }
        for input in &link.inputs {
            input.dead_letters.keep_letters().await?;
        }
        Ok(JoinRequest {
            name: settings.name.clone(),
            events,
            starts,
            also,
            handover: settings.handover(),
            instance: self.instance.clone(),
            is_transform: settings.is_transform,
            is_in_background: self.is_in_background,
        })
    }

    /// The last step, and the only one that makes anything.
    async fn join(
        &self,
        link: &BrokerLink,
        joining: JoinRequest,
    ) -> Result<Box<dyn Source>, Error> {
        let (settings, client) = (&self.settings, &link.client);
        let join = async |joining| {
            let join = |reply| GroupRequest::Join(joining, reply);
            client.ask_group(settings.topic(), &settings.group, join).await
        };
        let Some((topics, spec)) = settings.state.as_ref().zip(self.state_spec.clone()) else {
            return join(joining).await;
        };
        let (turn, mut set_up) =
            (link.set_up_turn.lock().await, SetUp::new(client, settings, topics));
        let made = set_up.make_topics(spec, &joining).await;
        let _turn = set_up.has_made_any().then_some(turn);
        let joined = async {
            made?;
            join(joining).await
        }
        .await;
        if joined.is_err()
            && let Ok(Ok(backend)) = self.broker.send(DescribeBackend).await
        {
            set_up.undo(backend.capabilities.is_durable).await;
        }
        joined
    }
}

/// Refuses inputs that do not go with each other, or with the delay.
async fn check_inputs(client: &BackendClient, settings: &ConsumerSettings) -> Result<(), Error> {
    let ConsumerSettings { inputs, delay, .. } = settings;
    if inputs.len() == 1 && delay.is_zero() {
        return Ok(());
    }
    let mut counts = Vec::new();
    for topic in inputs {
        let info = client.ask_topic(topic, TopicRequest::Describe).await?;
        counts.push((topic, info.partitions.len() as u32));
        if let Some(age) = info.max_age.filter(|age| !delay.is_zero() && age <= delay) {
            let reason = format!(
                "topic {topic:?} drops its records after {age:?}, so none would last for {delay:?}; \
                 shorten the delay, or give the topic a longer max_age"
            );
            return Err(Error::invalid("delay", reason));
        }
    }
    lease::check_equal_counts(counts)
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
