//! Going through a stretch of dead letters, and handing each to the consumer that has its partition.
//!
//! Only the process that owns the letter at the cursor moves the cursor. So passes in several
//! processes need no lock between them: each does its own letters, and waits at the others'.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use actix::Addr;
use futures::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::backend::TopicRequest;
use crate::broker::BrokerState;
use crate::broker::registry::Registration;
use crate::consumer::{Consumer, ListLeases, Round, RoundReport};
use crate::dead_letter::{DeadLetterWriter, Letter, LetterQueue, Stretch};
use crate::lease::{Input, LeaseId};
use crate::message::dead_letter::{LetterChoice, RedriveReport, RedriveStop};
use crate::model::error::Error;
use crate::model::position::MessageId;
use crate::model::time::Backoff;

const LOOK_AGAIN: Backoff =
    Backoff { first: Duration::from_millis(2), cap: Duration::from_millis(250) };

/// How long the cursor may stand at a letter whose partition is not in this process. It outlasts a
/// handover, and a letter's attempts by default.
const PATIENCE: Duration = Duration::from_mins(5);

/// A consumer that is still joining its group does not answer.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// The letters that others have done are counted once there are this many.
const MOST_UNCOUNTED: usize = 100_000;

pub(super) struct Pass {
    state: Rc<BrokerState>,
    pub writer: DeadLetterWriter,
    /// The last that the group had here. They can still say why they ended.
    members: Vec<Registration>,
    stop: watch::Sender<bool>,
    /// The topic's partition count.
    partitions: u32,
    report: RedriveReport,
    /// Whether a consumer that is closing has left a letter undone.
    is_parked: bool,
    done_elsewhere: Vec<MessageId>,
    /// Where the letters' topic ended before any of those could fail again.
    ends: Vec<u64>,
}

/// The leases of the group in this process, at one moment.
struct Owners {
    leases: BTreeMap<u32, (Addr<Consumer>, Input, LeaseId)>,
    round_size: usize,
    is_concurrent: bool,
}

impl Pass {
    /// `members` is not empty. It takes the letters of the oldest that runs.
    pub async fn begin(
        state: Rc<BrokerState>,
        members: Vec<Registration>,
        stop: watch::Sender<bool>,
    ) -> Result<Self, Error> {
        let mut writer = members[0].letters.clone();
        for member in &members {
            if let Ok(Ok(Ok(_))) = timeout(ANSWER_TIME, member.consumer.send(ListLeases)).await {
                writer = member.letters.clone();
                break;
            }
        }
        let (client, target) = (writer.letters.client(), writer.letters.target());
        let topic = client.ask_topic(&target.origin, TopicRequest::Describe).await?;
        Ok(Self {
            partitions: topic.partitions.len() as u32,
            ends: writer.ends().await?,
            report: RedriveReport::default(),
            is_parked: false,
            done_elsewhere: Vec::new(),
            state,
            writer,
            members,
            stop,
        })
    }

    pub fn is_stopped(&self) -> bool {
        *self.stop.borrow()
    }

    pub async fn finish_moves(&self, choice: &LetterChoice) -> Result<(), Error> {
        self.writer.letters.finish_moves(choice, &self.state.searched_letters).await
    }

    /// For a pass that has not failed. Only a closing consumer or a purge stops such a one.
    pub async fn into_report(mut self, is_finished: bool) -> Result<RedriveReport, Error> {
        self.count_done_elsewhere().await?;
        let cause = if self.is_parked { RedriveStop::Shutdown } else { RedriveStop::Purge };
        Ok(RedriveReport { stopped_by: (!is_finished).then_some(cause), ..self.report })
    }

    /// It is `false` if it was stopped before the end.
    pub async fn work_through(&mut self, stretch: Stretch) -> Result<bool, Error> {
        let mut queue = LetterQueue::new(self.writer.clone(), stretch).await?;
        let (mut moved_at, mut looks) = (Instant::now(), 0u32);
        while !self.is_stopped() {
            let cursor = queue.cursor().offset;
            // In this order, so that no earlier owner can have moved the cursor since it was read.
            let owners = self.owners().await?;
            queue.refresh().await?;
            let has_read_on = !queue.done_elsewhere.is_empty();
            self.done_elsewhere.append(&mut queue.done_elsewhere);
            if queue.is_finished() {
                break;
            }
            if self.done_elsewhere.len() >= MOST_UNCOUNTED {
                self.count_done_elsewhere().await?;
            }
            let is_ours =
                queue.first().is_some_and(|it| owners.leases.contains_key(&self.home_of(it)));
            while !self.is_stopped() && self.run_round(&mut queue, &owners).await? {}
            if is_ours || has_read_on || queue.cursor().offset != cursor {
                (moved_at, looks) = (Instant::now(), 0);
            } else if moved_at.elapsed() >= PATIENCE {
                return Err(self.stuck_at(queue.first()));
            }
            looks = looks.saturating_add(1);
            if !queue.is_finished() {
                sleep(LOOK_AGAIN.delay(looks / 4, 0.0)).await;
            }
        }
        Ok(queue.is_finished())
    }

    /// Hands out the next letters, and waits for them. It is `false` if the owners or the cursor must be
    /// looked at again.
    async fn run_round(&mut self, queue: &mut LetterQueue, owners: &Owners) -> Result<bool, Error> {
        let Some(first) = queue.first().map(|origin| self.home_of(origin)) else {
            return Ok(false);
        };
        let may_follow = |origin| {
            let home = self.home_of(origin);
            owners.leases.contains_key(&home) && (owners.is_concurrent || home == first)
        };
        let letters = queue.next(owners.round_size, may_follow).await?;
        let (mut left, mut failure) = (letters.len() as u64, None);
        let mut reports = self.hand_out(letters, queue, owners);
        let mut has_done_any = false;
        while let Some(report) = reports.recv().await {
            let outcome = match report {
                RoundReport::Done { partition, end, counts, has_moved_cursor } => {
                    self.report.handled += counts.handled;
                    self.report.failed_again += counts.dead_letters;
                    left -= counts.handled + counts.dead_letters;
                    has_done_any = true;
                    queue.note_done(end, |it| self.home_of(it) == partition, has_moved_cursor).await
                }
                RoundReport::Failed(Error::Moved { .. }) => Ok(()),
                RoundReport::Failed(error) => Err(error),
                RoundReport::Parked => {
                    self.is_parked = true;
                    Ok(_ = self.stop.send_replace(true))
                }
            };
            if let Err(error) = outcome {
                self.stop.send_replace(true);
                failure.get_or_insert(error);
            }
        }
        failure.map_or(Ok(has_done_any && left == 0), Err)
    }

    /// The reports end once no worker has any of the letters.
    fn hand_out(
        &self,
        letters: Vec<Letter>,
        queue: &LetterQueue,
        owners: &Owners,
    ) -> mpsc::UnboundedReceiver<RoundReport> {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for letter in letters {
            by_partition.entry(self.home_of(letter.origin)).or_default().push(letter);
        }
        let (reports, received) = mpsc::unbounded_channel();
        for (partition, letters) in by_partition {
            let (consumer, input, lease) = &owners.leases[&partition];
            consumer.do_send(Round {
                input: *input,
                partition,
                lease: *lease,
                letters,
                cursor: queue.cursor(),
                reports: reports.clone(),
                is_cancelled: self.stop.subscribe(),
            });
        }
        received
    }

    /// A letter that someone has made by hand may name a partition that the topic lacks.
    fn home_of(&self, origin: MessageId) -> u32 {
        origin.partition() % self.partitions
    }

    /// It fails once no consumer of the group runs here.
    async fn owners(&mut self) -> Result<Owners, Error> {
        let target = self.writer.letters.target();
        if self.writer.origin_deleted.is_raised() {
            return Err(Error::unknown_topic(&target.origin));
        }
        let members =
            self.state.registry.borrow().consumers_of(&target.origin, Some(&target.group));
        if !members.is_empty() {
            self.members = members;
        }
        let ask = |it: &Registration| timeout(ANSWER_TIME, it.consumer.send(ListLeases));
        let answers = join_all(self.members.iter().map(ask)).await;
        let mut owners = Owners { leases: BTreeMap::new(), round_size: 1, is_concurrent: true };
        let mut ends = Vec::new();
        for (member, answer) in self.members.iter().zip(answers) {
            match answer.map(|answer| answer?) {
                Ok(Ok(held)) => {
                    let owned = |&(partition, lease)| {
                        (partition, (member.consumer.clone(), member.input, lease))
                    };
                    owners.leases.extend(held.leases.iter().map(owned));
                    owners.round_size = owners.round_size.max(held.round_size);
                    owners.is_concurrent &= held.is_concurrent;
                }
                Ok(Err(end)) => ends.push(end),
                Err(_) => {}
            }
        }
        if ends.len() < self.members.len() {
            return Ok(owners);
        }
        // Records that a stop has left undone are no news about the letters.
        let is_failure = |end: &Error| !matches!(end, Error::Closed | Error::Unfinished { .. });
        Err(ends.into_iter().find(is_failure).unwrap_or(Error::Closed))
    }

    async fn count_done_elsewhere(&mut self) -> Result<(), Error> {
        let origins = std::mem::take(&mut self.done_elsewhere);
        if !origins.is_empty() {
            let failed_again = self.writer.count_new_letters(&mut self.ends, &origins).await?;
            self.report.handled += origins.len() as u64 - failed_again;
            self.report.failed_again += failed_again;
        }
        Ok(())
    }

    fn stuck_at(&self, letter: Option<MessageId>) -> Error {
        let target = self.writer.letters.target();
        let cause = match letter {
            Some(origin) => format!(
                "no consumer here has the partition of {origin} in topic {:?}, and no other has finished \
                 its letter",
                target.origin
            ),
            None => format!("an open transaction hides letters in topic {:?}", target.topic),
        };
        let reason = format!("the redrive has got no further for {PATIENCE:?}: {cause}");
        Error::Unavailable { reason }
    }
}
