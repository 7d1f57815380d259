//! A consumer's settings.

use std::collections::BTreeSet;
use std::time::Duration;

use super::journal::StateTopics;
use super::pacing::Rate;
use super::retry::Retry;
use crate::lease::{FIRST_INPUT, PerInput};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::within;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const COMMIT_TIME: Duration = Duration::from_secs(5);
const MOST_INPUTS: usize = 16;

/// What a consumer does when its offset is no longer in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// Go on from the oldest record still held, and report the gap.
    #[default]
    Earliest,
    /// Skip to the end, and report the gap.
    Latest,
    /// Stop with [`Error::OffsetOutOfRange`].
    Fail,
}

#[derive(Debug, Clone)]
pub(crate) struct ConsumerSettings {
    pub inputs: PerInput<Name>,
    pub group: Name,
    pub name: String,
    pub concurrency: usize,
    pub batch_size: usize,
    pub takes_batches: bool,
    pub is_transform: bool,
    pub state: Option<StateTopics>,
    pub retry: Retry,
    pub timeout: Duration,
    pub chosen_handover: Option<Duration>,
    pub out_of_range: OutOfRange,
    pub delay: Duration,
    pub rate: Option<Rate>,
    pub linger: Option<Duration>,
}

impl ConsumerSettings {
    pub fn new(topic: Name, group: Name) -> Self {
        Self {
            inputs: [topic].into(),
            group,
            name: format!("consumer-{:08x}", fastrand::u32(..)),
            concurrency: 1,
            batch_size: 1,
            takes_batches: false,
            is_transform: false,
            state: None,
            retry: Retry::default(),
            timeout: DEFAULT_TIMEOUT,
            chosen_handover: None,
            out_of_range: OutOfRange::default(),
            delay: Duration::ZERO,
            rate: None,
            linger: None,
        }
    }

    /// Its first input.
    pub fn topic(&self) -> &Name {
        &self.inputs[FIRST_INPUT]
    }

    /// By default, long enough for a call that has just begun to time out, and for its commit.
    pub fn handover(&self) -> Duration {
        self.chosen_handover
            .unwrap_or(self.timeout.max(DEFAULT_TIMEOUT).saturating_add(COMMIT_TIME))
    }

    pub fn check(&self) -> Result<(), Error> {
        within("the number of a consumer's inputs", self.inputs.len(), 1..=MOST_INPUTS)?;
        let mut seen = BTreeSet::new();
        if let Some(topic) = self.inputs.iter().find(|&topic| !seen.insert(topic)) {
            return Err(Error::invalid("input", format!("topic {topic:?} is given twice")));
        }
        within("the concurrency", self.concurrency, 1..=100_000)?;
        within("the batch size", self.batch_size, 1..=100_000)?;
        if self.concurrency > 1 && self.batch_size > 1 {
            let reason = "the batches of a partition run one at a time, so it must be 1";
            return Err(Error::invalid("concurrency", reason));
        }
        if self.timeout.is_zero() {
            return Err(Error::invalid("handler timeout", "it must be longer than zero"));
        }
        if let Some(Rate { calls, span }) =
            self.rate.filter(|it| it.calls == 0 || it.span.is_zero())
        {
            let reason = format!("{calls} calls in {span:?}; both must be above zero");
            return Err(Error::invalid("rate limit", reason));
        }
        if self.linger.is_some() && !self.takes_batches {
            let reason = "only batches linger; use start_batched or start_batched_transform";
            return Err(Error::invalid("linger", reason));
        }
        self.retry.check()
    }
}
