//! Learning a topic's partition count, from a server that may not know the question.
//!
//! The question goes on partition 0's connection, straight after its `COMMITTED` is answered. So it
//! costs no dial, and a server that is down or full has failed before it is asked.
//!
//! Partitions may be added later, so a follower asks a server that has answered again and again.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::timeout;

use super::link::{Link, LinkFault};
use crate::line::codec::{LineReply, LineRequest};

pub(crate) const MOST_PARTITIONS: u32 = 10_000;

/// After this, reading begins. An answer that is only late still counts, since it comes before the
/// answer to the first fetch.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Question {
    Due,
    /// The server closed or kept silent. It may not know the verb, or it may have been failing.
    Unanswered {
        has_broken: bool,
    },
    /// The server does not know the verb, or is not to be asked.
    Settled,
    Answered,
}

/// How many partitions to read. Of the partitions' connections, only the first has a say in it.
#[derive(Debug)]
pub(super) struct Census {
    partitions: Cell<u32>,
    question: Cell<Question>,
}

impl Census {
    pub fn new(at_least: u32, asks: bool) -> Self {
        let question = if asks { Question::Due } else { Question::Settled };
        Self { partitions: Cell::new(at_least), question: Cell::new(question) }
    }

    pub fn partitions(&self) -> u32 {
        self.partitions.get()
    }

    /// After `Ok`, the link is fit for a fetch.
    pub async fn ask_if_due(&self, partition: u32, link: &mut Link) -> Result<(), LinkFault> {
        if partition != 0 || self.question.get() != Question::Due {
            return Ok(());
        }
        self.question.set(Question::Unanswered { has_broken: false });
        match timeout(PATIENCE, link.ask(LineRequest::Partitions, count_in)).await {
            Ok(Ok(count)) => return self.learn(count),
            Ok(Err(fault @ (LinkFault::Broken(_) | LinkFault::Unavailable(_)))) => {
                return Err(fault);
            }
            // Any other line shows a server that is up, and does not know the verb.
            Ok(Err(_)) => self.question.set(Question::Settled),
            Err(_) => link.stop_waiting(),
        }
        Ok(())
    }

    pub fn is_answered(&self) -> bool {
        self.question.get() == Question::Answered
    }

    /// For a link that is used for nothing else.
    pub async fn ask_again(&self, link: &mut Link) -> Result<(), LinkFault> {
        let count = link.ask(LineRequest::Partitions, count_in).await?;
        self.raise_to(count)
    }

    /// Whether the next line on the partition's connection may yet be the answer to the question.
    pub fn awaits_answer(&self, partition: u32) -> bool {
        partition == 0 && self.question.get() == Question::Unanswered { has_broken: false }
    }

    /// A server that serves a fetch has passed over the question for good.
    pub fn note_served(&self, partition: u32) {
        if partition == 0 && !self.is_answered() {
            self.question.set(Question::Settled);
        }
    }

    /// Sees what a fault says about an unanswered question, and returns the fault to act on.
    pub fn note_fault(&self, partition: u32, fault: LinkFault) -> LinkFault {
        let (0, Question::Unanswered { has_broken }) = (partition, self.question.get()) else {
            return fault;
        };
        match fault {
            LinkFault::StrayCount(count) => {
                let late = LinkFault::Broken("the partition count came late".into());
                return self.learn(count).err().unwrap_or(late);
            }
            // The question itself may cost one connection. A second break is an outage.
            LinkFault::Broken(_) if !has_broken => {
                self.question.set(Question::Unanswered { has_broken: true })
            }
            LinkFault::Broken(_) | LinkFault::Unavailable(_) => self.question.set(Question::Due),
            LinkFault::Garbled(_) | LinkFault::Revoked => {}
        }
        fault
    }

    fn learn(&self, count: u32) -> Result<(), LinkFault> {
        let raised = self.raise_to(count);
        self.question.set(if raised.is_ok() { Question::Answered } else { Question::Due });
        raised
    }

    fn raise_to(&self, count: u32) -> Result<(), LinkFault> {
        if !(1..=MOST_PARTITIONS).contains(&count) {
            return Err(LinkFault::Garbled(format!(
                "the server says that it has {count} partitions, \
                 but a reader takes 1 to {MOST_PARTITIONS}; give the number to read"
            )));
        }
        self.partitions.set(self.partitions().max(count));
        Ok(())
    }
}

fn count_in(reply: LineReply) -> Option<u32> {
    match reply {
        LineReply::Partitions(count) => Some(count),
        _ => None,
    }
}
