//! How records, topics and groups look in JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::model::record::Record;
use crate::model::report::{GroupInfo, TopicInfo};
use crate::model::time::to_millis;

/// A reply takes no more records once it holds this much.
pub(super) const PAGE_BYTES: usize = 4 << 20;

pub(super) fn record(record: &Record) -> Value {
    let header = |(name, value)| with_bytes(json!({ "name": name }), "value", Some(value));
    let object = json!({
        "offset": record.offset(),
        "timestamp": to_millis(record.timestamp()),
        "headers": record.headers().map(header).collect::<Value>(),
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

pub(super) fn topic(info: &TopicInfo) -> Value {
    let offsets = info
        .partitions
        .iter()
        .map(|it| json!({ "partition": it.partition, "earliest": it.earliest, "end": it.end }));
    json!({
        "name": info.name,
        "partitions": info.partitions.len(),
        "offsets": offsets.collect::<Value>(),
        "bytes": info.bytes,
        "budget": info.budget,
    })
}

pub(super) fn group(info: &GroupInfo) -> Value {
    let offsets = info.partitions.iter().map(|it| {
        json!({
            "partition": it.partition,
            "committed": it.committed,
            "end": it.end,
            "lag": it.lag,
            "owner": it.owner,
        })
    });
    json!({
        "topic": info.topic,
        "group": info.group,
        "lag": info.lag(),
        "members": info.members,
        "offsets": offsets.collect::<Value>(),
    })
}
