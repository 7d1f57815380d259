//! Parsers for the values of options.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// It displays as the routes spell it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Earliest,
    Latest,
    Offset(u64),
    Time {
        millis: i64,
    },
    /// Sent as it is, so that the server's clock counts and not this machine's.
    Age(Duration),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Offset(offset) => write!(f, "{offset}"),
            Self::Time { millis } => write!(f, "time:{millis}"),
            Self::Age(age) => write!(f, "age:{}", age.as_millis()),
        }
    }
}

pub fn position(text: &str) -> Result<Position, &'static str> {
    let time = |time: Timestamp| Position::Time { millis: time.as_millisecond().max(0) };
    match text {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        _ => (text.parse().map(Position::Offset))
            .or_else(|_| text.parse().map(time))
            .or_else(|_| duration(text).map(Position::Age))
            .map_err(|_| {
                "it must be earliest, latest, an offset, an age such as 10m, \
                 or a time with its zone, such as 2026-01-31T09:00:00Z"
            }),
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    // The parser would read "09:30:00" as a length of time, where a time of day is meant.
    let span = text.parse::<Span>().ok().filter(|_| !text.contains(':'));
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|signed| Duration::try_from(signed).ok())
        .ok_or("it must be a length of time, such as 30s, 10m, 1h30m or 7d")
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    let size =
        text.parse::<ByteSize>().map_err(|_| "it must be a size, such as 256MiB or 1.5GB")?;
    Ok(usize::try_from(size.as_u64()).unwrap_or(usize::MAX))
}

pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("it must be NAME=VALUE")
}

/// An empty name, as from a shell variable that is not set, would ask for another route.
pub fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a name cannot be empty") } else { Ok(text.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_sent_as_the_routes_spell_it() {
        for (given, sent) in [
            ("earliest", "earliest"),
            ("12", "12"),
            ("10m", "age:600000"),
            ("1h30m", "age:5400000"),
            ("2d", "age:172800000"),
            ("2026-01-01T00:00:00Z", "time:1767225600000"),
            ("2026-01-01 02:00:00.5+02:00", "time:1767225600500"),
            ("1960-01-01T00:00:00Z", "time:0"),
        ] {
            assert_eq!(position(given).unwrap().to_string(), sent);
        }
    }

    #[test]
    fn a_position_that_would_need_a_guess_is_refused() {
        for given in
            ["", "-5", "-10m", "1.5", "09:30:00", "2026-01-01", "2026-01-01T09:00:00", "1mo"]
        {
            assert!(position(given).is_err(), "{given}");
        }
    }
}
