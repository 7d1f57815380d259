//! Sending the commits that a worker's journal cuts. One is under way at a time, so a busy worker's
//! commits merge.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::time::{Sleep, sleep};

use super::Worker;
use crate::backend::{CommitWithOutputs, OutputsUnderWay, Request};
use crate::consumer::journal::{Lane, Reaction};
use crate::consumer::schedule::Schedule;
use crate::consumer::shared::{BrokerLink, WorkerShared};
use crate::lease::{AtomicCommit, AtomicCommitter, LeaseError};
use crate::message::fault::{Fault, Operation};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::time::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(10), cap: Duration::from_secs(1) };

pub(super) enum Committing {
    Idle,
    /// The last commit has stalled.
    Pausing(Pin<Box<Sleep>>),
    /// The lease has it, and tries again by itself.
    Place,
    /// The answer is `false` if the lease is over.
    Atomic(LocalBoxFuture<'static, Result<bool, Error>>),
}

impl<S: Schedule, C, F> Worker<'_, S, C, F> {
    pub(super) fn commit(&mut self, cx: &mut Context) -> bool {
        if matches!(self.committing, Committing::Idle) && self.has_unsaved() {
            self.begin_commit();
        }
        match &mut self.committing {
            Committing::Idle => return false,
            Committing::Pausing(pause) => match pause.poll_unpin(cx) {
                Poll::Pending => return false,
                Poll::Ready(()) => self.committing = Committing::Idle,
            },
            Committing::Place => {
                let saved = self.lease.poll_commit(cx, &self.shared.journal.borrow().cut.places);
                match saved {
                    Poll::Pending => return false,
                    Poll::Ready(Ok(())) => self.note_stored(),
                    Poll::Ready(Err(reason)) => self.lease_ended(reason),
                }
            }
            Committing::Atomic(stored) => match stored.poll_unpin(cx) {
                Poll::Pending => return false,
                Poll::Ready(Ok(true)) => self.note_stored(),
                Poll::Ready(Ok(false)) => self.lease_ended(LeaseError::Fenced),
                Poll::Ready(Err(error)) => self.note_failed(error),
            },
        }
        true
    }

    /// Whether there is finished work that a commit could save.
    pub(super) fn has_unsaved(&self) -> bool {
        !self.is_lease_over
            && !self.must_go_back
            && self.shared.journal.borrow().has_unsaved(self.finished)
    }

    fn begin_commit(&mut self) {
        let journal = &mut *self.shared.journal.borrow_mut();
        let outputs = journal.cut_next(self.finished);
        let cut = &journal.cut;
        // A redrive moves the cursor itself for letters that may be handled twice.
        let letters = cut.letters.clone().filter(|_| journal.takes_outputs());
        let cursor = letters.zip(self.redrive.as_ref()).map(|(passed, it)| it.move_over(passed));
        self.committing = match &self.shared.broker {
            Some(broker) if !outputs.is_empty() || cursor.is_some() => {
                let commit = AtomicCommit {
                    places: cut.places.clone(),
                    cursor,
                    may_wait: cut.only_step.is_some() || outputs.is_empty(),
                    outputs,
                    is_alone: cut.is_alone,
                };
                let committer = self.lease.atomic_committer();
                let stored = store(self.shared.clone(), broker.clone(), committer, commit);
                Committing::Atomic(stored.boxed_local())
            }
            _ => Committing::Place,
        };
    }

    fn note_stored(&mut self) {
        self.committing = Committing::Idle;
        let counts = self.shared.change_journal(|journal| journal.note_stored());
        let journal = self.shared.journal.borrow();
        self.held_syncs.note_stored(&journal);
        if journal.counts_when_stored() {
            self.shared.consumer.counts.iter().zip(&counts).for_each(|(sum, &more)| sum.add(more));
        }
        if let Some((passed, redrive)) = journal.cut.letters.as_ref().zip(self.redrive.as_mut()) {
            redrive.report_done(passed.end, &counts, journal.takes_outputs());
        }
        self.stalled_commits = 0;
        self.busy_since = None;
    }

    fn note_failed(&mut self, error: Error) {
        self.committing = Committing::Idle;
        let total = self.shared.broker.as_ref().and_then(|broker| broker.limits.memory);
        match self.shared.change_journal(|journal| journal.note_failed(error, total)) {
            Reaction::TryAgain => {}
            Reaction::Stall(error) => self.stall(&error),
            Reaction::GoBack => self.must_go_back = true,
            Reaction::Unknown(error) => self.lease_ended(LeaseError::Broken(error)),
            Reaction::GiveUp(error) => self.give_up(error),
        }
    }

    fn stall(&mut self, error: &Error) {
        let WorkerShared { consumer, partition, journal, .. } = &**self.shared;
        let (topic, group) = (consumer.settings.topic().as_str(), consumer.settings.group.as_str());
        tracing::warn!(topic, group, partition, %error, "a transform's outputs wait");
        let first = journal.borrow().stored();
        let committed = journal.borrow().committed(journal.borrow().input_of(first));
        self.note_failure(first, committed, &error.to_string());
        self.stalled_commits = self.stalled_commits.saturating_add(1);
        let pause = RETRY.delay(self.stalled_commits, fastrand::f64());
        self.committing = Committing::Pausing(Box::pin(sleep(pause)));
    }

    /// What rules out a letter's commit ends only the redrive.
    fn give_up(&mut self, error: Error) {
        let lane = self.lane();
        match &mut self.redrive {
            Some(redrive) if lane == Lane::Letters => {
                redrive.fail(error);
                self.must_go_back = true;
            }
            _ => self.lease_ended(LeaseError::Fatal(error)),
        }
    }
}

async fn store(
    worker: Rc<WorkerShared>,
    broker: Rc<BrokerLink>,
    committer: Option<AtomicCommitter>,
    commit: AtomicCommit,
) -> Result<bool, Error> {
    let settings = &worker.consumer.settings;
    let topics: Arc<[_]> = commit.outputs.iter().map(|(topic, _)| topic.clone()).collect();
    broker.watchers.do_send(OutputsUnderWay(Arc::downgrade(&topics)));
    let fault = take_fault(&broker, &topics, &settings.inputs);
    if let Some((fault, topic)) = &fault {
        fault.before(topic).await?;
    }
    let is_saved = match committer {
        Some(commit_as_lease) => commit_as_lease(commit).await?,
        None => {
            let request = Box::new(CommitWithOutputs {
                inputs: settings.inputs.clone(),
                group: settings.group.clone(),
                partition: worker.partition,
                fence: worker.fence.clone(),
                commit,
            });
            broker.client.ask(|reply| Request::CommitWithOutputs(request, reply)).await?
        }
    };
    if let Some((fault, topic)) = fault {
        fault.after(topic)?;
    }
    Ok(is_saved)
}

/// A fault that a test has injected for a publish to one of the `outputs`, or for a commit in one of the `inputs`.
fn take_fault<'a>(
    broker: &BrokerLink,
    outputs: &'a [Name],
    inputs: &'a [Name],
) -> Option<(Fault, &'a Name)> {
    let first_among = |topics: &'a [Name], operation| {
        topics.iter().find_map(|topic| Some((broker.faults.take(topic, operation)?, topic)))
    };
    first_among(outputs, Operation::Publish).or_else(|| first_among(inputs, Operation::Commit))
}
