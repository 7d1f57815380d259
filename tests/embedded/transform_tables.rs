//! What a table's `sync` waits for inside a call, and for how long.

use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use partix::{
    CaughtUp, CreateTopic, Delivery, DescribeConsumer, Error, Fault, InjectFault, Nack, Publish,
    Retry, Table,
};
use tokio::time::{Instant, sleep};

use crate::common::forms::Form;
use crate::common::{Journal, in_time};
use crate::fixture::{Fixture, SECOND, TOPIC};

const TIMEOUT: Duration = Duration::from_secs(10);

/// When a sync ended, in whole seconds, and how many outputs the table then had. `None` is an error.
type Synced = (u64, Option<usize>);

/// The call for the first record of partition 0 takes `slow_call`. The one for the other record syncs.
async fn syncs_beside(
    slow_call: Duration,
    partition: u32,
    form: Form,
) -> Result<Vec<Synced>, Error> {
    let it = Fixture::with_partitions(2).await;
    it.broker.send(CreateTopic::new("out", 1).keep_forever()).await??;
    let table = Table::builder(&it.broker, "out").latest_bytes().await?;
    it.publish(0, 0).await?;
    let syncing = it.publish(partition, 1).await?;
    let (syncs, began) = (Journal::new(), Instant::now());
    let journal = syncs.clone();
    let call = move |delivery: Delivery| {
        let (table, journal) = (table.clone(), journal.clone());
        async move {
            if delivery.id() == syncing {
                let rows = table.sync().await.and_then(|()| table.len());
                assert!(rows.as_ref().err().is_none_or(Error::is_transient), "{rows:?}");
                journal.push((began.elapsed().as_secs(), rows.clone().ok()));
                rows?;
            } else {
                sleep(slow_call).await;
            }
            Ok([Publish::new("out", "v").key(delivery.id().to_string())])
        }
    };
    let builder = it.consumer("g").concurrency(2).timeout(TIMEOUT).retry(Retry::attempts(1));
    let consumer = match form {
        Form::Transform => builder.start_transform(call).await?,
        Form::Plain => builder.start(move |it| call(it).map_ok(drop)).await?,
    };
    in_time(consumer.send(CaughtUp)).await??;
    assert_eq!(consumer.send(DescribeConsumer).await??.dead_letters, 0);
    Ok(syncs.entries())
}

#[actix::test]
async fn a_sync_waits_for_an_earlier_call_that_is_still_running() -> Result<(), Error> {
    assert_eq!(syncs_beside(3 * SECOND, 0, Form::Transform).await?, [(3, Some(1))]);
    Ok(())
}

#[actix::test]
async fn a_sync_fails_at_half_the_timeout_and_spends_no_attempt() -> Result<(), Error> {
    assert_eq!(syncs_beside(8 * SECOND, 0, Form::Transform).await?, [(5, None), (8, Some(1))]);
    Ok(())
}

#[actix::test]
async fn a_sync_does_not_wait_for_another_partition() -> Result<(), Error> {
    assert_eq!(syncs_beside(3 * SECOND, 1, Form::Transform).await?, [(0, Some(0))]);
    Ok(())
}

#[actix::test]
async fn a_plain_handlers_sync_waits_for_no_other_call() -> Result<(), Error> {
    assert_eq!(syncs_beside(3 * SECOND, 0, Form::Plain).await?, [(0, Some(0))]);
    Ok(())
}

/// A sync from outside, while the outputs of a first call cannot be stored and a second takes `call_time`.
async fn sync_beside_a_stalled_transform(call_time: Duration) -> Result<Synced, Error> {
    let it = Fixture::with_partitions(1).await;
    it.broker.send(CreateTopic::new("out", 1).keep_forever()).await??;
    let table = Table::builder(&it.broker, "out").latest_bytes().await?;
    it.broker.send(InjectFault::publishes("out", Fault::Fail).times(u32::MAX)).await??;
    it.publish(0, 0).await?;
    it.publish(0, 1).await?;
    let calls = Journal::new();
    let journal = calls.clone();
    let call = move |delivery: Delivery| {
        journal.push(());
        let time = if delivery.offset() == 0 { Duration::ZERO } else { call_time };
        sleep(time).map(|()| Ok([Publish::new("out", "v").key("k")]))
    };
    it.consumer("g").timeout(TIMEOUT).start_transform(call).await?;
    calls.until_len(2).await;
    let began = Instant::now();
    let rows = table.sync().await.and_then(|()| table.len());
    assert!(rows.as_ref().err().is_none_or(Error::is_transient), "{rows:?}");
    Ok((began.elapsed().as_secs(), rows.ok()))
}

#[actix::test]
async fn an_outside_sync_waits_for_no_outputs_if_no_call_runs() -> Result<(), Error> {
    assert_eq!(sync_beside_a_stalled_transform(Duration::ZERO).await?, (0, Some(0)));
    Ok(())
}

#[actix::test]
async fn an_outside_sync_goes_on_once_the_running_call_has_ended() -> Result<(), Error> {
    assert_eq!(sync_beside_a_stalled_transform(3 * SECOND).await?, (3, Some(0)));
    Ok(())
}

#[actix::test]
async fn an_outside_sync_fails_at_half_the_timeout_of_the_call() -> Result<(), Error> {
    assert_eq!(sync_beside_a_stalled_transform(8 * SECOND).await?, (5, None));
    Ok(())
}

/// Each key's second record cannot see its first one's output until the other key's earlier calls are done.
#[actix::test]
async fn syncs_in_tasks_that_hold_each_other_up_go_on_and_miss_nothing() -> Result<(), Error> {
    let it = Fixture::with_partitions(1).await;
    it.broker.send(CreateTopic::new("out", 1).keep_forever()).await??;
    let counts = Table::builder(&it.broker, "out");
    let counts = counts.fold_records(|count: &mut u32, _| *count += 1).await?;
    for key in ["a", "a", "a", "b", "b", "a", "b"] {
        it.broker.send(Publish::new(TOPIC, key).key(key)).await??;
    }
    let seen = Journal::new();
    let journal = seen.clone();
    let call = move |delivery: Delivery| {
        let (counts, journal) = (counts.clone(), journal.clone());
        let count = async move {
            counts.sync().await?;
            journal.push((delivery.offset(), counts.get(delivery.value())?.unwrap_or(0)));
            Ok::<_, Nack>([Publish::new("out", "v").key(delivery.value())])
        };
        actix::spawn(count).map(Result::unwrap)
    };
    let builder = it.consumer("g").concurrency(4).timeout(TIMEOUT).retry(Retry::attempts(1));
    // Who goes first after a failed sync depends on the jitter of the retries.
    fastrand::seed(1);
    in_time(builder.start_transform(call).await?.send(CaughtUp)).await??;
    let mut seen = seen.entries();
    seen.sort();
    assert_eq!(seen, Vec::from_iter((0..).zip([0, 1, 2, 0, 1, 3, 2])));
    Ok(())
}
