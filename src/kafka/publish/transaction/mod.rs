//! Storing outputs and commits in one Kafka transaction. The group's generation goes with the
//! commits, so Kafka refuses those of a member that it has dropped.

mod producer;
mod writer_id;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{
    BaseConsumer, Consumer as _, ConsumerGroupMetadata, DefaultConsumerContext,
};
use rdkafka::error::KafkaError;

use self::producer::{Commits, Output, Refusal, TransactionalProducer};
pub(crate) use self::writer_id::WriterId;
use super::producers::BATCH_SIZES;
use super::{Claim, check_records};
use crate::kafka::admin::offsets::{NewOffsets, offset_list};
use crate::kafka::cluster::Cluster;
use crate::kafka::net::Lane;
use crate::kafka::net::client::Clients;
use crate::kafka::net::errors::{Action, CALL_TIME, Code, code_of, retry};
use crate::kafka::net::settings::ClientRole;
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::model::partitioner::Partitioner;
use crate::model::pending::OutputBatches;
use crate::wire::messages::InitProducerIdRequest;

/// One producer serves all of a transform's targets, whose limits may be low. A refusal lowers this.
const FIRST_BATCH_BYTES: usize = 60_000;

/// Runs one transaction at a time.
#[derive(Clone)]
pub(crate) struct Transactor(Arc<TransactorShared>);

struct TransactorShared {
    cluster: Cluster,
    topic: Name,
    group: Name,
    writer: Mutex<WriterId>,
    batch_bytes: AtomicUsize,
    /// It is here only while it is known to have no transaction open.
    producer: Mutex<Option<TransactionalProducer>>,
    /// Set once Kafka has said that it takes no transaction from this user or with these settings.
    ruled_out: Mutex<Option<Error>>,
}

/// One group's commits.
pub(crate) struct GroupOffsets {
    pub group: Name,
    pub offsets: NewOffsets,
}

/// Why a transaction was aborted.
enum Aborted {
    Output(Refusal),
    Commit(KafkaError),
}

impl Transactor {
    /// For the commits of `group` in `topic`.
    pub fn new(cluster: Cluster, topic: Name, group: Name) -> Self {
        Self(Arc::new(TransactorShared {
            cluster,
            topic,
            group,
            writer: Mutex::new(WriterId::draw(None)),
            batch_bytes: AtomicUsize::new(FIRST_BATCH_BYTES),
            producer: Mutex::default(),
            ruled_out: Mutex::default(),
        }))
    }

    pub fn writer(&self) -> WriterId {
        *self.0.writer.lock()
    }

    /// A member that has a new id in its group becomes a new writer, since others may fence the old one.
    /// With `None` it does not know that id.
    pub fn write_as(&self, member: Option<&str>) {
        let mut writer = self.0.writer.lock();
        if !member.is_some_and(|member| writer.is_of(member)) {
            *writer = WriterId::draw(member);
        }
    }

    /// Why no transaction can ever be made, if a commit has shown that.
    pub fn ruled_out(&self) -> Option<Error> {
        self.0.ruled_out.lock().clone()
    }

    /// Aborts the transaction that another writer has open, if it has one.
    pub async fn fence(&self, other: WriterId) -> Result<(), Error> {
        let (brokers, action) = (self.0.cluster.brokers(), self.0.committing());
        let id = Name::from(other.transactional_id(&self.0.group));
        let request = InitProducerIdRequest {
            transaction: Some(id.clone()),
            transaction_timeout_ms: CALL_TIME.as_millis() as i32,
            ..Default::default()
        };
        let ask = || async {
            let coordinator = brokers.transaction_coordinator(action, &id).await?;
            action.check(brokers.ask(&coordinator, Lane::Questions, &request).await?.error)
        };
        retry(ask).await
    }

    /// After any error but [`Error::OutcomeUnknown`], nothing is stored. The outputs' idempotency
    /// keys are free again even after that, since they are made anew only if they were not stored.
    pub async fn commit(
        &self,
        membership: impl Fn(&Clients) -> Result<ConsumerGroupMetadata, Error> + Send + 'static,
        commits: Vec<GroupOffsets>,
        batches: OutputBatches,
    ) -> Result<(), Error> {
        let (outputs, claims) = self.0.route(batches).await?;
        let shared = self.0.clone();
        let run = move |clients: &Clients| {
            let prepare = |GroupOffsets { group, offsets }| {
                let offsets = offset_list(offsets)
                    .map_err(|error| clients.explain(shared.committing(), &error))?;
                let membership = if group == shared.group {
                    membership(clients)?
                } else {
                    outsider(clients, &group)?
                };
                Ok(Arc::new(Commits { membership, offsets }))
            };
            let commits: Result<Vec<_>, Error> = commits.into_iter().map(prepare).collect();
            shared.store(&commits?, &outputs)?;
            claims.into_iter().for_each(|claim| drop(claim.confirm()));
            Ok(())
        };
        self.0.cluster.clients().call(run).await
    }
}

impl TransactorShared {
    async fn route(&self, batches: OutputBatches) -> Result<(Vec<Output>, Vec<Claim>), Error> {
        let (cluster, mut outputs, mut claims) = (&self.cluster, Vec::new(), Vec::new());
        for (name, batch) in batches {
            let target =
                cluster.recent_layout(Action::publish(&name), batch.last_partition()).await?;
            let is_compacted = cluster.recent_limits(&target).await?.is_compacted == Some(true);
            check_records(&name, &batch, is_compacted)?;
            let mut partitioner = Partitioner::new(target.partitions(), fastrand::u32(..));
            let route = batch.route(&name, &mut partitioner)?;
            if !is_compacted {
                claims.extend(cluster.sent_keys().claim((name, target.id), &batch, &route)?);
            }
            outputs.push(Output { target, batch, route });
        }
        Ok((outputs, claims))
    }

    /// This blocks.
    fn store(&self, commits: &[Arc<Commits>], outputs: &[Output]) -> Result<(), Error> {
        loop {
            let Err(aborted) = self.try_once(commits, outputs)? else { return Ok(()) };
            outputs.iter().for_each(|output| self.cluster.forget(&output.target.name));
            match aborted {
                Aborted::Output(refusal) if self.make_batches_smaller(&refusal) => {}
                Aborted::Output(Refusal { target, error, .. }) => {
                    return Err(self.explain(Action::publish(&target), &error));
                }
                Aborted::Commit(error) => return Err(self.explain(self.committing(), &error)),
            }
        }
    }

    fn try_once(
        &self,
        commits: &[Arc<Commits>],
        outputs: &[Output],
    ) -> Result<Result<(), Aborted>, Error> {
        let mut kept = self.producer.lock();
        let mut producer = self.current_producer(kept.take())?;
        let failure = match producer.send(commits, outputs) {
            Err(error) => error,
            Ok(()) => match producer.commit() {
                Ok(()) => {
                    *kept = Some(producer);
                    return Ok(Ok(()));
                }
                Err(error) if requires_abort(&error) => error,
                Err(error) => {
                    let reason = format!("Kafka did not confirm the transaction: {error}");
                    return Err(Error::OutcomeUnknown { topic: self.topic.to_string(), reason });
                }
            },
        };
        let is_aborted = producer.abort();
        let aborted = producer.take_refusal().map_or(Aborted::Commit(failure), Aborted::Output);
        *kept = is_aborted.then_some(producer);
        Ok(Err(aborted))
    }

    fn current_producer(
        &self,
        kept: Option<TransactionalProducer>,
    ) -> Result<TransactionalProducer, Error> {
        let (writer, batch_bytes) = (*self.writer.lock(), self.batch_bytes.load(Ordering::Relaxed));
        if let Some(kept) = kept.filter(|it| it.writer == writer && it.batch_bytes == batch_bytes) {
            return Ok(kept);
        }
        let made =
            TransactionalProducer::new(self.cluster.clients(), &self.group, writer, batch_bytes);
        let registered = made.and_then(|producer| match producer.register() {
            Ok(()) => Ok(producer),
            Err(error) => Err(self.explain(self.committing(), &error)),
        });
        *self.ruled_out.lock() = registered.as_ref().err().filter(|it| !it.is_transient()).cloned();
        registered
    }

    /// Kafka's limit is on a batch. So it is `true` if the record may have been refused for its company.
    fn make_batches_smaller(&self, refusal: &Refusal) -> bool {
        let size = self.batch_bytes.load(Ordering::Relaxed);
        let is_for_size = matches!(
            code_of(&refusal.error),
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge
        );
        let smaller = BATCH_SIZES.into_iter().find(|&smaller| smaller < size);
        let smaller = smaller.filter(|_| is_for_size && refusal.record_bytes < size);
        smaller.inspect(|&smaller| self.batch_bytes.store(smaller, Ordering::Relaxed)).is_some()
    }

    /// Only a refusal of the records themselves may be laid at a record's door.
    fn explain(&self, action: Action, error: &KafkaError) -> Error {
        match code_of(error) {
            Code::TransactionalIdAuthorizationFailed => {
                let id = self.writer.lock().transactional_id(&self.group);
                let lack = format!("this user lacks the Write right on transactional id {id:?}");
                action.refused(RefusedFor::Right, &lack)
            }
            Code::InvalidTransactionTimeout => action.refused(
                RefusedFor::Other,
                "transaction.timeout.ms is above the cluster's transaction.max.timeout.ms",
            ),
            Code::UnsupportedFeature => action.refused(
                RefusedFor::Other,
                "the cluster has no transactions, which a transform needs",
            ),
            Code::Fatal | Code::FencedInstanceId => action.unavailable(&error.to_string()),
            _ => self.cluster.clients().explain(action, error),
        }
    }

    fn committing(&self) -> Action<'_> {
        Action::commit(&self.topic, &self.group)
    }
}

/// What commits for a group that has no members. rdkafka gives that only from a client of the group.
fn outsider(clients: &Clients, group: &str) -> Result<ConsumerGroupMetadata, Error> {
    let role = ClientRole::Member {
        group,
        name: "partix",
        instance: None,
        rack: None,
        handover: Duration::ZERO,
        session: clients.settings.session(false),
    };
    let client: BaseConsumer = clients.make(role, DefaultConsumerContext)?;
    clients.detach(client).group_metadata().ok_or(Error::Closed)
}

fn requires_abort(error: &KafkaError) -> bool {
    matches!(error, KafkaError::Transaction(error) if error.txn_requires_abort())
}
