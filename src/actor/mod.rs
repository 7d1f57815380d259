//! What our actors need and actix does not provide.

/// Declares messages that have no reply, or that carry a [`Reply`] of their own.
macro_rules! notices {
    ($($message:ty),* $(,)?) => {$(
        impl actix::Message for $message {
            type Result = ();
        }
    )*};
}

/// Declares the reply to each message.
macro_rules! replies {
    ($($message:ident $(<$payload:ident>)? => $reply:ty),* $(,)?) => {$(
        impl$(<$payload: 'static>)? actix::Message for $message$(<$payload>)? {
            type Result = Result<$reply, $crate::model::error::Error>;
        }
    )*};
}

mod alarm;
mod caller;
mod outputs;
mod reply;
pub(crate) mod room;
mod supervise;
mod untold;
mod waiters;

use std::sync::atomic::{AtomicU64, AtomicUsize};

use actix::{Actor, Context, MailboxError};

pub(crate) use alarm::{Alarm, Alarmed};
pub(crate) use caller::Caller;
pub(crate) use outputs::Outputs;
pub(crate) use reply::{Answer, Deferred, Reply, Respond, ask};
pub(crate) use supervise::{can_start_actors, ensure_arbiter, supervise, supervise_on};
pub(crate) use untold::{Untold, UntoldLosses};
pub(crate) use waiters::{SortedWaiters, Waiters};

use crate::model::error::Error;

/// What is counted for one broker from any thread: mostly troubles that no caller hears of.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub unheard_failures: AtomicU64,
    pub restarts: AtomicU64,
    pub untold_losses: UntoldLosses,
    /// What its producers may queue together.
    pub producer_queue_bytes: AtomicUsize,
}

/// A context whose mailbox never looks full. One that does delays a `send` until its first poll,
/// which reorders messages; it would bound nothing anyway, since `do_send` ignores it.
pub(crate) fn context<A: Actor<Context = Context<A>>>() -> Context<A> {
    let mut context = Context::new();
    context.set_mailbox_capacity(0);
    context
}

impl From<MailboxError> for Error {
    fn from(error: MailboxError) -> Self {
        match error {
            MailboxError::Closed => Self::Closed,
            MailboxError::Timeout => Self::Timeout,
        }
    }
}

/// How many of a broker's actors are asked at a time, where all of them are. With thousands of
/// questions under way at once, every message of each would miss the processor's cache.
pub(crate) const ASKED_AT_ONCE: usize = 32;
