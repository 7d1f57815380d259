//! Offsets that hold no record: the holes of a compacted log, and evictions under a reader.

use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use actix::Actor;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::plan::{GROUP, TOPIC};
use crate::consumer::handler::ClosureHandler;
use crate::consumer::settings::ConsumerSettings;
use crate::lease::{Event, Fence, Fetched, Grant, Input, Lease, LeaseError, LeaseId, Source};
use crate::model::chunk::{Chunk, ReadSize, RecordParts, Run};
use crate::model::codec::Format;
use crate::model::gap::Place;
use crate::model::position::Bounds;
use crate::{Consumer, Delivery, Error};

/// Holds offsets 0, 4 and 9.
#[derive(Clone, Default)]
struct Sparse {
    commits: Arc<Mutex<Vec<u64>>>,
}

impl Lease for Sparse {
    fn poll_fetch(
        &mut self,
        _: &mut Context,
        _: Input,
        offset: u64,
        _: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        if offset > 0 {
            return Poll::Pending;
        }
        let mut chunk = Chunk::default();
        chunk.push(RecordParts { value: Some(b"kept"), ..RecordParts::default() });
        let runs = [0, 4, 9].into_iter().map(|offset| Run::new(chunk.clone(), offset)).collect();
        Poll::Ready(Ok(Fetched::Records { runs, next: 10, end: 10, passed_over: Vec::new() }))
    }

    fn poll_commit(&mut self, _: &mut Context, places: &[Place]) -> Poll<Result<(), LeaseError>> {
        self.commits.lock().push(places[0].offset);
        Poll::Ready(Ok(()))
    }
}

impl Source for Sparse {
    fn caught_up(&self, _: Vec<Vec<u64>>) -> LocalBoxFuture<'static, Result<Vec<u32>, Error>> {
        Box::pin(ready(Ok(Vec::new())))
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
        let handler =
            ClosureHandler::<Delivery, _>::new(Format::RAW.into(), move |delivery: Delivery| {
                let log = log.clone();
                async move {
                    if delivery.offset() == 4 {
                        sleep(Duration::from_secs(2)).await;
                    }
                    log.lock().push(delivery.offset());
                    Ok(())
                }
            });
        let settings =
            ConsumerSettings { concurrency, ..ConsumerSettings::new(TOPIC.into(), GROUP.into()) };
        let consumer = Consumer::new(settings, handler, Box::new(source.clone()), None).start();
        let (id, lease) = (LeaseId::default().draw(), Box::new(source.clone()));
        consumer.do_send(Event::Assigned(Grant {
            id,
            partition: 0,
            places: [Place::default()].into(),
            fence: Fence::default(),
            lease,
        }));

        sleep(Duration::from_secs(1)).await;
        assert_eq!(*acked.lock(), early);
        assert!(matches!(source.commits.lock()[..], [1..=4]), "{:?}", source.commits);

        sleep(Duration::from_secs(2)).await;
        assert_eq!(*acked.lock(), all);
        assert_eq!(source.commits.lock().last(), Some(&10));
    }
}

/// Gives offsets 0 to 2, has lost 3 to 6 by the next fetch, and goes on with 7 to 9.
struct Overtaken;

impl Lease for Overtaken {
    fn poll_fetch(
        &mut self,
        _: &mut Context,
        _: Input,
        offset: u64,
        _: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        let mut chunk = Chunk::default();
        (0..3).for_each(|_| {
            chunk.push(RecordParts { value: Some(b"kept"), ..RecordParts::default() })
        });
        let runs = [Run::new(chunk, offset)].into();
        match offset {
            0 | 7 => Poll::Ready(Ok(Fetched::Records {
                runs,
                next: offset + 3,
                end: offset + 3,
                passed_over: Vec::new(),
            })),
            3 => Poll::Ready(Ok(Fetched::OutOfRange(Bounds { earliest: 7, end: 10 }))),
            _ => Poll::Pending,
        }
    }

    fn poll_commit(&mut self, _: &mut Context, _: &[Place]) -> Poll<Result<(), LeaseError>> {
        Poll::Ready(Ok(()))
    }
}

#[actix::test]
async fn a_batch_handler_is_told_of_an_eviction_just_after_records_that_it_already_holds() {
    tokio::time::pause();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let handler =
        ClosureHandler::<crate::Batch, _>::new(Format::RAW.into(), move |batch: crate::Batch| {
            log.lock()
                .extend(batch.into_iter().map(|delivery| (delivery.offset(), delivery.gap())));
            async {
                sleep(Duration::from_millis(10)).await;
                Ok(())
            }
        });
    let settings =
        ConsumerSettings { batch_size: 2, ..ConsumerSettings::new(TOPIC.into(), GROUP.into()) };
    let consumer = Consumer::new(settings, handler, Box::new(Sparse::default()), None).start();
    let (id, lease) = (LeaseId::default().draw(), Box::new(Overtaken));
    consumer.do_send(Event::Assigned(Grant {
        id,
        partition: 0,
        places: [Place::default()].into(),
        fence: Fence::default(),
        lease,
    }));

    sleep(Duration::from_secs(1)).await;
    let expected = [(0, None), (1, None), (2, None), (7, Some(3..7)), (8, None), (9, None)];
    assert_eq!(*seen.lock(), expected);
}
