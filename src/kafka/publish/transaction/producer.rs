//! librdkafka's transactional producer, and the steps of one transaction. They all block.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{DeliveryResult, Message};
use rdkafka::producer::{Producer as _, ProducerContext, ThreadedProducer};

use super::WriterId;
use crate::kafka::cluster::TopicLayout;
use crate::kafka::net::client::{Clients, Detached, LogContext, Unanswered, client_context};
use crate::kafka::net::errors::{CALL_TIME, Code, code_of};
use crate::kafka::net::settings::ClientRole;
use crate::kafka::publish::delivery::{record_bytes, send_record};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::pending::{PendingBatch, Route};

const MOST_TARGETS_KEPT: usize = 10_000;

/// A little longer than librdkafka is given, so that its own error comes first if it has one.
const OFFSETS_TIME: Duration = CALL_TIME.saturating_add(Duration::from_secs(1));

pub(super) struct Output {
    pub target: Arc<TopicLayout>,
    pub batch: PendingBatch,
    pub route: Route,
}

pub(super) struct Commits {
    pub membership: ConsumerGroupMetadata,
    pub offsets: TopicPartitionList,
}

pub(super) struct TransactionalProducer {
    clients: Clients,
    client: Detached<Arc<ThreadedProducer<Deliveries>>>,
    pub writer: WriterId,
    pub batch_bytes: usize,
    /// The id and the partition count with which it last looked each target up.
    targets: HashMap<Name, (u128, u32)>,
    /// A call that was given up on may still act, so no other transaction may follow it.
    is_abandoned: bool,
}

/// An output that was not stored.
pub(super) struct Refusal {
    pub target: Name,
    pub error: KafkaError,
    pub record_bytes: usize,
}

impl TransactionalProducer {
    pub fn new(
        clients: &Clients,
        group: &str,
        writer: WriterId,
        batch_bytes: usize,
    ) -> Result<Self, Error> {
        let deliveries = Deliveries {
            log_context: clients.log_context(),
            reports: Mutex::default(),
            reported: Condvar::new(),
        };
        let role = ClientRole::Transactions { id: &writer.transactional_id(group), batch_bytes };
        let client = clients.detach(Arc::new(clients.make(role, deliveries)?));
        let (clients, targets) = (clients.clone(), HashMap::new());
        Ok(Self { clients, client, writer, batch_bytes, targets, is_abandoned: false })
    }

    /// This also ends whatever transaction the last producer of this writer left open.
    pub fn register(&self) -> KafkaResult<()> {
        self.client.init_transactions(CALL_TIME)
    }

    /// All of a transaction but its end.
    pub fn send(&mut self, commits: &[Arc<Commits>], outputs: &[Output]) -> KafkaResult<()> {
        outputs.iter().for_each(|output| self.look_up_if_changed(&output.target));
        *self.client.context().reports.lock() = Reports::default();
        self.client.begin_transaction()?;
        // The first step may find the last transaction still ending. librdkafka tries this one again
        // after `retry.backoff.ms`, but that for the outputs after 20 ms, whatever the user has set.
        commits.iter().try_for_each(|commits| self.send_offsets(commits.clone()))?;
        let (deliveries, mut sent) = (self.client.context(), 0);
        for Output { target, batch, route } in outputs {
            for (nth, record) in batch.chunk.iter().enumerate() {
                let partition = route.partition_of(nth);
                send_record(&self.client, &target.name, partition, record, ()).inspect_err(
                    |error| deliveries.note_refusal(&target.name, error, usize::MAX),
                )?;
                sent += 1;
            }
        }
        // rdkafka's own wait for these goes in steps of 100 ms.
        let mut reports = deliveries.reports.lock();
        reports.expected = Some(sent);
        deliveries.reported.wait_while_for(&mut reports, |it| !it.are_decided(), 2 * CALL_TIME);
        reports.refusal.as_ref().map_or(Ok(()), |refusal| Err(refusal.error.clone()))
    }

    /// librdkafka 2.16 keeps to no time limit while it waits for the group's coordinator. If there is none,
    /// it looks again only when a connection opens or closes.
    fn send_offsets(&mut self, commits: Arc<Commits>) -> KafkaResult<()> {
        let client = Arc::clone(&self.client);
        let send = move || {
            client.send_offsets_to_transaction(&commits.offsets, &commits.membership, CALL_TIME)
        };
        self.clients.call_within(OFFSETS_TIME, send).unwrap_or_else(|unanswered| {
            self.is_abandoned = matches!(unanswered, Unanswered::Left);
            Err(KafkaError::Global(Code::OperationTimedOut))
        })
    }

    pub fn commit(&self) -> KafkaResult<()> {
        // The thread that made the last report lets go of it a moment later.
        for _ in (0..20).take_while(|_| self.client.in_flight_count() > 0) {
            std::thread::sleep(Duration::from_micros(100));
        }
        self.client.commit_transaction(CALL_TIME)
    }

    /// It is `false` if the transaction is left for the writer's next producer to end.
    pub fn abort(&self) -> bool {
        !self.is_abandoned && self.client.abort_transaction(CALL_TIME).is_ok()
    }

    /// The first of the last transaction.
    pub fn take_refusal(&self) -> Option<Refusal> {
        self.client.context().reports.lock().refusal.take()
    }

    /// librdkafka keeps a topic's partition count for minutes.
    fn look_up_if_changed(&mut self, target: &TopicLayout) {
        if self.targets.len() >= MOST_TARGETS_KEPT {
            self.targets.clear();
        }
        let (name, now) = (&target.name, (target.id, target.partitions()));
        let has_count = || {
            let found = self.client.client().fetch_metadata(Some(name), CALL_TIME);
            found.is_ok_and(|it| {
                it.topics().iter().any(|it| it.partitions().len() >= now.1 as usize)
            })
        };
        if self.targets.get(name) != Some(&now) && has_count() {
            self.targets.insert(name.clone(), now);
        }
    }
}

struct Deliveries {
    log_context: LogContext,
    reports: Mutex<Reports>,
    reported: Condvar,
}

#[derive(Default)]
struct Reports {
    count: usize,
    /// Set once all outputs are sent.
    expected: Option<usize>,
    refusal: Option<Refusal>,
}

impl Reports {
    fn are_decided(&self) -> bool {
        self.refusal.is_some() || self.expected.is_some_and(|expected| self.count >= expected)
    }
}

impl Deliveries {
    fn note_refusal(&self, topic: &str, error: &KafkaError, record_bytes: usize) {
        let refusal = || Refusal { target: topic.into(), error: error.clone(), record_bytes };
        self.reports.lock().refusal.get_or_insert_with(refusal);
        self.reported.notify_one();
    }

    fn count_report(&self) {
        let mut reports = self.reports.lock();
        reports.count += 1;
        if reports.are_decided() {
            self.reported.notify_one();
        }
    }
}

client_context!(Deliveries, log_context);

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => self.count_report(),
            // An abort purges the rest, which says nothing of them.
            Err((error, _)) if matches!(code_of(error), Code::PurgeQueue | Code::PurgeInflight) => {
                self.count_report();
            }
            Err((error, message)) => {
                self.note_refusal(message.topic(), error, record_bytes(message))
            }
        }
    }
}
