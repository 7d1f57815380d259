//! Requests that are held until something happens. Their number is limited, and those whose
//! callers have gone are cleared away.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Reply;
use crate::model::error::Error;

/// Counts waiters against a limit, and says when to look for abandoned ones.
struct WaiterLimit {
    /// Names the waiters in the error that one too many gets.
    what: &'static str,
    most: usize,
    /// Twice what was left by the last look, which keeps a push constant on average.
    prune_at: usize,
}

impl WaiterLimit {
    fn new(what: &'static str, most: usize) -> Self {
        Self { what, most, prune_at: 8 }
    }

    /// `prune` removes the abandoned waiters and returns how many are left.
    fn make_room(&mut self, mut held: usize, prune: impl FnOnce() -> usize) -> Result<(), Error> {
        if held >= self.prune_at.min(self.most) {
            held = prune();
            self.prune_at = 2 * held + 8;
        }
        if held < self.most {
            Ok(())
        } else {
            Err(Error::Busy { what: self.what, limit: self.most })
        }
    }
}

const MOST_WAITERS: usize = 10_000;

/// Waiters in the order they came, each with a `W` that says what it waits for.
pub(crate) struct Waiters<W, T> {
    limit: WaiterLimit,
    held: Vec<(W, Reply<T>)>,
}

impl<W, T: Send + 'static> Waiters<W, T> {
    pub fn new(what: &'static str) -> Self {
        Self::with_limit(what, MOST_WAITERS)
    }

    pub fn with_limit(what: &'static str, most: usize) -> Self {
        Self { limit: WaiterLimit::new(what, most), held: Vec::new() }
    }

    pub fn push(&mut self, wish: W, reply: Reply<T>) {
        let room = self.limit.make_room(self.held.len(), || {
            self.held.retain(|(_, reply)| !reply.is_abandoned());
            self.held.len()
        });
        match room {
            Ok(()) => self.held.push((wish, reply)),
            Err(busy) => reply.fail(busy),
        }
    }

    /// Removes and yields those that `is_due` picks, oldest first.
    pub fn take(
        &mut self,
        mut is_due: impl FnMut(&mut W) -> bool,
    ) -> impl Iterator<Item = (W, Reply<T>)> {
        self.held.extract_if(.., move |(wish, _)| is_due(wish))
    }

    pub fn answer_all(&mut self, result: &Result<T, Error>)
    where
        T: Clone,
    {
        self.held.drain(..).for_each(|(_, reply)| reply.send(result.clone()));
    }
}

/// Waiters in the order of a key, such as a deadline, so that the due ones are found with no look
/// at the rest.
pub(crate) struct SortedWaiters<K, W, T> {
    limit: WaiterLimit,
    /// The number beside the key keeps equal keys apart, in the order they came.
    held: BTreeMap<(K, u64), (W, Reply<T>)>,
    pushed: u64,
}

impl<K: Ord + Copy, W, T: Send + 'static> SortedWaiters<K, W, T> {
    pub fn new(what: &'static str) -> Self {
        Self { limit: WaiterLimit::new(what, MOST_WAITERS), held: BTreeMap::new(), pushed: 0 }
    }

    pub fn push(&mut self, key: K, wish: W, reply: Reply<T>) {
        let room = self.limit.make_room(self.held.len(), || {
            self.held.retain(|_, (_, reply)| !reply.is_abandoned());
            self.held.len()
        });
        self.pushed += 1;
        match room {
            Ok(()) => _ = self.held.insert((key, self.pushed), (wish, reply)),
            Err(busy) => reply.fail(busy),
        }
    }

    pub fn first_key(&self) -> Option<K> {
        self.held.keys().next().map(|&(key, _)| key)
    }

    /// Removes the first waiter whose key is among `keys`.
    pub fn pop_in(&mut self, keys: RangeInclusive<K>) -> Option<(W, Reply<T>)> {
        let (&first, _) = self.held.range((*keys.start(), 0)..=(*keys.end(), u64::MAX)).next()?;
        self.held.remove(&first)
    }

    /// Removes and yields those that `is_due` picks. It looks at them all.
    pub fn take(
        &mut self,
        mut is_due: impl FnMut(&W) -> bool,
    ) -> impl Iterator<Item = (W, Reply<T>)> {
        self.held.extract_if(.., move |_, (wish, _)| is_due(wish)).map(|(_, waiter)| waiter)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_waiter_too_many_is_refused_until_another_is_abandoned() {
        let mut waiters = Waiters::<u8, ()>::with_limit("waiters", 2);
        let mut push = |wish| {
            let (reply, answer) = Reply::channel();
            waiters.push(wish, reply);
            answer
        };
        let (first, _second) = (push(1), push(2));
        assert!(matches!(push(3).now_or_never(), Some(Err(Error::Busy { limit: 2, .. }))));
        drop(first);
        let _fourth = push(4);
        assert_eq!(Vec::from_iter(waiters.take(|_| true).map(|(wish, _)| wish)), [2, 4]);
    }

    #[test]
    fn sorted_waiters_leave_by_key_and_then_in_the_order_they_came() {
        let mut waiters = SortedWaiters::<u8, char, ()>::new("waiters");
        let _answers = [(5, 'a'), (1, 'b'), (9, 'c'), (5, 'd')].map(|(key, wish)| {
            let (reply, answer) = Reply::channel();
            waiters.push(key, wish, reply);
            answer
        });
        let due = std::iter::from_fn(|| waiters.pop_in(0..=5)).map(|(wish, _)| wish);
        assert_eq!(String::from_iter(due), "bad");
        assert_eq!(waiters.first_key(), Some(9));
    }
}
