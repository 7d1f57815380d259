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
use crate::kafka::client::{LogContext, client_context};
use crate::kafka::cluster::Cluster;
use crate::kafka::errors::{Action, Code, code_of, is_final};
use crate::model::chunk::RecordParts;
use crate::model::error::Error;
use crate::model::headers;
use crate::model::idempotency::TIME_HEADER;
use crate::model::position::MessageId;
use crate::model::time::to_millis;

/// librdkafka's pause before it sends a record again.
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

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

pub(in crate::kafka) fn send_record<C: ProducerContext + 'static>(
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
        let confirmations =
            Confirmations { reply: Some(reply), ids, stored: 0, failure: None, is_doubtful: false };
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
        let Confirmations { reply, ids, stored, failure, is_doubtful } =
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
                let cause =
                    failure.as_ref().map_or("the producer closed".into(), ToString::to_string);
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

pub(super) struct DeliveryReports(pub LogContext);

client_context!(DeliveryReports, 0);

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = Box<(Arc<PublishInFlight>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Self::DeliveryOpaque) {
        let (publish, slot) = *ticket;
        match result {
            Ok(message) => {
                let mut confirmations = publish.confirmations.lock();
                confirmations.ids[slot] =
                    MessageId::new(message.partition() as u32, message.offset().max(0) as u64);
                confirmations.stored += 1;
            }
            Err((error, message)) => {
                if matches!(code_of(error), Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
                {
                    let headers = message.headers().into_iter().flat_map(|all| all.iter());
                    let header_bytes: usize =
                        headers.map(|it| it.key.len() + it.value.map_or(0, <[u8]>::len)).sum();
                    publish
                        .destination
                        .note_too_large(message.key_len() + message.payload_len() + header_bytes);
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
                publish.note_failure(error, is_absent);
            }
        }
    }
}
