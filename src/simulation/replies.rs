//! A scenario that is judged by its replies: no `Ok` from a publish, a flush, `CaughtUp` or
//! `Shutdown` may cover a record that was neither handled nor kept.
//!
//! Callers publish in every way there is, while publishes fail, appends panic, the topic fills up,
//! records wait for their delay, and consumers end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::plan::{a_while, chance, pick};
use super::{check_every_seed, on_virtual_time};
use crate::embedded::crash_tests::{APPEND_POINTS, disarm, rearm};
use crate::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeTopic, Error, Fault, Fetch,
    InjectFault, Nack, Producer, Publish, Retry, Shutdown, Stop,
};

const TOPIC: &str = "requests";
const PATIENCE: Duration = Duration::from_secs(100_000);

/// A record's value is its number.
type Number = usize;

/// What has become of one record.
#[derive(Default)]
struct Fate {
    /// Its publisher was let go with no error.
    is_accepted: bool,
    is_stored: bool,
    /// It was acknowledged, or given up on and so kept as a dead letter.
    is_finished: bool,
    /// The caller that enqueued it has since had an error from the producer.
    is_reported: bool,
    /// Anyone's flush of its producer has failed since.
    has_failed_a_flush: bool,
}

/// A producer, with all that it was given.
#[derive(Clone)]
struct Outlet {
    producer: Rc<Producer>,
    enqueued: Rc<RefCell<Vec<Number>>>,
}

struct Run {
    broker: Addr<Broker>,
    delay: Duration,
    failure_percent: u8,
    fates: RefCell<Vec<Fate>>,
    violation: RefCell<Option<String>>,
    /// The kinds of reply that have come.
    replies: RefCell<BTreeSet<&'static str>>,
    is_closing: Cell<bool>,
}

fn number(value: &[u8]) -> Number {
    str::from_utf8(value).unwrap().parse().unwrap()
}

impl Run {
    fn new_record(&self) -> (Number, String) {
        let fates = &mut *self.fates.borrow_mut();
        fates.push(Fate::default());
        (fates.len() - 1, format!("{:084}", fates.len() - 1))
    }

    fn mark(&self, records: &[Number], mark: impl Fn(&mut Fate)) {
        records.iter().for_each(|&record| mark(&mut self.fates.borrow_mut()[record]));
    }

    fn accepted(&self) -> Vec<Number> {
        let fates = self.fates.borrow();
        (0..fates.len()).filter(|&record| fates[record].is_accepted).collect()
    }

    fn require(&self, reply: &str, records: &[Number], holds: impl Fn(&Fate) -> bool) {
        if let Some(record) = records.iter().find(|&&record| !holds(&self.fates.borrow()[record])) {
            let violation = format!("the Ok of {reply} covers record {record}");
            self.violation.borrow_mut().get_or_insert(violation);
        }
    }

    fn note(&self, reply: &'static str) {
        self.replies.borrow_mut().insert(reply);
    }

    /// What is no longer in the log was committed, and so has been through the handler.
    async fn read_log(&self) -> Result<(), Error> {
        for held in self.broker.send(DescribeTopic::new(TOPIC)).await??.partitions {
            let fetch = Fetch::new(TOPIC, held.partition, held.earliest, 10_000);
            let records = match self.broker.send(fetch).await? {
                Err(Error::OffsetOutOfRange { .. }) => return Box::pin(self.read_log()).await,
                records => records?,
            };
            let numbers = Vec::from_iter(records.iter().map(|record| number(record.value())));
            self.mark(&numbers, |fate| fate.is_stored = true);
        }
        Ok(())
    }

    /// Once the broker is closing, the log cannot be read and the shutdown's check takes over.
    async fn require_stored(&self, reply: &str, records: &[Number], or: fn(&Fate) -> bool) {
        if self.read_log().await.is_ok() && !self.is_closing.get() {
            self.require(reply, records, |fate| fate.is_stored || or(fate));
        }
    }

    async fn start_consumer(self: &Rc<Self>) -> Result<Addr<Consumer>, Error> {
        let (run, ends_on_failure) = (self.clone(), chance(50));
        let retry =
            if ends_on_failure { Retry::attempts(1).then_stop() } else { Retry::attempts(1) };
        let handler = move |delivery: Delivery| {
            let (run, record) = (run.clone(), [number(delivery.value())]);
            run.mark(&record, |fate| fate.is_stored = true);
            async move {
                sleep(a_while(100)).await;
                let fails = chance(run.failure_percent);
                run.mark(&record, |fate| fate.is_finished |= !(fails && ends_on_failure));
                if fails { Err(Nack::reject("on purpose")) } else { Ok(()) }
            }
        };
        Consumer::builder(&self.broker, TOPIC, "g")
            .delay(self.delay)
            .retry(retry)
            .start(handler)
            .await
    }

    async fn open_outlet(&self) -> Result<Outlet, Error> {
        let producer = Rc::new(Producer::open(&self.broker, TOPIC).await?);
        Ok(Outlet { producer, enqueued: Rc::default() })
    }

    /// One task, which publishes in one way.
    async fn call(self: Rc<Self>, shared: Outlet) {
        let mut on_shared = Vec::new();
        for _ in 0..fastrand::u8(1..4) {
            sleep(a_while(300)).await;
            match fastrand::u8(..10) {
                0 => self.publish_and_retry().await,
                1 => self.publish_unawaited(),
                2 => {
                    let Ok(own) = self.open_outlet().await else { return };
                    self.enqueue_and_flush(&own, &mut Vec::new()).await;
                }
                3 | 4 => {
                    let producer = Rc::new(Producer::clone(&shared.producer));
                    self.enqueue_and_flush(&Outlet { producer, ..shared.clone() }, &mut Vec::new())
                        .await;
                }
                _ => self.enqueue_and_flush(&shared, &mut on_shared).await,
            }
        }
    }

    async fn publish_and_retry(&self) {
        let (record, value) = self.new_record();
        let publish = Publish::new(TOPIC, value).idempotency_key(record.to_string());
        // A repeat may race its first.
        let send = async || self.broker.send(publish.clone()).await.is_ok_and(|it| it.is_ok());
        for _ in 0..3 {
            if join_all((0..fastrand::u8(1..3)).map(|_| send())).await.contains(&true) {
                self.mark(&[record], |fate| fate.is_accepted = true);
                return self.require_stored("a publish", &[record], |_| false).await;
            }
            self.note("failed publish");
        }
    }

    fn publish_unawaited(&self) {
        let (record, value) = self.new_record();
        self.mark(&[record], |fate| fate.is_accepted = !self.is_closing.get());
        self.broker.do_send(Publish::new(TOPIC, value));
    }

    /// `own` is what this caller has enqueued on this clone since it last flushed it.
    async fn enqueue_and_flush(
        &self,
        Outlet { producer, enqueued }: &Outlet,
        own: &mut Vec<Number>,
    ) {
        for _ in 0..fastrand::u8(..4) {
            let (record, value) = self.new_record();
            if producer.enqueue(value).await.is_ok() {
                self.mark(&[record], |fate| fate.is_accepted = !self.is_closing.get());
                own.push(record);
                enqueued.borrow_mut().push(record);
            } else {
                self.note("failed enqueue");
                self.mark(own, |fate| fate.is_reported = true);
            }
            if chance(50) {
                sleep(a_while(200)).await;
            }
        }
        if chance(25) {
            return;
        }
        let (own, everyones) = (std::mem::take(own), enqueued.borrow().clone());
        if producer.flush().await.is_ok() {
            self.require_stored("its caller's flush", &own, |_| false).await;
            self.require_stored("a flush", &everyones, |fate| fate.has_failed_a_flush).await;
        } else {
            self.note("failed flush");
            self.mark(&own, |fate| fate.is_reported = true);
            self.mark(&enqueued.borrow(), |fate| fate.has_failed_a_flush = true);
        }
    }

    async fn catch_up(&self) -> Result<(), Error> {
        self.read_log().await?;
        let accepted = self.accepted();
        let stored = Vec::from_iter(
            accepted.iter().copied().filter(|&it| self.fates.borrow()[it].is_stored),
        );
        match timeout(PATIENCE, self.broker.send(CaughtUp)).await.map_err(|_| Error::Timeout)?? {
            Ok(()) => {
                self.note("caught up");
                self.require("CaughtUp", &stored, |fate| fate.is_finished);
                self.require("CaughtUp", &accepted, |fate| fate.is_finished || fate.is_reported);
            }
            Err(Error::Handler { .. }) => self.note("not caught up: a consumer failed"),
            Err(Error::Unavailable { .. }) => self.note("not caught up: records were lost"),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn shut_down(&self) -> Result<(), Error> {
        self.read_log().await?;
        self.is_closing.set(true);
        let (within, accepted) = (pick([1, 30, 30]) * Duration::from_secs(1), self.accepted());
        let shutdown = self.broker.send(Shutdown::within(within));
        let caught_up = self.broker.send(CaughtUp);
        let is_done = |fate: &Fate| fate.is_finished || (fate.is_reported && !fate.is_stored);
        match shutdown.await? {
            Ok(_) => {
                self.note("shut down");
                self.require("Shutdown", &accepted, is_done);
            }
            Err(Error::Handler { .. }) => self.note("not shut down: a consumer failed"),
            Err(Error::Unavailable { .. }) => self.note("not shut down: records were lost"),
            Err(Error::Unfinished { .. }) => self.note("not shut down: records were left"),
            Err(error) => return Err(error),
        }
        if caught_up.await == Ok(Ok(())) {
            self.require("CaughtUp during a shutdown", &accepted, is_done);
        }
        Ok(())
    }

    async fn play(self: &Rc<Self>) -> Result<(), Error> {
        let topic = CreateTopic::new(TOPIC, fastrand::u32(1..4)).budget(pick([1_000, 1 << 20]));
        self.broker.send(topic).await??;
        let (mut members, shared) = (vec![self.start_consumer().await?], self.open_outlet().await?);
        let fault_percent = pick([0, 30, 100]);
        for _ in 0..fastrand::u8(1..16) {
            match fastrand::u8(..10) {
                0 if chance(fault_percent) => rearm(pick(APPEND_POINTS), fastrand::u32(..3)),
                1 | 2 if chance(fault_percent) => {
                    let fault =
                        pick([Fault::Fail, Fault::OutcomeUnknown, Fault::Slow(a_while(500))]);
                    self.broker.send(InjectFault::publishes(TOPIC, fault)).await??;
                }
                3 => self.catch_up().await?,
                // The group is never left without a member on purpose, which would excuse its backlog.
                4 => {
                    if chance(50) {
                        let _ = members.remove(0).send(Stop::within(a_while(200))).await?;
                    }
                    members.push(self.start_consumer().await?);
                }
                _ => _ = actix::spawn(self.clone().call(shared.clone())),
            }
            sleep(a_while(300)).await;
        }
        drop(shared);
        sleep(pick([Duration::ZERO, Duration::from_secs(20)])).await;
        self.shut_down().await
    }
}

/// The first violation, and the kinds of reply that came.
fn simulate(seed: u64) -> (Option<String>, BTreeSet<&'static str>) {
    on_virtual_time(seed, async {
        let run = Rc::new(Run {
            broker: Broker::default().start(),
            delay: Duration::from_secs(pick([0, 0, 2, 3_600])),
            failure_percent: pick([0, 0, 10]),
            fates: RefCell::default(),
            violation: RefCell::default(),
            replies: RefCell::default(),
            is_closing: Cell::new(false),
        });
        let played = run.play().await;
        disarm();
        let failure = played.err().map(|error| format!("a request failed: {error}"));
        (run.violation.take().or(failure), run.replies.take())
    })
}

#[test]
fn no_ok_covers_a_lost_record_in_every_seed() {
    check_every_seed(|seed, _| simulate(seed).0);
}

/// A reply that never comes would leave its check passing for nothing.
#[test]
fn the_first_seeds_reach_every_kind_of_reply() {
    let replies: BTreeSet<_> = (0..200).flat_map(|seed| simulate(seed).1).collect();
    assert_eq!(replies.len(), 10, "only {replies:?}");
}
