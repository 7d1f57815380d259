//! Handlers that fail.

use std::time::Duration;

use partix::{CaughtUp, Delivery, Error, Nack, Retry};

use super::{Fixture, ask, offsets_in, stop};
use crate::common::{Journal, PATIENCE, in_time};

#[actix::test]
async fn a_handler_that_fails_or_panics_is_retried_in_place() -> Result<(), Error> {
    let (f, calls) = (Fixture::filled(1, 4).await?, Journal::new());
    let (journal, soon) = (calls.clone(), Duration::from_millis(1));
    let retry = Retry::attempts(3).backoff(soon, soon);
    let start = f.consumer().retry(retry).start(move |delivery: Delivery| {
        let call = (delivery.offset(), delivery.attempt());
        journal.push(call);
        async move {
            match call {
                (1, 1 | 2) => Err(Nack::retry("not yet")),
                (2, 1) => panic!("a deliberate panic"),
                _ => Ok(()),
            }
        }
    });
    let consumer = in_time(start).await?;

    ask(&consumer, CaughtUp).await?;
    assert_eq!(calls.entries(), [(0, 1), (1, 1), (1, 2), (1, 3), (2, 1), (2, 2), (3, 1)]);
    assert_eq!(f.committed().await?, [4]);
    stop(&consumer).await
}

#[actix::test]
async fn a_failed_record_is_not_committed_and_comes_first_after_a_restart() -> Result<(), Error> {
    let (f, calls) = (Fixture::filled(1, 8).await?, Journal::new());
    let (journal, never) = (calls.clone(), PATIENCE * 10);
    let retry = Retry::default().backoff(never, never);
    let start = f.consumer().retry(retry).start(move |delivery: Delivery| {
        journal.push(delivery.offset());
        async move { if delivery.offset() == 4 { Err(Nack::retry("not yet")) } else { Ok(()) } }
    });
    let failing = in_time(start).await?;
    calls.until_len(5).await;
    stop(&failing).await?;
    assert_eq!(calls.entries(), [0, 1, 2, 3, 4]);
    assert_eq!(f.committed().await?, [4]);

    let (restarted, seen) = f.recorder().await?;
    ask(&restarted, CaughtUp).await?;
    assert_eq!(offsets_in(0, &seen.entries()), [4, 5, 6, 7]);
    stop(&restarted).await
}
