//! A source whose offsets have holes, as a compacted log's do. The embedded log never has any.

use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use actix::Actor;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::plan::{GROUP, TOPIC};
use crate::consumer::handler::EachRecord;
use crate::consumer::policy::Policy;
use crate::model::chunk::{Chunk, Parts, Run};
use crate::model::codec::Format;
use crate::source::{Cut, Event, Fetched, Grant, Lease, LeaseId, Source};
use crate::{Consumer, Delivery, Error};

/// Holds offsets 0, 4 and 9.
#[derive(Clone, Default)]
struct Sparse {
    commits: Arc<Mutex<Vec<u64>>>,
}

impl Lease for Sparse {
    fn poll_fetch(&mut self, _: &mut Context, offset: u64, _: usize) -> Poll<Result<Fetched, Cut>> {
        if offset > 0 {
            return Poll::Pending;
        }
        let mut chunk = Chunk::default();
        chunk.push(Parts { value: Some(b"kept"), ..Parts::default() });
        let chunk = Arc::new(chunk);
        let runs = [0, 4, 9].into_iter().map(|offset| Run::new(chunk.clone(), offset)).collect();
        Poll::Ready(Ok(Fetched::Records { runs, next: 10 }))
    }

    fn poll_commit(&mut self, _: &mut Context, offset: u64) -> Poll<Result<(), Cut>> {
        self.commits.lock().push(offset);
        Poll::Ready(Ok(()))
    }
}

impl Source for Sparse {
    fn caught_up(&self, _: Vec<u64>) -> LocalBoxFuture<'static, Result<(), Error>> {
        Box::pin(ready(Ok(())))
    }

    fn leave(&self, _: Instant) -> LocalBoxFuture<'static, ()> {
        Box::pin(ready(()))
    }
}

#[actix::test]
async fn the_commit_crosses_holes_in_the_offsets_but_never_an_unfinished_record() {
    tokio::time::pause();
    for (concurrency, early, all) in [(1, &[0][..], [0, 4, 9]), (3, &[0, 9][..], [0, 9, 4])] {
        let (source, acked) = (Sparse::default(), Arc::new(Mutex::new(Vec::new())));
        let log = acked.clone();
        let handler = EachRecord::new(Format::RAW, move |delivery: Delivery| {
            let log = log.clone();
            async move {
                if delivery.offset() == 4 {
                    sleep(Duration::from_secs(2)).await;
                }
                log.lock().push(delivery.offset());
                Ok(())
            }
        });
        let policy = Policy { concurrency, ..Policy::new(TOPIC.into(), GROUP.into()) };
        let consumer = Consumer::new(policy, handler, Box::new(source.clone()), None).start();
        let (id, lease) = (LeaseId::default().draw(), Box::new(source.clone()));
        consumer.do_send(Event::Assigned(Grant { id, partition: 0, position: 0, lease }));

        sleep(Duration::from_secs(1)).await;
        assert_eq!(*acked.lock(), early);
        assert!(matches!(source.commits.lock()[..], [1..=4]), "{:?}", source.commits);

        sleep(Duration::from_secs(2)).await;
        assert_eq!(*acked.lock(), all);
        assert_eq!(source.commits.lock().last(), Some(&10));
    }
}
