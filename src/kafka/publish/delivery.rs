//! Handing a publish's records to librdkafka, and making one answer of its reports on them.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rdkafka::error::KafkaError;
use rdkafka::message::{DeliveryResult, Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::{BaseRecord, ProducerContext, ThreadedProducer};

use super::UnansweredEntry;
use super::producers::Destination;
use crate::actor::Reply;
use crate::kafka::cluster::Cluster;
use crate::kafka::net::client::{LogContext, client_context};
use crate::kafka::net::errors::{Action, Code, code_of, is_final};
use crate::model::Name;
use crate::model::chunk::RecordParts;
use crate::model::error::Error;
use crate::model::headers;
use crate::model::idempotency::TIME_HEADER;
use crate::model::pending::PendingBatch;
use crate::model::position::MessageId;
use crate::model::time::to_millis;

/// librdkafka's pause before it sends a record again.
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

/// How long a request is taken to last in the network, or unread at a broker.
const LONGEST_DELAY: Duration = Duration::from_secs(10 * 60);

pub(super) fn produce<'a>(
    producer: &ThreadedProducer<DeliveryReports>,
    publish: Arc<PublishInFlight>,
    records: impl IntoIterator<Item = (RecordParts<'a>, u32)>,
) {
    for (slot, (parts, partition)) in records.into_iter().enumerate() {
        let (topic, ticket) = (&publish.destination.topic, Box::new((publish.clone(), slot)));
        if let Err(error) = send_record(producer, topic, partition, parts, ticket) {
            // Going on would store later records without this one.
            return publish.note_failure(&error, true);
        }
    }
}

/// Refuses a batch that Kafka would refuse in part, or would not store as it is.
pub(crate) fn check_records(
    topic: &str,
    batch: &PendingBatch,
    is_compacted: bool,
) -> Result<(), Error> {
    if batch.chunk.iter().any(|record| record.timestamp == Some(0)) {
        let reason = "it is the very start of 1970, which Kafka's client takes for the present";
        return Err(Error::invalid_record("timestamp", reason));
    }
    if is_compacted { batch.check_keys(topic) } else { Ok(()) }
}

pub(crate) fn send_record<C: ProducerContext + 'static>(
    producer: &ThreadedProducer<C>,
    topic: &str,
    partition: u32,
    parts: RecordParts<'_>,
    ticket: C::DeliveryOpaque,
) -> Result<(), KafkaError> {
    let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value });
    let has_own_time = parts.timestamp.is_some() && parts.repeat_key().is_some();
    let now = has_own_time.then(|| to_millis(SystemTime::now()).to_string());
    let publish_time = now.as_ref().map(|now| (TIME_HEADER, Some(now.as_bytes())));
    let headers =
        || headers::iter(parts.headers).chain(publish_time).fold(OwnedHeaders::new(), add);
    let record = BaseRecord {
        topic,
        partition: Some(partition as i32),
        payload: parts.value,
        key: parts.key,
        timestamp: parts.timestamp,
        headers: (!parts.headers.is_empty()).then(headers),
        delivery_opaque: ticket,
    };
    producer.send(record).map_err(|(error, _)| error)
}

pub(super) fn record_bytes(message: &impl Message) -> usize {
    let headers = message.headers().into_iter().flat_map(|all| all.iter());
    let header_bytes: usize =
        headers.map(|it| it.key.len() + it.value.map_or(0, <[u8]>::len)).sum();
    message.key().map_or(0, <[u8]>::len) + message.payload().map_or(0, <[u8]>::len) + header_bytes
}

/// One publish on its way. Each of its records holds it, and the last to be reported answers the
/// caller.
pub(super) struct PublishInFlight {
    cluster: Cluster,
    destination: Arc<Destination>,
    confirmations: Mutex<Confirmations>,
    began: Instant,
    _entry: UnansweredEntry,
}

struct Confirmations {
    reply: Option<Reply<Vec<MessageId>>>,
    ids: Vec<MessageId>,
    stored: usize,
    failure: Option<KafkaError>,
    is_doubtful: bool,
    /// Whether a record was acknowledged with no offset.
    lacks_id: bool,
}

impl PublishInFlight {
    pub fn new(
        cluster: Cluster,
        destination: Arc<Destination>,
        count: usize,
        reply: Reply<Vec<MessageId>>,
        entry: UnansweredEntry,
    ) -> Arc<Self> {
        let ids = vec![MessageId::new(0, 0); count];
        let confirmations = Confirmations {
            reply: Some(reply),
            ids,
            stored: 0,
            failure: None,
            is_doubtful: false,
            lacks_id: false,
        };
        Arc::new(Self {
            cluster,
            destination,
            confirmations: Mutex::new(confirmations),
            began: Instant::now(),
            _entry: entry,
        })
    }

    fn note_failure(&self, error: &KafkaError, is_certain: bool) {
        let mut confirmations = self.confirmations.lock();
        confirmations.failure.get_or_insert_with(|| error.clone());
        confirmations.is_doubtful |= !is_certain;
    }
}

impl Drop for PublishInFlight {
    fn drop(&mut self) {
        let Confirmations { reply, ids, stored, failure, is_doubtful, lacks_id } =
            self.confirmations.get_mut();
        let topic = &self.destination.topic;
        let result = match failure {
            None if *stored == ids.len() => Ok(std::mem::take(ids)),
            // The topic may only have been replaced by a smaller one, which the next try finds out.
            Some(error) if *stored == 0 && !*is_doubtful && is_gone(code_of(error)) => {
                Err(Action::publish(topic)
                    .unavailable("it has been deleted or changed; nothing was stored"))
            }
            Some(error) if *stored == 0 && !*is_doubtful => {
                Err(self.cluster.clients().explain(Action::publish(topic), error))
            }
            failure => {
                let cause = match failure {
                    Some(error) => {
                        self.cluster.clients().explain(Action::publish(topic), error).to_string()
                    }
                    None if *lacks_id => "Kafka acknowledged others with no offset".into(),
                    None => "the producer closed".into(),
                };
                let reason = format!("{stored} of {} records were confirmed; {cause}", ids.len());
                Err(Error::OutcomeUnknown { topic: topic.to_string(), reason })
            }
        };
        if result.is_err() {
            self.cluster.forget(topic);
        }
        if let Some(reply) = reply.take() {
            reply.send(result);
        }
    }
}

fn is_gone(code: Code) -> bool {
    matches!(code, Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicOrPartition)
}

pub(super) struct DeliveryReports {
    log_context: LogContext,
    /// The id that would come next in a batch that was stored at no known offset.
    next_false_id: Mutex<Option<(Name, i32, i64)>>,
    last_doubt: Mutex<Option<Instant>>,
}

impl DeliveryReports {
    pub fn new(log_context: LogContext) -> Self {
        Self { log_context, next_false_id: Mutex::default(), last_doubt: Mutex::default() }
    }

    /// Whether a request that the producer has given up on may still reach Kafka.
    pub fn may_arrive_late(&self) -> bool {
        self.last_doubt.lock().is_some_and(|it| it.elapsed() < LONGEST_DELAY)
    }

    /// `None` if Kafka did not say where the record is. librdkafka then counts its batch up from
    /// below zero, so the later ones look true. No true offset can follow on from those, since the
    /// batch itself has taken more.
    fn id(&self, topic: &Name, partition: i32, offset: i64) -> Option<MessageId> {
        let mut next_false = self.next_false_id.lock();
        let follows =
            next_false.take().is_some_and(|it| (&it.0, it.1, it.2) == (topic, partition, offset));
        if offset < 0 || follows {
            *next_false = Some((topic.clone(), partition, offset + 1));
            return None;
        }
        Some(MessageId::new(partition as u32, offset as u64))
    }
}

client_context!(DeliveryReports, log_context);

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = Box<(Arc<PublishInFlight>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Self::DeliveryOpaque) {
        let (publish, slot) = *ticket;
        match result {
            Ok(message) => {
                let id = self.id(&publish.destination.topic, message.partition(), message.offset());
                let mut confirmations = publish.confirmations.lock();
                match id {
                    Some(id) => {
                        confirmations.ids[slot] = id;
                        confirmations.stored += 1;
                    }
                    None => (confirmations.lacks_id, confirmations.is_doubtful) = (true, true),
                }
            }
            Err((error, message)) => {
                if matches!(code_of(error), Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
                {
                    publish.destination.note_too_large(record_bytes(message));
                }
                let is_absent = match code_of(error) {
                    Code::Fatal => false,
                    // An earlier try may have been stored, unconfirmed, before one of these errors began.
                    code if is_gone(code)
                        || matches!(
                            code,
                            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed
                        ) =>
                    {
                        publish.began.elapsed() < RETRY_BACKOFF
                    }
                    // A record that is itself invalid was refused on every try, so it is not stored.
                    code => is_final(code),
                };
                if !is_absent {
                    *self.last_doubt.lock() = Some(Instant::now());
                }
                publish.note_failure(error, is_absent);
            }
        }
    }
}
