//! A broker as a consumer's host. It speaks only requests, so it serves either back end.

use actix::Addr;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::redrive;
use crate::broker::{Broker, Delist, Enlist, Listing, ask};
use crate::consumer::Host;
use crate::message::read::Locate;
use crate::message::topic::{CreateTopic, DescribeTopic};
use crate::model::Name;
use crate::model::dead_letter::{ADDED_BYTES, Graveyard};
use crate::model::draft::Draft;
use crate::model::error::Error;
use crate::model::position::Position;
use crate::source::Grant;
use crate::source::backend::{GroupRequest, Request, TopicRequest};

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
    pub graveyard: Graveyard,
}

impl BrokerHost {
    pub async fn enlist(broker: Addr<Broker>, listing: Listing) -> Result<Self, Error> {
        let Listing { topic, group, graveyard, .. } = listing.clone();
        let number = broker.send(Enlist(listing)).await??;
        Ok(Self { site: Site { broker, topic, group, graveyard }, number })
    }
}

impl Site {
    /// A request about the group's place among its dead letters.
    pub fn on_letters(&self, request: GroupRequest) -> Request {
        Request::group(self.graveyard.topic.clone(), self.graveyard.cursor.clone(), request)
    }

    async fn publish(&self, letter: Draft) -> Result<(), Error> {
        let topic = self.graveyard.topic.clone();
        ask(&self.broker, |reply| Request::Topic(topic, TopicRequest::Publish(letter, reply)))
            .await
            .map(drop)
    }

    /// Its budget is the origin's and a little more, so that whatever fitted there fits here.
    async fn create_graveyard(&self) -> Result<(), Error> {
        let origin = self.broker.send(DescribeTopic { topic: self.topic.clone() }).await??;
        let added = ADDED_BYTES + self.topic.len() + self.group.len();
        let budget = origin.budget.map(|budget| budget.saturating_add(added));
        // Kafka would otherwise let the letters expire, unread, after its default retention.
        let max_age = origin.replication.map(|_| std::time::Duration::MAX);
        let spec = CreateTopic {
            budget,
            max_age,
            replication: origin.replication,
            ..CreateTopic::new(&self.graveyard.topic, 1)
        };
        ask(&self.broker, |reply| Request::CreateTopic(spec, reply)).await.map(drop)
    }

    async fn bury(self, letter: Draft) -> Result<(), Error> {
        // Registering first keeps other readers' commits from freeing this group's letters.
        let register = |reply| self.on_letters(GroupRequest::Register { hold_back: None, reply });
        if let Err(error) = ask(&self.broker, register).await {
            let Error::UnknownTopic { .. } = error else { return Err(error) };
            self.create_graveyard().await?;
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

    fn bury(&self, letter: Draft) -> LocalBoxFuture<'static, Result<(), Error>> {
        self.site.clone().bury(letter).boxed_local()
    }

    fn exhume(&self) -> LocalBoxFuture<'static, Result<Vec<Grant>, Error>> {
        redrive::grants(self.site.clone()).boxed_local()
    }
}

impl Drop for BrokerHost {
    fn drop(&mut self) {
        self.site.broker.do_send(Delist(self.number));
    }
}
