//! Splitting the input into lines, however it was saved.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// It holds the largest record of the default limits, even with every byte escaped in JSON.
const LINE_BYTES: usize = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// In JSON a CR alone ends a line too. In other text it may be data.
    ends_at_cr: bool,
    last_ending: Option<u8>,
    number: u64,
    line: Vec<u8>,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, is_json: bool) -> Self {
        // UTF-16 with a byte-order mark becomes UTF-8, and all else passes byte for byte.
        let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
        let input = BufReader::with_capacity(64 << 10, input);
        Self { input, ends_at_cr: is_json, last_ending: None, number: 0, line: Vec::new() }
    }

    /// The next line that is not blank, with its number and without its ending.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        loop {
            let (follows_cr, number) = (self.last_ending == Some(b'\r'), self.number + 1);
            self.last_ending =
                self.read_line().with_context(|| format!("cannot read line {number}"))?;
            match self.last_ending {
                None if self.line.is_empty() => return Ok(None),
                Some(b'\n') if follows_cr && self.line.is_empty() => continue,
                _ => self.number = number,
            }
            self.line.pop_if(|last| *last == b'\r');
            ensure!(
                number > 1 || self.last_ending.is_some() || !self.line.contains(&b'\r'),
                "line 1 is all of the input, whose lines end with CR alone; convert them to LF"
            );
            ensure!(self.line.len() <= LINE_BYTES, "line {number} is over 16 MiB");
            // Files that were joined have a mark where each began.
            let start =
                if self.line.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
            if !self.line[start..].trim_ascii().is_empty() {
                return Ok(Some((number, &self.line[start..])));
            }
        }
    }

    /// Returns the byte that ended it. It stops early once the line is too long.
    fn read_line(&mut self) -> std::io::Result<Option<u8>> {
        self.line.clear();
        while self.line.len() <= LINE_BYTES + 1 {
            let available = match self.input.fill_buf() {
                Ok([]) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                available => available?,
            };
            let other_ending = if self.ends_at_cr { b'\r' } else { b'\n' };
            let end = memchr::memchr2(b'\n', other_ending, available);
            let (length, ending) = (end.unwrap_or(available.len()), end.map(|end| available[end]));
            self.line.extend_from_slice(&available[..length]);
            self.input.consume(length + usize::from(ending.is_some()));
            if ending.is_some() {
                return Ok(ending);
            }
        }
        Ok(None)
    }
}
