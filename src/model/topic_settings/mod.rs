//! Kafka 4.4's topic settings: the [`table`] of them, their [`values`], and those that a topic has
//! [in force](in_force).
//!
//! The first two import nothing of partix's, so that a test can hold them to a real broker.
#![cfg_attr(
    not(all(feature = "kafka", feature = "kafka-server")),
    allow(dead_code, unused_imports)
)]

mod in_force;
mod table;
mod values;

pub(crate) use self::in_force::{Alteration, Change, Maker, Operation, TopicSettings};
pub(crate) use self::table::*;
pub(crate) use self::values::{Policy, Values, are_same};

/// A value of `retention.ms` or `retention.bytes`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retention {
    NotGiven,
    Unlimited,
    UpTo(u64),
}

impl Retention {
    pub fn limit(self) -> Option<u64> {
        match self {
            Self::UpTo(limit) => Some(limit),
            Self::NotGiven | Self::Unlimited => None,
        }
    }
}

/// The settings that say which records go. The two limits count only if the policy deletes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cleanup {
    pub policy: Option<Policy>,
    pub millis: Retention,
    /// For each partition.
    pub bytes: Retention,
}

impl Cleanup {
    /// `given` finds a setting's value by its name.
    pub fn read<'a>(given: impl Fn(&str) -> Option<&'a str>) -> Result<Self, String> {
        let retention = |name| match given(name).map(|value| value.trim().parse::<i64>()) {
            None => Ok(Retention::NotGiven),
            Some(Ok(number)) => Ok(number.try_into().map_or(Retention::Unlimited, Retention::UpTo)),
            Some(Err(_)) => Err(format!("{name} must be a whole number")),
        };
        let policy = given(CLEANUP_POLICY).map(|list| {
            Policy::parse(list)
                .ok_or_else(|| format!("{CLEANUP_POLICY} must be {}", Values::Policies))
        });
        Ok(Self {
            policy: policy.transpose()?,
            millis: retention(RETENTION_MS)?,
            bytes: retention(RETENTION_BYTES)?,
        })
    }
}
