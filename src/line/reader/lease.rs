//! A live connection, lent to the consumer as a lease. It allows one uncommitted record, which
//! gives the protocol's order of fetch, handle, commit.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix::Addr;
use send_wrapper::SendWrapper;

use tokio::time::{Sleep, sleep};

use super::connection::{Connection, Drained, LineCounts, ReturnReason, Returned, count};
use super::link::{Link, LinkFault};
use crate::lease::{FIRST_INPUT, Fetched, Input, Lease, LeaseError};
use crate::line::codec::{LineReply, LineRequest};
use crate::model::chunk::{ReadSize, RecordParts, SharedChunk};
use crate::model::gap::Place;
use crate::model::record::Record;
use crate::model::time::Backoff;

/// The protocol has no way to wait for a record, so a follower asks again at these intervals.
const FOLLOW: Backoff =
    Backoff { first: Duration::from_millis(5), cap: Duration::from_millis(200) };

pub(super) struct LineLease {
    link: Option<Link>,
    connection: Addr<Connection>,
    counts: Arc<LineCounts>,
    partition: u32,
    follows: bool,
    saved: u64,
    /// Reused for the next record, if the handler has let go of the last.
    chunk: Arc<SharedChunk>,
    pause: Option<Pin<Box<Sleep>>>,
    empties: u32,
    /// The last catch-up round that began before the fetch under way, and the last one answered.
    round: (u64, u64),
    has_served: bool,
    has_committed: bool,
    why: ReturnReason,
}

impl LineLease {
    pub fn new(
        link: Link,
        connection: Addr<Connection>,
        counts: Arc<LineCounts>,
        (partition, saved): (u32, u64),
        follows: bool,
    ) -> Self {
        Self {
            link: Some(link),
            connection,
            counts,
            partition,
            follows,
            saved,
            chunk: Arc::default(),
            pause: None,
            empties: 0,
            round: (0, 0),
            has_served: false,
            has_committed: false,
            why: ReturnReason::Released,
        }
    }

    #[cold]
    fn cut(&mut self, fault: LinkFault) -> LeaseError {
        self.why = ReturnReason::LinkFault(fault.clone());
        match fault {
            LinkFault::Revoked => LeaseError::Fenced,
            fault => LeaseError::Broken(fault.into_error(self.partition)),
        }
    }

    fn found_empty(&mut self) {
        self.has_served = true;
        if self.round.0 > self.round.1 {
            self.round.1 = self.round.0;
            self.connection.do_send(Drained(self.partition, self.round.0));
        }
        self.empties = self.empties.saturating_add(1);
        self.pause = Some(Box::pin(sleep(FOLLOW.delay(self.empties, 0.0))));
    }
}

#[inline(always)]
fn pack(chunk: &mut Arc<SharedChunk>, partition: u32, offset: u64, value: Option<&[u8]>) -> Record {
    let reused = &mut Arc::make_mut(chunk).records;
    reused.clear();
    reused.push(RecordParts { value, ..RecordParts::default() });
    Record::new(chunk.clone(), 0, partition, offset)
}

impl Lease for LineLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        _: Input,
        offset: u64,
        _: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        if offset != self.saved {
            // The worker asks again after each commit, so this needs no waker.
            return Poll::Pending;
        }
        loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(cx));
                self.pause = None;
            }
            let Some(link) = &mut self.link else {
                return Poll::Ready(Err(LeaseError::Fenced));
            };
            if link.is_idle() {
                self.round.0 = self.counts.rounds.load(Ordering::Relaxed);
            }
            let request = LineRequest::Fetch { partition: self.partition, offset };
            let fault = match ready!(link.poll_ask(cx, request))
                .map(|line| (LineReply::parse(line), line))
            {
                Ok((Some(LineReply::Msg { offset: found, payload }), _)) if found >= offset => {
                    count(&self.counts.fetched);
                    self.empties = 0;
                    let record = pack(&mut self.chunk, self.partition, found, payload.as_deref());
                    return Poll::Ready(Ok(Fetched::Record(record)));
                }
                Ok((Some(LineReply::Empty), _)) if self.follows => {
                    self.found_empty();
                    continue;
                }
                Ok((Some(LineReply::Empty), _)) => {
                    self.why = ReturnReason::Empty;
                    return Poll::Ready(Ok(Fetched::End));
                }
                Ok((_, line)) => LinkFault::from_line(request, line),
                Err(fault) => fault,
            };
            return Poll::Ready(Err(self.cut(fault)));
        }
    }

    fn poll_commit(&mut self, cx: &mut Context, places: &[Place]) -> Poll<Result<(), LeaseError>> {
        let offset = places[FIRST_INPUT].offset;
        let Some(link) = &mut self.link else {
            return Poll::Ready(Err(LeaseError::Fenced));
        };
        let request = LineRequest::Commit { partition: self.partition, offset };
        let fault = match ready!(link.poll_ask(cx, request)) {
            Ok(line) if matches!(LineReply::parse(line), Some(LineReply::Ok)) => {
                count(&self.counts.committed);
                (self.saved, self.has_served, self.has_committed) = (offset, true, true);
                return Poll::Ready(Ok(()));
            }
            Ok(line) => LinkFault::from_line(request, line),
            Err(fault) => fault,
        };
        // A refused commit leaves nothing to repeat, so the connection is not handed back.
        self.link = None;
        Poll::Ready(Err(self.cut(fault)))
    }
}

impl Drop for LineLease {
    fn drop(&mut self) {
        self.connection.do_send(Returned {
            partition: self.partition,
            link: self.link.take().map(SendWrapper::new),
            saved: self.saved,
            has_served: self.has_served,
            has_committed: self.has_committed,
            why: std::mem::replace(&mut self.why, ReturnReason::Released),
        });
    }
}
