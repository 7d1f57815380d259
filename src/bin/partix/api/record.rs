//! A record in the JSON form that reads give and `/batch` takes.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize};

use crate::output::escape;

/// The outer `None` is a field that is left out, and the inner one a null.
type Nullable = Option<Option<String>>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, expecting = r#"an object such as {"key": "ada", "value": "950"}"#)]
pub struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<u64>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    key: Nullable,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    value: Nullable,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    pub headers: Vec<Header>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    name: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    value: Nullable,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Nullable, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

impl Record {
    pub const FIELDS: [&str; 8] = [
        "partition",
        "offset",
        "timestamp",
        "key",
        "key_base64",
        "value",
        "value_base64",
        "headers",
    ];

    pub fn new(value: &[u8]) -> Self {
        let (value, value_base64) = encode(value);
        Self { value, value_base64, ..Self::default() }
    }

    pub fn set_key(&mut self, key: &[u8]) {
        (self.key, self.key_base64) = encode(key);
    }

    pub fn key(&self) -> Option<Vec<u8>> {
        decode(&self.key, &self.key_base64)
    }

    pub fn has_value_field(&self) -> bool {
        self.value.is_some() || self.value_base64.is_some()
    }

    /// Makes the value as short in JSON as [`new`](Self::new) would.
    pub fn shorten(&mut self) {
        if let (Some(Some(text)), None) = (&self.value, &self.value_base64)
            && is_shorter_in_base64(text)
        {
            (self.value, self.value_base64) = encode(text.as_bytes());
        }
    }

    /// Roughly what it takes in memory.
    pub fn size(&self) -> usize {
        let text = |field: &Nullable| field.iter().flatten().map(String::len).sum::<usize>();
        let field = |plain: &Nullable, base64: &Option<String>| {
            text(plain) + base64.as_ref().map_or(0, String::len)
        };
        let header =
            |it: &Header| size_of::<Header>() + it.name.len() + field(&it.value, &it.value_base64);
        size_of::<Self>()
            + field(&self.key, &self.key_base64)
            + field(&self.value, &self.value_base64)
            + self.headers.iter().map(header).sum::<usize>()
    }

    pub fn shown_key(&self) -> String {
        self.key().map_or_else(|| "-".into(), escape::text)
    }

    pub fn shown_value(&self) -> String {
        decode(&self.value, &self.value_base64).map_or_else(|| "(tombstone)".into(), escape::text)
    }

    pub fn shown_headers(&self) -> String {
        let shown = self.headers.iter().map(|it| match decode(&it.value, &it.value_base64) {
            Some(value) => format!("{}={}", it.name, escape::text(value)),
            None => it.name.clone(),
        });
        Vec::from_iter(shown).join(" ")
    }
}

impl Header {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.into(), value: Some(Some(value.into())), value_base64: None }
    }
}

fn encode(bytes: &[u8]) -> (Nullable, Option<String>) {
    match std::str::from_utf8(bytes) {
        Ok(text) if !is_shorter_in_base64(text) => (Some(Some(text.into())), None),
        _ => (None, Some(BASE64_STANDARD.encode(bytes))),
    }
}

/// A control character takes six bytes in JSON, so a value that fits might make a body that does not.
fn is_shorter_in_base64(text: &str) -> bool {
    15 * text.bytes().filter(|&byte| byte < b' ').count() > text.len()
}

fn decode(plain: &Nullable, base64: &Option<String>) -> Option<Vec<u8>> {
    match base64 {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => plain.clone().flatten().map(String::into_bytes),
    }
}
