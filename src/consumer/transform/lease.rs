//! A transform's lease. Each commit takes along the outputs of the jobs that it passes.
//!
//! A commit that finds no room, or is refused, is tried in halves. One job's outputs that find no
//! room stall the lease. If they can never be stored, the worker goes back to that job and rejects it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::time::sleep;

use super::staging::{JobSpan, Slice};
use crate::backend::{CommitWithOutputs, OutputsUnderWay, Request};
use crate::consumer::shared::{BrokerLink, Finished, WorkerShared};
use crate::lease::{AtomicCommit, Fetched, Lease, LeaseError};
use crate::message::fault::Operation;
use crate::model::chunk::{ReadSize, Run, Runs};
use crate::model::error::{Error, RefusedFor, Trouble};
use crate::model::gap::Place;
use crate::model::time::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(10), cap: Duration::from_secs(1) };

pub(in crate::consumer) struct TransformLease<'a> {
    inner: &'a mut dyn Lease,
    worker: Rc<WorkerShared>,
    broker: Rc<BrokerLink>,
    /// What was fetched and is not committed, so that the worker can go back to it.
    inputs: VecDeque<Run>,
    /// Where `inner` goes on.
    fetched_to: u64,
    sending: Option<Sending>,
    /// The most outputs to try in one commit.
    most_outputs: usize,
    /// Whether the last commit was refused, so that the next must share no transaction.
    is_suspect: bool,
    failures: u32,
    pub finished: Finished,
}

struct Sending {
    slice: Slice,
    is_alone: bool,
    output_bytes: usize,
    result: LocalBoxFuture<'static, Result<bool, Error>>,
}

impl<'a> TransformLease<'a> {
    pub fn new(inner: &'a mut dyn Lease, worker: Rc<WorkerShared>, broker: Rc<BrokerLink>) -> Self {
        let (inputs, fetched_to, sending, is_suspect, failures, finished) = Default::default();
        let most_outputs = usize::MAX;
        Self {
            inner,
            worker,
            broker,
            inputs,
            fetched_to,
            sending,
            most_outputs,
            is_suspect,
            failures,
            finished,
        }
    }

    fn replay(&self, offset: u64, mut size: ReadSize) -> Fetched {
        let mut runs = Runs::new();
        for whole in self.inputs.iter().filter(|run| run.end() > offset) {
            if size.is_used_up() {
                let next = runs.last().map_or(offset, Run::end);
                return Fetched::Records { runs, next, end: self.fetched_to };
            }
            let mut run = whole.clone();
            run.advance(offset.saturating_sub(run.offset()) as usize);
            size.take_from(&mut run);
            runs.push(run);
        }
        let cut_at =
            runs.last().map(Run::end).filter(|&end| Some(end) < self.inputs.back().map(Run::end));
        Fetched::Records { runs, next: cut_at.unwrap_or(self.fetched_to), end: self.fetched_to }
    }

    fn send(&mut self, mut slice: Slice) -> Sending {
        let (outputs, is_alone) = (std::mem::take(&mut slice.outputs), self.is_suspect);
        let topics: Arc<[_]> = Arc::from_iter(outputs.iter().map(|(topic, _)| topic.clone()));
        self.broker.watchers.do_send(OutputsUnderWay(Arc::downgrade(&topics)));
        let output_bytes = outputs.iter().map(|(_, batch)| batch.chunk.stored_size()).sum();
        let commit = AtomicCommit {
            place: self.worker.gaps.borrow().place_at(slice.offset),
            outputs,
            may_wait: slice.only_job.is_some(),
            is_alone,
        };
        let (own, worker, broker) =
            (self.inner.atomic_committer(), self.worker.clone(), self.broker.clone());
        let pause = (self.failures > 0).then(|| RETRY.delay(self.failures, fastrand::f64()));
        let result = async move {
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            let publishes = topics.iter().map(|topic| (topic, Operation::Publish));
            let mut operations =
                publishes.chain([(&worker.consumer.settings.topic, Operation::Commit)]);
            let fault =
                operations.find_map(|(topic, it)| Some((broker.faults.take(topic, it)?, topic)));
            if let Some((fault, topic)) = fault {
                fault.before(topic).await?;
            }
            let is_saved = match own {
                Some(commit_as_lease) => commit_as_lease(commit).await?,
                None => commit_through_broker(commit, &worker, &broker).await?,
            };
            fault.map_or(Ok(()), |(fault, topic)| fault.after(topic)).map(|()| is_saved)
        };
        Sending { slice, is_alone, output_bytes, result: result.boxed_local() }
    }

    /// Records are counted only now, since those beyond a refusal are done again.
    fn note_committed(&mut self, offset: u64, dead_letters: u64) {
        let mut records = 0;
        while let Some(run) = self.inputs.front_mut().filter(|run| run.offset() < offset) {
            let passed = run.len().min((offset - run.offset()) as usize);
            run.advance(passed);
            records += passed as u64;
            self.inputs.pop_front_if(|run| run.is_empty());
        }
        let more = Finished { handled: records.saturating_sub(dead_letters), dead_letters };
        self.worker.consumer.count(more, &mut self.finished);
    }

    /// An input stays in memory until its outputs are stored. So if the total cannot hold both, the
    /// outputs would wait for ever, and this is the error to go by.
    fn never_fits(&self, sent: &Sending, error: &Error) -> Option<Error> {
        let Error::Full { topic, largest_topic: Some(_), .. } = error else { return None };
        let (job, _) = sent.slice.only_job?;
        let Fetched::Records { runs, .. } = self.replay(job.offset, ReadSize::records(job.records))
        else {
            return None;
        };
        let bytes = sent.output_bytes + runs.iter().map(Run::stored_size).sum::<usize>();
        let total = self.broker.limits.memory?;
        (bytes > total).then(|| Error::beyond_total(topic, bytes, total))
    }

    /// `Ok` if the commit is to be tried again.
    fn on_failure(&mut self, sent: &Sending, error: Error) -> Result<(), LeaseError> {
        let error = self.never_fits(sent, &error).unwrap_or(error);
        let is_final = !error.is_transient();
        self.is_suspect = is_final;
        match (&error, sent.slice.only_job) {
            (Error::Refused { cause: RefusedFor::Right, .. }, _) => {
                return Err(LeaseError::Fatal(error));
            }
            // Sending it again could store the outputs twice.
            (Error::OutcomeUnknown { .. }, _) => return Err(LeaseError::Broken(error)),
            (_, None) if is_final || matches!(error, Error::Full { .. } | Error::Busy { .. }) => {
                self.most_outputs = (sent.slice.count.min(self.most_outputs) / 2).max(1);
            }
            (_, Some((_, false))) if error.trouble() == Trouble::SetUp => self.stall(&error),
            (_, Some((job, is_letter))) if is_final && sent.is_alone => {
                return Err(self.blame(job, is_letter, error));
            }
            _ if is_final => {}
            _ => self.stall(&error),
        }
        Ok(())
    }

    fn stall(&mut self, error: &Error) {
        let WorkerShared { consumer, partition, staging, .. } = &*self.worker;
        let (topic, group) = (consumer.settings.topic.as_str(), consumer.settings.group.as_str());
        tracing::warn!(topic, group, partition, %error, "a transform's outputs wait");
        let committed = self.worker.progress.get().committed;
        self.worker.note_failure(committed, committed, &error.to_string());
        staging.is_stalled.set(true);
        self.failures = self.failures.saturating_add(1);
    }

    fn blame(&mut self, job: JobSpan, is_letter: bool, error: Error) -> LeaseError {
        let staging = &self.worker.staging;
        match error {
            _ if !is_letter => staging.refuse(job, error),
            // Storing the letter makes its topic again.
            Error::UnknownTopic { .. } => {}
            _ if error.is_too_large() && staging.cut_letter(job.offset) => {}
            _ => return LeaseError::Fatal(error),
        }
        self.is_suspect = false;
        LeaseError::GoBack(job.offset)
    }
}

/// For a lease that its fence alone guards.
async fn commit_through_broker(
    commit: AtomicCommit,
    worker: &WorkerShared,
    broker: &BrokerLink,
) -> Result<bool, Error> {
    let (topic, group) = match worker.is_redrive {
        true => broker.dead_letters.cursor_names(),
        false => (&worker.consumer.settings.topic, &worker.consumer.settings.group),
    };
    let (topic, group, partition, fence) =
        (topic.clone(), group.clone(), worker.partition, worker.fence.clone());
    let request = Box::new(CommitWithOutputs { topic, group, partition, fence, commit });
    broker.client.ask(|reply| Request::CommitWithOutputs(request, reply)).await
}

impl Lease for TransformLease<'_> {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        offset: u64,
        size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        if offset < self.fetched_to && !self.inputs.is_empty() {
            return Poll::Ready(Ok(self.replay(offset, size)));
        }
        // The worker's window has only what is unfinished, and this one goes back to the commit.
        let held: usize = self.inputs.iter().map(Run::stored_size).sum();
        if held >= 2 * self.worker.consumer.window_bytes.get() && self.sending.is_some() {
            return Poll::Pending;
        }
        self.fetched_to = offset;
        let fetched = ready!(self.inner.poll_fetch(cx, offset, size));
        if let Ok(Fetched::Records { runs, next, .. }) = &fetched {
            self.inputs.extend(runs.iter().filter(|run| !run.is_empty()).cloned());
            self.fetched_to = *next;
        }
        Poll::Ready(fetched)
    }

    fn poll_commit(&mut self, cx: &mut Context, place: Place) -> Poll<Result<(), LeaseError>> {
        let target = place.offset;
        loop {
            let mut sending = match self.sending.take() {
                Some(sending) => sending,
                None => match self.worker.staging.slice(target, self.most_outputs) {
                    Ok(slice) if slice.count > 0 => self.send(slice),
                    Ok(_) => {
                        ready!(self.inner.poll_commit(cx, place))?;
                        self.note_committed(target, 0);
                        return Poll::Ready(Ok(()));
                    }
                    Err(error) => return Poll::Ready(Err(LeaseError::Fatal(error))),
                },
            };
            let Poll::Ready(result) = sending.result.poll_unpin(cx) else {
                self.sending = Some(sending);
                return Poll::Pending;
            };
            match result {
                Ok(true) => {
                    let letters = self.worker.staging.remove_committed(sending.slice.count);
                    self.worker.staging.is_stalled.set(false);
                    self.note_committed(sending.slice.offset, letters);
                    (self.most_outputs, self.failures) = (self.most_outputs.saturating_mul(2), 0);
                    self.is_suspect = false;
                    if sending.slice.offset == target {
                        return Poll::Ready(Ok(()));
                    }
                    self.worker.staging.committed_part.set(Some(sending.slice.offset));
                }
                Ok(false) => return Poll::Ready(Err(LeaseError::Fenced)),
                Err(error) => self.on_failure(&sending, error)?,
            }
        }
    }
}
