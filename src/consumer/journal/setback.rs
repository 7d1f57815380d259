//! What follows a commit that was not stored.
//!
//! Nothing checks an output against its topic beforehand. A commit that finds no room, or is refused,
//! is tried in halves. One step that finds no room stalls its lease. One that is refused although it
//! went alone can never be stored, so its job is done again and rejected.

use super::{Cause, Cut, Journal};
use crate::consumer::schedule::{JobId, JobKind};
use crate::dead_letter::format::Extent;
use crate::model::error::{Error, RefusedFor, Trouble};

#[derive(Debug, PartialEq, Eq)]
pub(in crate::consumer) enum Reaction {
    /// Cut the next commit, which differs from this one.
    TryAgain,
    /// The same, after a pause and with the reason shown.
    Stall(Error),
    /// [Roll back](Journal::roll_back).
    GoBack,
    /// It may have been stored, so only a new lease can know where to go on.
    Unknown(Error),
    /// No other commit would do better.
    GiveUp(Error),
}

/// What earlier setbacks have taught.
pub(super) struct Caution {
    /// The most steps to try in one commit.
    pub most_sent: usize,
    /// Going back costs all that was staged, so after that this begins at one, and doubles with each commit.
    pub most_staged: usize,
    /// Whether the last commit was refused, so that the next must share no transaction.
    pub is_suspect: bool,
    /// A call whose outputs were refused.
    pub refused: Option<(Cause, Error)>,
    /// A dead letter that was too large, and how much of it to try next.
    pub cut_letter: Option<(JobId, Extent)>,
}

impl Caution {
    pub const NONE: Self = Self {
        most_sent: usize::MAX,
        most_staged: usize::MAX,
        is_suspect: false,
        refused: None,
        cut_letter: None,
    };

    pub fn ease(&mut self) {
        self.most_sent = self.most_sent.saturating_mul(2);
        self.most_staged = self.most_staged.saturating_mul(2);
        self.is_suspect = false;
    }
}

impl Journal {
    /// The [cut](Self::cut) was not stored. `total` is the most that the broker can hold, if that is fixed.
    pub fn note_failed(&mut self, error: Error, total: Option<usize>) -> Reaction {
        let cut = &self.cut;
        let error = self.never_fits(cut, &error, total).unwrap_or(error);
        let is_final = !error.is_transient();
        match error {
            Error::OutcomeUnknown { .. } => return Reaction::Unknown(error),
            Error::Refused { cause: RefusedFor::Right, .. } | Error::Moved { .. } => {
                return Reaction::GiveUp(error);
            }
            _ if is_final && cut.steps == 0 => return Reaction::GiveUp(error),
            _ => self.caution.is_suspect = is_final,
        }
        let Some(cause) = cut.only_step else {
            let is_too_much = matches!(error, Error::Full { .. } | Error::Busy { .. });
            if cut.steps == 0 || !(is_final || is_too_much) {
                return Reaction::Stall(error);
            }
            self.caution.most_sent = cut.steps / 2;
            return Reaction::TryAgain;
        };
        if !is_final || (cause.kind == JobKind::Call && error.trouble() == Trouble::SetUp) {
            Reaction::Stall(error)
        } else if cut.is_alone {
            self.blame(cause, error)
        } else {
            Reaction::TryAgain
        }
    }

    /// How much of the record its dead letter is to hold.
    pub fn letter_extent(&self, record: JobId) -> Extent {
        self.caution.cut_letter.filter(|it| it.0 == record).map_or(Extent::Whole, |it| it.1)
    }

    fn blame(&mut self, cause: Cause, error: Error) -> Reaction {
        self.caution.is_suspect = false;
        let smaller = self.letter_extent(cause.first).smaller().filter(|_| error.is_too_large());
        match (cause.kind, smaller) {
            (JobKind::Call, _) => self.caution.refused = Some((cause, error)),
            (_, Some(extent)) => self.caution.cut_letter = Some((cause.first, extent)),
            // Storing the letter makes its topic again.
            _ if matches!(error, Error::UnknownTopic { .. }) => {}
            _ => return Reaction::GiveUp(error),
        }
        Reaction::GoBack
    }

    /// An input stays in memory until its outputs are stored. So if the total cannot hold both, the
    /// outputs would wait for ever, and this is the error to go by.
    fn never_fits(&self, cut: &Cut, error: &Error, total: Option<usize>) -> Option<Error> {
        let Error::Full { topic, largest_topic: Some(_), .. } = error else { return None };
        let (cause, total, trail) = (cut.only_step?, total?, self.trail());
        let inputs = trail
            .runs()
            .flat_map(|(_, run)| run.parts())
            .skip((cause.first - trail.stored()) as usize);
        let input_bytes: usize = inputs.take(cause.records).map(|it| it.stored_size()).sum();
        let bytes = cut.output_bytes + input_bytes;
        (bytes > total).then(|| Error::beyond_total(topic, bytes, total))
    }
}
