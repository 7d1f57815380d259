//! Which groups' commits wait for room, and for whom. Groups that wait in a cycle would do so for ever.

use std::collections::{BTreeMap, BTreeSet};

use crate::lease::{Fence, PerInput};
use crate::model::Name;

/// The lease whose commit asks for room.
#[derive(Default)]
pub(in crate::embedded) struct Claimant {
    pub inputs: PerInput<Name>,
    pub group: Name,
    pub partition: u32,
    pub fence: Fence,
}

impl Claimant {
    fn readers(&self) -> impl Iterator<Item = Reader> {
        self.inputs.iter().map(|topic| Reader { topic: topic.clone(), group: self.group.clone() })
    }
}

/// A group on one topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::embedded) struct Reader {
    pub topic: Name,
    pub group: Name,
}

/// It outlasts the claim, which a worker makes again after a pause, but not the lease.
struct Stall {
    /// The group whose backlog fills the target.
    holder: Name,
    fence: Fence,
}

#[derive(Default)]
pub(in crate::embedded) struct Stalls {
    /// By who waits, on which of its partitions, and for room in which topic.
    stalls: BTreeMap<(Reader, u32, Name), Stall>,
    /// How many were left when those of ended leases were last removed.
    live: usize,
    /// The topics whose backlog has been part of a cycle.
    in_cycles: BTreeSet<Name>,
}

impl Stalls {
    /// Notes that `claimant` waits for `holder`, and says whether that one waits for it in turn.
    pub fn begin(&mut self, claimant: &Claimant, holder: Reader) -> bool {
        if self.stalls.len() > 2 * self.live {
            self.stalls.retain(|_, stall| !stall.fence.is_raised());
            self.live = self.stalls.len();
        }
        for waiter in claimant.readers() {
            let stall = Stall { holder: holder.group.clone(), fence: claimant.fence.clone() };
            self.stalls.insert((waiter, claimant.partition, holder.topic.clone()), stall);
        }
        let is_cycle = self.leads_to(holder, claimant);
        if is_cycle {
            self.in_cycles.extend(claimant.inputs.iter().cloned());
        }
        is_cycle
    }

    /// Whether its commits work off a cycle's backlog, even those that write nothing into the cycle.
    pub fn drains_cycle(&self, claimant: &Claimant) -> bool {
        claimant.inputs.iter().any(|topic| self.in_cycles.contains(topic))
    }

    pub fn forget_topic(&mut self, topic: &Name) {
        self.in_cycles.remove(topic);
    }

    pub fn end(&mut self, claimant: &Claimant, target: &Name) {
        if !self.stalls.is_empty() {
            for waiter in claimant.readers() {
                self.stalls.remove(&(waiter, claimant.partition, target.clone()));
            }
        }
    }

    fn leads_to(&self, first: Reader, claimant: &Claimant) -> bool {
        let (mut unvisited, mut seen) = (vec![first], BTreeSet::new());
        while let Some(reader) = unvisited.pop() {
            if reader.group == claimant.group && claimant.inputs.contains(&reader.topic) {
                return true;
            }
            unvisited.extend(self.awaited_by(&reader).filter(|next| seen.insert(next.clone())));
        }
        false
    }

    fn awaited_by(&self, waiter: &Reader) -> impl Iterator<Item = Reader> {
        self.stalls
            .range((waiter.clone(), 0, Name::default())..)
            .take_while(move |((reader, ..), _)| reader == waiter)
            .filter(|(_, stall)| !stall.fence.is_raised())
            .map(|((.., topic), stall)| Reader {
                topic: topic.clone(),
                group: stall.holder.clone(),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease_on(topic: &str) -> Claimant {
        let inputs = [topic.into()].into_iter().collect();
        Claimant { inputs, group: "g".into(), ..Claimant::default() }
    }

    fn reader_of(topic: &str) -> Reader {
        Reader { topic: topic.into(), group: "g".into() }
    }

    #[test]
    fn only_those_who_wait_for_each_other_now_are_in_a_cycle() {
        let (mut stalls, [a, b, c, feeder]) =
            (Stalls::default(), ["a", "b", "c", "feed"].map(lease_on));
        assert!(!stalls.begin(&a, reader_of("b")));
        assert!(!stalls.begin(&b, reader_of("c")));
        assert!(stalls.begin(&c, reader_of("a")));
        assert!(!stalls.begin(&feeder, reader_of("a")));

        stalls.end(&a, &"b".into());
        assert!(!stalls.begin(&c, reader_of("a")));
        assert!(stalls.begin(&a, reader_of("b")));
        b.fence.raise();
        assert!(!stalls.begin(&c, reader_of("a")));
    }
}
