//! The stored form of keyed state and of replies. Users have these in Kafka, so they may not change.
//!
//! A state topic holds only the user's keys and values. In the topic of its timers a record's key is one
//! byte with the length of the timer's name, that name, and then the user's key. Its value is when the timer
//! is due, in decimal milliseconds since 1970.

use std::fmt::{self, Write};

use super::Name;
use super::chunk::RecordParts;
use super::partitioner::murmur2;
use super::position::MessageId;
use super::time::Millis;

pub(crate) const MOST_TIMER_NAME_BYTES: usize = 255;
pub(crate) const MOST_TIMERS_OF_A_KEY: usize = 1_000;

/// On a request and its reply: a random number that the asker drew, in hex, and then its count of requests.
pub(crate) const ASK_HEADER: &str = "partix.ask";
/// On a reply: the [`GroupTag`] of whoever made it, and the request's partition and offset, with spaces between.
pub(crate) const REPLY_HEADER: &str = "partix.reply";
/// On a reply: its request's idempotency key.
pub(crate) const REQUEST_HEADER: &str = "partix.request";

const TIMERS: &str = ".timers-";

/// Stands for one group on one topic, where their names would not fit or cost too much to carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct GroupTag(pub u32);

/// The group's part in its tags. Its highest bit is clear, as theirs is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupHash(pub u32);

const ALL_BUT_HIGHEST: u32 = u32::MAX >> 1;

impl GroupHash {
    pub fn of(group: &str) -> Self {
        Self(murmur2(group.as_bytes()) & ALL_BUT_HIGHEST)
    }

    pub fn on(self, topic: &str) -> GroupTag {
        GroupTag(self.0.wrapping_mul(31).wrapping_add(murmur2(topic.as_bytes())) & ALL_BUT_HIGHEST)
    }
}

impl GroupTag {
    pub fn of(topic: &str, group: &str) -> Self {
        GroupHash::of(group).on(topic)
    }

    pub fn reply_header(self, request: MessageId) -> String {
        let (mut header, mut number) = (String::with_capacity(40), itoa::Buffer::new());
        let _ = write!(header, "{self} ");
        header.push_str(number.format(request.partition()));
        header.push(' ');
        header.push_str(number.format(request.offset()));
        header
    }

    /// The request that a reply with this header answers, if this group made it.
    pub fn request_in(self, header: &[u8]) -> Option<MessageId> {
        let (tag, id) = str::from_utf8(header).ok()?.split_once(' ')?;
        let (partition, offset) =
            id.split_once(' ').filter(|_| u32::from_str_radix(tag, 16) == Ok(self.0))?;
        Some(MessageId::new(partition.parse().ok()?, offset.parse().ok()?))
    }

    /// Its name also tells whose the state is.
    pub fn timers_topic(self, state: &str) -> Name {
        smol_str::format_smolstr!("{state}{TIMERS}{self}")
    }
}

impl fmt::Display for GroupTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// If `topic` holds timers: the topic of their state, and whose they are.
pub(crate) fn owner_of_timers(topic: &str) -> Option<(&str, GroupTag)> {
    let (state, tag) = topic.rsplit_once(TIMERS)?;
    let is_tag = tag.len() == 8 && tag.bytes().all(|it| it.is_ascii_hexdigit());
    Some((state, GroupTag(u32::from_str_radix(tag, 16).ok().filter(|_| is_tag)?)))
}

/// From the incarnations of the topics of the state and of the timers, and the names of the inputs after the first.
pub(crate) fn stamp_of_topics<'a>(
    [state, timers]: [u64; 2],
    others: impl Iterator<Item = &'a str>,
) -> u64 {
    let others = others.map(|name| u64::from(murmur2(name.as_bytes()))).sum::<u64>();
    state ^ timers.rotate_left(32) ^ others
}

/// What a stateful group's commits say of the state that goes with them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct StateStamp {
    /// See [`stamp_of_topics`].
    pub topics: u64,
    pub partitions: u32,
    /// The wrapping sum of [`checksum_of_value`] and [`checksum_of_timer`] over the partition.
    pub checksum: u32,
}

pub(crate) fn checksum_of_value(key: &[u8], value: Option<&[u8]>) -> u32 {
    value.map_or(0, |value| {
        murmur2([murmur2(key), murmur2(value)].map(u32::to_be_bytes).as_flattened())
    })
}

pub(crate) fn checksum_of_timer(key: &[u8], name: &str, due: Option<Millis>) -> u32 {
    let Some(due) = due else { return 0 };
    let parts = [murmur2(key), murmur2(name.as_bytes()), murmur2(&due.to_be_bytes())];
    murmur2(parts.map(u32::to_be_bytes).as_flattened())
}

pub(crate) fn timer_key(key: &[u8], name: &str) -> Vec<u8> {
    [&[name.len() as u8], name.as_bytes(), key].concat()
}

/// The user's key, the timer's name, and when it is due, unless it is cancelled.
pub(crate) fn read_timer<'a>(
    record: &RecordParts<'a>,
) -> Option<(&'a [u8], &'a str, Option<Millis>)> {
    let (&length, rest) = record.key?.split_first()?;
    let (name, key) = rest.split_at_checked(length.into())?;
    let due = match record.value {
        Some(due) => Some(str::from_utf8(due).ok()?.parse().ok()?),
        None => None,
    };
    Some((key, str::from_utf8(name).ok()?, due))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_and_the_name_of_its_topic_have_their_stored_form() {
        let key = timer_key(b"order-7", "unpaid");
        assert_eq!(key, b"\x06unpaidorder-7");
        let record =
            RecordParts { key: Some(&key), value: Some(b"1500"), ..RecordParts::default() };
        assert_eq!(read_timer(&record), Some((&b"order-7"[..], "unpaid", Some(1_500))));
        assert_eq!(read_timer(&RecordParts { key: Some(b"\x09short"), ..record }), None);

        let topic = GroupTag(0xab).timers_topic("accounts");
        assert_eq!(topic, "accounts.timers-000000ab");
        assert_eq!(owner_of_timers(&topic), Some(("accounts", GroupTag(0xab))));
        assert_eq!(owner_of_timers("accounts.timers-+00000ab"), None);
    }
}
