//! Standard output: tables and sentences for people, or one JSON object a line.

pub mod escape;
mod table;

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Stdout, Write, stdout};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

pub use self::table::{Column, Table};

/// A closed pipe is no error. What is written after it is dropped.
pub struct Output {
    pub is_json: bool,
    stdout: BufWriter<Stdout>,
    is_closed: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, stdout: BufWriter::with_capacity(64 << 10, stdout()), is_closed: false }
    }

    pub fn json(&mut self, object: &impl Serialize) -> Result<()> {
        let line = escape::json(serde_json::to_string(object)?) + "\n";
        self.write(line.as_bytes())
    }

    /// Left out of JSON output.
    pub fn sentence(&mut self, sentence: impl Display) -> Result<()> {
        if self.is_json {
            return Ok(());
        }
        self.write((escape::text(sentence.to_string()) + "\n").as_bytes())
    }

    /// The result of a command, in whichever form was asked for.
    pub fn result(&mut self, object: &impl Serialize, sentence: impl Display) -> Result<()> {
        if self.is_json { self.json(object) } else { self.sentence(sentence) }
    }

    pub fn table<const N: usize>(&mut self, table: &mut Table<N>) -> Result<()> {
        self.write(table.take_lines().as_bytes())
    }

    /// Shows what the user is about to be asked about, without spoiling JSON output.
    pub fn preview<const N: usize>(&mut self, table: &mut Table<N>) -> Result<()> {
        if !self.is_json {
            return self.table(table);
        }
        let _ = io::stderr().write_all(table.take_lines().as_bytes());
        Ok(())
    }

    /// For text of our own: it is not escaped.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.attempt(|stdout| stdout.write_all(bytes))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.attempt(Write::flush)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Notices a closed pipe with nothing to write, so that `tail --follow | head -1` ends.
    pub fn check_pipe(&mut self) {
        #[cfg(unix)]
        {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};
            let mut watched = [PollFd::new(self.stdout.get_ref(), PollFlags::empty())];
            self.is_closed |= poll(&mut watched, Some(&Timespec::default())).is_ok()
                && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
        }
    }

    fn attempt(
        &mut self,
        step: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>,
    ) -> Result<()> {
        if !self.is_closed {
            match step(&mut self.stdout) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => self.is_closed = true,
                result => result.context("cannot write to standard output")?,
            }
        }
        Ok(())
    }
}

/// `1 record`, `2 records`
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// At most `chars` characters, with `…` for the rest.
pub fn shorten(text: &str, chars: usize) -> String {
    let mut starts = text.char_indices().skip(chars - 1);
    match (starts.next(), starts.next()) {
        (Some((end, _)), Some(_)) => format!("{}…", &text[..end]),
        _ => text.into(),
    }
}

/// In whole seconds, such as `1m30s`.
pub fn length_of_time(millis: u64) -> String {
    format!("{:#}", SignedDuration::from_secs((millis / 1_000) as i64)).replace(' ', "")
}

/// In UTC, and in a form that `--from` and `--to` take.
pub fn time(millis: Option<u64>) -> String {
    or_dash(millis.map(|millis| {
        let time = i64::try_from(millis).ok().and_then(|it| Timestamp::from_millisecond(it).ok());
        time.map_or_else(|| millis.to_string(), |time| format!("{time:.3}"))
    }))
}
