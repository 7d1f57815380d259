//! A stateful group from outside: its figures, one key, and starting it again. All is read from its
//! topics, so the group may run in any process, or in none.

mod count;
mod findings;
mod group;
mod held;
mod key;
mod reset;
mod scan;

pub(super) use self::count::{figures, partition_rows};
pub(super) use self::findings::MOST_AT_ONCE;
pub(super) use self::group::KeyedTopics;
pub(super) use self::key::{look_up, look_up_from_body};
pub(super) use self::reset::{preview_reset, reset};
