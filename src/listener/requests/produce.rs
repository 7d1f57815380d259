//! Storing clients' batches as ordinary records.

use bytes::Bytes;

use super::Call;
use super::metadata::NO_TRANSACTIONS;
use crate::backend::TopicRequest;
use crate::listener::code::{Code, Refusal, number_and_text};
use crate::listener::connection::Cut;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::limits::Limits;
use crate::model::pending::{ClientBatch, PendingBatch, Sequence};
use crate::wire::batch::RecordBatch;
use crate::wire::messages::*;
use crate::wire::{Malformed, TOO_LARGE};

/// The least that a record takes in a batch.
const SMALLEST_RECORD: usize = 7;

const MOST_BAD_RECORDS: usize = 10_000;

pub(in crate::listener) async fn produce(
    call: &mut Call<'_>,
    request: ProduceRequest,
) -> ProduceResponse {
    let batches = decode_all(call, &request).await;
    let places = request.topics.iter().flat_map(|it| it.partitions.iter().map(|_| &it.name));
    let append = |(topic, batch): (_, Result<_, Refusal>)| {
        batch
            .map(|it| call.service.client.ask_topic(topic, |reply| TopicRequest::Append(it, reply)))
    };
    // All are sent before any is awaited, so that those which must wait for room do so together.
    let mut appends = Vec::from_iter(places.zip(batches).map(append)).into_iter();
    let (mut response, mut first_refusal) = (ProduceResponse::default(), None);
    for ProduceTopic { name, partitions: wanted } in request.topics {
        let mut partitions = Vec::new();
        for (ProducePartition { partition, records }, append) in
            wanted.into_iter().zip(&mut appends)
        {
            let stored = match append {
                Ok(stored) => Ok(stored.await),
                Err(refusal) => Err(refusal),
            };
            let bad_records = match &stored {
                Ok(Err(error)) if *error == Error::no_key(&name) => keyless(&records, call),
                _ => Vec::new(),
            };
            let stored = stored.and_then(|stored| Ok(stored?));
            let (error, error_text) = number_and_text(&stored);
            first_refusal = first_refusal.or_else(|| error_text.clone());
            let first_offset = stored.map_or(-1, |ids| ids.id(0).offset() as i64);
            partitions.push(ProducedPartition {
                partition,
                error,
                first_offset,
                error_text,
                bad_records,
                ..Default::default()
            });
        }
        response.topics.push(ProducedTopic { name, partitions });
    }
    if request.acks == 0 {
        let cut =
            |reason| Err(Cut::Because(format!("records sent with acks=0 are refused: {reason}")));
        call.unanswered = Some(first_refusal.map_or(Ok(()), cut));
    }
    response
}

/// One for each partition of the request. If any is damaged, none can be trusted.
async fn decode_all(
    call: &mut Call<'_>,
    request: &ProduceRequest,
) -> Vec<Result<PendingBatch, Refusal>> {
    let mut refusal = match request.acks {
        _ if request.transaction.is_some() => Some(Code::InvalidRequest.because(NO_TRANSACTIONS)),
        -1..=1 => call.service.check_open().err().map(Refusal::from),
        acks => Some(Code::InvalidRequiredAcks.because(format_args!("acks is {acks}"))),
    };
    let (mut batches, mut bytes_left) = (Vec::new(), call.service.settings.request_bytes);
    for ProducePartition { partition, records } in
        request.topics.iter().flat_map(|it| &it.partitions)
    {
        let decode = || decode(*partition, records, &mut bytes_left, &call.service.limits);
        let batch = refusal.clone().map_or_else(decode, Err);
        match &batch {
            Ok(batch) => {
                let growth = batch.chunk.stored_size().saturating_sub(records.len());
                refusal = call.footprint.grow(growth).await.err().map(Refusal::from);
            }
            Err(damage) if damage.code == Code::CorruptMessage => refusal = Some(damage.clone()),
            Err(_) => {}
        }
        batches.push(batch);
        tokio::task::coop::consume_budget().await;
    }
    if let Some(refusal) = refusal {
        batches.fill(Err(refusal));
    }
    batches
}

/// `bytes_left` is what the request's batches may still decompress to.
fn decode(
    partition: u32,
    packed: &Bytes,
    bytes_left: &mut usize,
    limits: &Limits,
) -> Result<PendingBatch, Refusal> {
    let refusal = |why: Malformed| {
        let code = if why == TOO_LARGE { Code::MessageTooLarge } else { Code::CorruptMessage };
        code.because(format_args!("the batch for partition {partition} is refused: {why}"))
    };
    let mut rest = &packed[..];
    let batch = RecordBatch::take(&mut rest).and_then(|it| it.ok_or(Malformed("it is cut short")));
    let batch = batch.map_err(refusal)?;
    if batch.is_transactional() || batch.is_marker() {
        return Err(Code::InvalidRecord.because(NO_TRANSACTIONS));
    }
    if batch.count == 0 || !rest.is_empty() {
        return Err(Code::InvalidRecord.because("a partition takes one batch, which is not empty"));
    }
    let count = (batch.count as usize).min(batch.packed_bytes() / SMALLEST_RECORD);
    let stored_size = batch.packed_bytes() + count * RecordParts::default().stored_size();
    let (producer, epoch, first) = (batch.producer, batch.producer_epoch, batch.first_sequence);
    let sequence = (producer >= 0).then_some(Sequence { producer, epoch, first });
    let mut pending = PendingBatch::for_client(
        Chunk::with_capacity(count, stored_size),
        ClientBatch { partition, sequence },
    );
    let mut pushed = Ok(());
    let push = |_, record: RecordParts<'_>| {
        if let Err(error) = pending.push(record, None) {
            pushed = Err(error);
        }
    };
    // A batch that fails has had its time, so the next may not take as much again.
    let most_bytes = std::mem::take(bytes_left);
    *bytes_left = most_bytes.saturating_sub(batch.read(most_bytes, push).map_err(refusal)?);
    Ok(pushed.and_then(|()| pending.checked(limits))?)
}

/// Tells a client which records a compacted topic refused their batch for.
fn keyless(mut packed: &[u8], call: &Call<'_>) -> Vec<BadRecord> {
    let (mut bad, mut place) = (Vec::new(), 0);
    if let Ok(Some(batch)) = RecordBatch::take(&mut packed) {
        let _ = batch.read(call.service.settings.request_bytes, |_, record| {
            let is_listed = record.key.is_none() && bad.len() < MOST_BAD_RECORDS;
            bad.extend(is_listed.then_some(BadRecord { place, error_text: None }));
            place += 1;
        });
    }
    bad
}

/// Nothing is kept for an id until it stores a batch.
pub(in crate::listener) async fn init_producer(
    call: &mut Call<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    match request.transaction {
        Some(_) => {
            InitProducerIdResponse { error: Code::InvalidRequest as i16, ..Default::default() }
        }
        None => InitProducerIdResponse {
            producer: call.service.new_producer_id(),
            epoch: 0,
            ..Default::default()
        },
    }
}
