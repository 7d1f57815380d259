//! The two ways to name a topic: a string, or a typed declaration.

use std::fmt;
use std::sync::Arc;

use super::Name;
use super::codec::{Codec, Format, Raw, Schema};

/// A topic's name, partition count, payload type and key, declared once.
///
/// Pass a reference to it wherever a topic's name goes, and values go in and come out as `T`.
///
/// ```
/// # #[cfg(feature = "json")] #[actix::main] async fn main() -> Result<(), partix::Error> {
/// use actix::Actor;
/// use partix::{Broker, CreateTopic, Fetch, Publish, Topic};
///
/// #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct Order { customer: String, cents: u64 }
///
/// let orders = Topic::<Order>::json("orders", 4).key(|order| order.customer.clone());
/// let broker = Broker::default().start();
/// broker.send(CreateTopic::from(&orders)).await??;
///
/// let order = Order { customer: "c-17".into(), cents: 950 };
/// let id = broker.send(Publish::new(&orders, &order)).await??;
/// let records = broker.send(Fetch::new(&orders, id.partition(), id.offset(), 1)).await??;
/// assert_eq!(records.payloads().next(), Some(Ok(order)));
/// # Ok(()) }
/// # #[cfg(not(feature = "json"))] fn main() {}
/// ```
pub struct Topic<T> {
    schema: Arc<Schema<T>>,
    partitions: u32,
}

impl<T: 'static> Topic<T> {
    /// A topic whose values `codec` reads and writes.
    pub fn new(name: impl AsRef<str>, partitions: u32, codec: impl Codec<T>) -> Self {
        let schema = Schema { topic: Name::new(name), codec: Arc::new(codec), key: None };
        Self { schema: Arc::new(schema), partitions }
    }

    /// A topic whose values are JSON.
    #[cfg(feature = "json")]
    pub fn json(name: impl AsRef<str>, partitions: u32) -> Self
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        Self::new(name, partitions, super::codec::Json)
    }

    /// Takes each record's key from its value.
    #[must_use]
    pub fn key<K: AsRef<[u8]>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        let write = move |value: &T, out: &mut Vec<u8>| out.extend_from_slice(key(value).as_ref());
        let Schema { topic, codec, .. } = &*self.schema;
        let schema =
            Schema { topic: topic.clone(), codec: codec.clone(), key: Some(Arc::new(write)) };
        Self { schema: Arc::new(schema), ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.schema.topic
    }

    /// The partition count it is created with.
    pub fn partitions(&self) -> u32 {
        self.partitions
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), partitions: self.partitions }
    }
}

impl<T> fmt::Debug for Topic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic")
            .field("name", &self.schema.topic)
            .field("partitions", &self.partitions)
            .finish_non_exhaustive()
    }
}

/// What names a topic: `&str` or `String` for [`Raw`] bytes, or a [`Topic<T>`] for values of `T`.
///
/// It cannot be implemented outside partix.
pub trait TopicRef: sealed::Sealed {
    /// The type of the topic's values.
    type Payload: 'static;

    #[doc(hidden)]
    fn topic_name(&self) -> Name;

    #[doc(hidden)]
    fn format(&self) -> Format<Self::Payload>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for str {}
    impl Sealed for String {}
    impl<T> Sealed for super::Topic<T> {}
    impl<R: Sealed + ?Sized> Sealed for &R {}
}

macro_rules! raw_topic_ref {
    ($($name:ty),*) => {$(
        impl TopicRef for $name {
            type Payload = Raw;

            fn topic_name(&self) -> Name {
                Name::new(self)
            }

            fn format(&self) -> Format<Raw> {
                Format::RAW
            }
        }
    )*};
}

raw_topic_ref!(str, String);

impl<T: 'static> TopicRef for Topic<T> {
    type Payload = T;

    fn topic_name(&self) -> Name {
        self.schema.topic.clone()
    }

    fn format(&self) -> Format<T> {
        Format::Typed(self.schema.clone())
    }
}

impl<R: TopicRef + ?Sized> TopicRef for &R {
    type Payload = R::Payload;

    fn topic_name(&self) -> Name {
        (**self).topic_name()
    }

    fn format(&self) -> Format<R::Payload> {
        (**self).format()
    }
}
