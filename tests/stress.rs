//! A million records from eight threads to four groups whose members keep changing.

mod common;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use actix::{Addr, Arbiter, ArbiterHandle};
use futures::future::join_all;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeBroker, DescribeTopic, Limits,
    NewRecord, Producer, Shutdown, Stop,
};
use tokio::sync::{oneshot, watch};

use crate::common::{PATIENCE, in_time};

const TOPIC: &str = "events";
const PRODUCERS: usize = 8;
const PARTITIONS: usize = 5;
const GROUPS: usize = 4;
const ROUNDS: u64 = 25;
const PER_PRODUCER_ROUND: u64 = 5_000;
const PER_ROUND: u64 = PER_PRODUCER_ROUND * PRODUCERS as u64;
const TOTAL: u64 = ROUNDS * PER_ROUND;

/// About half of a round, so that producers wait for room and records are evicted all the time.
const BUDGET: usize = 512 << 10;

/// No deadline is under test, so a loaded machine must not be able to reach one.
const NEVER: Duration = Duration::from_secs(3_600);

/// What a group expects next from one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Expected {
    offset: u64,
    sequences: [u64; PRODUCERS],
}

/// What all the members of one group have handled.
#[derive(Default)]
struct Ledger {
    partitions: [Mutex<Expected>; PARTITIONS],
    /// Kept for the test to find, since a panic in a handler is merely retried.
    first_fault: Mutex<Option<String>>,
    thousands: watch::Sender<u64>,
}

impl Ledger {
    /// Every handover here is orderly, so even a repeat is a fault.
    fn enter(&self, delivery: &Delivery) {
        let number = u64::from_le_bytes(delivery.value().try_into().unwrap());
        let (sequence, producer) = (number / PRODUCERS as u64, number as usize % PRODUCERS);
        let mut next = self.partitions[delivery.partition() as usize].lock().unwrap();
        if (delivery.offset(), sequence) != (next.offset, next.sequences[producer]) {
            let fault = format!("{} is {sequence} of {producer}, not {next:?}", delivery.id());
            self.first_fault.lock().unwrap().get_or_insert(fault);
        }
        next.offset += 1;
        next.sequences[producer] += 1;
        if next.offset.is_multiple_of(1_000) {
            self.thousands.send_modify(|thousands| *thousands += 1);
        }
    }

    async fn reached(&self, records: u64) {
        let mut thousands = self.thousands.subscribe();
        in_time(thousands.wait_for(|thousands| thousands * 1_000 >= records)).await.unwrap();
        assert_eq!(*self.first_fault.lock().unwrap(), None);
    }
}

/// Numbers its records within each partition, and sends each round once it is let.
async fn produce(producer: Producer, id: usize, mut rounds_let: watch::Receiver<u64>) {
    for nth in 0..ROUNDS * PER_PRODUCER_ROUND {
        if nth.is_multiple_of(PER_PRODUCER_ROUND) {
            rounds_let.wait_for(|&rounds| rounds > nth / PER_PRODUCER_ROUND).await.unwrap();
        }
        let (sequence, partition) = (nth / PARTITIONS as u64, nth % PARTITIONS as u64);
        let number = sequence * PRODUCERS as u64 + id as u64;
        let record = NewRecord::new(number.to_le_bytes()).partition(partition as u32);
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap();
}

async fn join(
    broker: &Addr<Broker>,
    group: usize,
    ledger: &Arc<Ledger>,
    home: &ArbiterHandle,
) -> Addr<Consumer> {
    let builder = Consumer::builder(broker, TOPIC, format!("group-{group}"));
    let (ledger, (started, consumer)) = (ledger.clone(), oneshot::channel());
    let handler = move |delivery: Delivery| {
        let ledger = ledger.clone();
        async move {
            // Leaves some handlers running when their partition is revoked.
            if delivery.offset().is_multiple_of(97) {
                actix::spawn(async {}).await?;
            }
            ledger.enter(&delivery);
            Ok(())
        }
    };
    let builder = builder.timeout(NEVER).handover(NEVER);
    home.spawn_fn(|| _ = actix::spawn(async { _ = started.send(builder.start(handler).await) }));
    in_time(consumer).await.unwrap().unwrap()
}

#[actix::test]
async fn a_million_records_arrive_once_and_in_order_while_members_join_and_leave() {
    let limits = Limits::default().full_wait(NEVER);
    let broker = Broker::builder().limits(limits).arbiters(2).start().unwrap();
    broker.send(CreateTopic::new(TOPIC, PARTITIONS as u32).budget(BUDGET)).await.unwrap().unwrap();
    let arbiters = [Arbiter::new(), Arbiter::new()];
    let homes = [Arbiter::current(), arbiters[0].handle(), arbiters[1].handle()];

    let ledgers: [Arc<Ledger>; GROUPS] = Default::default();
    let mut members = Vec::new();
    for (group, ledger) in ledgers.iter().enumerate() {
        members.push(VecDeque::from([join(&broker, group, ledger, &homes[group % 3]).await]));
    }

    // Half of the threads share one queue, and half have their own.
    let shared = Producer::open(&broker, TOPIC).await.unwrap();
    let (rounds_let, mut threads) = (watch::Sender::new(0), Vec::new());
    for id in 0..PRODUCERS {
        let producer = match id % 2 {
            0 => shared.clone(),
            _ => Producer::open(&broker, TOPIC).await.unwrap(),
        };
        let work = produce(producer, id, rounds_let.subscribe());
        let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
        threads.push(thread::spawn(move || runtime().block_on(work)));
    }

    for round in 0..ROUNDS {
        rounds_let.send_replace(round + 1);
        let (broker, ledgers, homes) = (&broker, &ledgers, &homes);
        join_all(members.iter_mut().enumerate().map(|(group, members)| async move {
            ledgers[group].reached(round * PER_ROUND + PER_ROUND / 4).await;
            // Each group grows to four members and shrinks to one, by turns.
            if round % 6 < 3 {
                let home = &homes[(group + round as usize) % homes.len()];
                members.push_back(join(broker, group, &ledgers[group], home).await);
            } else {
                let oldest = members.pop_front().unwrap();
                in_time(oldest.send(Stop::within(NEVER))).await.unwrap().unwrap();
            }
        }))
        .await;
    }
    join_all(ledgers.iter().map(|ledger| ledger.reached(TOTAL))).await;
    in_time(broker.send(CaughtUp)).await.unwrap().unwrap();

    let topic = broker.send(DescribeTopic::new(TOPIC)).await.unwrap().unwrap();
    let offset = TOTAL / PARTITIONS as u64;
    assert!(topic.partitions.iter().all(|it| it.end == offset && it.earliest > 0), "{topic:?}");
    assert!(topic.bytes <= Some(BUDGET), "{topic:?}");
    assert_eq!(broker.send(DescribeBroker).await.unwrap().unwrap().restarts, 0);
    assert_eq!(broker.send(Shutdown::within(PATIENCE)).await.unwrap().unwrap().backlog, []);
    threads.into_iter().for_each(|thread| thread.join().unwrap());

    let everything = Expected { offset, sequences: [offset / PRODUCERS as u64; PRODUCERS] };
    for partition in ledgers.iter().flat_map(|ledger| &ledger.partitions) {
        assert_eq!(*partition.lock().unwrap(), everything);
    }
}
