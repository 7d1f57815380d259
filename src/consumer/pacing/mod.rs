//! The waits that a consumer makes on purpose. None holds a call open, so none counts against the
//! handler's timeout, and a lease that ends takes its waits with it.
//!
//! A [`Delay`] keeps records from the schedule, and the [`Gate`] keeps jobs from the handler. A linger
//! belongs to the schedule that makes batches.

mod delay;
mod gate;
mod rate;

pub(super) use self::delay::{Delay, Released};
pub(super) use self::gate::{Entrance, Gate, Permit};
pub(crate) use self::rate::Rate;
