//! Keeping what others wrote from acting on a terminal.

use std::fmt::Write;

/// C0 and C1 controls, and what reorders text or breaks a line.
fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// One line for people, with escapes such as `\n`, `\u{1b}` and, for what is not UTF-8, `\xff`.
pub fn text(bytes: impl AsRef<[u8]>) -> String {
    let mut shown = String::with_capacity(bytes.as_ref().len());
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_control(character) {
                true => shown.extend(character.escape_default()),
                false => shown.push(character),
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// The same JSON, with the controls that it allows in a string escaped too. It must be compact.
pub fn json(compact: String) -> String {
    if !compact.contains(is_control) {
        return compact;
    }
    let mut shown = String::with_capacity(compact.len());
    for character in compact.chars() {
        match is_control(character) {
            true => _ = write!(shown, "\\u{:04x}", u32::from(character)),
            false => shown.push(character),
        }
    }
    shown
}
