//! The part of a commit's note that tells of records which were not handled. Users have it stored.
//!
//! It lists stretches, with commas between. Each is `<first offset>[+<how many more>]<letter>`, and for
//! repeats the offset of their first follows the letter. Unless all dead letters are in the default topic,
//! `@<a topic's tag in hex>:<offset>` comes last, and says where those from that offset on are.

use std::fmt::Write;

use crate::model::outcome::{Fate, LetterTag, LettersIn, NotHandled, Unhandled};

const REPEAT: char = 'r';

const LETTERS: [(char, Fate); 6] = [
    ('d', Fate::Known(NotHandled::DeadLetter)),
    ('k', Fate::Known(NotHandled::KeyReused)),
    ('e', Fate::EVICTED),
    ('s', Fate::Known(NotHandled::Skipped)),
    ('u', Fate::Known(NotHandled::Unknown)),
    ('m', Fate::SomeLetters),
];

pub(super) fn write(unhandled: &Unhandled) -> String {
    let mut text = String::new();
    for (offsets, fate) in unhandled.stretches() {
        let _ = write!(text, "{}{}", if text.is_empty() { "" } else { "," }, offsets.start);
        if let more @ 1.. = offsets.end - offsets.start - 1 {
            let _ = write!(text, "+{more}");
        }
        match fate {
            Fate::RepeatOf(first) => _ = write!(text, "{REPEAT}{first}"),
            _ => text.extend(LETTERS.iter().find(|it| it.1 == *fate).map(|it| it.0)),
        }
    }
    if unhandled.letters != LettersIn::default() {
        let _ = write!(text, "@{:x}:{}", unhandled.letters.topic.0, unhandled.letters.from);
    }
    text
}

pub(super) fn read(text: &str) -> Option<Unhandled> {
    let mut unhandled = Unhandled::default();
    let (text, letters) = text.split_once('@').unwrap_or((text, "0:0"));
    let (tag, from) = letters.split_once(':')?;
    let topic = LetterTag(u32::from_str_radix(tag, 16).ok()?);
    unhandled.letters = LettersIn { topic, from: from.parse().ok()? };
    for stretch in text.split(',') {
        let (offsets, fate) = stretch.split_at(stretch.find(char::is_alphabetic)?);
        let (start, more) = offsets.split_once('+').unwrap_or((offsets, "0"));
        let start: u64 = start.parse().ok()?;
        let end = start.checked_add(more.parse().ok()?)?.checked_add(1)?;
        let fate = match fate.strip_prefix(REPEAT) {
            Some(first) => Fate::RepeatOf(first.parse().ok()?),
            None => LETTERS.iter().find(|it| fate.parse() == Ok(it.0))?.1,
        };
        unhandled.note(start..end, fate);
    }
    Some(unhandled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_stretch_has_its_stored_form() {
        let text = "0+4s,5+2e,9d,11k,12+1r9,20+80m,200+5u";
        let unhandled = read(text).unwrap();
        assert_eq!(write(&unhandled), text);
        assert_eq!(
            [4, 8, 13].map(|at| unhandled.fate_of(at)),
            [Some(LETTERS[3].1), None, Some(Fate::RepeatOf(9))]
        );
        let moved = read("9d@ab:7").unwrap();
        assert_eq!(moved.letters, LettersIn { topic: LetterTag(0xab), from: 7 });
        assert_eq!(write(&moved), "9d@ab:7");
        for bad in ["", "9d@ab", "5", "d", "5x", "5r", "5dd", "18446744073709551615d"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
