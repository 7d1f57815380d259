//! Finding a field by a dotted name, in one pass over its line however deep it lies.

use serde_json::value::RawValue;

/// Each level takes a frame of the stack.
const MOST_LEVELS: usize = 128;

/// Checks the value of `--key-field`.
pub fn check_depth(name: &str) -> anyhow::Result<()> {
    let levels = name.split('.').count();
    anyhow::ensure!(
        levels <= MOST_LEVELS,
        "--key-field has {levels} dotted parts, but may lead at most {MOST_LEVELS} levels deep"
    );
    Ok(())
}

/// The value, as it is written, of a field of exactly this name, or else of one that the name's dots
/// lead to. Of several fields with one name, the last counts. `json` must be valid.
pub fn find<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    Unread(json).find(name)
}

/// The rest of a valid JSON text.
struct Unread<'a>(&'a str);

impl<'a> Unread<'a> {
    /// Reads the next value to its end, and looks in it if it is an object.
    fn find(&mut self, name: &str) -> Option<&'a str> {
        if !self.skip('{') {
            self.value();
            return None;
        }
        let (mut exact, mut nested) = (None, None);
        while !self.skip('}') {
            let field = serde_json::from_str::<String>(self.value()?).ok();
            self.skip(':');
            match (field.as_deref(), name.split_once('.')) {
                (Some(field), _) if field == name => exact = self.value(),
                (Some(field), Some((outer, inner))) if field == outer => nested = self.find(inner),
                _ => _ = self.value(),
            }
            self.skip(',');
        }
        exact.or(nested)
    }

    /// Says whether `mark` was next.
    fn skip(&mut self, mark: char) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    /// The parser passes over a raw value without recursion, so that may have any depth.
    fn value(&mut self) -> Option<&'a str> {
        let mut values = serde_json::Deserializer::from_str(self.0).into_iter::<&RawValue>();
        let value = values.next()?.ok()?;
        self.0 = &self.0[values.byte_offset()..];
        Some(value.get())
    }
}
