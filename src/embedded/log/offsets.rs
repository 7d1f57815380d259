//! The offsets of a segment's records. A hole takes two or three bytes, since a compacted log can
//! have one after each record.

use std::ops::Range;

#[derive(Clone, Default)]
pub(super) struct Offsets {
    /// From the first record's offset to the one after the last's.
    pub range: Range<u64>,
    /// For each hole, how many records lie between it and the one before, and then its width.
    holes: Box<[u8]>,
}

impl Offsets {
    pub fn without_holes(range: Range<u64>) -> Self {
        Self { range, holes: Box::default() }
    }

    /// `stretches` are in order, and may touch.
    pub fn of(mut stretches: impl Iterator<Item = Range<u64>>) -> Self {
        let mut last = stretches.next().unwrap_or_default();
        let (start, mut holes) = (last.start, Vec::new());
        for next in stretches {
            if next.start > last.end {
                write_number(last.end - last.start, &mut holes);
                write_number(next.start - last.end, &mut holes);
                last.start = next.start;
            }
            last.end = next.end;
        }
        Self { range: start..last.end, holes: holes.as_slice().into() }
    }

    pub fn has_holes(&self) -> bool {
        !self.holes.is_empty()
    }

    /// The stretches of consecutive offsets, in order.
    pub fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        let (mut holes, mut next) = (&*self.holes, Some(self.range.start));
        std::iter::from_fn(move || {
            let start = next?;
            let end = read_number(&mut holes).map_or(self.range.end, |records| start + records);
            next = read_number(&mut holes).map(|width| end + width);
            Some(start..end)
        })
    }
}

/// Seven bits in each byte, the lowest first. The eighth says that more follow.
fn write_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().position(|&byte| byte < 0x80)?;
    let digits = bytes.split_off(..=last)?;
    Some(digits.iter().rfold(0, |number, &digit| (number << 7) | u64::from(digit & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_come_back_with_holes_of_any_width_and_those_that_touch_are_joined() {
        let offsets = Offsets::of([3..4, 4..131, 259..260, 1 << 60..u64::MAX].into_iter());
        assert_eq!(Vec::from_iter(offsets.stretches()), [3..131, 259..260, 1 << 60..u64::MAX]);
        assert!(!Offsets::of([0..1, 1..2].into_iter()).has_holes());
    }
}
