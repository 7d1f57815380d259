//! What tells one writer's transactions from another's. Users have these stored.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use crate::model::Name;

/// The end of a transactional id. Its first half is random, and its second is the checksum of the
/// writer's id as a member of its group, or 0 if that is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WriterId(u64);

impl WriterId {
    pub(super) fn draw(member: Option<&str>) -> Self {
        let random = RandomState::new().hash_one(member);
        Self(random << 32 | u64::from(member.map_or(0, checksum)))
    }

    pub fn parse(hex: &str) -> Option<Self> {
        u64::from_str_radix(hex, 16).ok().map(Self)
    }

    pub(super) fn is_of(self, member: &str) -> bool {
        self.0 as u32 == checksum(member)
    }

    /// Whether it is known to be none of a group's `members`.
    pub fn has_left<'a>(self, mut members: impl Iterator<Item = &'a Name>) -> bool {
        self.0 as u32 != 0 && !members.any(|member| self.is_of(member))
    }

    pub(super) fn transactional_id(self, group: &str) -> String {
        format!("partix-{group}-{self}")
    }
}

impl fmt::Display for WriterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

fn checksum(member: &str) -> u32 {
    crc32c::crc32c(member.as_bytes())
}
