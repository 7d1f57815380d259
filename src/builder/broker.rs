//! Starting a broker. This is the only place where a back end is chosen.

use std::fmt;
use std::sync::Arc;

use actix::{Addr, Arbiter, System};

use crate::actor::{Counters, can_start_actors, ensure_arbiter};
use crate::backend::Backend;
use crate::broker::Broker;
use crate::embedded::Embedded;
use crate::model::error::Error;
use crate::model::limits::{Limits, within};
use crate::model::time::is_clock_paused;
use crate::model::token::{KafkaToken, TokenFunction};

const MOST_ARBITERS: usize = 1024;

/// Sets a broker's limits and threads. Get one from [`Broker::builder`].
#[derive(Clone, Default)]
#[must_use]
pub struct BrokerBuilder {
    limits: Limits,
    arbiters: Option<usize>,
    own_thread: bool,
    kafka_settings: Vec<(String, String)>,
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    kafka_token: Option<TokenFunction>,
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    kafka_may_forget_groups: bool,
}

impl Broker {
    /// A builder, for other limits or more threads than `Broker::default().start()` gives.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// Starts a broker on the back end that `url` names. See [`BrokerBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Addr<Self>, Error> {
        Self::builder().connect(url).await
    }
}

impl BrokerBuilder {
    /// Sets what the broker accepts.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Spreads the partitions over this many new arbiters, each a thread.
    /// By default they share the broker's.
    pub fn arbiters(self, count: usize) -> Self {
        Self { arbiters: Some(count), ..self }
    }

    /// Runs the broker on a thread of its own, so that it needs no actix system and works under
    /// `#[tokio::main]`. See also [`OnBrokerThread`](crate::OnBrokerThread).
    pub fn own_thread(self) -> Self {
        Self { own_thread: true, ..self }
    }

    /// Passes a setting on to librdkafka, such as `sasl.password`. It overrides the same setting in
    /// the URL. The embedded broker ignores it.
    pub fn kafka_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.kafka_settings.push((name.into(), value.into()));
        self
    }

    /// Gives the tokens for a login with `sasl.mechanism=OAUTHBEARER`. With any other login, and on
    /// the embedded broker, `function` is never called.
    ///
    /// [`connect`](Self::connect) calls it once, and fails if that call does. It is called again when
    /// half of a token's time is over, and when a broker refuses one. A call has 10 s.
    ///
    /// It runs on a tokio runtime and a thread of its own, where it holds up nothing else. That
    /// runtime is not an actix system.
    pub fn kafka_token<E: fmt::Display>(
        self,
        function: impl AsyncFn() -> Result<KafkaToken, E> + Send + Sync + 'static,
    ) -> Self {
        let function = TokenFunction::new(async move || {
            let failed = |error| format!("the token function failed: {error:#}");
            function().await.map_err(|error| Error::Unavailable { reason: failed(error) })
        });
        Self { kafka_token: Some(function), ..self }
    }

    /// Lets groups run where this user may not keep a copy of their commits, which takes rights on
    /// the topic `<topic>.partix-cursors`. By default that is an error.
    ///
    /// Kafka forgets such a group once it has been stopped for 7 days, and it then starts as a new
    /// one. The embedded broker forgets no group.
    pub fn kafka_may_forget_groups(self) -> Self {
        Self { kafka_may_forget_groups: true, ..self }
    }

    /// Starts an embedded broker.
    pub fn start(self) -> Result<Addr<Broker>, Error> {
        let (limits, arbiters) = (self.limits.clone(), self.arbiters);
        self.launch(move |counters| {
            let arbiters = arbiters.map_or(Ok(Vec::new()), spawn_arbiters)?;
            Ok(Box::new(Embedded::new(limits, counters, arbiters)))
        })
    }

    /// Starts a broker on the back end that `url` names.
    ///
    /// - `memory://` is the embedded one.
    /// - `kafka://host:9092,other:9092?name=value` needs the `kafka` feature. The query is optional,
    ///   and holds librdkafka settings. It fails within about 10 s unless the cluster answers.
    ///
    /// Outside an actix system, it runs on a [thread of its own](Self::own_thread).
    pub async fn connect(mut self, url: impl AsRef<str>) -> Result<Addr<Broker>, Error> {
        let stays_here = System::is_registered() || (is_clock_paused() && can_start_actors());
        self.own_thread |= !stays_here;
        match url.as_ref().split_once("://") {
            Some(("memory", "")) => self.start(),
            Some(("kafka", rest)) => self.connect_to_kafka(rest).await,
            // The URL is not quoted, since a mistaken one may hold a password.
            _ => Err(Error::invalid("broker URL", "it must be memory:// or kafka://HOST:PORT")),
        }
    }

    #[cfg(feature = "kafka")]
    async fn connect_to_kafka(self, rest: &str) -> Result<Addr<Broker>, Error> {
        use crate::kafka::{Cluster, Kafka, KafkaSettings};
        use crate::model::idempotency::KeyLedger;

        if is_clock_paused() {
            return Err(Error::paused_clock());
        }
        let mut settings =
            KafkaSettings::parse(rest, &self.kafka_settings, self.limits.record_bytes())?;
        settings.may_forget_groups = self.kafka_may_forget_groups;
        settings.topic_budget = self.limits.topic_budget;
        settings.start_tokens(self.kafka_token.clone()).await?;
        let cluster = Cluster::connect(settings, KeyLedger::new(&self.limits)).await?;
        self.launch(|_| Ok(Box::new(Kafka::new(cluster))))
    }

    #[cfg(not(feature = "kafka"))]
    async fn connect_to_kafka(self, _: &str) -> Result<Addr<Broker>, Error> {
        Err(Error::invalid(
            "broker URL",
            "kafka:// needs partix to be built with its `kafka` feature",
        ))
    }

    fn launch(
        self,
        backend: impl FnOnce(Arc<Counters>) -> Result<Box<dyn Backend>, Error> + Send + 'static,
    ) -> Result<Addr<Broker>, Error> {
        let limits = self.limits;
        limits.check()?;
        let make = move || {
            let counters = Arc::<Counters>::default();
            Ok(Broker::new(backend(counters.clone())?, limits, counters))
        };
        if self.own_thread {
            return Broker::start_on_own_thread(make);
        }
        ensure_arbiter("use #[actix::main], or Broker::builder().own_thread()")?;
        make().map(Broker::start_here)
    }
}

fn spawn_arbiters(count: usize) -> Result<Vec<Arbiter>, Error> {
    within("the number of arbiters", count, 1..=MOST_ARBITERS)?;
    if !System::is_registered() {
        return Err(Error::invalid("runtime", "arbiters need #[actix::main], or own_thread()"));
    }
    if is_clock_paused() {
        return Err(Error::paused_clock());
    }
    let mut arbiters = Vec::new();
    for number in 0..count {
        match Arbiter::builder().name(move |_, _| format!("partix-log-{number}")).try_build() {
            Ok(arbiter) => arbiters.push(arbiter),
            Err(error) => {
                arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
                return Err(Error::no_thread(error));
            }
        }
    }
    Ok(arbiters)
}

/// Shows no setting's value, since it may be a secret.
impl fmt::Debug for BrokerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerBuilder")
            .field("limits", &self.limits)
            .field("arbiters", &self.arbiters)
            .field("own_thread", &self.own_thread)
            .finish_non_exhaustive()
    }
}
