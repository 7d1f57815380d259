//! The calls that a worker has in progress.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// One call lives in a slot that is reused, so that one at a time costs no allocation.
pub(super) struct Running<F> {
    slot: Pin<Box<Option<F>>>,
    others: FuturesUnordered<F>,
}

impl<F: Future> Running<F> {
    pub fn new() -> Self {
        Self { slot: Box::pin(None), others: FuturesUnordered::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.slot.is_none() && self.others.is_empty()
    }

    /// Starts `call` now. Returns the result of a call that has ended, which may be another.
    #[inline]
    pub fn start(&mut self, call: F, cx: &mut Context) -> Option<F::Output> {
        if self.slot.is_none() {
            self.slot.set(Some(call));
            self.poll_slot(cx)
        } else {
            self.others.push(call);
            self.poll_others(cx)
        }
    }

    pub fn poll_ended(&mut self, cx: &mut Context) -> Option<F::Output> {
        self.poll_slot(cx).or_else(|| self.poll_others(cx))
    }

    #[inline]
    fn poll_slot(&mut self, cx: &mut Context) -> Option<F::Output> {
        let Poll::Ready(output) = self.slot.as_mut().as_pin_mut()?.poll(cx) else { return None };
        self.slot.set(None);
        Some(output)
    }

    fn poll_others(&mut self, cx: &mut Context) -> Option<F::Output> {
        if self.others.is_empty() {
            return None;
        }
        match self.others.poll_next_unpin(cx) {
            Poll::Ready(output) => output,
            Poll::Pending => None,
        }
    }
}
