//! A broker as a consumer's host. It speaks only requests, so it serves either back end.

use actix::Addr;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::redrive;
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::broker::{Broker, DeregisterConsumer, RegisterConsumer, Registration, ask};
use crate::consumer::Host;
use crate::lease::Grant;
use crate::message::read::Locate;
use crate::message::topic::{CreateTopic, DescribeTopic};
use crate::model::Name;
use crate::model::dead_letter::{ADDED_BYTES, DeadLetterTarget};
use crate::model::error::Error;
use crate::model::pending::PendingRecord;
use crate::model::position::Position;

/// Keeps the consumer on the broker's register until it is dropped.
pub(super) struct BrokerHost {
    site: Site,
    number: u64,
}

/// One group on one topic of one broker, and where its dead letters are.
#[derive(Clone)]
pub(super) struct Site {
    pub broker: Addr<Broker>,
    pub topic: Name,
    pub group: Name,
    pub target: DeadLetterTarget,
}

impl BrokerHost {
    pub async fn register_with(
        broker: Addr<Broker>,
        registration: Registration,
    ) -> Result<Self, Error> {
        let Registration { topic, group, target, .. } = registration.clone();
        let number = broker.send(RegisterConsumer(registration)).await??;
        Ok(Self { site: Site { broker, topic, group, target }, number })
    }
}

impl Site {
    /// A request about the group's place among its dead letters.
    pub fn on_letters(&self, request: GroupRequest) -> Request {
        Request::group(self.target.topic.clone(), self.target.cursor.clone(), request)
    }

    async fn publish(&self, letter: PendingRecord) -> Result<(), Error> {
        let topic = self.target.topic.clone();
        ask(&self.broker, |reply| Request::Topic(topic, TopicRequest::Publish(letter, reply)))
            .await
            .map(drop)
    }

    /// Its budget is the origin's and a little more, so that whatever fitted there fits here.
    async fn create_topic(&self) -> Result<(), Error> {
        let origin = self.broker.send(DescribeTopic { topic: self.topic.clone() }).await??;
        let added = ADDED_BYTES + self.topic.len() + self.group.len();
        let budget = origin.budget.map(|budget| budget.saturating_add(added));
        // Kafka would otherwise let the letters expire, unread, after its default retention.
        let max_age = origin.replication.map(|_| std::time::Duration::MAX);
        let spec = CreateTopic {
            budget,
            max_age,
            replication: origin.replication,
            ..CreateTopic::new(&self.target.topic, 1)
        };
        ask(&self.broker, |reply| Request::CreateTopic(spec, reply)).await.map(drop)
    }

    async fn store_dead_letter(self, letter: PendingRecord) -> Result<(), Error> {
        // Registering first keeps other readers' commits from freeing this group's letters.
        let register = |reply| self.on_letters(GroupRequest::Register { hold_back: None, reply });
        if let Err(error) = ask(&self.broker, register).await {
            let Error::UnknownTopic { .. } = error else { return Err(error) };
            self.create_topic().await?;
            ask(&self.broker, register).await?;
        }
        self.publish(letter).await
    }
}

impl Host for BrokerHost {
    fn ends(&self) -> LocalBoxFuture<'static, Result<Vec<u64>, Error>> {
        let ends = self.site.broker.send(Locate::new(self.site.topic.as_str(), Position::Latest));
        async { ends.await? }.boxed_local()
    }

    fn store_dead_letter(
        &self,
        letter: PendingRecord,
    ) -> LocalBoxFuture<'static, Result<(), Error>> {
        self.site.clone().store_dead_letter(letter).boxed_local()
    }

    fn redrive_leases(&self) -> LocalBoxFuture<'static, Result<Vec<Grant>, Error>> {
        redrive::grants(self.site.clone()).boxed_local()
    }
}

impl Drop for BrokerHost {
    fn drop(&mut self) {
        self.site.broker.do_send(DeregisterConsumer(self.number));
    }
}
