//! A transform's producer tries again sooner than other clients, to follow one transaction closely
//! with the next. In an outage it must still keep a measured pace, and then store its
//! outputs once.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::Addr;
use partix::{Broker, Consumer, Delivery, Error, Fetch, Publish};
use tokio::time::sleep;

use crate::backend::{servers, topic, unique};
use crate::common::{Journal, in_time, values};
use crate::proxy::{
    ADD_OFFSETS_TO_TRANSACTION, END_TRANSACTION, PRODUCE, Proxy, TRANSACTION_OFFSET_COMMIT, Way,
    find,
};
use crate::support::{caught_up, connect, until};

const NOT_LEADER: i16 = 6;
const COORDINATOR_IS_LOADING: i16 = 14;
const NOT_COORDINATOR: i16 = 16;
const NOT_ENOUGH_REPLICAS: i16 = 19;

const OUTAGE: Duration = Duration::from_secs(4);

/// For all of a process's clients in one outage. A try every 2 ms would make 2,000.
const MOST_TRIES: usize = 400;

/// For this error librdkafka's pause never grows, and it looks the leader up for each try.
const MOST_TRIES_WITH_NO_LEADER: usize = 1_000;

/// A transform that reaches Kafka through a proxy, and has made its first transaction.
struct Pipeline {
    proxy: Proxy,
    direct: Addr<Broker>,
    transform: Addr<Consumer>,
    source: String,
    target: String,
}

impl Pipeline {
    async fn start() -> Result<Self, Error> {
        let ((direct, source), (_, target)) = (topic(1).await, topic(1).await);
        let proxy = Proxy::start(servers()).await;
        let to = target.clone();
        let copy = move |it: Delivery| ready(Ok([Publish::new(&to, it.value().to_vec())]));
        let builder = Consumer::builder(&connect(&proxy.address).await, &source, unique("group"));
        let transform = in_time(builder.start_transform(copy)).await?;
        direct.send(Publish::new(&source, "before")).await??;
        caught_up(&transform).await?;
        Ok(Self { proxy, direct, transform, source, target })
    }

    async fn assert_recovers(&self) -> Result<(), Error> {
        self.direct.send(Publish::new(&self.source, "after")).await??;
        let fetch = || self.direct.send(Fetch::new(&self.target, 0, 0, 10));
        let read = async || values(&fetch().await.unwrap().unwrap());
        until(async || read().await.contains(&"after".into())).await;
        assert_eq!(read().await, ["before", "during", "after"]);
        caught_up(&self.transform).await
    }
}

/// Kafka answers each request of this kind with the error `code`.
async fn back_off_when_refused(refused: i16, code: i16) -> Result<(), Error> {
    let pipeline = Pipeline::start().await?;
    let (is_over, refusals) = (Arc::new(AtomicBool::new(false)), Journal::new());
    let topic = if refused == PRODUCE { &pipeline.target } else { &pipeline.source }.clone();
    let (has_ended, noted) = (is_over.clone(), refusals.clone());
    pipeline.proxy.change_replies(move |key, reply| {
        if key == refused
            && !has_ended.load(Ordering::Relaxed)
            && let Some(at) = place_of_error(key, reply, &topic)
        {
            reply[at..at + 2].copy_from_slice(&code.to_be_bytes());
            noted.push(());
        }
    });
    pipeline.direct.send(Publish::new(&pipeline.source, "during")).await??;
    refusals.until_len(1).await;

    let counted = pipeline.proxy.count();
    sleep(OUTAGE).await;
    let requests = *counted.borrow();
    let most = if code == NOT_LEADER { MOST_TRIES_WITH_NO_LEADER } else { MOST_TRIES };
    assert!(requests <= most, "{requests} requests in {OUTAGE:?}");
    // Without a second try, this was no outage.
    refusals.until_len(2).await;
    is_over.store(true, Ordering::Relaxed);
    pipeline.assert_recovers().await
}

/// `None` if the reply is about another topic.
fn place_of_error(key: i16, reply: &[u8], topic: &str) -> Option<usize> {
    match key {
        // The topic's name is followed by its count of partitions, and the first one's number.
        PRODUCE | TRANSACTION_OFFSET_COMMIT => {
            find(reply, topic.as_bytes()).map(|name| name + topic.len() + 1 + 4)
        }
        _ => Some(reply.len() - 2),
    }
}

#[actix::test]
async fn a_transform_that_is_cut_off_in_a_transaction_dials_at_a_measured_pace() -> Result<(), Error>
{
    let pipeline = Pipeline::start().await?;
    let output = pipeline.proxy.hold(Way::Request, PRODUCE, &*pipeline.target);
    pipeline.direct.send(Publish::new(&pipeline.source, "during")).await??;
    output.reached().await;

    let before = pipeline.proxy.connections();
    pipeline.proxy.set_cut(true);
    sleep(OUTAGE).await;
    let dialled = pipeline.proxy.connections() - before;
    assert!((1..=MOST_TRIES).contains(&dialled), "{dialled} connections in {OUTAGE:?}");
    pipeline.proxy.set_cut(false);
    pipeline.assert_recovers().await
}

#[actix::test]
async fn a_transform_backs_off_while_its_coordinator_is_loading() -> Result<(), Error> {
    back_off_when_refused(ADD_OFFSETS_TO_TRANSACTION, COORDINATOR_IS_LOADING).await
}

#[actix::test]
async fn a_transform_backs_off_while_its_group_has_no_coordinator() -> Result<(), Error> {
    back_off_when_refused(TRANSACTION_OFFSET_COMMIT, NOT_COORDINATOR).await
}

#[actix::test]
async fn a_transform_pauses_between_tries_while_its_target_has_no_leader() -> Result<(), Error> {
    back_off_when_refused(PRODUCE, NOT_LEADER).await
}

#[actix::test]
async fn a_transform_backs_off_while_its_target_lacks_replicas() -> Result<(), Error> {
    back_off_when_refused(PRODUCE, NOT_ENOUGH_REPLICAS).await
}

#[actix::test]
async fn a_transform_backs_off_while_no_coordinator_ends_its_transaction() -> Result<(), Error> {
    back_off_when_refused(END_TRANSACTION, NOT_COORDINATOR).await
}
