//! What a commit may say of its lease. A lease fetches ahead of its commits, so what a fetch has
//! shown holds for the group only once a commit has come that far.

pub(super) struct Reached<T> {
    holds: T,
    /// The first and the last that no commit has come to, each with its offset.
    first: Option<(u64, T)>,
    last: Option<(u64, T)>,
}

impl<T: Copy> Reached<T> {
    pub fn new(holds: T) -> Self {
        Self { holds, first: None, last: None }
    }

    pub fn note(&mut self, offset: u64, shown: T) {
        self.first.get_or_insert((offset, shown));
        self.last = Some((offset, shown));
    }

    /// For a commit of `offset`.
    pub fn at(&mut self, offset: u64) -> T {
        while let Some((_, shown)) = self.first.filter(|&(from, _)| from <= offset) {
            self.holds = shown;
            self.first = self.last.take();
        }
        self.holds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_says_nothing_of_a_fetch_that_it_has_not_come_to() {
        let mut reached = Reached::new("start");
        [(10, "a"), (20, "b"), (30, "c")].into_iter().for_each(|(at, it)| reached.note(at, it));
        assert_eq!(
            [9, 10, 29, 30, 31].map(|offset| reached.at(offset)),
            ["start", "a", "a", "c", "c"]
        );
    }
}
