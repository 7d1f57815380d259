//! A redriven letter goes to the member that owns its first partition, between that partition's records.

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;

use actix::Addr;
use partix::{
    CaughtUp, Consumer, ConsumerBuilder, Delivery, DescribeConsumer, DescribeTopic, Error, Fault,
    InjectFault, Nack, Publish, Retry,
};

use super::service::{Service, until};
use super::{ask, quickly, stop};
use crate::common::Journal;
use crate::common::forms::{Form, test_both_forms};

test_both_forms! {
    each_letter_goes_to_its_partitions_owner_and_the_report_counts_them_all,
    a_redrive_goes_on_when_a_member_joins,
    a_redrive_goes_on_when_a_member_leaves,
    a_redriven_call_never_overlaps_a_call_for_a_record_of_a_busy_partition,
    a_redrive_gets_past_a_record_that_keeps_failing,
    a_redrive_gets_past_a_dead_letter_that_cannot_be_stored,
}

/// Members that reject every record. Of the redriven ones they reject offset 2 again.
#[derive(Clone)]
struct Members {
    /// The member whose redriven calls fail and spend no attempt, which keeps a redrive under way.
    down: Rc<Cell<Option<usize>>>,
    /// An entry for each such call.
    refused: Journal<()>,
    /// The member, partition and offset of each other redriven call.
    redriven: Journal<(usize, u32, u64)>,
}

impl Members {
    fn new() -> Self {
        Self { down: Rc::default(), refused: Journal::new(), redriven: Journal::new() }
    }

    async fn start(
        &self,
        it: &Service,
        builder: ConsumerBuilder,
        member: usize,
    ) -> Result<Addr<Consumer>, Error> {
        let Self { down, refused, redriven } = self.clone();
        let handler = move |delivery: Delivery| {
            if !delivery.is_redriven() {
                return ready(Err(Nack::reject("later")));
            }
            if down.get() == Some(member) {
                refused.push(());
                return ready(Err(Nack::unavailable("down")));
            }
            redriven.push((member, delivery.partition(), delivery.offset()));
            ready(if delivery.offset() == 2 { Err(Nack::reject("never")) } else { Ok(()) })
        };
        it.start(builder.retry(quickly(1)), handler).await
    }

    /// Each partition's three letters went to its owner once, in their order.
    async fn assert_redriven_by(&self, it: &Service, shares: &[Vec<u32>]) -> Result<(), Error> {
        let mut expected = Vec::new();
        for (member, share) in shares.iter().enumerate() {
            for &partition in share {
                expected.extend((0..3).map(|offset| (member, partition, offset)));
            }
        }
        let mut calls = self.redriven.entries();
        calls.sort_by_key(|&(member, partition, _)| (member, partition));
        assert_eq!(calls, expected);
        assert_eq!(it.letter_ids().await?.len(), it.partitions as usize);
        it.assert_outputs(["m0", "m1"].repeat(it.partitions as usize)).await
    }
}

async fn each_letter_goes_to_its_partitions_owner_and_the_report_counts_them_all(
    form: Form,
) -> Result<(), Error> {
    let (it, members) = (Service::filled(form, 4, 3).await?, Members::new());
    let here = members.start(&it, it.consumer(), 0).await?;
    ask(&here, CaughtUp).await?;
    let there = members.start(&it, it.consumer_elsewhere(), 1).await?;
    let shares = it.until_shared_by(&[&here, &there]).await;

    let report = ask(&it.broker, it.redrive()).await?;
    assert_eq!((report.handled, report.failed_again), (8, 4));
    members.assert_redriven_by(&it, &shares).await
}

async fn a_redrive_goes_on_when_a_member_joins(form: Form) -> Result<(), Error> {
    let (it, members) = (Service::filled(form, 4, 3).await?, Members::new());
    let here = members.start(&it, it.consumer(), 0).await?;
    ask(&here, CaughtUp).await?;
    members.down.set(Some(0));
    let rebalance = async {
        members.refused.until_len(1).await;
        let there = members.start(&it, it.consumer_elsewhere(), 1).await?;
        let shares = it.until_shared_by(&[&here, &there]).await;
        members.down.set(None);
        Ok(shares)
    };
    let (report, shares) = futures::try_join!(ask(&it.broker, it.redrive()), rebalance)?;
    assert_eq!((report.handled, report.failed_again), (8, 4));
    members.assert_redriven_by(&it, &shares).await
}

async fn a_redrive_goes_on_when_a_member_leaves(form: Form) -> Result<(), Error> {
    let (it, members) = (Service::filled(form, 4, 3).await?, Members::new());
    let here = members.start(&it, it.consumer(), 0).await?;
    ask(&here, CaughtUp).await?;
    let there = members.start(&it, it.consumer_elsewhere(), 1).await?;
    it.until_shared_by(&[&here, &there]).await;
    members.down.set(Some(1));
    let rebalance = async {
        members.refused.until_len(1).await;
        stop(&there).await?;
        Ok(it.until_shared_by(&[&here]).await)
    };
    let (report, shares) = futures::try_join!(ask(&it.broker, it.redrive()), rebalance)?;
    assert_eq!((report.handled, report.failed_again), (8, 4));
    members.assert_redriven_by(&it, &shares).await
}

/// The calls that are running, and how often a redriven one had company.
#[derive(Default)]
struct Overlaps {
    running: Cell<u32>,
    running_redriven: Cell<u32>,
    count: Cell<u32>,
}

impl Overlaps {
    async fn watch<T>(&self, is_redriven: bool, call: impl Future<Output = T>) -> T {
        self.running.update(|calls| calls + 1);
        self.running_redriven.update(|calls| calls + u32::from(is_redriven));
        let overlaps = self.running.get() > 1 && self.running_redriven.get() > 0;
        self.count.update(|count| count + u32::from(overlaps));
        let result = call.await;
        self.running.update(|calls| calls - 1);
        self.running_redriven.update(|calls| calls - u32::from(is_redriven));
        result
    }
}

async fn a_redriven_call_never_overlaps_a_call_for_a_record_of_a_busy_partition(
    form: Form,
) -> Result<(), Error> {
    for concurrency in [1, 4] {
        let it = Service::filled(form, 1, 0).await?;
        let (overlaps, is_over) = (Rc::new(Overlaps::default()), Rc::new(Cell::new(false)));
        let shared = (it.broker.clone(), it.topic.clone(), overlaps.clone(), is_over.clone());
        // Each record publishes the next of its key, so the partition is never idle.
        let handler = move |delivery: Delivery| {
            let (broker, topic, overlaps, is_over) = shared.clone();
            async move {
                let next = Publish::new(&topic, "next").key(delivery.key().unwrap());
                let call = async {
                    if delivery.is_redriven() {
                        ask(&broker, DescribeTopic::new(&topic)).await?;
                    } else if delivery.value() == b"letter" {
                        return Err(Nack::reject("later"));
                    } else if !is_over.get() {
                        ask(&broker, next).await?;
                    }
                    Ok(())
                };
                overlaps.watch(delivery.is_redriven(), call).await
            }
        };
        let consumer = it.start(it.consumer().concurrency(concurrency), handler).await?;
        for _ in 0..10 {
            ask(&it.broker, Publish::new(&it.topic, "letter").key("ada")).await?;
        }
        ask(&consumer, CaughtUp).await?;
        for key in ["ada", "bo", "eve"] {
            ask(&it.broker, Publish::new(&it.topic, "next").key(key)).await?;
        }

        let report = ask(&it.broker, it.redrive()).await?;
        is_over.set(true);
        assert_eq!((report.handled, overlaps.count.get()), (10, 0), "{concurrency} at once");
        stop(&consumer).await?;
    }
    Ok(())
}

async fn a_redrive_gets_past_a_record_that_keeps_failing(form: Form) -> Result<(), Error> {
    let failures: [fn(&'static str) -> Nack; 2] = [Nack::retry, Nack::unavailable];
    for (failure, concurrency) in failures.into_iter().flat_map(|it| [(it, 1), (it, 4)]) {
        let it = Service::filled(form, 1, 0).await?;
        // As when a payment cannot be booked until the order before it is.
        let (has_order, failed) = (Cell::new(false), Journal::new());
        let journal = failed.clone();
        let handler = move |delivery: Delivery| {
            has_order.set(has_order.get() || delivery.is_redriven());
            ready(match delivery.value() {
                _ if has_order.get() => Ok(()),
                b"order" => Err(Nack::reject("later")),
                _ => {
                    journal.push(());
                    Err(failure("no such order"))
                }
            })
        };
        let builder = it.consumer().concurrency(concurrency).retry(Retry::forever());
        let consumer = it.start(builder, handler).await?;
        ask(&it.broker, Publish::new(&it.topic, "order").key("ada")).await?;
        ask(&consumer, CaughtUp).await?;
        ask(&it.broker, Publish::new(&it.topic, "payment").key("ada")).await?;
        failed.until_len(1).await;

        assert_eq!(ask(&it.broker, it.redrive()).await?.handled, 1);
        ask(&consumer, CaughtUp).await?;
        it.assert_outputs(["order", "payment"]).await?;
    }
    Ok(())
}

async fn a_redrive_gets_past_a_dead_letter_that_cannot_be_stored(form: Form) -> Result<(), Error> {
    let (it, members) = (Service::filled(form, 1, 1).await?, Members::new());
    let consumer = members.start(&it, it.consumer(), 0).await?;
    ask(&consumer, CaughtUp).await?;
    let letters = format!("{}.{}.dlq", it.topic, it.group);
    let fail = |times| InjectFault::publishes(&letters, Fault::Fail).times(times);
    ask(&it.broker, fail(u32::MAX)).await?;
    it.fill(1..2).await?;
    until(async || ask(&consumer, DescribeConsumer).await.unwrap().is_stalled).await;

    assert_eq!(ask(&it.broker, it.redrive()).await?.handled, 1);
    it.assert_outputs(["m0"]).await?;
    assert_eq!(it.committed().await?, [1]);
    ask(&it.broker, fail(0)).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(it.letter_ids().await?.len(), 1);
    Ok(())
}
