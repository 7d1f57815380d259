//! Which partition a record goes to.

use super::error::Error;

/// Chooses the explicit partition, else the key's, else each in turn.
#[derive(Debug, Clone)]
pub(crate) struct Partitioner {
    partitions: u32,
    /// 2^64 over the partition count, rounded up.
    reciprocal: u64,
    next: u32,
}

impl Partitioner {
    /// `first` is where records with no key begin.
    pub fn new(partitions: u32, first: u32) -> Self {
        let reciprocal = (u64::MAX / u64::from(partitions)).wrapping_add(1);
        Self { partitions, reciprocal, next: first % partitions }
    }

    pub fn partitions(&self) -> u32 {
        self.partitions
    }

    #[inline(always)]
    pub fn choose(
        &mut self,
        topic: &str,
        explicit: Option<u32>,
        key: Option<&[u8]>,
    ) -> Result<u32, Error> {
        match explicit {
            Some(partition) => check_partition(topic, partition, self.partitions),
            None => Ok(self.place(key)),
        }
    }

    /// For a record that has chosen no partition.
    #[inline(always)]
    pub fn place(&mut self, key: Option<&[u8]>) -> u32 {
        if self.partitions == 1 {
            return 0;
        }
        match key {
            Some(key) => self.remainder(murmur2(key) & 0x7fff_ffff),
            None => {
                let chosen = self.next;
                self.next = self.remainder(chosen + 1);
                chosen
            }
        }
    }

    /// `number % partitions` by Lemire's method, since a division takes as long as the hash.
    #[inline(always)]
    fn remainder(&self, number: u32) -> u32 {
        let fraction = self.reciprocal.wrapping_mul(number.into());
        ((u128::from(fraction) * u128::from(self.partitions)) >> 64) as u32
    }
}

pub(crate) fn check_partition(topic: &str, partition: u32, partitions: u32) -> Result<u32, Error> {
    if partition < partitions {
        Ok(partition)
    } else {
        Err(Error::UnknownPartition { topic: topic.into(), partition, partitions })
    }
}

/// MurmurHash2 with the seed that Kafka's Java client uses.
#[inline(always)]
pub(crate) fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;

    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        let word = tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_remainder_is_the_true_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for partitions in (1..300).chain([99_999, 100_000, i32::MAX as u32, u32::MAX]) {
            let edges = [0, partitions - 1, partitions, i32::MAX as u32, u32::MAX];
            for number in edges.into_iter().chain((0..100).map(|_| random.u32(..))) {
                assert_eq!(Partitioner::new(partitions, 0).remainder(number), number % partitions);
            }
        }
    }

    #[test]
    fn keys_hash_to_the_values_of_kafkas_java_client() {
        let expected = [
            ("21", -973_932_308),
            ("abc", 479_470_107),
            ("foobar", -790_332_482),
            ("a-little-bit-long-string", -985_981_536),
            ("a-little-bit-longer-string", -1_486_304_829),
        ];
        for (key, hash) in expected {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
    }
}
