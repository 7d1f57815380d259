//! Query strings, and the numbers and positions in them.

use std::str::FromStr;

use actix_web::HttpRequest;
use percent_encoding::percent_decode_str;

use super::refusal::Refusal;
use crate::model::position::Position;
use crate::model::time::{from_millis, to_millis, wall_clock};

/// Values stay bytes, since a key need not be UTF-8.
pub(super) struct Query(Vec<(&'static str, Vec<u8>)>);

impl Query {
    /// Refuses a name that is not `known`, so that a misspelt one is not silently ignored.
    pub fn of(request: &HttpRequest, known: &[&'static str]) -> Result<Self, Refusal> {
        let mut query = Self(Vec::new());
        for pair in request.query_string().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let Some(name) = known.iter().find(|known| **known == name) else {
                let reason = format!("unknown parameter {name:?}; this route takes {known:?}");
                return Err(Refusal::bad_request(reason));
            };
            if query.bytes(name).is_some() {
                return Err(Refusal::bad_request(format!("{name} is given twice")));
            }
            query.0.push((name, percent_decode_str(&value.replace('+', " ")).collect()));
        }
        Ok(query)
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| &pair.1[..])
    }

    /// An empty value counts as none.
    pub fn text(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let text = self.bytes(name).filter(|value| !value.is_empty()).map(std::str::from_utf8);
        text.transpose().map_err(|_| Refusal::bad_request(format!("{name} is not UTF-8")))
    }

    pub fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>, Refusal> {
        self.text(name)?.map(|text| number(name, text)).transpose()
    }
}

pub(super) fn number<N: FromStr>(name: &str, text: &str) -> Result<N, Refusal> {
    text.parse().map_err(|_| {
        let bits = 8 * size_of::<N>();
        Refusal::bad_request(format!(
            "{name} is {text:?}, but must be a whole number from 0 to 2^{bits}-1"
        ))
    })
}

pub(super) fn position(text: &str) -> Result<Position, Refusal> {
    let position = match (text, text.split_once(':')) {
        ("earliest", _) => Some(Position::Earliest),
        ("latest", _) => Some(Position::Latest),
        (_, Some(("time", millis))) => millis.parse().ok().map(from_millis).map(Position::Time),
        (_, Some(("age", millis))) => millis.parse().ok().map(|age: u64| {
            Position::Time(from_millis(to_millis(wall_clock()).saturating_sub_unsigned(age)))
        }),
        (offset, _) => offset.parse().ok().map(Position::Offset),
    };
    position.ok_or_else(|| {
        Refusal::bad_request(format!(
            "{text:?} is not a position; give earliest, latest, an offset, \
             time:<milliseconds since 1970> or age:<milliseconds>"
        ))
    })
}
