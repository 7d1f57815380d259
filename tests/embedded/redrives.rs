//! Redrives beside a slow call, and into a dead-letter topic that is full.

use std::future::ready;

use partix::{
    CaughtUp, CreateTopic, Delivery, DescribeConsumer, DescribeTopic, Error, Nack, Publish, Redrive,
};
use tokio::time::sleep;

use crate::common::forms::{Form, test_both_forms};
use crate::common::{Journal, in_time};
use crate::fixture::{Fixture, SECOND, TOPIC, settle};

test_both_forms! {
    a_letter_waits_for_a_running_call_and_the_next_record_waits_for_the_letter,
    redrives_drain_a_partition_that_is_stalled_on_a_full_dead_letter_topic,
}

async fn with_target() -> Result<Fixture, Error> {
    let it = Fixture::with_partitions(1).await;
    it.broker.send(CreateTopic::new("out", 1)).await??;
    Ok(it)
}

async fn a_letter_waits_for_a_running_call_and_the_next_record_waits_for_the_letter(
    form: Form,
) -> Result<(), Error> {
    for concurrency in [1, 4] {
        let (it, events) = (with_target().await?, Journal::new());
        let journal = events.clone();
        let handler = move |delivery: Delivery| {
            let (journal, offset) = (journal.clone(), delivery.offset());
            async move {
                if offset == 0 && !delivery.is_redriven() {
                    return Err(Nack::reject("later"));
                }
                journal.push(format!("{offset} begins"));
                sleep(10 * SECOND).await;
                journal.push(format!("{offset} ends"));
                Ok(())
            }
        };
        let consumer =
            form.start(it.consumer("g").concurrency(concurrency), "out", handler).await?;
        let publish = || it.broker.send(Publish::new(TOPIC, "v").key("ada"));
        publish().await??;
        in_time(consumer.send(CaughtUp)).await??;

        publish().await??;
        events.until_len(1).await;
        let redrive = it.broker.send(Redrive::new(TOPIC, "g"));
        events.until(|events| events.contains(&"0 begins".into())).await;
        publish().await??;
        assert_eq!(in_time(redrive).await??.handled, 1);
        let expected = ["1 begins", "1 ends", "0 begins", "0 ends", "2 begins", "2 ends"];
        assert_eq!(events.until_len(6).await, expected, "{concurrency} at once");
        tokio::time::resume();
    }
    Ok(())
}

async fn redrives_drain_a_partition_that_is_stalled_on_a_full_dead_letter_topic(
    form: Form,
) -> Result<(), Error> {
    for (letters, concurrency) in [("orders.g.dlq", 1), ("orders.g.dlq", 4), ("failed", 1)] {
        let (it, redriven) = (with_target().await?, Journal::new());
        it.broker.send(CreateTopic::new(letters, 1).budget(35_000)).await??;
        it.fill(0, 0..12).await;
        let journal = redriven.clone();
        let handler = move |delivery: Delivery| {
            if !delivery.is_redriven() {
                return ready(Err(Nack::reject("later")));
            }
            journal.push(delivery.offset());
            ready(Ok(()))
        };
        let builder = it.consumer("g").dead_letter_topic(letters).concurrency(concurrency);
        let consumer = form.start(builder, "out", handler).await?;

        // The topic holds three letters.
        for is_stalled in [true, true, true, false] {
            sleep(300 * SECOND).await;
            assert_eq!(consumer.send(DescribeConsumer).await??.is_stalled, is_stalled);
            assert_eq!(in_time(it.broker.send(Redrive::new(TOPIC, "g"))).await??.handled, 3);
        }
        settle().await;
        let mut offsets = redriven.entries();
        offsets.sort();
        assert_eq!((offsets, it.committed("g", 0).await), (Vec::from_iter(0..12), 12));
        let outputs = it.broker.send(DescribeTopic::new("out")).await??.partitions[0].end;
        assert_eq!(outputs, if form == Form::Transform { 12 } else { 0 });
        tokio::time::resume();
    }
    Ok(())
}
