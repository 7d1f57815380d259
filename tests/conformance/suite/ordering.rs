//! Order and progress under concurrency, retries and rebalances.

use partix::{CaughtUp, Delivery, Error, Nack, NewRecord, PublishBatch};

use super::{Fixture, Seen, ask, offsets_in, quickly, stop};
use crate::common::{Gate, in_time};

#[actix::test]
async fn each_key_stays_in_order_when_every_seventh_record_fails_once() -> Result<(), Error> {
    let (f, successes) = (Fixture::new(1).await?, Seen::new());
    let records = (0..100).map(|n| NewRecord::new("v").key(format!("k{}", n % 10)));
    ask(&f.broker, PublishBatch::new(&f.topic, records)).await?;
    let journal = successes.clone();
    let start = f.consumer().concurrency(16).retry(quickly(2)).start(move |delivery: Delivery| {
        let journal = journal.clone();
        async move {
            actix::spawn(async {}).await?;
            if delivery.offset().is_multiple_of(7) && delivery.attempt() == 1 {
                return Err(Nack::retry("not yet"));
            }
            journal.push((0, delivery.offset()));
            Ok(())
        }
    });
    let consumer = in_time(start).await?;

    ask(&consumer, CaughtUp).await?;
    let handled = offsets_in(0, &successes.entries());
    for key in 0..10 {
        let of_key = Vec::from_iter(handled.iter().copied().filter(|offset| offset % 10 == key));
        assert_eq!(of_key, Vec::from_iter((key..100).step_by(10)));
    }
    assert_eq!(f.committed().await?, [100]);
    stop(&consumer).await
}

#[actix::test]
async fn a_member_joins_while_fifty_are_in_flight_and_none_is_repeated() -> Result<(), Error> {
    let (f, calls, gate) = (Fixture::filled(2, 25).await?, Seen::new(), Gate::default());
    let finished = Seen::new();
    let shared = (calls.clone(), finished.clone(), gate.clone());
    let start = f.consumer().concurrency(25).start(move |delivery: Delivery| {
        let (calls, finished, gate) = shared.clone();
        async move {
            let (partition, offset) = (delivery.partition(), delivery.offset());
            calls.push((partition, offset));
            gate.passed().await;
            // One by one, so that each acknowledgement makes a commit of its own.
            finished.until(|all| offsets_in(partition, all).len() as u64 >= offset).await;
            actix::spawn(async {}).await?;
            finished.push((partition, offset));
            Ok(())
        }
    });
    let first = in_time(start).await?;
    calls.until_len(50).await;
    // On some back ends a join waits for the handover, so the gate cannot wait for the join.
    let (joined, ()) = futures::join!(f.recorder(), async { gate.open() });
    let (second, seen_by_second) = joined?;

    // Only a delivery shows that the handover has ended.
    let mut end = 25;
    in_time(async {
        while seen_by_second.entries().is_empty() {
            f.fill(end..end + 1).await?;
            ask(&f.broker, CaughtUp).await?;
            end += 1;
        }
        Ok::<_, Error>(())
    })
    .await?;
    stop(&first).await?;
    stop(&second).await?;
    let all = [calls.entries(), seen_by_second.entries()].concat();
    for partition in 0..2 {
        assert_eq!(offsets_in(partition, &all), Vec::from_iter(0..end));
    }
    assert_eq!(f.committed().await?, [end; 2]);
    Ok(())
}
