//! How the values of a typed topic become bytes, and back.

use std::fmt;
use std::sync::Arc;

use super::chunk::{RecordParts, Run};
use super::error::Error;
use super::payload::Scratch;

use super::{BoxError, Name};

/// Turns the values of a [`Topic`](crate::Topic) into bytes and back.
///
/// ```
/// use partix::{Codec, Topic};
///
/// type BoxError = Box<dyn std::error::Error + Send + Sync>;
///
/// struct BigEndian;
///
/// impl Codec<u64> for BigEndian {
///     fn encode(&self, value: &u64, out: &mut Vec<u8>) -> Result<(), BoxError> {
///         out.extend(value.to_be_bytes());
///         Ok(())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<u64, BoxError> {
///         Ok(u64::from_be_bytes(bytes.try_into()?))
///     }
/// }
///
/// let counts = Topic::new("counts", 4, BigEndian);
/// ```
pub trait Codec<T>: Send + Sync + 'static {
    /// Appends the bytes of `value` to `out`.
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Reads one whole value. The error's text may be logged, so keep payloads out of it.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError>;
}

/// The payload type of a topic named by a plain string: its values are just bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Raw;

#[cfg(feature = "json")]
pub(crate) struct Json;

#[cfg(feature = "json")]
impl<T: serde::Serialize + serde::de::DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(out, value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        // Checking the text once is quicker than checking each string in it.
        serde_json::from_str(std::str::from_utf8(bytes)?)
            .map_err(|error| without_quotation(super::json_error::plain(&error.to_string())).into())
    }
}

/// serde quotes the value it did not expect, and payloads must stay out of logs.
#[cfg(feature = "json")]
fn without_quotation(error: String) -> String {
    let quoting = ["invalid type", "invalid value", "unknown variant", "unknown field"];
    let Some(kind) = quoting.into_iter().find(|kind| error.starts_with(kind)) else { return error };
    match error.rsplit_once(", expected ") {
        Some((_, expected)) => format!("{kind}, expected {expected}"),
        None => kind.into(),
    }
}

pub(super) type WriteKey<T> = Arc<dyn Fn(&T, &mut Vec<u8>) + Send + Sync>;

/// What a typed topic declares about its records.
pub struct Schema<T> {
    pub(super) topic: Name,
    pub(super) codec: Arc<dyn Codec<T>>,
    pub(super) key: Option<WriteKey<T>>,
}

/// Proof that `T` is [`Raw`], in the form of ways to make one.
#[derive(Debug)]
pub struct IsRaw<T> {
    one: fn() -> T,
    extend: fn(&mut Vec<T>, usize),
}

/// How to read and write the values of a topic, typed or not.
pub enum Format<T> {
    Raw(IsRaw<T>),
    Typed(Arc<Schema<T>>),
}

impl Format<Raw> {
    pub(crate) const RAW: Self =
        Self::Raw(IsRaw { one: || Raw, extend: |out, count| out.resize(out.len() + count, Raw) });
}

impl<T: 'static> Format<T> {
    /// A raw topic does not even look the value up.
    #[inline(always)]
    pub(crate) fn decode<'a>(&self, value: impl FnOnce() -> &'a [u8]) -> Result<T, Error> {
        match self {
            Self::Raw(raw) => Ok((raw.one)()),
            Self::Typed(schema) => schema.decode(value()),
        }
    }

    /// Decodes each value of `run`. A raw topic does not look at them.
    pub(crate) fn decode_all(&self, run: &Run, out: &mut Vec<T>) -> Result<(), Error> {
        match self {
            Self::Raw(raw) => (raw.extend)(out, run.len()),
            Self::Typed(schema) => {
                for value in run.values() {
                    out.push(schema.decode(value)?);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn encode<'a>(
        &self,
        value: &T,
        to: &'a mut Scratch,
    ) -> Result<RecordParts<'a>, Error> {
        match self {
            Self::Raw(_) => Err(Error::invalid("value", "Raw stands for bytes and has none")),
            Self::Typed(schema) => schema.encode(value, to),
        }
    }
}

impl<T: 'static> Schema<T> {
    fn decode(&self, bytes: &[u8]) -> Result<T, Error> {
        self.codec.decode(bytes).map_err(|error| self.failed("decode", &error))
    }

    fn encode<'a>(&self, value: &T, to: &'a mut Scratch) -> Result<RecordParts<'a>, Error> {
        to.0.clear();
        // Most values then need no second allocation.
        to.0.reserve(256);
        self.codec.encode(value, &mut to.0).map_err(|error| self.failed("encode", &error))?;
        let value_bytes = to.0.len();
        if let Some(write_key) = &self.key {
            write_key(value, &mut to.0);
        }
        let (value, key) = to.0.split_at(value_bytes);
        Ok(RecordParts {
            key: self.key.is_some().then_some(key),
            value: Some(value),
            ..RecordParts::default()
        })
    }

    fn failed(&self, action: &'static str, error: &BoxError) -> Error {
        Error::Codec { topic: self.topic.to_string(), action, reason: error.to_string() }
    }
}

impl<T> Clone for Format<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Raw(raw) => Self::Raw(IsRaw { ..*raw }),
            Self::Typed(schema) => Self::Typed(schema.clone()),
        }
    }
}

impl<T> fmt::Debug for Format<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<T>())
    }
}

impl<T> fmt::Debug for Schema<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").field("topic", &self.topic).finish_non_exhaustive()
    }
}
