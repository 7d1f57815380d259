//! No input makes these actors panic, so the tests reach in and make them.

use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::prelude::*;

use super::group::Group;
use super::partition::Partition;
use super::topic::TopicSupervisor;
use super::*;
use crate::{
    Broker, CaughtUp, Commit, Committed, Consumer, Delivery, DescribeBroker, Fetch, Poll, Publish,
};

struct Crash;

#[derive(Clone, Copy)]
enum Victim {
    Topic,
    Partition,
    Group,
}

notices!(Crash, Victim);

macro_rules! crashes {
    ($($actor:ty),*) => {$(
        impl Handler<Crash> for $actor {
            type Result = ();

            fn handle(&mut self, _: Crash, _: &mut Context<Self>) {
                std::panic::resume_unwind(Box::new("on purpose"));
            }
        }
    )*};
}

crashes!(TopicSupervisor, Partition, Group);

impl Handler<Victim> for TopicSupervisor {
    type Result = ();

    fn handle(&mut self, victim: Victim, ctx: &mut Context<Self>) {
        match victim {
            Victim::Topic => Handler::<Crash>::handle(self, Crash, ctx),
            Victim::Partition => self.partitions[0].do_send(Crash),
            Victim::Group => self.groups.values().for_each(|group| group.address.do_send(Crash)),
        }
    }
}

/// A broker with topic `t`, and that topic's supervisor.
fn broker(spec: CreateTopic, arbiters: usize) -> (Addr<Broker>, Addr<TopicSupervisor>) {
    let (limits, counters) = (Limits::default(), Arc::<Counters>::default());
    let arbiters = (0..arbiters).map(|_| Arbiter::new()).collect();
    let mut backend = Embedded::new(limits.clone(), counters.clone(), arbiters);
    backend.create(spec).unwrap();
    let topic = backend.topics["t"].clone();
    (Broker::new(Box::new(backend), limits, counters, None).start(), topic)
}

#[actix::test]
async fn records_and_commits_outlive_a_panic_in_any_actor() -> Result<(), Error> {
    for arbiters in [0, 1] {
        let (broker, topic) = broker(CreateTopic::new("t", 1), arbiters);
        for (round, victim) in (0..).zip([Victim::Partition, Victim::Group, Victim::Topic]) {
            assert_eq!(broker.send(Publish::new("t", "kept")).await??.offset(), round);
            broker.send(Commit::new("t", "g", 0, round + 1)).await??;
            topic.do_send(victim);
            assert_eq!(broker.send(Fetch::new("t", 0, 0, 10)).await??.len() as u64, round + 1);
            assert_eq!(broker.send(Committed::new("t", "g", 0)).await??, round + 1);
        }
        assert_eq!(broker.send(DescribeBroker).await??.restarts, 3);
    }
    Ok(())
}

#[actix::test]
async fn a_running_consumer_sees_each_record_once_through_repeated_panics() -> Result<(), Error> {
    tokio::time::pause();
    let (broker, topic) = broker(CreateTopic::new("t", 1), 0);
    let next = Arc::new(std::sync::atomic::AtomicU64::new(0));
    let expected = next.clone();
    let handler = move |delivery: Delivery| {
        assert_eq!(delivery.offset(), expected.fetch_add(1, Ordering::Relaxed));
        async { Ok(()) }
    };
    let consumer = Consumer::builder(&broker, "t", "g").start(handler).await?;
    // Far more than the restart budget, which slows an actor down but never gives it up.
    for victim in [Victim::Partition, Victim::Group, Victim::Topic].repeat(40) {
        broker.send(Publish::new("t", "x")).await??;
        topic.do_send(victim);
    }
    consumer.send(CaughtUp).await??;
    assert_eq!(next.load(Ordering::Relaxed), 120);
    Ok(())
}

#[actix::test]
async fn waiting_reads_and_publishes_still_time_out_after_a_panic() -> Result<(), Error> {
    tokio::time::pause();
    let (broker, topic) = broker(CreateTopic::new("t", 1).budget(100), 0);
    broker.send(Publish::new("t", [0; 60])).await??;
    let read = broker.send(Fetch::new("t", 0, 1, 1).wait(Duration::from_secs(5)));
    let publish = broker.send(Publish::new("t", [0; 60]));
    broker.send(Poll::new("t", "g", 0, 1)).await??;

    topic.do_send(Victim::Partition);
    topic.do_send(Victim::Topic);
    assert!(matches!(publish.await?, Err(Error::Full { .. })));
    assert!(read.await??.is_empty());
    Ok(())
}
