//! The values that a topic setting takes, read and written as Kafka does.

use std::collections::BTreeSet;
use std::fmt;

use Values::{Boolean, OneOf, Policies, Ratio, Replicas};

#[derive(Clone, Copy)]
pub(crate) enum Values {
    Boolean,
    /// From the first to the second.
    Int(i32, i32),
    /// From this on.
    Long(i64),
    GzipLevel,
    Ratio,
    OneOf(&'static [&'static str]),
    Policies,
    Replicas,
}

/// Whether two texts are one value, such as `compact,delete` and `delete, compact`.
pub(crate) fn are_same(first: &str, second: &str) -> bool {
    let items = |list: &str| {
        let plain = |item: &str| match (item.parse::<i64>(), decimal(item)) {
            (Ok(whole), _) => whole.to_string(),
            (_, Some(decimal)) => decimal.to_string(),
            _ => item.to_ascii_lowercase(),
        };
        BTreeSet::from_iter(items_of(list).map(plain))
    };
    items(first) == items(second)
}

pub(super) fn items_of(list: &str) -> impl Iterator<Item = &str> {
    let is_empty = list.trim().is_empty();
    list.split(',').map(str::trim).filter(move |_| !is_empty)
}

/// Java allows a letter for the type at the end.
fn decimal(text: &str) -> Option<f64> {
    text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok()
}

fn as_in_java(ratio: f64) -> String {
    match format!("{ratio:E}") {
        _ if ratio == 0.0 || ratio >= 0.001 => format!("{ratio:?}"),
        text if text.contains('.') => text,
        text => text.replace('E', ".0E"),
    }
}

impl Values {
    pub fn include(self, value: &str) -> bool {
        let value = value.trim();
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        let is_replica = |item: &str| {
            item.is_empty()
                || item.split_once(':').is_some_and(|it| is_number(it.0) && is_number(it.1))
        };
        match self {
            Boolean => ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(value)),
            Self::Int(least, most) => value.parse().is_ok_and(|it| (least..=most).contains(&it)),
            Self::Long(least) => value.parse().is_ok_and(|it: i64| it >= least),
            Self::GzipLevel => matches!(value.parse(), Ok(-1 | 1..=9_i32)),
            Ratio => decimal(value).is_some_and(|it| (0.0..=1.0).contains(&it)),
            OneOf(words) => words.contains(&value),
            Policies => Policy::parse(value).is_some(),
            Replicas => value == "*" || items_of(value).all(is_replica),
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Policies | Replicas)
    }

    /// One of these values, as Kafka gives it back.
    pub fn tidy(self, value: &str) -> String {
        let value = value.trim();
        match (self, value.parse::<i64>(), decimal(value)) {
            (Boolean, ..) => value.to_ascii_lowercase(),
            (Self::Int(..) | Self::Long(_) | Self::GzipLevel, Ok(whole), _) => whole.to_string(),
            (Ratio, _, Some(ratio)) => as_in_java(ratio),
            (Policies | Replicas, ..) => {
                let mut seen = BTreeSet::new();
                Vec::from_iter(items_of(value).filter(|item| seen.insert(*item))).join(",")
            }
            _ => value.into(),
        }
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Boolean => write!(f, "true or false"),
            Self::Long(i64::MIN) => write!(f, "a whole number"),
            Self::Long(least) => write!(f, "a whole number of at least {least}"),
            Self::Int(least, most) => write!(f, "a whole number from {least} to {most}"),
            Self::GzipLevel => write!(f, "a whole number from 1 to 9, or -1"),
            Ratio => write!(f, "a number from 0 to 1"),
            OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Policies => write!(f, "delete, compact or both"),
            Replicas => write!(f, "* or a list of PARTITION:BROKER"),
        }
    }
}

/// A value of `cleanup.policy`. With neither part, Kafka keeps every record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub compacts: bool,
    pub deletes: bool,
}

impl Policy {
    pub fn parse(list: &str) -> Option<Self> {
        items_of(list).try_fold(Self::default(), |policy, word| match word {
            "delete" => Some(Self { deletes: true, ..policy }),
            "compact" => Some(Self { compacts: true, ..policy }),
            _ => None,
        })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.compacts, self.deletes) {
            (true, true) => "compact,delete",
            (true, false) => "compact",
            (false, true) => "delete",
            (false, false) => "",
        })
    }
}
