//! Shares a thread between handlers and everything else on it.
//!
//! All the handlers of a thread share one slice of time. When it is used up they queue, the thread
//! serves its timers, sockets and mailboxes, and then the first in the queue gets the next slice. So
//! a message waits for one slice or one call, and not for a call on every busy partition.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::task::AtomicWaker;
use tokio::time::{Instant, Sleep, sleep};

const SLICE: Duration = Duration::from_millis(1);

/// A thread may have several runtimes, and leave the one with the queue's task idle. If no slice has
/// begun for this long, a waiter starts that task anew.
const STUCK_AFTER: Duration = Duration::from_millis(100);

thread_local! {
    static USED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// When the slice runs out for the handlers that are running now.
    static ENDS: Cell<Option<Instant>> = const { Cell::new(None) };
    static QUEUE: RefCell<SliceQueue> = const {
        RefCell::new(SliceQueue { waiting: VecDeque::new(), server: Weak::new(), slices: 0 })
    };
}

struct SliceQueue {
    waiting: VecDeque<Weak<QueuePlace>>,
    /// Held by the task that serves the queue.
    server: Weak<()>,
    /// How many slices have begun.
    slices: u64,
}

#[derive(Default)]
struct QueuePlace {
    is_queued: Cell<bool>,
    waker: AtomicWaker,
}

/// Runs handler code, whose time counts against the slice. `run` is given the time.
pub(super) fn spend<R>(run: impl FnOnce(Instant) -> R) -> R {
    let began = Instant::now();
    ENDS.set(Some(began + SLICE.saturating_sub(USED.get())));
    let result = run(began);
    USED.set(USED.get() + began.elapsed());
    result
}

/// Whether the code inside [`spend`] must start nothing more.
pub(super) fn is_over(now: Instant) -> bool {
    ENDS.get().is_some_and(|ends| now >= ends)
}

/// One task's way to wait for the thread.
#[derive(Default)]
pub(super) struct SliceWaiter {
    place: Rc<QueuePlace>,
    /// A timer, and how many slices had begun when it was set.
    stuck_check: Option<(Pin<Box<Sleep>>, u64)>,
}

impl SliceWaiter {
    /// Has the task woken when it may go on: in its turn, or at once if the slice is not over.
    pub fn wake_in_turn(&mut self, cx: &mut Context) {
        if !is_over(Instant::now()) {
            return cx.waker().wake_by_ref();
        }
        self.place.waker.register(cx.waker());
        QUEUE.with_borrow_mut(|queue| {
            if !self.place.is_queued.replace(true) {
                queue.waiting.push_back(Rc::downgrade(&self.place));
            }
            if self.is_stuck(queue.slices, cx) || queue.server.strong_count() == 0 {
                let server = Rc::new(());
                queue.server = Rc::downgrade(&server);
                actix::spawn(serve(server));
            }
        });
    }

    fn is_stuck(&mut self, slices: u64, cx: &mut Context) -> bool {
        let unmoved = self.stuck_check.as_mut().filter(|(_, since)| *since == slices);
        let is_stuck = match unmoved.map(|(timer, _)| timer.as_mut().poll(cx)) {
            Some(Poll::Pending) => return false,
            rang => rang.is_some(),
        };
        let (timer, _) = self.stuck_check.insert((Box::pin(sleep(STUCK_AFTER)), slices));
        let _ = timer.as_mut().poll(cx);
        is_stuck
    }
}

/// Hands out slices until nobody waits, or another task has taken its place.
async fn serve(server: Rc<()>) {
    loop {
        // This is woken only after the runtime has polled its timers and sockets.
        tokio::task::yield_now().await;
        if !QUEUE.with_borrow(|queue| queue.server.ptr_eq(&Rc::downgrade(&server))) {
            return;
        }
        QUEUE.with_borrow_mut(|queue| queue.slices += 1);
        USED.set(Duration::ZERO);
        while USED.get() < SLICE {
            let Some(next) = QUEUE.with_borrow_mut(|queue| queue.waiting.pop_front()) else {
                return;
            };
            if let Some(next) = next.upgrade() {
                next.is_queued.set(false);
                next.waker.wake();
                go_behind_woken_tasks().await;
            }
        }
    }
}

async fn go_behind_woken_tasks() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
