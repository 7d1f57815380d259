//! A handler that passes on one of partix's own passing errors is stalled, however it wrapped it.

use std::future::ready;

use anyhow::Context;
use partix::{CaughtUp, Commit, CreateTopic, Delivery, Error, Nack, Publish, Stop};
use tokio::time::sleep;

use crate::fixture::*;

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Transparent(Error),
    #[error("cannot bill")]
    Caused(#[source] Error),
}

type Wrapper = fn(Error) -> Nack;

const WRAPPERS: [Wrapper; 6] = [
    |error| error.into(),
    |error| anyhow::Error::from(error).into(),
    |error| Err::<(), _>(error).context("billing").unwrap_err().into(),
    |error| Box::<dyn std::error::Error + Send + Sync>::from(error).into(),
    |error| AppError::Transparent(error).into(),
    |error| anyhow::Error::from(AppError::Caused(error)).into(),
];

#[actix::test]
async fn a_full_topic_stalls_the_handler_and_costs_no_record() -> Result<(), Error> {
    let f = Fixture::filled(0).await;
    ask(&f.broker, CreateTopic::new("out", 1).budget(100)).await?;
    ask(&f.broker, Publish::new("out", [0; 60])).await?;
    for (nth, wrap) in (0..).zip(WRAPPERS) {
        let broker = f.broker.clone();
        let handler = move |_: Delivery| {
            let sent = broker.send(Publish::new("out", [0; 60]));
            async move { sent.await?.map(drop).map_err(wrap) }
        };
        let consumer = f.consumer().start(handler).await?;
        f.fill(0, nth..nth + 1).await;
        sleep(30 * MINUTE).await;
        assert!(describe(&consumer).await.is_stalled, "wrapper {nth}");

        ask(&f.broker, Commit::new("out", "reader", 0, nth + 1)).await?;
        ask(&consumer, CaughtUp).await?;
        ask(&consumer, Stop::within(SECOND)).await?;
    }
    assert!(f.dead().await.is_empty());
    Ok(())
}

#[actix::test]
async fn a_wrapped_error_about_the_record_is_still_a_failure() -> Result<(), Error> {
    let f = Fixture::filled(WRAPPERS.len() as u64).await;
    let error = ask(&f.broker, Publish::new(TOPIC, vec![0; 2 << 20])).await.unwrap_err();
    let fail = move |it: Delivery| ready(Err(WRAPPERS[it.offset() as usize](error.clone())));
    ask(&f.consumer().start(fail).await?, CaughtUp).await?;
    assert_eq!(f.dead().await, [0, 1, 2, 3, 4, 5]);
    Ok(())
}
