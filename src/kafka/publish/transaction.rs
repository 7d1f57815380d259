//! Storing outputs and commits in one Kafka transaction. The group's generation goes with the
//! commits, so Kafka refuses those of a member that it has dropped.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{DeliveryResult, Message};
use rdkafka::producer::{Producer as _, ProducerContext, ThreadedProducer};

use super::{Claim, check_records, send_record};
use crate::kafka::admin::offsets::{NewOffset, offset_list};
use crate::kafka::cluster::Cluster;
use crate::kafka::net::client::{Clients, Detached, LogContext, client_context};
use crate::kafka::net::errors::{Action, CALL_TIME, Code, code_of};
use crate::kafka::net::settings::ClientRole;
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::model::partitioner::Partitioner;
use crate::model::pending::{OutputBatches, PendingBatch, Route};

type Producer = Detached<ThreadedProducer<Deliveries>>;

/// Runs one transaction at a time.
#[derive(Clone)]
pub(crate) struct Transactor {
    cluster: Cluster,
    group: Name,
    /// A new producer with this id ends whatever transaction the last one left open.
    id: String,
    producer: Arc<Mutex<Option<Producer>>>,
}

struct Transaction {
    topic: Name,
    offsets: TopicPartitionList,
    outputs: Vec<(Name, PendingBatch, Route)>,
}

impl Transactor {
    pub fn new(cluster: Cluster, group: Name) -> Self {
        let id = format!("partix-{group}-{:016x}", RandomState::new().hash_one(&group));
        Self { cluster, group, id, producer: Arc::default() }
    }

    /// After any error but [`Error::OutcomeUnknown`], nothing is stored. The outputs' idempotency
    /// keys are free again even after that, since they are made anew only if they were not stored.
    pub async fn commit(
        &self,
        membership: impl FnOnce(&Clients) -> Result<ConsumerGroupMetadata, Error> + Send + 'static,
        topic: Name,
        offsets: Vec<NewOffset>,
        batches: OutputBatches,
    ) -> Result<(), Error> {
        let (mut outputs, mut claims) = (Vec::new(), Vec::<Claim>::new());
        for (target, batch) in batches {
            let layout = self.cluster.recent_layout(Action::publish(&target), None).await?;
            let is_compacted =
                self.cluster.recent_limits(&layout).await?.is_compacted == Some(true);
            check_records(&target, &batch, is_compacted)?;
            let route =
                batch.route(&target, &mut Partitioner::new(layout.partitions(), fastrand::u32(..)));
            let route = route.inspect_err(|_| self.cluster.forget(&target))?;
            if !is_compacted {
                let incarnation = (target.clone(), layout.id);
                claims.extend(self.cluster.sent_keys().claim(incarnation, &batch, &route)?);
            }
            outputs.push((target, batch, route));
        }
        let transactor = self.clone();
        let run = move |clients: &Clients| {
            let explain =
                |error| clients.explain(Action::commit(&topic, &transactor.group), &error);
            let offsets = offset_list(&topic, offsets).map_err(explain)?;
            transactor.run(&membership(clients)?, &Transaction { topic, offsets, outputs })?;
            claims.into_iter().for_each(|claim| drop(claim.confirm()));
            Ok(())
        };
        self.cluster.clients().call(run).await
    }

    /// This blocks. The producer is put back only if it is known to have no transaction open.
    fn run(
        &self,
        membership: &ConsumerGroupMetadata,
        transaction: &Transaction,
    ) -> Result<(), Error> {
        let mut kept = self.producer.lock();
        let producer = kept.take().map_or_else(|| self.start_producer(&transaction.topic), Ok)?;
        let failure = match send(&producer, membership, transaction).map(|()| commit(&producer)) {
            Ok(Ok(())) => {
                *kept = Some(producer);
                return Ok(());
            }
            Ok(Err(error)) if !matches!(&error, KafkaError::Transaction(it) if it.txn_requires_abort()) =>
            {
                let reason = format!("Kafka did not confirm the transaction: {error}");
                return Err(Error::OutcomeUnknown { topic: transaction.topic.to_string(), reason });
            }
            Ok(Err(error)) | Err(error) => error,
        };
        let is_aborted = producer.abort_transaction(CALL_TIME).is_ok();
        let refused = producer.context().reports.lock().failure.take();
        *kept = is_aborted.then_some(producer);
        transaction.outputs.iter().for_each(|(target, ..)| self.cluster.forget(target));
        Err(match refused {
            Some((target, error)) => self.explain(Action::publish(&target), &error),
            None => self.explain(Action::commit(&transaction.topic, &self.group), &failure),
        })
    }

    fn start_producer(&self, topic: &str) -> Result<Producer, Error> {
        let clients = self.cluster.clients();
        let (log_context, reports, reported) =
            (clients.log_context(), Mutex::default(), Condvar::new());
        let role = ClientRole::Transactions { id: &self.id };
        let producer: Producer =
            clients.detach(clients.make(role, Deliveries { log_context, reports, reported })?);
        let started = producer.init_transactions(CALL_TIME);
        started.map_err(|error| self.explain(Action::commit(topic, &self.group), &error))?;
        Ok(producer)
    }

    /// Only a refusal of the records themselves may be laid at a record's door.
    fn explain(&self, action: Action, error: &KafkaError) -> Error {
        match code_of(error) {
            Code::TransactionalIdAuthorizationFailed => {
                let lack =
                    format!("this user lacks the Write right on transactional id {:?}", self.id);
                action.refused(RefusedFor::Right, &lack)
            }
            Code::Fatal | Code::FencedInstanceId => action.unavailable(&error.to_string()),
            _ => self.cluster.clients().explain(action, error),
        }
    }
}

/// All of a transaction but its end.
fn send(
    producer: &Producer,
    membership: &ConsumerGroupMetadata,
    transaction: &Transaction,
) -> KafkaResult<()> {
    let deliveries = producer.context();
    *deliveries.reports.lock() = Reports::default();
    producer.begin_transaction()?;
    let mut sent = 0;
    for (target, batch, route) in &transaction.outputs {
        for (nth, record) in batch.chunk.iter().enumerate() {
            let queued = send_record(producer, target, route.partition_of(nth), record, ());
            queued.inspect_err(|error| deliveries.note_failure(target, error))?;
            sent += 1;
        }
    }
    producer.send_offsets_to_transaction(&transaction.offsets, membership, CALL_TIME)?;
    // rdkafka's own wait for these goes in steps of 100 ms.
    let mut reports = deliveries.reports.lock();
    deliveries.reported.wait_while_for(
        &mut reports,
        |it| it.count < sent && it.failure.is_none(),
        2 * CALL_TIME,
    );
    reports.failure.as_ref().map_or(Ok(()), |(_, error)| Err(error.clone()))
}

fn commit(producer: &Producer) -> KafkaResult<()> {
    // The thread that made the last report lets go of it a moment later.
    for _ in (0..20).take_while(|_| producer.in_flight_count() > 0) {
        std::thread::sleep(Duration::from_micros(100));
    }
    producer.commit_transaction(CALL_TIME)
}

struct Deliveries {
    log_context: LogContext,
    reports: Mutex<Reports>,
    reported: Condvar,
}

#[derive(Default)]
struct Reports {
    count: usize,
    /// The first, with its topic.
    failure: Option<(Name, KafkaError)>,
}

impl Deliveries {
    fn note_failure(&self, topic: &str, error: &KafkaError) {
        self.reports.lock().failure.get_or_insert_with(|| (topic.into(), error.clone()));
    }
}

client_context!(Deliveries, log_context);

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => self.reports.lock().count += 1,
            // An abort purges the rest, which says nothing of them.
            Err((error, _)) if matches!(code_of(error), Code::PurgeQueue | Code::PurgeInflight) => {
                self.reports.lock().count += 1;
            }
            Err((error, message)) => self.note_failure(message.topic(), error),
        }
        self.reported.notify_one();
    }
}
