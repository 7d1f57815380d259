//! Sets of keys that keep 16 bytes of each, however long it is.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use siphasher::{sip, sip128};

/// A keyed hash, whose key no publisher knows. Among a billion, the chance that any two are alike is
/// below 1 in 10^20.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint([u64; 2]);

pub(crate) type FingerprintMap<T> = HashMap<Fingerprint, T, BuildHasherDefault<AlreadyHashed>>;
pub(crate) type FingerprintSet = HashSet<Fingerprint, BuildHasherDefault<AlreadyHashed>>;

impl Fingerprint {
    pub fn of(key: &[u8]) -> Self {
        static HASHER: LazyLock<sip128::SipHasher13> =
            LazyLock::new(|| sip128::SipHasher13::new_with_keys(secret(), secret()));
        let hash = HASHER.hash(key);
        Self([hash.h1, hash.h2])
    }

    /// One that differs for each number, such as a partition's, and from this one.
    pub fn variant(self, number: u32) -> Self {
        // An odd factor keeps the numbers distinct, and spreads them over a hash table.
        let spread = (u64::from(number) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(self.0.map(|half| half ^ spread))
    }

    /// As much of it as a [`HashedList`](super::hashed_list::HashedList) needs.
    pub fn short(self) -> u32 {
        (self.0[0] >> 32) as u32
    }

    /// One that differs for each content, and from this one.
    #[cfg(feature = "kafka")]
    pub fn with(self, content: Digest) -> Self {
        Self([self.0[0] ^ content.0, !self.0[1]])
    }
}

/// A keyed hash of a record's key and value. It is only ever compared with one other, so 8 bytes do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest(u64);

impl Digest {
    pub fn of(key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        static HASHERS: LazyLock<[sip::SipHasher13; 2]> =
            LazyLock::new(|| [(); 2].map(|()| sip::SipHasher13::new_with_keys(secret(), secret())));
        let [for_key, for_value] = &*HASHERS;
        Self(key.map_or(0, |it| for_key.hash(it)) ^ value.map_or(0, |it| for_value.hash(it)))
    }
}

fn secret() -> u64 {
    RandomState::new().hash_one(())
}

impl Hash for Fingerprint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0[0]);
    }
}

#[derive(Default)]
pub(crate) struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("its keys write one number");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}
