//! Making a record of a line.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{PublishArguments, field};
use crate::api::Api;
use crate::api::record::{Header, Record};
use crate::api::replies::Topic;

const RECORD_HINT: &str = "leave out --json to publish each line as a value";

/// What is wrong with a line. It completes "line 12 ".
type Fault = String;
type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub struct LineFormat {
    kind: LineKind,
    key: Option<Vec<u8>>,
    headers: Vec<(String, String)>,
    partition: Option<u32>,
    repartitions: bool,
    api: Api,
    /// As it was last described.
    topic: Topic,
}

enum LineKind {
    AnyBytes,
    Json { key_field: Option<String> },
    WholeRecord,
}

impl LineFormat {
    pub fn new(
        arguments: &PublishArguments,
        file: Option<&Path>,
        is_whole_record: bool,
        api: &Api,
        topic: Topic,
    ) -> Self {
        let extension = file.and_then(Path::extension).unwrap_or_default();
        let is_json_file =
            ["jsonl", "ndjson", "json"].iter().any(|it| extension.eq_ignore_ascii_case(it));
        let kind = match arguments.key_field.clone() {
            _ if is_whole_record => LineKind::WholeRecord,
            None if !is_json_file => LineKind::AnyBytes,
            key_field => LineKind::Json { key_field },
        };
        Self {
            kind,
            key: arguments.key.as_ref().map(|key| key.as_encoded_bytes().into()),
            headers: arguments.header.clone(),
            partition: arguments.partition,
            repartitions: arguments.repartition,
            api: api.clone(),
            topic,
        }
    }

    pub fn is_json(&self) -> bool {
        !matches!(self.kind, LineKind::AnyBytes)
    }

    pub fn record(&mut self, line: &[u8]) -> Result<Record, Fault> {
        let mut record = match &self.kind {
            LineKind::AnyBytes => Record::new(line),
            LineKind::Json { key_field } => {
                let (json, mut record) = (check_json(line)?, Record::new(line));
                if let Some(name) = key_field {
                    record.set_key(key(json, name)?.as_bytes());
                }
                record
            }
            LineKind::WholeRecord => whole_record(check_json(line)?)?,
        };
        self.key.iter().for_each(|key| record.set_key(key));
        record.headers.extend(self.headers.iter().map(|(name, value)| Header::new(name, value)));
        let own = record.partition.filter(|_| !self.repartitions);
        record.partition = match (self.partition, own) {
            (None, Some(own)) if !self.has_partition(own) => {
                return Err(format!(
                    "names partition {own}, which the topic lacks \
                     (--repartition places records by their keys)"
                ));
            }
            (given, own) => given.or(own),
        };
        Ok(record)
    }

    /// The input may go on for long, and partitions may be added meanwhile.
    fn has_partition(&mut self, partition: u32) -> bool {
        if partition >= self.topic.partitions
            && let Ok(topic) = self.api.topic(&self.topic.name)
        {
            self.topic = topic;
        }
        partition < self.topic.partitions
    }
}

fn check_json(line: &[u8]) -> Result<&str, Fault> {
    if line.contains(&0) {
        return Err(
            "has a zero byte, as UTF-16 or compressed data has (save it as plain UTF-8)".into()
        );
    }
    let text = std::str::from_utf8(line).map_err(|_| "is not UTF-8 (save the file as UTF-8)")?;
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Ok(text),
        Err(error) if error.is_eof() => Err("is not JSON: it ends too soon \
            (if the file is pretty-printed, `jq -c` puts each value on one line)"
            .into()),
        Err(error) => {
            let (before, rest) =
                text.split_at(text.floor_char_boundary(error.column().saturating_sub(1)));
            let cause = match rest.as_bytes() {
                [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] => {
                    "JSON has no NaN or Infinity".into()
                }
                [b'}' | b']', ..] if before.trim_end().ends_with(',') => "trailing comma".into(),
                _ => cause(&error),
            };
            let (column, near) =
                (before.chars().count() + 1, String::from_iter(rest.chars().take(20)));
            Err(format!("is not JSON at column {column}, {near:?}: {cause}"))
        }
    }
}

/// The parser's message, without its claim that every line is line 1.
fn cause(error: &serde_json::Error) -> String {
    let message = crate::json_error::plain(&error.to_string());
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
}

fn fields(json: &str) -> Result<Fields<'_>, Fault> {
    serde_json::from_str(json).map_err(|error| match json.trim_start().as_bytes()[0] {
        b'[' => "is an array, not an object (`jq -c '.[]'` puts each item on a line)".into(),
        b'{' => format!("is not JSON: {}", cause(&error)),
        _ => "is not a JSON object".into(),
    })
}

/// A string gives its text. A number stays as it is written, so that a long id keeps every digit.
fn key(json: &str, name: &str) -> Result<String, Fault> {
    let Some(value) = field::find(json, name) else {
        let fields = fields(json)?;
        let names = Vec::from_iter(fields.keys().take(8).map(|name| format!("{name:?}")));
        let more = if fields.len() > names.len() { ", …" } else { "" };
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        return Err(format!("has no field {name:?} (it has {known}{more})"));
    };
    let unfit = |what| format!("has {what} in its field {name:?}, which cannot be a key");
    match value.as_bytes()[0] {
        b'"' => serde_json::from_str(value).map_err(|_| unfit("half of a surrogate pair")),
        b'n' => Err(unfit("null")),
        b'{' => Err(unfit("an object")),
        b'[' => Err(unfit("an array")),
        _ => Ok(value.into()),
    }
}

fn whole_record(json: &str) -> Result<Record, Fault> {
    // Passing over a field would lose data without a word.
    if let Some(unknown) =
        fields(json)?.keys().find(|name| !Record::FIELDS.contains(&name.as_str()))
    {
        return Err(format!("has the field {unknown:?}, which no record has ({RECORD_HINT})"));
    }
    let mut record: Record = serde_json::from_str(json)
        .map_err(|error| format!("is not a record: {} ({RECORD_HINT})", cause(&error)))?;
    if !record.has_value_field() {
        return Err(format!("has no \"value\" ({RECORD_HINT})"));
    }
    record.offset = None;
    record.shorten();
    Ok(record)
}
