//! A group whose members may be of either form, and in several processes.

use std::ops::Deref;
use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, Consumer, ConsumerBuilder, Delivery, DescribeConsumer, DescribeTopic, Error, Lag,
    ListDeadLetters, MessageId, Nack, Record, Redrive,
};

use super::{Fixture, ask};
use crate::backend::broker;
use crate::common::forms::Form;
use crate::common::outcome::Asker;
use crate::common::{in_time, text};

pub(super) struct Service {
    fixture: Fixture,
    form: Form,
    target: String,
    /// Another process on Kafka. In memory there is only the one.
    pub other: Addr<Broker>,
}

impl Deref for Service {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl Service {
    pub async fn filled(form: Form, partitions: u32, records_each: u64) -> Result<Self, Error> {
        let fixture = Fixture::new(partitions).await?;
        if records_each > 0 {
            fixture.fill(0..records_each).await?;
        }
        let (target, other) = (fixture.target().await?, broker().await);
        let is_shared = ask(&other, DescribeTopic::new(&fixture.topic)).await.is_ok();
        let other = if is_shared { other } else { fixture.broker.clone() };
        Ok(Self { fixture, form, target, other })
    }

    pub fn consumer_elsewhere(&self) -> ConsumerBuilder {
        Consumer::builder(&self.other, &self.topic, &self.group)
    }

    pub async fn start<Done: Future<Output = Result<(), Nack>>>(
        &self,
        builder: ConsumerBuilder,
        handler: impl FnMut(Delivery) -> Done + 'static,
    ) -> Result<Addr<Consumer>, Error> {
        self.form.start(builder, &self.target, handler).await
    }

    /// One for each process.
    pub fn askers(&self) -> [Asker; 2] {
        [&self.broker, &self.other].map(|broker| Asker::new(broker, &self.topic, &self.group))
    }

    pub fn redrive(&self) -> Redrive {
        Redrive::new(&self.topic, &self.group)
    }

    pub async fn letter_ids(&self) -> Result<Vec<MessageId>, Error> {
        let page = ask(&self.broker, ListDeadLetters::new(&self.topic, &self.group)).await?;
        assert!(page.next.is_none());
        Ok(page.letters.iter().map(Record::id).collect())
    }

    /// A transform has stored these values once each, in any order. A plain handler has no outputs.
    pub async fn assert_outputs(
        &self,
        expected: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), Error> {
        if self.form == Form::Plain {
            return Ok(());
        }
        let mut expected = Vec::from_iter(expected.into_iter().map(Into::into));
        let records = self.records_in(&self.target).await?;
        let mut stored = Vec::from_iter(records.iter().map(|record| text(record.value())));
        expected.sort();
        stored.sort();
        assert_eq!(stored, expected);
        Ok(())
    }

    /// Whichever members have the partitions.
    pub async fn until_caught_up(&self) {
        until(async || ask(&self.broker, Lag::new(&self.topic, &self.group)).await == Ok(0)).await;
    }

    /// Each member's partitions, once they all have the same number.
    pub async fn until_shared_by(&self, members: &[&Addr<Consumer>]) -> Vec<Vec<u32>> {
        let mut shares = Vec::new();
        until(async || {
            shares.clear();
            for member in members {
                let leases = ask(member, DescribeConsumer).await.unwrap().partitions;
                shares.push(Vec::from_iter(leases.iter().map(|lease| lease.partition)));
            }
            let mut held = shares.concat();
            held.sort();
            held.into_iter().eq(0..self.partitions)
                && shares.iter().all(|share| share.len() == shares[0].len())
        })
        .await;
        shares
    }
}

/// For what no event announces, such as the end of a rebalance.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let mut looks = tokio::time::interval(Duration::from_millis(20));
    in_time(async {
        while !holds().await {
            looks.reset();
            looks.tick().await;
        }
    })
    .await;
}
