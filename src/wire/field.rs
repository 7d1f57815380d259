//! How each type of field is written. Nothing is reserved on the word of a length that was read.

use bytes::{Buf, Bytes};

use super::Malformed;
use crate::model::Name;

const CUT_SHORT: Malformed = Malformed("it is cut short");

const MOST_LIST_BYTES: usize = 4 << 20;

pub(crate) trait Field: Sized {
    fn read(reader: &mut Reader) -> Result<Self, Malformed>;
    fn write(&self, writer: &mut Writer) -> Result<(), Malformed>;
}

/// Declares structs as `field: Type [versions] = default`, in the order of Kafka's schemas.
/// A field with no versions is in all of them. Tagged fields are left out.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty $([$versions:expr])? $(= $default:expr)?,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: default_or!($($default)?),)* }
            }
        }

        impl $crate::wire::Field for $name {
            fn read(reader: &mut $crate::wire::Reader) -> Result<Self, $crate::wire::Malformed> {
                let read = Self {
                    $($field: match true $(&& ($versions).contains(&reader.version))? {
                        true => <$type>::read(reader)?,
                        false => default_or!($($default)?),
                    },)*
                };
                reader.end_struct().map(|()| read)
            }

            fn write(&self, writer: &mut $crate::wire::Writer) -> Result<(), $crate::wire::Malformed> {
                $(if true $(&& ($versions).contains(&writer.version))? {
                    self.$field.write(writer)?;
                })*
                writer.end_struct();
                Ok(())
            }
        }
    )*};
}

macro_rules! default_or {
    () => {
        Default::default()
    };
    ($default:expr) => {
        $default
    };
}

pub(crate) struct Reader {
    rest: Bytes,
    pub version: i16,
    is_flexible: bool,
    /// How much more memory the items of its lists may take.
    list_bytes: usize,
}

impl Reader {
    pub fn new(bytes: Bytes, version: i16, is_flexible: bool) -> Self {
        Self { rest: bytes, version, is_flexible, list_bytes: usize::MAX }
    }

    /// An empty item is a byte or two here and dozens in memory, so this limits what lists may take.
    pub fn untrusted(bytes: Bytes, version: i16, is_flexible: bool) -> Self {
        let list_bytes = (8 * bytes.len() + (64 << 10)).min(MOST_LIST_BYTES);
        Self { list_bytes, ..Self::new(bytes, version, is_flexible) }
    }

    pub fn into_rest(self) -> Bytes {
        self.rest
    }

    /// Steps over the tagged fields.
    pub fn end_struct(&mut self) -> Result<(), Malformed> {
        let count = if self.is_flexible { read_varint(&mut self.rest)? } else { 0 };
        for _ in 0..count {
            let (_tag, length) = (read_varint(&mut self.rest)?, read_varint(&mut self.rest)?);
            self.take(length as usize)?;
        }
        Ok(())
    }

    /// `None` is null. Where lengths are not compact, it is an `L`.
    fn length<L: Field + Into<i64>>(&mut self) -> Result<Option<usize>, Malformed> {
        Ok(match self.is_flexible {
            true => (read_varint(&mut self.rest)? as usize).checked_sub(1),
            false => usize::try_from(L::read(self)?.into()).ok(),
        })
    }

    fn take(&mut self, length: usize) -> Result<Bytes, Malformed> {
        (length <= self.rest.len()).then(|| self.rest.split_to(length)).ok_or(CUT_SHORT)
    }
}

/// Seven bits to a byte, the lowest first.
pub(super) fn read_varint(bytes: &mut impl Buf) -> Result<u64, Malformed> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8().map_err(|_| CUT_SHORT)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Malformed("a number in it has no end"))
}

pub(super) fn write_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

pub(crate) struct Writer {
    bytes: Vec<u8>,
    pub version: i16,
    is_flexible: bool,
}

impl Writer {
    pub fn new(version: i16, is_flexible: bool) -> Self {
        Self { bytes: Vec::new(), version, is_flexible }
    }

    pub fn continued(self, is_flexible: bool) -> Self {
        Self { is_flexible, ..self }
    }

    /// Fills in the length, for which the first four bytes were kept.
    pub fn into_frame(mut self) -> Result<Vec<u8>, Malformed> {
        let length =
            i32::try_from(self.bytes.len() - 4).map_err(|_| Malformed("it is too long"))?;
        self.bytes[..4].copy_from_slice(&length.to_be_bytes());
        Ok(self.bytes)
    }

    #[cfg(any(test, feature = "kafka-server"))]
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Says that there are no tagged fields.
    pub fn end_struct(&mut self) {
        self.bytes.extend(self.is_flexible.then_some(0));
    }

    pub fn text(&mut self, text: Option<&str>) -> Result<(), Malformed> {
        self.sized::<i16>(text.map(str::as_bytes))
    }

    fn sized<L: Field + TryFrom<i64>>(&mut self, bytes: Option<&[u8]>) -> Result<(), Malformed> {
        self.length::<L>(bytes.map(<[u8]>::len))?;
        let bytes = bytes.unwrap_or_default();
        // With room for what follows, or the next field would have all of this copied again.
        self.bytes.reserve(bytes.len() + 256);
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn length<L: Field + TryFrom<i64>>(&mut self, length: Option<usize>) -> Result<(), Malformed> {
        let length = length.map_or(-1, |length| length as i64);
        let plain = L::try_from(length).map_err(|_| Malformed("a name or value is too long"))?;
        if !self.is_flexible {
            return plain.write(self);
        }
        write_varint(&mut self.bytes, (length + 1) as u64);
        Ok(())
    }

    fn list<T: Field>(&mut self, items: Option<&[T]>) -> Result<(), Malformed> {
        self.length::<i32>(items.map(<[T]>::len))?;
        items.unwrap_or_default().iter().try_for_each(|item| item.write(self))
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Field for $number {
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                let mut bytes = [0; size_of::<Self>()];
                reader.rest.try_copy_to_slice(&mut bytes).map_err(|_| CUT_SHORT)?;
                Ok(Self::from_be_bytes(bytes))
            }

            fn write(&self, writer: &mut Writer) -> Result<(), Malformed> {
                writer.bytes.extend(self.to_be_bytes());
                Ok(())
            }
        }
    )*};
}

// A `u32` is a partition's number, and a `u128` a topic's id.
numbers!(i8, i16, i32, i64, u32, u128);

impl Field for bool {
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(i8::read(reader)? != 0)
    }

    fn write(&self, writer: &mut Writer) -> Result<(), Malformed> {
        i8::from(*self).write(writer)
    }
}

/// A type that may be null is an `Option`. Where it may not, null is read as empty.
macro_rules! nullable {
    ($($type:ty $(where $item:ident)?: $read:expr, $write:expr;)*) => {$(
        impl$(<$item: Field>)? Field for Option<$type> {
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                $read(reader)
            }

            fn write(&self, writer: &mut Writer) -> Result<(), Malformed> {
                $write(writer, self.as_deref())
            }
        }

        impl$(<$item: Field>)? Field for $type {
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                $read(reader).map(Option::unwrap_or_default)
            }

            fn write(&self, writer: &mut Writer) -> Result<(), Malformed> {
                $write(writer, Some(&**self))
            }
        }
    )*};
}

nullable! {
    Name: read_text, Writer::text;
    Bytes: read_sized::<i32>, Writer::sized::<i32>;
    Vec<T> where T: read_list, Writer::list;
}

fn read_sized<L: Field + Into<i64>>(reader: &mut Reader) -> Result<Option<Bytes>, Malformed> {
    reader.length::<L>()?.map(|length| reader.take(length)).transpose()
}

fn read_text(reader: &mut Reader) -> Result<Option<Name>, Malformed> {
    let text = read_sized::<i16>(reader)?.map(|bytes| Name::new(String::from_utf8_lossy(&bytes)));
    // Whatever is read may have to be written in a version that allows no more.
    match text {
        Some(text) if text.len() > i16::MAX as usize => {
            Err(Malformed("a name or value is too long"))
        }
        text => Ok(text),
    }
}

fn read_list<T: Field>(reader: &mut Reader) -> Result<Option<Vec<T>>, Malformed> {
    let Some(count) = reader.length::<i32>()? else { return Ok(None) };
    if count > reader.rest.len() {
        return Err(CUT_SHORT);
    }
    // A number in a request becomes an entry in its response, so no item counts as less than that.
    let left = reader.list_bytes.checked_sub(count.saturating_mul(size_of::<T>().max(32)));
    reader.list_bytes = left.ok_or(Malformed("its lists have too many items"))?;
    (0..count).map(|_| T::read(reader)).collect::<Result<_, _>>().map(Some)
}
