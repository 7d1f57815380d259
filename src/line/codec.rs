//! Requests and replies as lines. Parsers are given a line without its ending.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

/// How the reason of an `ERR` begins when another reader has taken the partition.
pub(crate) const ERR_REVOKED: &str = "revoked";
/// How it begins when the same request may work later.
pub(crate) const ERR_UNAVAILABLE: &str = "unavailable";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LineRequest {
    Committed { partition: u32 },
    Fetch { partition: u32, offset: u64 },
    Commit { partition: u32, offset: u64 },
    Partitions,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum LineReply<'a> {
    Position(u64),
    /// A tombstone has no payload.
    Msg {
        offset: u64,
        payload: Option<Cow<'a, [u8]>>,
    },
    /// It has a word of its own, so that no other server's reply to an unknown line passes for it.
    Partitions(u32),
    Empty,
    Revoked,
    Ok,
    Err(Cow<'a, str>),
}

impl LineRequest {
    /// Forgiving about case and spaces, since people type these. The error is an `ERR`'s reason.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let verb = words.next().unwrap_or_default();
        let request = if verb.eq_ignore_ascii_case(b"COMMITTED") {
            Self::Committed { partition: argument("partition", words.next())? }
        } else if verb.eq_ignore_ascii_case(b"FETCH") {
            let partition = argument("partition", words.next())?;
            Self::Fetch { partition, offset: argument("offset", words.next())? }
        } else if verb.eq_ignore_ascii_case(b"COMMIT") {
            let partition = argument("partition", words.next())?;
            Self::Commit { partition, offset: argument("offset", words.next())? }
        } else if verb.eq_ignore_ascii_case(b"PARTITIONS") {
            Self::Partitions
        } else {
            let verb = quote(verb);
            return Err(format!("unknown verb {verb}; use COMMITTED, FETCH, COMMIT or PARTITIONS"));
        };
        words
            .next()
            .map_or(Ok(request), |extra| Err(format!("unexpected {} at the end", quote(extra))))
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let (verb, partition, offset): (&[u8], _, _) = match *self {
            Self::Committed { partition } => (b"COMMITTED ", partition, None),
            Self::Fetch { partition, offset } => (b"FETCH ", partition, Some(offset)),
            Self::Commit { partition, offset } => (b"COMMIT ", partition, Some(offset)),
            Self::Partitions => return out.extend_from_slice(b"PARTITIONS\n"),
        };
        out.extend_from_slice(verb);
        write_number(out, partition.into());
        if let Some(offset) = offset {
            out.push(b' ');
            write_number(out, offset);
        }
        out.push(b'\n');
    }
}

impl<'a> LineReply<'a> {
    /// Strict, since a payload is taken byte for byte. `None` is garbage.
    #[inline(always)]
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        Some(match first_word(line) {
            (b"OK", []) => Self::Ok,
            (b"EMPTY", []) => Self::Empty,
            (b"REVOKED", []) => Self::Revoked,
            (b"ERR", reason) => Self::Err(String::from_utf8_lossy(reason)),
            (verb @ (b"MSG" | b"MSG64"), rest) => {
                let (offset, payload) = first_word(rest);
                let payload = match verb {
                    _ if offset.len() == rest.len() => None,
                    b"MSG" => Some(Cow::Borrowed(payload)),
                    _ => Some(Cow::Owned(BASE64.decode(payload).ok()?)),
                };
                // The offset after it must exist, to be committed.
                Self::Msg { offset: number(offset).filter(|&offset| offset < u64::MAX)?, payload }
            }
            (b"PARTITIONS", count) => Self::Partitions(number(count)?.try_into().ok()?),
            (position, []) => Self::Position(number(position)?),
            _ => return None,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let is_line_ending = |byte: &u8| matches!(byte, b'\n' | b'\r');
        match self {
            Self::Position(offset) => write_number(out, *offset),
            Self::Partitions(count) => {
                out.extend_from_slice(b"PARTITIONS ");
                write_number(out, (*count).into());
            }
            Self::Msg { offset, payload: None } => {
                out.extend_from_slice(b"MSG ");
                write_number(out, *offset);
            }
            Self::Msg { offset, payload: Some(payload) } => {
                let encoded = payload.iter().any(is_line_ending).then(|| BASE64.encode(payload));
                out.extend_from_slice(if encoded.is_some() { b"MSG64 " } else { b"MSG " });
                write_number(out, *offset);
                out.push(b' ');
                out.extend_from_slice(encoded.as_ref().map_or(payload, String::as_bytes));
            }
            Self::Empty => out.extend_from_slice(b"EMPTY"),
            Self::Revoked => out.extend_from_slice(b"REVOKED"),
            Self::Ok => out.extend_from_slice(b"OK"),
            Self::Err(reason) => {
                out.extend_from_slice(b"ERR ");
                out.extend(
                    reason.bytes().map(|byte| if is_line_ending(&byte) { b' ' } else { byte }),
                );
            }
        }
        out.push(b'\n');
    }
}

/// Takes a final `\n` or `\r\n` off.
#[inline]
pub(crate) fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// The start of `bytes`, escaped, for an error message.
pub(crate) fn quote(bytes: &[u8]) -> String {
    const SHOWN: usize = 200;
    let (shown, more) = bytes.split_at(bytes.len().min(SHOWN));
    let shown = String::from_utf8_lossy(shown);
    format!("{shown:?}{}", if more.is_empty() { "" } else { "…" })
}

#[inline]
fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let space = line.iter().position(|&byte| byte == b' ');
    space.map_or((line, &[]), |space| (&line[..space], &line[space + 1..]))
}

/// Digits alone: `str::parse` would take a sign too.
#[inline]
fn number(word: &[u8]) -> Option<u64> {
    let add = |number: u64, byte: &u8| {
        number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    };
    word.iter().try_fold(0, add).filter(|_| !word.is_empty())
}

fn argument<N: TryFrom<u64>>(name: &str, word: Option<&[u8]>) -> Result<N, String> {
    let word = word.ok_or_else(|| format!("the {name} is missing"))?;
    let most = u64::MAX >> (64 - 8 * size_of::<N>());
    let value = number(word).and_then(|number| N::try_from(number).ok());
    value.ok_or_else(|| format!("the {name} is {}, but must be from 0 to {most}", quote(word)))
}

#[inline]
fn write_number(out: &mut Vec<u8>, number: u64) {
    match u8::try_from(number) {
        Ok(digit @ ..10) => out.push(b'0' + digit),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request() -> impl Strategy<Value = LineRequest> {
        any::<(u8, u32, u64)>().prop_map(|(verb, partition, offset)| match verb % 4 {
            0 => LineRequest::Committed { partition },
            1 => LineRequest::Fetch { partition, offset },
            2 => LineRequest::Commit { partition, offset },
            _ => LineRequest::Partitions,
        })
    }

    /// Pieces of the protocol among random bytes, which get much further than random bytes alone.
    fn near_miss() -> impl Strategy<Value = Vec<u8>> {
        let piece =
            "MSG|MSG64|ERR|OK|EMPTY|FETCH|commit|COMMITTED|PARTITIONS| | |\r|-|\\+|=|[0-9]{1,21}";
        let piece = prop_oneof![4 => piece.prop_map(String::into_bytes), 1 => any::<u8>().prop_map(|byte| vec![byte])];
        prop::collection::vec(piece, 0..7).prop_map(|pieces| pieces.concat())
    }

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut line = Vec::new();
        write(&mut line);
        assert_eq!(line.iter().position(|&byte| byte == b'\n'), Some(line.len() - 1));
        without_ending(&line).to_vec()
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_request_reads_back_however_it_is_typed(request in request()) {
            let line = String::from_utf8(written(|out| request.write(out))).unwrap();
            let sloppy = format!(" {} ", line.to_lowercase().replace(' ', " \t "));
            prop_assert_eq!(LineRequest::parse(line.as_bytes()), Ok(request));
            prop_assert_eq!(LineRequest::parse(sloppy.as_bytes()), Ok(request));
        }

        #[test]
        fn any_payload_reads_back(offset in 0..u64::MAX, payload in prop::option::of(prop_oneof![near_miss(), any::<Vec<u8>>()])) {
            let reply = LineReply::Msg { offset, payload: payload.map(Cow::Owned) };
            let line = written(|out| reply.write(out));
            prop_assert_eq!(LineReply::parse(&line), Some(reply));
        }

        #[test]
        fn whatever_parses_means_the_same_when_written_again(line in near_miss()) {
            match LineRequest::parse(&line) {
                Ok(request) => prop_assert_eq!(LineRequest::parse(&written(|out| request.write(out))), Ok(request)),
                Err(reason) => prop_assert!(!reason.contains(char::is_control)),
            }
            if let Some(reply) = LineReply::parse(&line).filter(|reply| !matches!(reply, LineReply::Err(_))) {
                let line = written(|out| reply.write(out));
                prop_assert_eq!(LineReply::parse(&line), Some(reply));
            }
        }
    }
}
