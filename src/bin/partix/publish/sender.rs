//! Sending batches one at a time, so that records keep their order and a failure has a line.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde::de::IgnoredAny;
use ureq::http::Method;

use super::queue::{Queue, QueuedRecord};
use crate::api::{Api, Refusal, Route};
use crate::logging;
use crate::output::count;

/// The server has itself waited for room before it refuses.
const FULL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct BatchReply {
    #[serde(default)]
    repeats: Vec<IgnoredAny>,
}

pub struct Sender<'a> {
    api: &'a Api,
    route: Route,
    longest_wait: Duration,
    progress: &'a ProgressBar,
    /// Lowered each time that a batch is refused, and raised again slowly.
    most_records: usize,
    has_warned: bool,
    /// Without the repeats.
    pub published: u64,
    pub repeats: u64,
}

impl<'a> Sender<'a> {
    pub fn new(
        api: &'a Api,
        topic: &str,
        longest_wait: Duration,
        progress: &'a ProgressBar,
    ) -> Self {
        let route = Route::topic(topic).join("batch");
        Self {
            api,
            route,
            longest_wait,
            progress,
            most_records: usize::MAX,
            has_warned: false,
            published: 0,
            repeats: 0,
        }
    }

    pub fn send_all(&mut self, queue: &Queue) -> Result<()> {
        while let Some(records) = queue.take()? {
            self.send(&records)?;
        }
        Ok(())
    }

    /// A refused batch is halved, until it fits or the record at fault is alone.
    fn send(&mut self, mut records: &[QueuedRecord]) -> Result<()> {
        let mut last_progress = Instant::now();
        while !records.is_empty() {
            let (batch, rest) = records.split_at(self.most_records.min(records.len()));
            let error = match self.post(batch) {
                Ok(reply) => {
                    self.note_stored(batch.len(), reply.repeats.len());
                    (records, last_progress) = (rest, Instant::now());
                    continue;
                }
                Err(error) => error,
            };
            match error.downcast_ref::<Refusal>() {
                Some(Refusal { status: 400 | 413 | 422, .. }) if batch.len() > 1 => {
                    self.most_records = batch.len() / 2;
                }
                Some(refusal)
                    if refusal.no_effect && last_progress.elapsed() < self.longest_wait =>
                {
                    self.pause(refusal);
                }
                Some(refusal) if refusal.no_effect || refusal.status < 500 => {
                    return Err(anyhow!("line {} was refused: {}", batch[0].line, reason(refusal)));
                }
                _ => {
                    let (first, last) = (batch[0].line, batch[batch.len() - 1].line);
                    return Err(anyhow!(
                        "the batch of lines {first} to {last} may or may not be stored: {error}"
                    ));
                }
            }
        }
        Ok(())
    }

    fn note_stored(&mut self, records: usize, repeats: usize) {
        self.published += records.saturating_sub(repeats) as u64;
        self.repeats += repeats as u64;
        self.progress.set_message(count(self.published, "record"));
        self.most_records = self.most_records.saturating_add(self.most_records.div_ceil(8));
    }

    fn post(&self, batch: &[QueuedRecord]) -> Result<BatchReply> {
        let records = Vec::from_iter(batch.iter().map(|record| &record.json[..])).join(&b',');
        let body = [br#"{"records":["#, &records[..], b"]}"].concat();
        self.api.parse(self.api.send_bytes(Method::POST, &self.route, &body)?)
    }

    fn pause(&mut self, refusal: &Refusal) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.progress.suspend(|| logging::warn(format_args!("waiting, because {refusal}")));
        }
        std::thread::sleep(FULL_PAUSE);
    }
}

/// Without what the server says of the one request, which is not true of the input as a whole.
fn reason(refusal: &Refusal) -> &str {
    let reason = refusal.reason.trim_start_matches("record 1: ");
    reason.trim_end_matches("; nothing was published")
}
