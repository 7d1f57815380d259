//! The packed form of a record's headers: a length-prefixed name and value for each.

/// The length that stands for a header with no value, which Kafka allows.
const NULL: u32 = u32::MAX;

/// A bit in the length of a header's name. It goes wherever the packed bytes go, but is no part of
/// the header: nothing shows it or stores it on Kafka, and a copy of the header lacks it.
const MARK: u32 = 1 << 31;

/// Every dead letter has this header, and no other record.
pub(crate) const LETTER_GROUP: &str = "partix.group";

pub(crate) fn push(packed: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    push_field(packed, Some(name.as_bytes()));
    push_field(packed, value);
}

/// As [`push`], with a mark that only [`is_last_marked`] sees.
pub(crate) fn push_marked(packed: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    packed.extend_from_slice(&(name.len() as u32 | MARK).to_le_bytes());
    packed.extend_from_slice(name.as_bytes());
    push_field(packed, value);
}

/// Adds the headers of `others` that do not have this name, as they are.
pub(crate) fn push_all_but(packed: &mut Vec<u8>, others: &[u8], name: &str) {
    let kept = entries(others).filter(|entry| entry.0 != name.as_bytes());
    kept.for_each(|(_, entry)| packed.extend_from_slice(entry));
}

pub(super) fn is_last_marked(packed: &[u8], name: &str) -> bool {
    let last = entries(packed).filter(|entry| entry.0 == name.as_bytes()).last();
    let length = last.and_then(|(_, entry)| entry.first_chunk());
    length.is_some_and(|length| u32::from_le_bytes(*length) & MARK != 0)
}

/// Each header's name, and all of its packed bytes.
fn entries(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (start, name) = (packed, take_field(&mut packed)??);
        take_field(&mut packed)?;
        Some((name, &start[..start.len() - packed.len()]))
    })
}

pub(crate) fn iter(mut packed: &[u8]) -> impl Iterator<Item = (&str, Option<&[u8]>)> + Clone {
    std::iter::from_fn(move || {
        let name = std::str::from_utf8(take_field(&mut packed)??).ok()?;
        Some((name, take_field(&mut packed)?))
    })
}

/// As [`iter`], but quicker: names stay bytes, and a header with no value counts as empty.
pub(crate) fn raw(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        Some((take_field(&mut packed)??, take_field(&mut packed)?.unwrap_or_default()))
    })
}

/// The value of the last header of this name.
pub(crate) fn last<'a>(packed: &'a [u8], name: &str) -> Option<&'a [u8]> {
    raw(packed).filter(|header| header.0 == name.as_bytes()).last().map(|header| header.1)
}

#[inline(always)]
fn push_field(packed: &mut Vec<u8>, field: Option<&[u8]>) {
    packed.extend_from_slice(&field_length(field));
    packed.extend_from_slice(field.unwrap_or_default());
}

/// What comes before a field. One that is too long for it belongs to a record that the limits refuse.
#[inline(always)]
pub(super) fn field_length(field: Option<&[u8]>) -> [u8; 4] {
    field.map_or(NULL, |bytes| bytes.len() as u32).to_le_bytes()
}

/// The outer `None` is the end of the input; the inner one is a null field.
#[inline]
pub(super) fn take_field<'a>(packed: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, rest) = packed.split_first_chunk()?;
    *packed = rest;
    match u32::from_le_bytes(*length) {
        NULL => Some(None),
        length => packed.split_off(..(length & !MARK) as usize).map(Some),
    }
}
