//! Counts calls in a sliding span. A token bucket would let twice the limit into one span.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::time::later;

/// Under a higher limit, calls are remembered in about this many groups.
const MOST_GROUPS: u32 = 4096;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    pub calls: u32,
    pub span: Duration,
}

pub(super) struct RecentCalls {
    rate: Rate,
    /// When each group of calls stops counting, which is when its last one does, and its size.
    groups: VecDeque<(Instant, u32)>,
    /// The calls in those groups, and those that are about to begin.
    counted: u32,
}

impl RecentCalls {
    pub fn new(rate: Rate) -> Self {
        Self { rate, groups: VecDeque::new(), counted: 0 }
    }

    /// Counts a call that is about to begin, if there is room for it.
    pub fn reserve(&mut self, now: Instant) -> bool {
        while let Some((_, size)) = self.groups.pop_front_if(|(ends, _)| *ends <= now) {
            self.counted -= size;
        }
        let has_room = self.counted < self.rate.calls;
        self.counted += u32::from(has_room);
        has_room
    }

    pub fn cancel(&mut self) {
        self.counted -= 1;
    }

    /// A reserved call has begun.
    pub fn begin(&mut self, now: Instant) {
        let ends = later(now, self.rate.span);
        match self.groups.back_mut() {
            Some(last) if last.1 < self.rate.calls / MOST_GROUPS => *last = (ends, last.1 + 1),
            _ => self.groups.push_back((ends, 1)),
        }
    }

    /// `None` if only reserved calls count.
    pub fn next_room(&self) -> Option<Instant> {
        self.groups.front().map(|group| group.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(24))]

        #[test]
        fn no_span_holds_more_calls_than_the_limit_and_few_are_remembered(
            calls in prop_oneof![1..20u32, 8000..20_000u32],
            bursts in prop::collection::vec((0..700u64, 1..9000u32), 1..30),
        ) {
            let span = Duration::from_secs(1);
            let mut recent = RecentCalls::new(Rate { calls, span });
            let (mut now, mut made) = (Instant::now(), Vec::new());
            for (pause, wanted) in bursts {
                now += Duration::from_millis(pause);
                for _ in 0..wanted {
                    if recent.reserve(now) {
                        recent.begin(now);
                        made.push(now);
                    }
                }
                prop_assert!(recent.groups.len() <= 2 * MOST_GROUPS as usize);
            }
            prop_assert!(made.windows(calls as usize + 1).all(|it| it[calls as usize] - it[0] >= span));
            prop_assert!(recent.reserve(now + span));
        }
    }
}
