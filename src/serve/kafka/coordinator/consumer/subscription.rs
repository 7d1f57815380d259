//! What a member asks to read, and which topics that comes to. Nothing tells the listener when a
//! topic is made or deleted, so it looks before each heartbeat.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::pattern::Matches;
use crate::model::Name;
use crate::serve::kafka::attachment::Attachment;

/// A topic's id, and the partition's number.
pub(super) type Partition = (u128, u32);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::serve::kafka) struct Topic {
    pub name: Name,
    pub id: u128,
    pub partitions: u32,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(in crate::serve::kafka) struct Subscription {
    pub names: Arc<BTreeSet<Name>>,
    pub pattern: Option<Name>,
}

/// A member's subscription, and what the listener has found and opened for it.
#[derive(Clone, Default)]
pub(in crate::serve::kafka) struct Interest {
    pub subscription: Subscription,
    /// `None` until its pattern has been tried on the topics.
    pub matches: Option<Matches>,
    /// In the order of their names.
    pub topics: Arc<[Topic]>,
    /// When the look that found them began.
    pub as_of: Option<Instant>,
    /// By the topic's id.
    pub attachments: BTreeMap<u128, Arc<Attachment>>,
}

impl Topic {
    pub(super) fn all_partitions(&self) -> impl Iterator<Item = Partition> {
        (0..self.partitions).map(|partition| (self.id, partition))
    }
}

impl Interest {
    pub fn awaits_matches(&self) -> bool {
        self.subscription.pattern.is_some() && self.matches.is_none()
    }
}
