//! One small group for each state that the dashboard can show. Each gets there as a real one would,
//! by what its consumer or another client does.

#[cfg(feature = "kafka")]
mod kafka_clients;
mod restoring;

use std::error::Error;
use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use actix::Addr;
use futures::future::{join_all, try_join_all};
use partix::{
    Broker, Consumer, ConsumerBuilder, CreateTopic, DeleteGroup, Delivery, Nack, Pause, Publish,
    PublishBatch, RegisterGroup, Retry, Stop,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const DAY: Duration = Duration::from_hours(24);

pub struct States {
    broker: Addr<Broker>,
    consumers: Vec<Addr<Consumer>>,
    threads: Vec<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

impl States {
    pub async fn start(broker: &Addr<Broker>, url: &str) -> Result<Self> {
        let consumers = start_consumers(broker).await?;
        let mut states = Self {
            broker: broker.clone(),
            consumers,
            threads: Vec::new(),
            is_stopping: Arc::default(),
        };

        let unread = Group::create(broker, "no-consumer").await?;
        unread.register().await?;
        unread.add_records().await?;
        states.run(Group::create(broker, "restoring").await?, restoring::run);
        if !states.start_kafka_clients(broker, url).await? {
            println!("unknown and held-back need --features web,kafka,kafka-server");
        }
        Ok(states)
    }

    /// Gives `false` if this build has no way to.
    #[cfg(feature = "kafka")]
    async fn start_kafka_clients(&mut self, broker: &Addr<Broker>, url: &str) -> Result<bool> {
        let Some(config) = kafka_clients::config(broker, url).await? else { return Ok(false) };

        let (unknown, reader) = (Group::create(broker, "unknown").await?, config.clone());
        unknown.register().await?;
        unknown.add_records().await?;
        self.run(unknown, move |group, stop| kafka_clients::never_commit(reader, group, stop));

        let held_back = Group::create(broker, "held-back").await?;
        self.consumers.push(held_back.consumer().start(succeed).await?);
        self.run(held_back, move |group, stop| kafka_clients::commit_late(config, group, stop));
        Ok(true)
    }

    #[cfg(not(feature = "kafka"))]
    async fn start_kafka_clients(&mut self, _: &Addr<Broker>, _: &str) -> Result<bool> {
        Ok(false)
    }

    /// On a thread of its own. `work` must end soon after the flag that it is given is set.
    fn run(
        &mut self,
        group: Group,
        work: impl FnOnce(&Group, &AtomicBool) -> Result + Send + 'static,
    ) {
        let is_stopping = self.is_stopping.clone();
        self.threads.push(std::thread::spawn(move || {
            if let Err(error) = work(&group, &is_stopping) {
                eprintln!("group {} has left its state: {error}", group.name);
            }
        }));
    }

    /// A shutdown would wait in vain for these groups to catch up, so they are stopped first.
    pub async fn stop_at_signal(self) {
        signal().await;
        self.is_stopping.store(true, Ordering::Relaxed);
        let stop = Stop::within(Duration::from_secs(1));
        join_all(self.consumers.iter().map(|it| it.send(stop.clone()))).await;
        // A shutdown would also fail with that group's error.
        let _ = self.broker.send(DeleteGroup::new("states.ended", "ended")).await;
        for thread in self.threads {
            let _ = tokio::task::spawn_blocking(|| thread.join()).await;
        }
    }
}

/// The states that take no more than a consumer.
async fn start_consumers(broker: &Addr<Broker>) -> Result<Vec<Addr<Consumer>>> {
    let names = ["caught-up", "working", "paused", "waiting", "not-moving", "stalled", "ended"];
    let groups = try_join_all(names.map(|name| Group::create(broker, name))).await?;
    let [caught_up, working, paused, waiting, not_moving, stalled, ended] = &groups[..] else {
        unreachable!("there is one for each name")
    };

    let (feeder, own_topic) = (broker.clone(), working.topic.clone());
    let add_another = move |_: Delivery| {
        let published = feeder.send(Publish::new(&own_topic, "one more"));
        async {
            published.await??;
            tokio::time::sleep(Duration::from_millis(200)).await;
            Ok(())
        }
    };
    let database_is_down = |_: Delivery| ready(Err(Nack::unavailable("the database is down")));
    let cannot_go_on = |_: Delivery| ready(Err(Nack::reject("this record makes no sense")));
    // Side by side, since joining a group takes seconds on Kafka.
    let consumers = tokio::try_join!(
        caught_up.consumer().start(succeed),
        working.consumer().start(add_another),
        async {
            let consumer = paused.consumer().start(succeed).await?;
            consumer.send(Pause).await??;
            Ok(consumer)
        },
        waiting.consumer().rate_limit(1, Duration::from_hours(1)).start(succeed),
        not_moving.consumer().timeout(DAY).start(|_: Delivery| pending()),
        stalled.consumer().start(database_is_down),
        ended.consumer().retry(Retry::attempts(1).then_stop()).start(cannot_go_on),
    )?;
    try_join_all(groups.iter().map(Group::add_records)).await?;
    Ok(<[_; 7]>::from(consumers).into())
}

async fn succeed(_: Delivery) -> std::result::Result<(), Nack> {
    Ok(())
}

/// A group, and a topic of one partition that only it reads.
struct Group {
    broker: Addr<Broker>,
    name: &'static str,
    topic: String,
}

impl Group {
    async fn create(broker: &Addr<Broker>, name: &'static str) -> Result<Self> {
        let topic = format!("states.{name}");
        broker.send(CreateTopic::new(&topic, 1)).await??;
        Ok(Self { broker: broker.clone(), name, topic })
    }

    fn consumer(&self) -> ConsumerBuilder {
        Consumer::builder(&self.broker, &self.topic, self.name)
    }

    async fn register(&self) -> Result {
        self.broker.send(RegisterGroup::new(&self.topic, self.name)).await??;
        Ok(())
    }

    async fn add_records(&self) -> Result {
        let values = (1..=20).map(|number| format!("record {number}"));
        self.broker.send(PublishBatch::new(&self.topic, values)).await??;
        Ok(())
    }
}

async fn signal() {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        if let Ok(mut terminate) = signal(SignalKind::terminate()) {
            return tokio::select! {
                _ = terminate.recv() => (),
                _ = tokio::signal::ctrl_c() => (),
            };
        }
    }
    let _ = tokio::signal::ctrl_c().await;
}
