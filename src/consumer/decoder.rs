//! How a consumer makes its handler's payloads from the records of its inputs.

use std::fmt;

use crate::model::Name;
use crate::model::chunk::Run;
use crate::model::codec::Format;
use crate::model::error::Error;

/// `None` is a tombstone.
type Decode<T> = Box<dyn Fn(Option<&[u8]>) -> Result<T, Error> + Send + Sync>;

pub(crate) enum Decoder<T> {
    /// For one input whose payloads are given as they are.
    Plain(Format<T>),
    /// The first input's, and each other's with its topic.
    Mapped(Decode<T>, Vec<(Name, Decode<T>)>),
}

impl<T: 'static> Decoder<T> {
    pub fn map<U: 'static>(self, map: impl Fn(T) -> U + Send + Sync + 'static) -> Decoder<U> {
        let map = std::sync::Arc::new(map);
        self.wrap_each(|decode| {
            let map = map.clone();
            Box::new(move |value| decode(value).map(&*map))
        })
    }

    /// Reads a tombstone as `None`. Without this, a codec gets it as an empty value.
    pub fn with_deletions(self) -> Decoder<Option<T>> {
        self.wrap_each(|decode| Box::new(move |value| value.map(|it| decode(Some(it))).transpose()))
    }

    pub fn also<U: 'static>(
        self,
        topic: Name,
        format: Format<U>,
        map: impl Fn(U) -> T + Send + Sync + 'static,
    ) -> Self {
        let ((first, mut others), decode) = (self.into_parts(), boxed(format));
        others.push((topic, Box::new(move |value| decode(value).map(&map))));
        Self::Mapped(first, others)
    }

    /// Decodes the first record of `run`.
    #[inline(always)]
    pub fn decode_first(&self, run: &Run) -> Result<T, Error> {
        match self {
            Self::Plain(format) => format.decode(|| run.values().next().unwrap_or_default()),
            Self::Mapped(first, others) => {
                of_run(run, first, others)(run.parts().next().and_then(|it| it.value))
            }
        }
    }

    pub fn decode_all(&self, run: &Run, out: &mut Vec<T>) -> Result<(), Error> {
        match self {
            Self::Plain(format) => format.decode_all(run, out),
            Self::Mapped(first, others) => {
                let decode = of_run(run, first, others);
                run.parts().try_for_each(|record| decode(record.value).map(|it| out.push(it)))
            }
        }
    }

    fn into_parts(self) -> (Decode<T>, Vec<(Name, Decode<T>)>) {
        match self {
            Self::Plain(format) => (boxed(format), Vec::new()),
            Self::Mapped(first, others) => (first, others),
        }
    }

    fn wrap_each<U>(self, wrap: impl Fn(Decode<T>) -> Decode<U>) -> Decoder<U> {
        let (first, others) = self.into_parts();
        let others = others.into_iter().map(|(topic, decode)| (topic, wrap(decode)));
        Decoder::Mapped(wrap(first), others.collect())
    }
}

fn boxed<T: 'static>(format: Format<T>) -> Decode<T> {
    Box::new(move |value| format.decode(|| value.unwrap_or_default()))
}

fn of_run<'a, T>(
    run: &Run,
    first: &'a Decode<T>,
    others: &'a [(Name, Decode<T>)],
) -> &'a Decode<T> {
    others.iter().find(|(topic, _)| topic == run.topic()).map_or(first, |(_, decode)| decode)
}

impl<T> From<Format<T>> for Decoder<T> {
    fn from(format: Format<T>) -> Self {
        Self::Plain(format)
    }
}

impl<T> fmt::Debug for Decoder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<T>())
    }
}
