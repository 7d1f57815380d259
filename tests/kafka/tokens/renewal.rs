//! Work goes on while tokens and logins come and go.

use std::future::ready;
use std::time::{Duration, Instant};

use actix::Addr;
use partix::{Broker, Consumer, Delivery, Error, Fetch, Publish};
use tokio::time::{interval, timeout};

use super::issuer::{Answer, Issuer};
use super::relay::Relay;
use super::{servers, token_url, topic};
use crate::backend::{setting, unique};
use crate::common::{text, values};
use crate::proxy::{END_TRANSACTION, FETCH, OFFSET_COMMIT};
use crate::support::{Seen, caught_up, connect, record};

const PRODUCE: i16 = 0;

const LIFETIME: Duration = Duration::from_secs(6);

/// Below the 10 s after which partix or librdkafka would try a stuck step again.
const STALL: Duration = Duration::from_secs(8);

/// A publisher, a transform that copies its records, and a consumer of the copies.
struct Pipeline {
    broker: Addr<Broker>,
    source: String,
    target: String,
    consumers: [Addr<Consumer>; 2],
    transformed: Seen,
    seen: Seen,
    sent: Vec<String>,
}

impl Pipeline {
    async fn start(broker: Addr<Broker>) -> Result<Self, Error> {
        let ((_, source), (_, target)) = (topic().await?, topic().await?);
        let transformed = Seen::new();
        let (journal, output) = (transformed.clone(), target.clone());
        let copy = move |delivery: Delivery| {
            journal.push(text(delivery.value()));
            ready(Ok([Publish::new(&output, text(delivery.value()))]))
        };
        let transform =
            Consumer::builder(&broker, &source, unique("group")).start_transform(copy).await?;
        let (consumer, seen) = record(Consumer::builder(&broker, &target, unique("group"))).await?;
        let consumers = [transform, consumer];
        let mut pipeline =
            Self { broker, source, target, consumers, transformed, seen, sent: Vec::new() };
        // The first also waits for the broker to make its own topics.
        pipeline.pass_one().await?;
        Ok(pipeline)
    }

    async fn pass_one(&mut self) -> Result<(), Error> {
        let value = self.sent.len().to_string();
        self.sent.push(value.clone());
        self.broker.send(Publish::new(&self.source, value)).await??;
        self.seen.until_len(self.sent.len()).await;
        Ok(())
    }

    async fn run_until(&mut self, is_done: impl Fn() -> bool) -> Result<(), Error> {
        let (mut pace, began) = (interval(Duration::from_millis(200)), Instant::now());
        while !is_done() {
            assert!(began.elapsed() < 15 * LIFETIME, "it never came to hold");
            pace.tick().await;
            timeout(STALL, self.pass_one()).await.expect("it stalled")?;
        }
        Ok(())
    }

    async fn assert_each_passed_once(self) -> Result<(), Error> {
        for consumer in &self.consumers {
            caught_up(consumer).await?;
        }
        let stored = self.broker.send(Fetch::new(&self.target, 0, 0, 10_000)).await??;
        assert_eq!(values(&stored), self.sent);
        assert_eq!(self.transformed.entries(), self.sent);
        assert_eq!(self.seen.entries(), self.sent);
        Ok(())
    }
}

/// Whether every kind of client has gone on after three more logins. librdkafka's log in again on
/// the connections that they have, and partix opens new ones.
fn has_logged_in_again(relay: &Relay) -> bool {
    let connections = relay.connections();
    let went_on = |key| connections.iter().any(|it| it.logins_before(key) > 3);
    [PRODUCE, END_TRANSACTION, OFFSET_COMMIT].into_iter().all(went_on)
        && connections.iter().filter(|it| it.has_sent(FETCH)).count() > 6
}

fn assert_none_of_partixs_was_cut(relay: &Relay) {
    assert_eq!(relay.connections().iter().filter(|it| it.is_partixs && it.was_cut).count(), 0);
}

async fn run_through_three_tokens(builder: partix::BrokerBuilder) -> Result<(), Error> {
    let relay = Relay::start(servers()).await;
    let broker = builder.connect(token_url(&relay.proxy.address)).await?;
    let (mut pipeline, began) = (Pipeline::start(broker).await?, Instant::now());
    pipeline.run_until(|| began.elapsed() > 3 * LIFETIME && has_logged_in_again(&relay)).await?;
    assert_none_of_partixs_was_cut(&relay);
    pipeline.assert_each_passed_once().await
}

#[actix::test]
async fn a_transform_and_a_consumer_outlive_three_tokens_from_a_function() -> Result<(), Error> {
    let (issuer, began) = (Issuer::new(LIFETIME, Answer::Token), Instant::now());
    run_through_three_tokens(issuer.by_function()).await?;
    // All clients share one token, which is renewed halfway.
    let halves = began.elapsed().div_duration_f64(LIFETIME / 2) as usize;
    assert!((4..=halves + 2).contains(&issuer.answers.entries().len()));
    Ok(())
}

#[actix::test]
async fn a_transform_and_a_consumer_outlive_three_tokens_from_oidc() -> Result<(), Error> {
    run_through_three_tokens(Issuer::new(LIFETIME, Answer::Token).by_oidc().await).await
}

#[actix::test]
async fn a_transform_and_a_consumer_outlive_three_logins_with_a_password() -> Result<(), Error> {
    let run = async |mechanism| {
        let (relay, password) = (Relay::start(servers()).await, setting("PARTIX_KAFKA_PASSWORD"));
        let login =
            format!("sasl.mechanism={mechanism}&sasl.username=tester&sasl.password={password}");
        let url = format!("{}?security.protocol=SASL_PLAINTEXT&{login}", relay.proxy.address);
        let mut pipeline = Pipeline::start(connect(url).await).await?;
        pipeline.run_until(|| has_logged_in_again(&relay)).await?;
        assert_none_of_partixs_was_cut(&relay);
        pipeline.assert_each_passed_once().await
    };
    tokio::try_join!(run("PLAIN"), run("SCRAM-SHA-256")).map(drop)
}

#[actix::test]
async fn an_outage_of_the_source_costs_nothing_while_the_token_is_good() -> Result<(), Error> {
    let (issuer, relay) = (Issuer::new(3 * LIFETIME, Answer::Token), Relay::start(servers()).await);
    let broker = issuer.by_oidc().await.connect(token_url(&relay.proxy.address)).await?;
    let mut pipeline = Pipeline::start(broker).await?;
    issuer.answer_with(Answer::Down);
    pipeline.run_until(|| issuer.answers.entries().contains(&Answer::Down)).await?;
    issuer.answer_with(Answer::Token);
    // The last token from before the outage has less than this left.
    let (rest, failed) = (3 * LIFETIME / 2 + Duration::from_secs(2), Instant::now());
    pipeline.run_until(|| failed.elapsed() > rest).await?;
    assert_none_of_partixs_was_cut(&relay);
    pipeline.assert_each_passed_once().await
}
