//! Races that other log systems have lost, each staged by holding up one message.

use std::cell::RefCell;
use std::future::ready;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use tokio::time::sleep;

use super::fact::Fact;
use super::plan::{GROUP, TOPIC};
use super::relay::{GrantedLeases, Leg, Network, Relay};
use crate::consumer::handler::ClosureHandler;
use crate::model::codec::Format;
use crate::{
    Broker, Committed, Consumer, CreateTopic, Delivery, DescribeGroup, Position, PublishBatch,
    Seek, Stop,
};

const HANDOVER: Duration = Duration::from_secs(1);

/// Of two partitions, the one that moves to a second member.
const CONTESTED: u32 = 1;

#[derive(Default)]
struct Gate {
    shut: RefCell<Vec<Leg>>,
    held: RefCell<Vec<(Leg, oneshot::Sender<()>)>>,
    facts: RefCell<Vec<Fact>>,
}

impl Gate {
    fn shut(&self, leg: Leg) {
        self.shut.borrow_mut().push(leg);
    }

    /// Lets new messages through, and keeps those that are held.
    fn open(&self, leg: Leg) {
        self.shut.borrow_mut().retain(|shut| *shut != leg);
    }

    /// Returns how many were held.
    async fn release(&self, leg: Leg) -> usize {
        self.open(leg);
        let released = self.held.borrow_mut().extract_if(.., |(held, _)| *held == leg).count();
        settle().await;
        released
    }
}

impl Network for Gate {
    fn hold(self: Rc<Self>, leg: Leg) -> LocalBoxFuture<'static, ()> {
        let (release, released) = oneshot::channel();
        if self.shut.borrow().contains(&leg) {
            self.held.borrow_mut().push((leg, release));
        }
        released.map(drop).boxed_local()
    }

    fn note(self: Rc<Self>, fact: Fact) {
        self.facts.borrow_mut().push(fact);
    }
}

/// Paused time moves only once every task is idle. This also outlasts a handover.
async fn settle() {
    sleep(2 * HANDOVER).await;
}

struct Setup(Addr<Broker>);

struct Member {
    consumer: Addr<Consumer>,
    gate: Rc<Gate>,
    handled: Rc<RefCell<Vec<u64>>>,
}

impl Setup {
    async fn new() -> Self {
        let broker = Broker::default().start();
        broker.send(CreateTopic::new(TOPIC, 2)).await.unwrap().unwrap();
        Self(broker)
    }

    async fn join(&self, name: &str, shut: &[Leg]) -> Member {
        let gate = Rc::new(Gate { shut: shut.to_vec().into(), ..Gate::default() });
        let handled = Rc::new(RefCell::new(Vec::new()));
        let log = handled.clone();
        let handler =
            ClosureHandler::<Delivery, _>::new(Format::RAW.into(), move |delivery: Delivery| {
                log.borrow_mut().push(delivery.offset());
                ready(Ok(()))
            });
        let relay = |consumer| Relay::before(consumer, gate.clone(), 0, GrantedLeases::default());
        let builder = Consumer::builder(&self.0, TOPIC, GROUP).name(name).handover(HANDOVER);
        let consumer = builder.launch_through(|_| handler, relay).await.unwrap();
        settle().await;
        Member { consumer, gate, handled }
    }

    async fn publish(&self, offsets: Range<u64>) {
        let batch = PublishBatch::new(TOPIC, offsets.map(|offset| offset.to_string()));
        self.0.send(batch.partition(CONTESTED)).await.unwrap().unwrap();
        settle().await;
    }

    async fn seek(&self, offset: u64) {
        let seek = Seek::new(TOPIC, GROUP, Position::Offset(offset)).partition(CONTESTED);
        self.0.send(seek).await.unwrap().unwrap();
    }

    async fn committed(&self) -> u64 {
        self.0.send(Committed::new(TOPIC, GROUP, CONTESTED)).await.unwrap().unwrap()
    }

    async fn owner(&self) -> String {
        let group = self.0.send(DescribeGroup::new(TOPIC, GROUP)).await.unwrap().unwrap();
        group.partitions[CONTESTED as usize].owner.clone().unwrap()
    }
}

impl Member {
    async fn stop(&self) {
        self.consumer.send(Stop::within(HANDOVER)).await.unwrap().unwrap();
        settle().await;
    }
}

/// A consumer that has heard of a change has dropped its lease before the old reply comes.
/// One that has not gets the reply, and must do nothing with it.
const HEARD_OR_NOT: [&[Leg]; 2] = [&[], &[Leg::Event]];

#[actix::test]
async fn a_batch_fetched_before_a_reassignment_to_the_same_member_costs_no_offset() {
    tokio::time::pause();
    for late in HEARD_OR_NOT {
        let setup = Setup::new().await;
        let a = setup.join("a", &[Leg::FetchReply]).await;
        setup.publish(0..10).await;
        a.gate.open(Leg::FetchReply);
        late.iter().for_each(|&leg| a.gate.shut(leg));

        let b = setup.join("b", &[Leg::FetchReply]).await;
        assert_eq!(setup.owner().await, "b");
        b.stop().await;
        assert_eq!(setup.owner().await, "a");
        assert_eq!(a.gate.release(Leg::FetchReply).await, 1);
        a.gate.release(Leg::Event).await;

        setup.publish(10..20).await;
        assert_eq!(a.handled.take(), Vec::from_iter(0..20), "late: {late:?}");
        assert_eq!(setup.committed().await, 20);
    }
}

#[actix::test]
async fn the_next_delivery_after_a_seek_is_its_target_and_not_a_prefetched_record() {
    tokio::time::pause();
    for late in HEARD_OR_NOT {
        let setup = Setup::new().await;
        let a = setup.join("a", &[]).await;
        setup.publish(0..50).await;
        a.gate.shut(Leg::FetchReply);
        setup.publish(50..60).await;
        assert_eq!(a.handled.take(), Vec::from_iter(0..50));
        a.gate.open(Leg::FetchReply);
        late.iter().for_each(|&leg| a.gate.shut(leg));

        setup.seek(10).await;
        assert_eq!(a.gate.release(Leg::FetchReply).await, 1);
        a.gate.release(Leg::Event).await;

        assert_eq!(a.handled.take(), Vec::from_iter(10..60), "late: {late:?}");
        assert_eq!(setup.committed().await, 60);
    }
}

#[actix::test]
async fn a_commit_that_arrives_after_the_partition_has_gone_and_come_back_is_refused() {
    tokio::time::pause();
    let setup = Setup::new().await;
    let a = setup.join("a", &[]).await;
    setup.publish(0..5).await;
    a.gate.shut(Leg::CommitRequest);
    setup.publish(5..6).await;
    a.gate.open(Leg::CommitRequest);
    assert_eq!(setup.committed().await, 5);

    let b = setup.join("b", &[]).await;
    setup.publish(6..20).await;
    assert_eq!(b.handled.take(), Vec::from_iter(5..20));
    b.stop().await;
    assert_eq!((setup.owner().await.as_str(), setup.committed().await), ("a", 20));

    a.gate.facts.take();
    assert_eq!(a.gate.release(Leg::CommitRequest).await, 1);
    assert_eq!(setup.committed().await, 20);
    let facts = a.gate.facts.take();
    let is_refusal =
        |fact: &_| matches!(fact, Fact::CommitAnswered { offset: 6, is_saved: false, .. });
    assert!(facts.iter().any(is_refusal), "the commit never arrived: {facts:?}");
}
