//! How records, topics and groups look in JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::bookmark;
use super::refusal::Refusal;
use super::state::GroupState;
use super::watch::WatchedGroup;
use crate::model::chunk::RecordParts;
use crate::model::headers;
use crate::model::idempotency::KEY_HEADER;
use crate::model::pending::PendingRecord;
use crate::model::record::Record;
use crate::model::report::{CursorInfo, GroupInfo, TopicInfo};
use crate::model::time::{Millis, to_millis};

/// A reply takes no more records once it holds this much.
pub(super) const PAGE_BYTES: usize = 4 << 20;

pub(super) fn record(record: &Record) -> Value {
    let header = |(name, value)| with_bytes(json!({ "name": name }), "value", value);
    let object = json!({
        "offset": record.offset(),
        "timestamp": to_millis(record.timestamp()),
        "headers": headers::iter(record.parts().headers).map(header).collect::<Value>(),
    });
    let object = with_bytes(object, "key", record.key());
    with_bytes(object, "value", (!record.is_tombstone()).then(|| record.value()))
}

pub(super) fn record_with_partition(stored: &Record) -> Value {
    let mut object = record(stored);
    object["partition"] = stored.partition().into();
    object
}

fn with_bytes(mut object: Value, name: &str, bytes: Option<&[u8]>) -> Value {
    match bytes.map(|bytes| std::str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => object[name] = text.into(),
        Err(bytes) => object[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into(),
    }
    object
}

/// The form that [`record`] writes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"key": "ada", "value": "tea"}"#)]
struct GivenRecord {
    key: Option<String>,
    key_base64: Option<String>,
    #[serde(default, deserialize_with = "present")]
    value: Option<Option<String>>,
    value_base64: Option<String>,
    headers: Option<Vec<GivenHeader>>,
    timestamp: Option<Millis>,
    partition: Option<u32>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"name": "trace", "value": "7f"}"#)]
struct GivenHeader {
    name: String,
    value: Option<String>,
    value_base64: Option<String>,
}

/// Keeps a field that is null apart from one that is missing.
pub(super) fn present<'a, T: Deserialize<'a>, D: Deserializer<'a>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

pub(super) fn parse_record(text: &str) -> Result<PendingRecord, Refusal> {
    let given: GivenRecord =
        serde_json::from_str(text).map_err(|error| Refusal::bad_json("invalid JSON", &error))?;
    if given.value.is_none() && given.value_base64.is_none() {
        return Err(Refusal::bad_request(
            "give `value` or `value_base64`; a tombstone's value is null",
        ));
    }
    // The idempotency keys in a copy of a topic may be those that outputs took over from one input.
    let is_copy = given.partition.is_some() || given.timestamp.is_some();
    let mut packed = Vec::new();
    for GivenHeader { name, value, value_base64 } in given.headers.unwrap_or_default() {
        let value = parse_bytes("a header's value", value, value_base64)?;
        if name == KEY_HEADER && !is_copy {
            headers::push_marked(&mut packed, &name, value.as_deref());
        } else {
            headers::push(&mut packed, &name, value.as_deref());
        }
    }
    let key = parse_bytes("the key", given.key, given.key_base64)?;
    let value = parse_bytes("the value", given.value.flatten(), given.value_base64)?;
    let parts = RecordParts {
        key: key.as_deref(),
        value: value.as_deref(),
        headers: &packed,
        timestamp: given.timestamp,
    };
    Ok(PendingRecord::new(parts, given.partition))
}

fn parse_bytes(
    what: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>, Refusal> {
    match (text, base64) {
        (Some(_), Some(_)) => {
            Err(Refusal::bad_request(format!("{what} is given both as text and in base64")))
        }
        (None, Some(base64)) => parse_base64(what, base64.as_bytes()).map(Some),
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}

pub(super) fn parse_base64(what: &str, base64: &[u8]) -> Result<Vec<u8>, Refusal> {
    BASE64_STANDARD
        .decode(base64)
        .map_err(|_| Refusal::bad_request(format!("{what} is not base64")))
}

pub(super) fn topic(info: &TopicInfo) -> Value {
    let offsets = info
        .partitions
        .iter()
        .map(|it| json!({ "partition": it.partition, "earliest": it.earliest, "end": it.end }));
    let object = json!({
        "name": info.name,
        "partitions": info.partitions.len(),
        "offsets": offsets.collect::<Value>(),
        "log": bookmark::log(info.incarnation),
        "drop_oldest": info.drop_oldest,
        "max_age_ms": info.max_age.map(|age| u64::try_from(age.as_millis()).unwrap_or(u64::MAX)),
        "compact": info.is_compacted,
        "replication": info.replication,
    });
    with_size(object, info)
}

pub(super) fn with_size(mut object: Value, info: &TopicInfo) -> Value {
    const WHY: &str = "Kafka did not give the size, which takes the Describe right on the cluster";
    object["storage"] = if is_on_disk(info) { "disk" } else { "memory" }.into();
    object["bytes"] = info.bytes.into();
    object["why_no_bytes"] = info.bytes.is_none().then_some(WHY).into();
    object["budget"] = info.budget.into();
    object
}

/// Only Kafka keeps copies.
pub(super) fn is_on_disk(info: &TopicInfo) -> bool {
    info.replication.is_some()
}

pub(super) fn cursor(it: &CursorInfo) -> Value {
    json!({
        "partition": it.partition,
        "committed": it.committed,
        "end": it.end,
        "lag": it.lag,
        "missed": it.missed,
        "owner": it.owner,
    })
}

pub(super) fn group_summary(group: &WatchedGroup, state: &GroupState) -> Value {
    let WatchedGroup { info, letters, keyed, .. } = group;
    json!({
        "topic": info.topic,
        "group": info.group,
        "first_input": info.first_input,
        "state_topic": keyed.as_ref().map(|it| &*it.state),
        "lag": info.lag(),
        "dead_letters": letters.at_most(),
        "dead_letter_topic": letters.topic.as_deref(),
        "state": state.name(),
        "reason": state.reason,
    })
}

pub(super) fn group(info: &GroupInfo) -> Value {
    let offsets = info.partitions.iter().map(cursor);
    json!({
        "topic": info.topic,
        "group": info.group,
        "lag": info.lag(),
        "members": info.members,
        "offsets": offsets.collect::<Value>(),
    })
}
