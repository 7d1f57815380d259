//! Reading a partition's state and timers back, before its lease's first call.
//!
//! It reads committed records up to the log's very end, and not to its stable end. A transaction that is
//! still open there may have a committed one behind it, so the restore waits for its outcome.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::set_up::stamp_of;
use crate::backend::{BackendClient, TopicRequest};
use crate::consumer::journal::{Bytes, Key, StateTopics, Store};
use crate::consumer::shared::{BrokerLink, Progress, WorkerShared};
use crate::lease::Lease;
use crate::model::chunk::{ReadSize, RecordParts};
use crate::model::error::Error;
use crate::model::idempotency::Shown;
use crate::model::report::{Restore, StateInfo, TopicInfo, Wait};
use crate::model::state::{StateStamp, read_timer};
use crate::model::time::Backoff;
use crate::reader::{PartitionReader, PinnedTopic};

const PAGE: ReadSize = ReadSize { records: 10_000, bytes: 1 << 20 };

/// Longer than a transaction stays open by default, if its writer has died.
const PATIENCE: Duration = Duration::from_secs(30);

const RETRY: Backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(5) };

/// An outage is shown as a stall, and waited out.
pub(in crate::consumer) async fn restore(
    worker: &WorkerShared,
    topics: &StateTopics,
    lease: &mut dyn Lease,
) -> Result<(), Error> {
    let Some(broker) = &worker.broker else { return Err(Error::Closed) };
    let for_others = lease.begin_restore();
    let mut failures = 0u32;
    loop {
        let mut restoring = Restoring {
            worker,
            for_others: for_others.as_ref(),
            store: Store::new(broker.state_room.share()),
            progress: Restore { read: 0, all: 0 },
            is_stalled: failures > 0,
        };
        restoring.report();
        match restoring.read_all(broker, topics).await {
            Ok(stamp) => {
                let (store, partition) = (restoring.store, worker.partition);
                worker.change_journal(|it| it.keep_state(store, topics.clone(), partition, stamp));
                return Ok(());
            }
            Err(error) if error.is_transient() => {
                let (topic, partition) = (topics.state.as_str(), worker.partition);
                tracing::warn!(topic, partition, %error, "will restore the state again");
                worker
                    .consumer
                    .last_error
                    .replace(Some(format!("cannot restore the state: {error}")));
                failures = failures.saturating_add(1);
                restoring.is_stalled = true;
                restoring.report();
            }
            Err(error) => return Err(error),
        }
        drop(restoring);
        sleep(RETRY.delay(failures, fastrand::f64())).await;
    }
}

struct Restoring<'a> {
    worker: &'a WorkerShared,
    /// Where other processes learn of its progress.
    for_others: Option<&'a watch::Sender<Restore>>,
    store: Store,
    progress: Restore,
    is_stalled: bool,
}

impl Restoring<'_> {
    async fn read_all(
        &mut self,
        broker: &BrokerLink,
        topics: &StateTopics,
    ) -> Result<StateStamp, Error> {
        let (client, partition) = (&broker.client, self.worker.partition);
        let input =
            client.ask_topic(self.worker.consumer.settings.topic(), TopicRequest::Describe).await?;
        // Compaction must not take a tombstone once the value before it has been read.
        let (state_pin, state) = PinnedTopic::new(client, &topics.state).await?;
        let (timers_pin, timers) = PinnedTopic::new(client, &topics.timers).await?;
        let stamp =
            stamp_of(&input, &self.worker.consumer.settings.inputs[1..], [&state, &timers])?;
        for topic in [&state, &timers] {
            let held = topic.partition(partition)?;
            self.progress.all += held.end - held.earliest;
        }
        self.report();
        self.read(client, &state, &state_pin, |store, record| {
            store.set_value(Key::new(record.key?), record.value.map(Bytes::from_slice));
            Some(())
        })
        .await?;
        self.read(client, &timers, &timers_pin, |store, record| {
            let (key, name, due) = read_timer(&record)?;
            store.set_timer(Key::new(key), &name.into(), due);
            Some(())
        })
        .await?;
        let stamp = StateStamp { checksum: self.store.checksum(), ..stamp };
        match self.doubt(stamp).filter(|_| !topics.adopts) {
            Some(cause) => Err(self.refusal(topics, &cause)),
            None => Ok(stamp),
        }
    }

    /// `apply` gives `None` for a record that does not belong in the topic.
    async fn read(
        &mut self,
        client: &BackendClient,
        topic: &TopicInfo,
        pin: &PinnedTopic,
        apply: impl Fn(&mut Store, RecordParts<'_>) -> Option<()>,
    ) -> Result<(), Error> {
        let held = topic.partition(self.worker.partition)?;
        let reader =
            PartitionReader::new(client.clone(), topic.name.as_str().into(), held.partition);
        let mut reader = reader
            .of_incarnation(topic.incarnation)
            .moving(Some(pin.id()))
            .showing(Shown::AllStored);
        let mut position = held.earliest;
        while position < held.end {
            let records = reader.read_on(position, PAGE).await?;
            if records.next_offset() == position && !reader.wait(position, PATIENCE).await? {
                let reason = format!(
                    "topic {:?} cannot be read past offset {position} of partition {}; a transaction may be \
                     open there",
                    topic.name, held.partition
                );
                return Err(Error::Unavailable { reason });
            }
            for record in &records {
                apply(&mut self.store, record.parts()).ok_or_else(|| {
                    let reason = format!(
                        "record {} of topic {:?} is not one that partix stores there",
                        record.id(),
                        topic.name
                    );
                    Error::invalid("state topic", reason)
                })?;
            }
            self.store.check_room()?;
            self.progress.read += records.next_offset().min(held.end) - position;
            position = records.next_offset();
            self.is_stalled = false;
            self.report();
        }
        Ok(())
    }

    /// Why the state may not be the one that goes with the group's commit.
    fn doubt(&self, now: StateStamp) -> Option<String> {
        let (journal, inputs) =
            (self.worker.journal.borrow(), &self.worker.consumer.settings.inputs);
        inputs.iter().zip(&journal.notes).find_map(|(input, notes)| match notes.stored_stamp {
            Some(then) if then.partitions != now.partitions => Some(format!(
                "the partition count has changed from {} to {}, which moves keys",
                then.partitions, now.partitions
            )),
            Some(then) if then.topics != now.topics => {
                Some("it or the topic of its timers has been made anew, or the group had other inputs".into())
            }
            Some(then) if then != now => {
                Some("it or the topic of its timers has lost records, or another program has written there".into())
            }
            None if !self.store.is_empty() => Some(format!(
                "the group is new in topic {input:?}, or was deleted there, or another program has moved it"
            )),
            _ => None,
        })
    }

    fn refusal(&self, topics: &StateTopics, cause: &str) -> Error {
        let reason = format!(
            "partition {} of topic {:?} does not go with the commit of group {:?}: {cause}; reset the group \
             to start again from nothing, or have the app take the state as it is (adopt_state)",
            self.worker.partition, topics.state, self.worker.consumer.settings.group
        );
        Error::invalid("state", reason)
    }

    fn report(&self) {
        if let Some(for_others) = self.for_others {
            for_others.send_replace(self.progress);
        }
        let state = StateInfo { restore: Some(self.progress), ..self.store.describe() };
        self.worker.report(Progress {
            is_stalled: self.is_stalled,
            waiting_for: Some(Wait::Restore),
            state: Some(state),
            ..self.worker.progress.get()
        });
    }
}
