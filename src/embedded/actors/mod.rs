//! The embedded broker's actors. Each outlives its panics, with its state and its mailbox.
//! Parents hold their children's addresses and close them explicitly; children hold weak ones.

mod group;
mod membership;
mod partition;
mod topic;

use actix::{Actor, Addr, Handler};

pub(super) use self::group::Group;
pub(super) use self::topic::{SharedMemory, TopicSupervisor};
use crate::model::error::Error;

/// Stops an actor and its children. Whoever is waiting on them gets this error.
pub(super) struct Close {
    error: Error,
    /// actix discards the rest of a long mailbox once the actor's last address is dropped, so the
    /// message keeps one until it is handled.
    _address: Box<dyn Send>,
}

notices!(Close);

impl Close {
    pub fn to<A>(actor: &Addr<A>, error: Error) -> Self
    where
        A: Actor + Handler<Self>,
    {
        Self { error, _address: Box::new(actor.clone()) }
    }
}
