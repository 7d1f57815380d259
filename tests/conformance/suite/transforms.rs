//! A transform's outputs are stored once, with its commit.

use std::future::ready;
use std::time::Duration;

use partix::{
    Batch, CaughtUp, CreateTopic, DeadLetter, Delivery, Error, Fault, Fetch, InjectFault, Nack,
    Pause, Position, Publish, Redrive, Seek, WhenCommitted,
};

use super::{Fixture, ask, quickly, stop};
use crate::backend::unique;
use crate::common::{Gate, Journal, PATIENCE, text};

impl Fixture {
    pub(super) async fn target(&self) -> Result<String, Error> {
        let name = unique("target");
        ask(&self.broker, CreateTopic::new(&name, 1)).await.map(|_| name)
    }

    /// On Kafka there are markers and aborted records between these.
    pub(super) async fn records_in(&self, topic: &str) -> Result<Vec<partix::Record>, Error> {
        let end = ask(&self.broker, partix::Locate::new(topic, Position::Latest)).await?[0];
        let (mut all, mut next) = (Vec::new(), 0);
        while next < end {
            let records = ask(&self.broker, Fetch::new(topic, 0, next, 10_000)).await?;
            next = records.next_offset();
            all.extend(records);
        }
        Ok(all)
    }

    pub(super) async fn values_in(&self, topic: &str) -> Result<Vec<String>, Error> {
        Ok(self.records_in(topic).await?.iter().map(|record| text(record.value())).collect())
    }

    /// The offset that each came from, and its error.
    async fn failures(&self) -> Result<Vec<(u64, String)>, Error> {
        let letters = self.records_in(&format!("{}.{}.dlq", self.topic, self.group)).await?;
        Ok(letters
            .iter()
            .filter_map(DeadLetter::of)
            .map(|it| (it.origin.offset(), it.error.into()))
            .collect())
    }
}

fn numbered(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(|n| format!("m{n}")).collect()
}

#[actix::test]
async fn outputs_leave_once_and_in_input_order_through_failures_panics_and_concurrency()
-> Result<(), Error> {
    let it = Fixture::filled(1, 50).await?;
    let (targets, gate) = ([it.target().await?, it.target().await?], Gate::default());
    let names = targets.clone();
    let transform = move |delivery: Delivery| {
        let (outputs, gate) =
            (names.clone().map(|name| Publish::new(name, delivery.value())), gate.clone());
        async move {
            match (delivery.offset(), delivery.attempt()) {
                (0, _) => gate.passed().await,
                (49, _) => gate.open(),
                (7, 1) => return Err(Nack::retry("not yet")),
                (8, 1) => panic!("on purpose"),
                _ => {}
            }
            Ok(outputs)
        }
    };
    let consumer =
        it.consumer().concurrency(4).retry(quickly(3)).start_transform(transform).await?;
    ask(&consumer, CaughtUp).await?;
    for target in &targets {
        assert_eq!(it.values_in(target).await?, numbered(0..50));
    }
    ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Offset(48))).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(it.values_in(&targets[0]).await?, numbered((0..50).chain(48..50)));
    Ok(())
}

#[actix::test]
async fn an_output_that_can_never_be_stored_fails_its_own_record_alone_also_in_a_batch()
-> Result<(), Error> {
    for batch_size in [1, 16] {
        let it = Fixture::filled(1, 40).await?;
        let (target, compacted) = (it.target().await?, unique("compacted"));
        ask(&it.broker, CreateTopic::new(&compacted, 1).compact()).await?;
        let good = target.clone();
        let outputs = move |delivery: Delivery| {
            let bad = match (delivery.offset(), delivery.is_redriven()) {
                (5, false) => Some(Publish::new(&good, "v").partition(8)),
                (6, false) => Some(Publish::new(&good, "v").partition(9)),
                (20, false) => Some(Publish::new(&compacted, "v")),
                (30, _) => Some(Publish::new(&good, vec![0; 2 << 20])),
                _ => None,
            };
            [Publish::new(&good, delivery.value())].into_iter().chain(bad)
        };
        let transform =
            move |batch: Batch| ready(Ok(Vec::from_iter(batch.into_iter().flat_map(&outputs))));
        ask(&it.consumer().start_batched_transform(batch_size, transform).await?, CaughtUp).await?;

        let stored = (0..40).filter(|n| ![5, 6, 20, 30].contains(n));
        assert_eq!(it.values_in(&target).await?, numbered(stored.clone()));
        let failures = it.failures().await?;
        assert_eq!(Vec::from_iter(failures.iter().map(|it| it.0)), [5, 6, 20, 30]);
        assert!(
            failures[0].1.contains("no partition 8") && failures[1].1.contains("no partition 9"),
            "{failures:?}"
        );

        let report = ask(&it.broker, Redrive::new(&it.topic, &it.group)).await?;
        assert_eq!((report.handled, report.failed_again), (3, 1));
        assert_eq!(it.values_in(&target).await?, numbered(stored.chain([5, 6, 20])));
        assert_eq!(it.failures().await?.len(), 5);
    }
    Ok(())
}

#[actix::test]
async fn a_commit_that_fails_or_is_unconfirmed_stores_no_output_twice() -> Result<(), Error> {
    let it = Fixture::filled(2, 10).await?;
    let (target, letters) = (it.target().await?, unique("failed"));
    for fault in [Fault::Fail, Fault::OutcomeUnknown] {
        ask(&it.broker, InjectFault::publishes(&target, fault)).await?;
        ask(&it.broker, InjectFault::commits(&it.topic, fault)).await?;
    }
    let name = target.clone();
    let transform = move |delivery: Delivery| {
        let is_rejected = delivery.offset() == 3 && !delivery.is_redriven();
        ready(if is_rejected {
            Err(Nack::reject("no"))
        } else {
            Ok([Publish::new(&name, delivery.id().to_string())])
        })
    };
    let consumer = it.consumer().dead_letter_topic(&letters).start_transform(transform).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!((it.values_in(&target).await?.len(), it.values_in(&letters).await?.len()), (18, 2));
    for expected in [2, 0] {
        assert_eq!(ask(&it.broker, Redrive::new(&it.topic, &it.group)).await?.handled, expected);
    }
    let stored = it.values_in(&target).await?;
    assert_eq!((stored.len(), std::collections::BTreeSet::from_iter(&stored).len()), (20, 20));
    Ok(())
}

#[actix::test]
async fn a_call_whose_lease_a_seek_has_fenced_publishes_nothing() -> Result<(), Error> {
    let it = Fixture::filled(1, 1).await?;
    let (target, begun, gate) = (it.target().await?, Journal::new(), Gate::default());
    let (name, journal, held) = (target.clone(), begun.clone(), gate.clone());
    let transform = move |delivery: Delivery| {
        journal.push(());
        let (output, held) = (Publish::new(&name, delivery.value()), held.clone());
        async move {
            held.passed().await;
            Ok([output])
        }
    };
    let consumer = it.consumer().start_transform(transform).await?;
    begun.until_len(1).await;
    ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Latest)).await?;
    gate.open();
    it.fill(1..2).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(it.values_in(&target).await?, ["m1"]);
    stop(&consumer).await
}

#[actix::test]
async fn the_broker_catches_up_through_a_chain_and_a_caller_can_wait_for_one_record()
-> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let (middle, last) = (it.target().await?, it.target().await?);
    let copy_to =
        |name: String| move |delivery: Delivery| ready(Ok([Publish::new(&name, delivery.value())]));
    let first = it.consumer().start_transform(copy_to(middle.clone())).await?;
    partix::Consumer::builder(&it.broker, &middle, unique("group"))
        .start_transform(copy_to(last.clone()))
        .await?;
    it.fill(0..3).await?;
    ask(&it.broker, CaughtUp).await?;
    assert_eq!(it.values_in(&last).await?, numbered(0..3));

    ask(&first, Pause).await?;
    let id = ask(&it.broker, Publish::new(&it.topic, "m3")).await?;
    let wait =
        |group, longest| ask(&it.broker, WhenCommitted::new(&it.topic, group, id).within(longest));
    assert_eq!(wait(&*it.group, Duration::from_millis(50)).await, Err(Error::Timeout));
    assert!(matches!(wait("misspelt", PATIENCE).await, Err(Error::UnknownGroup { .. })));
    ask(&first, partix::Resume).await?;
    wait(&it.group, PATIENCE).await?;
    assert_eq!(it.values_in(&middle).await?, numbered(0..4));
    Ok(())
}

#[actix::test]
async fn outputs_that_copy_their_inputs_idempotency_key_are_all_stored_and_an_own_key_counts()
-> Result<(), Error> {
    const KEY: &str = "partix.idempotency-key";
    let it = Fixture::new(1).await?;
    let target = it.target().await?;
    let transfer = Publish::new(&it.topic, "ada pays bo").header("tenant", "acme");
    let transfer = transfer.timestamp(std::time::SystemTime::now()).idempotency_key("req-7");
    ask(&it.broker, transfer).await?;
    let name = target.clone();
    let book = move |input: Delivery| {
        let with_headers = |output: Publish| {
            input.headers().fold(output, |it, (name, value)| it.header(name, value))
        };
        let entry = |value| Publish::new(&name, value);
        ready(Ok([
            with_headers(entry("debit")),
            with_headers(entry("credit")),
            with_headers(entry("fee").idempotency_key("fee-7")),
            with_headers(entry("fee")).idempotency_key("fee-7"),
        ]))
    };
    let consumer = it.consumer().start_transform(book).await?;
    ask(&consumer, CaughtUp).await?;

    // Kafka stores a repeat, and a group is not shown it.
    let shown = ask(&it.broker, partix::Poll::new(&target, unique("group"), 0, 10)).await?;
    assert_eq!(crate::common::values(&shown), ["debit", "credit", "fee"]);
    let keys = Vec::from_iter(shown.iter().map(|output| output.header(KEY).map(text)));
    assert_eq!(keys, [None, None, Some("fee-7".into())]);
    for output in shown.iter() {
        assert_eq!(output.header("tenant"), Some(&b"acme"[..]));
        assert_eq!(output.header("partix.idempotency-time"), None);
    }
    stop(&consumer).await
}
