//! A `Shutdown` among other processes, which go on publishing and take the work over.

use std::future::ready;
use std::time::Duration;

use partix::{
    Committed, Consumer, Delivery, DescribeGroup, Error, Pause, Publish, PublishBatch, Shutdown,
};
use tokio::time::{Instant, sleep};

use crate::backend::{broker, servers, topic, unique};
use crate::common::{Journal, PATIENCE, in_time};
use crate::proxy::Proxy;
use crate::support::{caught_up, connect, record};

/// Shuts a service down whose every call takes `call`, and checks what its successor finds.
async fn redeploy(call: Duration, within: Duration) -> Result<(), Error> {
    const RECORDS: u64 = 1_000;
    let ((old, topic), group) = (topic(1).await, unique("group"));
    old.send(PublishBatch::new(&topic, (0..RECORDS).map(|n| n.to_string()))).await??;
    let (begun, finished) = (Journal::new(), Journal::new());
    let journals = (begun.clone(), finished.clone());
    let work = move |_: Delivery| {
        let (begun, finished) = journals.clone();
        async move {
            begun.push(());
            sleep(call).await;
            finished.push(());
            Ok(())
        }
    };
    Consumer::builder(&old, &topic, &group).start(work).await?;
    finished.until_len(1).await;

    let sent = Instant::now();
    let result = in_time(old.send(Shutdown::within(within))).await?;
    assert!(sent.elapsed() < within, "{:?}", sent.elapsed());
    let done = finished.entries().len() as u64;
    assert_eq!(begun.entries().len() as u64, done, "a call was cancelled");
    let Err(Error::Unfinished { left, .. }) = result else { panic!("{result:?}") };
    assert_eq!((left.len(), left[0].committed, left[0].records), (1, done, RECORDS - done));

    let new = broker().await;
    assert!(new.send(DescribeGroup::new(&topic, &group)).await??.members.is_empty());
    let (successor, seen) = record(Consumer::builder(&new, &topic, &group)).await?;
    caught_up(&successor).await?;
    assert_eq!(seen.entries(), Vec::from_iter((done..RECORDS).map(|n| n.to_string())));
    Ok(())
}

#[actix::test]
async fn with_a_large_backlog_it_hands_over_in_time_and_says_what_is_left() -> Result<(), Error> {
    redeploy(Duration::from_millis(100), Duration::from_secs(8)).await
}

/// A third call would begin just before half of the time is over, and could not finish.
#[actix::test]
async fn no_call_begins_that_is_too_slow_to_finish() -> Result<(), Error> {
    redeploy(Duration::from_millis(4_800), Duration::from_secs(10)).await
}

#[actix::test]
async fn it_does_not_wait_for_what_others_publish_after_it() -> Result<(), Error> {
    let ((service, topic), group) = (topic(1).await, unique("group"));
    service.send(PublishBatch::new(&topic, ["before"; 10])).await??;
    let (other, to) = (broker().await, topic.clone());
    // Each call has another process publish two more, so the backlog only grows.
    let work = move |_: Delivery| {
        let published = other.send(PublishBatch::new(&to, ["after"; 2]));
        async move { Ok(published.await?.map(drop)?) }
    };
    Consumer::builder(&service, &topic, &group).start(work).await?;

    let report = in_time(service.send(Shutdown::within(PATIENCE))).await??;
    let committed = broker().await.send(Committed::new(&topic, &group, 0)).await??;
    assert!(committed >= 10, "{committed}");
    let [left] = &report.backlog[..] else { panic!("{report:?}") };
    assert_eq!((left.committed, left.records), (committed, 10 + committed));
    Ok(())
}

#[actix::test]
async fn the_backlog_of_another_processs_partition_is_reported_but_not_owed() -> Result<(), Error> {
    let ((service, topic), group, other) = (topic(2).await, unique("group"), broker().await);
    let (theirs, _) = record(Consumer::builder(&other, &topic, &group)).await?;
    let (ours, seen) = record(Consumer::builder(&service, &topic, &group)).await?;
    caught_up(&ours).await?;
    caught_up(&theirs).await?;
    theirs.send(Pause).await??;
    for partition in 0..2 {
        service.send(Publish::new(&topic, "v").partition(partition)).await??;
    }

    let report = in_time(service.send(Shutdown::within(PATIENCE))).await??;
    assert_eq!(Vec::from_iter(report.backlog.iter().map(|it| it.records)), [1]);
    assert_eq!(seen.entries(), ["v"]);
    Ok(())
}

#[actix::test]
async fn it_is_an_error_if_kafka_does_not_say_what_is_left() -> Result<(), Error> {
    let ((direct, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    let service = connect(&proxy.address).await;
    Consumer::builder(&service, &topic, unique("group")).start(|_: Delivery| ready(Ok(()))).await?;
    proxy.set_cut(true);
    direct.send(Publish::new(&topic, "unseen")).await??;

    let error = in_time(service.send(Shutdown::within(Duration::from_secs(2)))).await?.unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }), "{error}");
    assert!(error.to_string().contains(&topic), "{error}");
    Ok(())
}

#[actix::test]
async fn an_idle_consumer_with_slow_calls_takes_no_time_from_the_others() -> Result<(), Error> {
    let ((broker, busy), (_, idle)) = (topic(1).await, topic(1).await);
    let slowly = |_: Delivery| async {
        sleep(Duration::from_secs(5)).await;
        Ok(())
    };
    let slow = Consumer::builder(&broker, &idle, unique("group")).start(slowly).await?;
    broker.send(Publish::new(&idle, "a")).await??;
    let (_, seen) = record(Consumer::builder(&broker, &busy, unique("group"))).await?;
    caught_up(&slow).await?;
    broker.do_send(PublishBatch::new(&busy, ["a"; 10]));
    broker.send(Shutdown::within(Duration::from_secs(10))).await??;
    assert_eq!(seen.entries().len(), 10);
    Ok(())
}
