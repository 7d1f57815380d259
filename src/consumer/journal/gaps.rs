//! The gaps that a lease has passed, until a delivery that told of each is committed.

use crate::model::gap::Gap;

/// In offset order.
#[derive(Default)]
pub(in crate::consumer) struct Gaps(Vec<Passed>);

struct Passed {
    gap: Gap,
    /// The offset of the delivery that tells it, once one has begun.
    told_by: Option<u64>,
}

impl Gaps {
    pub fn add(&mut self, gap: Gap) {
        if gap.is_empty() {
            return;
        }
        match self.0.last_mut() {
            Some(last) if last.told_by.is_none() && last.gap.end >= gap.start => {
                last.gap = last.gap.joined(gap);
            }
            _ => self.0.push(Passed { gap, told_by: None }),
        }
    }

    /// Whether one ends at or after `from`, and not after `to`.
    #[inline]
    pub fn any_ends_within(&self, from: u64, to: u64) -> bool {
        self.0.iter().any(|passed| (from..=to).contains(&passed.gap.end))
    }

    /// What the delivery of `offset` is to tell, at each of its attempts.
    #[inline]
    pub fn tell_with(&mut self, offset: u64) -> Gap {
        let mut told = Gap::default();
        for passed in self.0.iter_mut().filter(|passed| passed.gap.end <= offset) {
            if *passed.told_by.get_or_insert(offset) == offset {
                told = told.joined(passed.gap);
            }
        }
        told
    }

    /// Leaves to another delivery what those that `is_void` were to tell.
    pub fn hand_on(&mut self, is_void: impl Fn(u64) -> bool) {
        self.0.iter_mut().for_each(|passed| _ = passed.told_by.take_if(|by| is_void(*by)));
    }

    /// What a commit of `offset` must save. A gap above it is found again by whoever reads on.
    #[inline]
    pub fn untold_at(&self, offset: u64) -> Gap {
        let is_owed =
            |it: &&Passed| it.gap.end <= offset && it.told_by.is_none_or(|by| by >= offset);
        let owed = self.0.iter().filter(is_owed).map(|passed| passed.gap);
        owed.fold(Gap::default(), Gap::joined)
    }

    #[inline]
    pub fn forget_told_below(&mut self, committed: u64) {
        self.0.retain(|passed| passed.told_by.is_none_or(|by| by >= committed));
    }

    /// The log was cut back, so the offsets from `end` on are new ones.
    pub fn cut_at(&mut self, end: u64) {
        self.0.retain(|passed| passed.gap.end <= end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_saved_with_each_commit_until_one_passes_the_delivery_that_told_it() {
        let (mut gaps, gap, none) = (Gaps::default(), Gap::from(2..5), Gap::default());
        gaps.add((2..3).into());
        gaps.add((3..5).into());
        assert_eq!([2, 9].map(|at| gaps.untold_at(at)), [none, gap]);
        assert_eq!([1, 9, 10, 9].map(|at| gaps.tell_with(at)), [none, gap, none, gap]);
        assert_eq!([9, 10].map(|at| gaps.untold_at(at)), [gap, none]);

        gaps.hand_on(|by| by == 9);
        gaps.forget_told_below(10);
        assert_eq!((gaps.untold_at(10), gaps.tell_with(10)), (gap, gap));
        gaps.forget_told_below(11);
        assert!(gaps.0.is_empty());
    }
}
