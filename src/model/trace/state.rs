//! The `tracestate` header: what each tracing vendor keeps beside a `traceparent`.

use smol_str::SmolStr;

/// The standard asks that at least this much is passed on.
pub(super) const MOST_BYTES: usize = 512;

const MOST_ENTRIES: usize = 32;
const MOST_KEY_BYTES: usize = 256;
const MOST_VALUE_BYTES: usize = 256;

/// Entries longer than this are the first to go from a list that is too long.
const LONG_ENTRY_BYTES: usize = 128;

/// A `tracestate` that is well formed, has an entry, and is within [`MOST_BYTES`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TraceState(SmolStr);

impl TraceState {
    /// Reads the values of one or more headers as one list. A malformed list is dropped whole.
    pub fn parse<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let mut entries = Vec::new();
        for value in values {
            let listed = str::from_utf8(value).ok()?.split(',');
            for entry in listed.map(|it| it.trim_matches([' ', '\t'])).filter(|it| !it.is_empty()) {
                if entries.len() == MOST_ENTRIES || !is_well_formed(entry) {
                    return None;
                }
                entries.push(entry);
            }
        }
        Self::joined(newest_of_each_key(entries), MOST_BYTES)
    }

    /// `None` if no entry fits.
    #[cfg(feature = "web")]
    pub fn cut_to(&self, most_bytes: usize) -> Option<Self> {
        Self::joined(self.0.split(',').collect(), most_bytes)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Leaves out whole entries until the rest fit: long ones first, and from the end.
    fn joined(mut entries: Vec<&str>, most_bytes: usize) -> Option<Self> {
        let commas = |entries: &[&str]| entries.len().saturating_sub(1);
        while entries.iter().map(|it| it.len()).sum::<usize>() + commas(&entries) > most_bytes {
            let last_long = entries.iter().rposition(|it| it.len() > LONG_ENTRY_BYTES);
            entries.remove(last_long.unwrap_or(entries.len() - 1));
        }
        (!entries.is_empty()).then(|| Self(entries.join(",").into()))
    }
}

fn is_well_formed(entry: &str) -> bool {
    let Some((key, value)) = entry.split_once('=') else { return false };
    let may_begin_key = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    key.len() <= MOST_KEY_BYTES
        && key.starts_with(may_begin_key)
        && key.chars().all(|c| may_begin_key(c) || "_-*/@".contains(c))
        && (1..=MOST_VALUE_BYTES).contains(&value.len())
        && value.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=')
}

/// A vendor puts its newest entry on the left.
fn newest_of_each_key(entries: Vec<&str>) -> Vec<&str> {
    let mut kept = Vec::<&str>::with_capacity(entries.len());
    for entry in entries {
        if !kept.iter().any(|newer| newer.split('=').next() == entry.split('=').next()) {
            kept.push(entry);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(values: &[&str]) -> Option<String> {
        TraceState::parse(values.iter().map(|it| it.as_bytes())).map(|it| it.as_str().to_owned())
    }

    fn entry(key: &str, bytes: usize) -> String {
        format!("{key}={}", "v".repeat(bytes - key.len() - 1))
    }

    #[test]
    fn headers_are_joined_in_order_without_blanks_or_a_keys_older_entry() {
        let joined = parsed(&["a=1 ,\t, 2b@c_*/-= x y", "", "a=0,d=4"]);
        assert_eq!(joined.as_deref(), Some("a=1,2b@c_*/-= x y,d=4"));
        assert_eq!([parsed(&[]), parsed(&[" , "])], [None, None]);
    }

    #[test]
    fn one_malformed_entry_drops_the_list() {
        let (long_key, long_value) = (format!("{}=1", "k".repeat(257)), entry("k", 259));
        let malformed = ["b", "b=", "=1", "B=1", "@b=1", "b =1", "b=1=2", "b=1\n", "b=1\t2", "b=é"];
        for bad in malformed.into_iter().chain([&*long_key, &*long_value]) {
            assert_eq!(parsed(&["a=1", bad]), None, "{bad:?}");
        }
        assert_eq!(TraceState::parse([&b"a=\xff"[..]]), None);
    }

    #[test]
    fn a_list_has_at_most_32_entries() {
        let list = |count| Vec::from_iter((0..count).map(|n| format!("k{n}=1"))).join(",");
        assert_eq!([parsed(&[&list(32)]), parsed(&[&list(33)])], [Some(list(32)), None]);
    }

    #[test]
    fn a_long_list_loses_its_long_entries_first_and_then_its_last() {
        let fitting = [entry("a", 256), entry("b", 255)].join(",");
        assert_eq!(parsed(&[&fitting]), Some(fitting.clone()));
        assert_eq!(parsed(&[&fitting, "c=1"]), Some(entry("a", 256) + ",c=1"));

        let short = ["b", "c", "d", "e"].map(|key| entry(key, 128));
        assert_eq!(parsed(&[&entry("a", 129), &short.join(",")]), Some(short[..3].join(",")));
    }
}
