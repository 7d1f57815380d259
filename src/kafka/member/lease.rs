//! A member's lease on one partition. In each input it keeps one fetch ahead of what its worker has taken.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::membership::{MemberContext, Standing};
use super::reached::Reached;
use super::state::Command;
use crate::kafka::admin::groups::Pace;
use crate::kafka::net::io_thread::IoTask;
use crate::kafka::read::log::PartitionLog;
use crate::kafka::read::repeats;
use crate::kafka::read::unpack::FetchedRuns;
use crate::lease::{
    AtomicCommit, AtomicCommitter, Fetched, Input, Lease, LeaseEntry, LeaseError, PerInput,
};
use crate::model::chunk::{ReadSize, Runs};
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::idempotency::Shown;
use crate::model::position::Bounds;
use crate::model::report::Restore;
use crate::model::time::to_millis;

/// What a fetch got, and how it left the reader.
type Delivered = (FetchedRuns, Reader);

pub(super) struct KafkaLease {
    context: MemberContext,
    entry: LeaseEntry<()>,
    inputs: Vec<InputLease>,
    committing: Option<BoxFuture<'static, Result<bool, Error>>>,
}

/// Its part in one input.
pub(super) struct InputLease {
    /// As it was when `held` was fetched.
    reader: Reader,
    held: FetchedRuns,
    pace: Arc<Mutex<Reached<Option<Pace>>>>,
    fetching: Option<IoTask<Delivered>>,
}

impl InputLease {
    pub fn new(log: PartitionLog, pace: Option<Pace>) -> Self {
        Self {
            reader: Reader { log, pace },
            held: FetchedRuns::default(),
            pace: Arc::new(Mutex::new(Reached::new(pace))),
            fetching: None,
        }
    }
}

#[derive(Clone)]
struct Reader {
    log: PartitionLog,
    pace: Option<Pace>,
}

impl Reader {
    /// What there is from `offset` on, for a handler of `group`.
    async fn read(mut self, group: &str, offset: u64, bytes: usize) -> Result<Delivered, Error> {
        let began = to_millis(SystemTime::now());
        let mut fetched = self.log.read(offset, bytes).await?;
        if fetched.next > offset {
            if let Some((pace, removed)) =
                self.pace.zip(fetched.first_removed(offset..fetched.next))
            {
                pace.check(&self.log, group, removed).await?;
            }
            let marks = repeats::judge(&self.log, offset, &fetched).await?;
            fetched.note_verdicts(&marks, self.log.topic());
            fetched.pass_over(&marks, Shown::EachRequestOnce);
        }
        if let Some(pace) = self.pace.as_mut().filter(|_| fetched.next >= fetched.stable_end) {
            pace.caught_up = began;
        }
        Ok((fetched, self))
    }
}

impl KafkaLease {
    pub fn new(context: MemberContext, entry: LeaseEntry<()>, inputs: Vec<InputLease>) -> Self {
        Self { context, entry, inputs, committing: None }
    }

    /// Gives what a commit of some places is to say of each input's reader.
    fn standings(&self) -> impl FnOnce(&[Place]) -> PerInput<Standing> + use<> {
        let of_input = |input: &InputLease| (input.reader.log.version(), input.pace.clone());
        let inputs = PerInput::from_iter(self.inputs.iter().map(of_input));
        move |places| {
            let both = inputs.into_iter().zip(places);
            both.map(|((log, pace), place)| Standing { log, pace: pace.lock().at(place.offset) })
                .collect()
        }
    }

    /// Ready once it has got past `offset`. `stable_end` is how far the log was last seen to go.
    fn fetch(
        &self,
        input: Input,
        offset: u64,
        stable_end: Option<u64>,
        size: ReadSize,
    ) -> IoTask<Delivered> {
        let (context, entry) = (self.context.clone(), self.entry.clone());
        let (mut reader, mut stable_end) = (self.inputs[input].reader.clone(), stable_end);
        let clients = self.context.cluster.clients();
        // The worker's size shrinks as its consumer holds more partitions, which limits their sum.
        let bytes = clients.settings.fetch_bytes.min(size.bytes);
        clients.io.run(async move {
            loop {
                if let Some(seen) = stable_end.filter(|&seen| seen <= offset) {
                    reader.log.changed_since(seen).await;
                }
                let read = || reader.clone().read(&context.group, offset, bytes);
                let (fetched, moved_on) = context.retry_while_leased(&entry, read).await?;
                if fetched.next > offset {
                    return Ok((fetched, moved_on));
                }
                (stable_end, reader) = (Some(fetched.stable_end), moved_on);
            }
        })
    }

    /// An error that is left after the retries is the consumer's end, unless the lease was over.
    fn lease_error(&self, error: Error) -> LeaseError {
        if self.entry.fence.is_raised() {
            return LeaseError::Fenced;
        }
        if let Error::Truncated { topic, partition, offset, end } = &error {
            let group = self.context.group.as_str();
            tracing::warn!(topic, group, partition, offset, end, "the log was cut short");
            self.context.member.do_send(Command::Reopen(*partition, self.entry.id));
            return LeaseError::Fenced;
        }
        self.context.member.do_send(Command::End(error.clone()));
        LeaseError::Broken(error)
    }
}

impl Lease for KafkaLease {
    fn poll_fetch(
        &mut self,
        cx: &mut Context,
        input: Input,
        offset: u64,
        mut size: ReadSize,
    ) -> Poll<Result<Fetched, LeaseError>> {
        if offset >= self.inputs[input].held.next {
            self.inputs[input].held = FetchedRuns::default();
            let mut fetching = self.inputs[input]
                .fetching
                .take()
                .unwrap_or_else(|| self.fetch(input, offset, None, size));
            let Poll::Ready(fetched) = fetching.poll_unpin(cx) else {
                self.inputs[input].fetching = Some(fetching);
                return Poll::Pending;
            };
            let (held, reader) = match fetched {
                Err(Error::OffsetOutOfRange { earliest, end, .. }) => {
                    return Poll::Ready(Ok(Fetched::OutOfRange(Bounds { earliest, end })));
                }
                fetched => fetched.map_err(|error| self.lease_error(error))?,
            };
            self.inputs[input].pace.lock().note(held.next, reader.pace);
            self.inputs[input].reader = reader;
            self.inputs[input].fetching =
                Some(self.fetch(input, held.next, Some(held.stable_end), size));
            self.inputs[input].held = held;
        }
        let held = &mut self.inputs[input].held;
        if !held.refusals.is_empty() {
            return Poll::Ready(Ok(Fetched::Refusals(std::mem::take(&mut held.refusals))));
        }
        let mut runs = Runs::new();
        let next = held.copy(offset, &mut size, |run| runs.push(run));
        let passed_over = std::mem::take(&mut held.passed_over);
        Poll::Ready(Ok(Fetched::Records { runs, next, end: held.stable_end, passed_over }))
    }

    fn poll_commit(&mut self, cx: &mut Context, places: &[Place]) -> Poll<Result<(), LeaseError>> {
        let committing = self.committing.take().unwrap_or_else(|| {
            let (context, entry) = (self.context.clone(), self.entry.clone());
            let (standings, places) = (self.standings()(places), PerInput::from(places));
            async move {
                let commit = || context.commit(&entry, &standings, places.clone());
                context.retry_while_leased(&entry, commit).await
            }
            .boxed()
        });
        let saved = ready!(self.committing.insert(committing).poll_unpin(cx));
        self.committing = None;
        let is_saved = saved.map_err(|error| self.lease_error(error))?;
        Poll::Ready(if is_saved { Ok(()) } else { Err(LeaseError::Fenced) })
    }

    fn atomic_committer(&mut self) -> Option<AtomicCommitter> {
        let (context, entry, standings) =
            (self.context.clone(), self.entry.clone(), self.standings());
        Some(Box::new(move |commit: AtomicCommit| {
            context.commit_with(&entry, &standings(&commit.places), commit).boxed()
        }))
    }

    fn begin_restore(&mut self) -> Option<watch::Sender<Restore>> {
        let (progress, watched) = watch::channel(Restore { read: 0, all: 0 });
        let tell = self.context.clone().tell_of_restore(self.entry.clone(), watched);
        self.context.cluster.clients().io.spawn(tell);
        Some(progress)
    }
}

impl Drop for KafkaLease {
    fn drop(&mut self) {
        self.context.member.do_send(Command::Release(self.entry.partition, self.entry.id));
    }
}
