//! Who is to read which partition. These decide the goal, and the group gets there step by step.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::subscription::{Partition, Topic};

/// Members that read different topics may need several passes to even out, each over all partitions.
const MOST_PASSES: usize = 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Assignor {
    /// Evens out the members' shares, and moves as few partitions as it can.
    #[default]
    Uniform,
    /// Cuts each topic into runs, so that topics of one size are shared out alike.
    Range,
}

/// A member as an assignor sees it.
pub(super) struct Candidate<'a> {
    pub topics: &'a [Topic],
    pub previous: &'a BTreeSet<Partition>,
}

/// The partitions that the same candidates may read, so that any of them is as good to move.
struct Pool {
    readers: Vec<usize>,
    /// Each reader's, in the order of `readers`. What it had before comes first, and so moves last.
    shares: Vec<Vec<Partition>>,
    free: Vec<Partition>,
}

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// A share for each candidate.
    pub fn assign(self, candidates: &[Candidate<'_>]) -> Vec<BTreeSet<Partition>> {
        let mut readers = BTreeMap::<&Topic, Vec<usize>>::new();
        for (reader, candidate) in candidates.iter().enumerate() {
            candidate.topics.iter().for_each(|it| readers.entry(it).or_default().push(reader));
        }
        let mut shares = vec![BTreeSet::new(); candidates.len()];
        match self {
            Self::Uniform => {
                for pool in even_pools(readers, candidates) {
                    for (reader, share) in pool.readers.into_iter().zip(pool.shares) {
                        shares[reader].extend(share);
                    }
                }
            }
            Self::Range => {
                for (topic, readers) in readers {
                    let (count, mut rest) = (topic.partitions as usize, topic.all_partitions());
                    let (least, longer) = (count / readers.len(), count % readers.len());
                    for (place, &reader) in readers.iter().enumerate() {
                        let run = rest.by_ref().take(least + usize::from(place < longer));
                        shares[reader].extend(run);
                    }
                }
            }
        }
        shares
    }
}

fn even_pools(readers: BTreeMap<&Topic, Vec<usize>>, candidates: &[Candidate<'_>]) -> Vec<Pool> {
    let mut previous_owners = HashMap::new();
    for (reader, candidate) in candidates.iter().enumerate() {
        previous_owners.extend(candidate.previous.iter().map(|&partition| (partition, reader)));
    }
    let mut by_readers = BTreeMap::<Vec<usize>, Vec<Partition>>::new();
    for (topic, readers) in readers {
        by_readers.entry(readers).or_default().extend(topic.all_partitions());
    }
    let (mut pools, mut loads) = (Vec::new(), vec![0; candidates.len()]);
    for (readers, partitions) in by_readers {
        let mut pool = Pool { shares: vec![Vec::new(); readers.len()], readers, free: Vec::new() };
        for partition in partitions {
            let owner = previous_owners.get(&partition);
            match owner.and_then(|owner| pool.readers.binary_search(owner).ok()) {
                Some(place) => {
                    pool.shares[place].push(partition);
                    loads[pool.readers[place]] += 1;
                }
                None => pool.free.push(partition),
            }
        }
        pools.push(pool);
    }
    // Where there is little choice it is made first, and the others make up for it.
    pools.sort_by_key(|pool| pool.readers.len());
    pools.iter_mut().for_each(|pool| pool.hand_out(&mut loads));
    for _ in 0..MOST_PASSES {
        if pools.iter_mut().map(|pool| pool.even_out(&mut loads)).sum::<usize>() == 0 {
            break;
        }
    }
    pools
}

impl Pool {
    /// Each reader's load and its place in this pool, the lightest first.
    fn by_load(&self, loads: &[usize]) -> BTreeSet<(usize, usize)> {
        self.readers.iter().enumerate().map(|(place, &reader)| (loads[reader], place)).collect()
    }

    fn hand_out(&mut self, loads: &mut [usize]) {
        let mut takers = self.by_load(loads);
        for partition in std::mem::take(&mut self.free) {
            let Some((load, place)) = takers.pop_first() else { return };
            self.shares[place].push(partition);
            loads[self.readers[place]] += 1;
            takers.insert((load + 1, place));
        }
    }

    /// Moves partitions from the heaviest readers to the lightest, and returns how many.
    fn even_out(&mut self, loads: &mut [usize]) -> usize {
        let (mut readers, mut moved) = (self.by_load(loads), 0);
        while let Some((heavy, giver)) = readers.pop_last()
            && let Some(&(light, taker)) = readers.first()
            && heavy > light + 1
        {
            // One whose load is all in other pools has nothing to give here, and drops out.
            let Some(partition) = self.shares[giver].pop() else { continue };
            self.shares[taker].push(partition);
            loads[self.readers[giver]] -= 1;
            loads[self.readers[taker]] += 1;
            readers.pop_first();
            readers.extend([(heavy - 1, giver), (light + 1, taker)]);
            moved += 1;
        }
        moved
    }
}
