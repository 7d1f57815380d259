//! What both writers store. It is written for their commits' API, not for the present one.

use std::future::ready;
use std::time::{Duration, UNIX_EPOCH};

use actix::Addr;
use partix::{
    Broker, CaughtUp, Commit, Consumer, CreateTopic, DeleteGroup, Delivery, Error, Nack, Publish,
    PurgeDeadLetters, Stop, Tombstone,
};

pub struct Scene {
    pub name: String,
    pub broker: Addr<Broker>,
    pub topic: String,
    pub group: String,
}

impl Scene {
    /// The arguments are `SCENE SERVERS TOPIC GROUP`. This makes the topic.
    pub async fn from_arguments() -> Result<Self, Error> {
        // Without this, those releases can abort as they exit.
        openssl::init();
        let arguments = Vec::from_iter(std::env::args().skip(1));
        let [name, servers, topic, group] = arguments.try_into().expect("four arguments");
        let broker = Broker::connect(format!("kafka://{servers}")).await?;
        broker.send(CreateTopic::new(&topic, 1)).await??;
        Ok(Self { name, broker, topic, group })
    }

    pub async fn play(&self) -> Result<(), Error> {
        match &*self.name {
            "records" => self.records().await,
            "commit" => self.commit().await,
            "deleted-group" => self.deleted_group().await,
            "letters" => self.letters().await,
            other => panic!("there is no scene {other:?}"),
        }
    }

    async fn records(&self) -> Result<(), Error> {
        let Self { broker, topic, .. } = self;
        let whole = Publish::new(topic, "value").key("key").header("h", "1").header("h", "2");
        broker.send(whole.timestamp(UNIX_EPOCH + Duration::from_secs(1_700_000_000))).await??;
        broker.send(Publish::new(topic, "")).await??;
        broker.send(Publish::new(topic, Tombstone).key("key")).await??;
        Ok(())
    }

    async fn commit(&self) -> Result<(), Error> {
        self.publish("handled").await?;
        self.consume().await?;
        self.publish("next").await
    }

    async fn deleted_group(&self) -> Result<(), Error> {
        let Self { broker, topic, group, .. } = self;
        self.commit().await?;
        // With a commit elsewhere, Kafka's group stays and this topic's commit is only marked.
        let other = format!("{topic}-other");
        broker.send(CreateTopic::new(&other, 1)).await??;
        broker.send(Commit::new(&other, group, 0, 0)).await??;
        broker.send(DeleteGroup::new(topic, group)).await?
    }

    /// Two letters, and the cursor between them.
    async fn letters(&self) -> Result<(), Error> {
        self.publish("bad, purged").await?;
        self.consume().await?;
        assert_eq!(self.broker.send(PurgeDeadLetters::new(&self.topic, &self.group)).await??, 1);
        self.publish("bad, waiting").await?;
        self.consume().await
    }

    pub async fn publish(&self, value: &str) -> Result<(), Error> {
        self.broker.send(Publish::new(&self.topic, value.to_owned())).await?.map(drop)
    }

    /// Handles what there is, and rejects the values that begin with "bad".
    pub async fn consume(&self) -> Result<(), Error> {
        let handler = |it: Delivery| {
            ready(if it.value().starts_with(b"bad") { Err(Nack::reject("no")) } else { Ok(()) })
        };
        finish(Consumer::builder(&self.broker, &self.topic, &self.group).start(handler).await?)
            .await
    }
}

pub async fn finish(consumer: Addr<Consumer>) -> Result<(), Error> {
    consumer.send(CaughtUp).await??;
    consumer.send(Stop::within(Duration::from_secs(30))).await?
}
