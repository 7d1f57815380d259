//! What can be published.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::SystemTime;

use super::chunk::RecordParts;
use super::codec::{Format, Raw};
use super::error::Error;
use super::pending::RecordOptions;

/// What can be published to a topic of `T`.
///
/// - To a topic named by a string: text or bytes.
/// - To a [`Topic<T>`](crate::Topic): a `T` or a `&T`.
/// - To either: a [`NewRecord`] around one of those, or a [tombstone](NewRecord::tombstone).
///
/// It cannot be implemented outside partix.
pub trait Payload<T = Raw> {
    #[doc(hidden)]
    fn parts<'a>(
        &'a self,
        format: &Format<T>,
        to: &'a mut Scratch,
    ) -> Result<RecordParts<'a>, Error>;

    #[doc(hidden)]
    fn chosen_partition(&self, _: Private) -> Option<u32> {
        None
    }
}

/// Where a typed value is encoded. Reusing one saves an allocation for each record.
#[derive(Debug, Default)]
pub struct Scratch(pub(super) Vec<u8>);

/// Keeps a trait method out of users' reach.
#[derive(Debug)]
pub struct Private;

macro_rules! raw_payload {
    ($([$($generics:tt)*] $bytes:ty),* $(,)?) => {$(
        impl<$($generics)*> Payload for $bytes {
            #[inline]
            fn parts<'a>(&'a self, _: &Format<Raw>, _: &'a mut Scratch) -> Result<RecordParts<'a>, Error> {
                Ok(RecordParts { value: Some(AsRef::<[u8]>::as_ref(self)), ..RecordParts::default() })
            }
        }
    )*};
}

raw_payload!(
    [] &str, [] &&str, [] String, [] &String,
    [] &[u8], [] &&[u8], [] Vec<u8>, [] &Vec<u8>, [] Box<[u8]>, [] Cow<'_, [u8]>,
    [const N: usize] [u8; N], [const N: usize] &[u8; N],
    [] bytes::Bytes, [] &bytes::Bytes,
);

impl<T: 'static> Payload<T> for T {
    fn parts<'a>(
        &'a self,
        format: &Format<T>,
        to: &'a mut Scratch,
    ) -> Result<RecordParts<'a>, Error> {
        format.encode(self, to)
    }
}

impl<T: 'static> Payload<T> for &T {
    fn parts<'a>(
        &'a self,
        format: &Format<T>,
        to: &'a mut Scratch,
    ) -> Result<RecordParts<'a>, Error> {
        format.encode(self, to)
    }
}

/// A value with a key, headers, a timestamp or a partition, for a
/// [`Producer`](crate::Producer) or a [`PublishBatch`](crate::PublishBatch).
///
/// ```
/// use partix::{NewRecord, PublishBatch};
///
/// let paid = NewRecord::new("paid").key("order-7").header("trace", "f3a9");
/// let batch = PublishBatch::new("orders", [paid]);
/// ```
#[must_use]
pub struct NewRecord<V, T = Raw> {
    value: V,
    options: RecordOptions,
    payload: PhantomData<fn() -> T>,
}

/// The value of a [tombstone](NewRecord::tombstone) in a topic of `T`.
pub struct NoValue<T>(PhantomData<fn() -> T>);

impl<T> Payload<T> for NoValue<T> {
    fn parts<'a>(&'a self, _: &Format<T>, _: &'a mut Scratch) -> Result<RecordParts<'a>, Error> {
        Ok(RecordParts::default())
    }
}

impl<T> fmt::Debug for NoValue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NoValue")
    }
}

impl<T> NewRecord<NoValue<T>, T> {
    /// A record with this key and no value, for a topic of any type. It removes the key from
    /// [tables](crate::Table) and from a [compacted](crate::CreateTopic::compact) topic.
    pub fn tombstone(key: impl AsRef<[u8]>) -> Self {
        Self::new(NoValue(PhantomData)).key(key)
    }
}

impl<V, T> NewRecord<V, T> {
    /// A record with this value and nothing else.
    #[inline]
    pub fn new(value: V) -> Self {
        Self { value, options: RecordOptions::default(), payload: PhantomData }
    }

    /// Sets the key. Records with equal keys go to one partition, so they stay in order.
    #[inline]
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { options: self.options.with_key(key.as_ref()), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        self.options.add_header(name.as_ref(), value.as_ref());
        self
    }

    /// As [`Publish::idempotency_key`](crate::Publish::idempotency_key).
    pub fn idempotency_key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.options.set_idempotency_key(key.as_ref());
        self
    }

    /// Sets the timestamp, which is otherwise the time of the append.
    pub fn timestamp(mut self, time: SystemTime) -> Self {
        self.options.set_timestamp(time);
        self
    }

    /// Sets the partition, whatever the key.
    pub fn partition(mut self, partition: u32) -> Self {
        self.options.partition = Some(partition);
        self
    }
}

impl<T, V: Payload<T>> Payload<T> for NewRecord<V, T> {
    #[inline]
    fn parts<'a>(
        &'a self,
        format: &Format<T>,
        to: &'a mut Scratch,
    ) -> Result<RecordParts<'a>, Error> {
        Ok(self.options.over(self.value.parts(format, to)?))
    }

    #[inline]
    fn chosen_partition(&self, private: Private) -> Option<u32> {
        self.options.partition.or(self.value.chosen_partition(private))
    }
}

impl<V: Clone, T> Clone for NewRecord<V, T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), options: self.options.clone(), payload: PhantomData }
    }
}

impl<V, T> fmt::Debug for NewRecord<V, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewRecord")
            .field("partition", &self.options.partition)
            .finish_non_exhaustive()
    }
}
