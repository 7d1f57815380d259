//! What a table's `sync` waits for inside a call, and for how long.

use std::time::Duration;

use futures::TryFutureExt;
use partix::{CaughtUp, CreateTopic, Delivery, DescribeConsumer, Error, Publish, Retry, Table};
use tokio::time::{Instant, sleep};

use crate::common::forms::Form;
use crate::common::{Journal, in_time};
use crate::fixture::{Fixture, SECOND};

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
