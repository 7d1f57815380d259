//! Storing clients' batches as ordinary records.

use std::sync::OnceLock;

use tokio::task::spawn_blocking;

use super::Call;
use super::transactions::NewerCodes;
use crate::backend::{ClientRequest, Request, TopicRequest};
use crate::model::Name;
use crate::model::chunk::{Chunk, RecordParts};
use crate::model::error::Error;
use crate::model::pending::{Appended, ClientBatch, PendingBatch, Receipt, Sequence};
use crate::model::position::Position;
use crate::serve::kafka::code::{Code, Refusal, number_and_text};
use crate::serve::kafka::connection::Cut;
use crate::serve::kafka::service::Service;
use crate::serve::kafka::transactions::{Identity, Place};
use crate::wire::batch::{OLD_FORMAT, RecordBatch, WRONG_CHECKSUM};
use crate::wire::batch_writer::HEADER_BYTES;
use crate::wire::messages::*;
use crate::wire::{Malformed, TOO_LARGE};

/// The least that a record takes in a batch.
const SMALLEST_RECORD: usize = 7;

/// Clients that produce in an older version could not read it back.
const ZSTD_FROM: i16 = 7;

/// As on Kafka. An error for each partition would multiply a longer one.
const MOST_NAME_BYTES: usize = 249;

/// A stale epoch is never `PRODUCER_FENCED` here, which would end a producer that can still recover.
const NEWER_CODES: NewerCodes = NewerCodes { fenced: i16::MAX, abortable: 11 };

pub(in crate::serve::kafka) async fn produce(
    call: &mut Call<'_>,
    request: ProduceRequest,
) -> ProduceResponse {
    let batches = decode_all(call, &request).await;
    let places = request.topics.iter().flat_map(|it| it.partitions.iter().map(|_| &it.name));
    let append = |(topic, batch): (_, Result<PendingBatch, Refusal>)| {
        let batch = batch?;
        let receipt = batch.from_client.as_ref().map(|sent| sent.receipt.clone());
        let append = |reply| TopicRequest::Append(batch, reply);
        Ok::<_, Refusal>((call.service.client.ask_topic(topic, append), receipt))
    };
    // All are sent before any is awaited, so that those which must wait for room do so together.
    let mut appends = Vec::from_iter(places.zip(batches).map(append)).into_iter();
    let (mut response, mut first_refusal) = (ProduceResponse::default(), None);
    for ProduceTopic { name, partitions: wanted } in request.topics {
        let mut partitions = Vec::new();
        for (ProducePartition { partition, records }, append) in
            wanted.into_iter().zip(&mut appends)
        {
            let (stored, receipt) = match append {
                Ok((stored, receipt)) => (stored.await.map_err(Refusal::from), receipt),
                Err(refusal) => (Err(refusal), None),
            };
            if stored.is_err() {
                expect_again(call.service, &name, partition, &records);
            }
            if let (Err(Refusal { code, reason }), None) = (&stored, &first_refusal) {
                // Many clients show only the code, which does not say what is wrong.
                let (peer, topic) =
                    (call.peer.address, name.get(..MOST_NAME_BYTES).unwrap_or(&name));
                tracing::warn!(%peer, topic, partition, ?code, reason = reason.as_str(), "a batch is refused");
                first_refusal = Some(reason.clone());
            }
            let mut produced =
                produced(partition, &stored, receipt.as_deref().and_then(OnceLock::get));
            if produced.error == Code::InvalidRecord as i16 && receipt.is_none() {
                produced.earliest = earliest_beside(call.service, &name, partition, &records).await;
            }
            partitions.push(produced);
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

fn produced(
    partition: u32,
    stored: &Result<Appended, Refusal>,
    receipt: Option<&Receipt>,
) -> ProducedPartition {
    let (error, error_text) = number_and_text(stored);
    let mut produced = ProducedPartition { partition, error, error_text, ..Default::default() };
    if let Ok(ids) = stored {
        produced.first_offset = ids.id(0).offset() as i64;
        produced.append_time = receipt.and_then(|it| it.time).unwrap_or(-1);
    }
    let receipt = receipt.filter(|_| error != Code::MessageTooLarge as i16);
    if let Some(Receipt { earliest, bad_records, .. }) = receipt {
        let bad = |&place| BadRecord { place: place as i32, error_text: None };
        (produced.earliest, produced.bad_records) =
            (*earliest as i64, bad_records.iter().map(bad).collect());
    }
    produced
}

/// For a batch that never reached its topic. Kafka's log gets to see any that is whole and alone.
async fn earliest_beside(
    service: &Service,
    topic: &Name,
    partition: u32,
    mut packed: &[u8],
) -> i64 {
    if !matches!(RecordBatch::take(&mut packed), Ok(Some(_))) || !packed.is_empty() {
        return -1;
    }
    let locate = |reply| TopicRequest::Locate(Position::Earliest, Some(partition), reply);
    service.client.ask_topic(topic, locate).await.map_or(-1, |offsets| offsets[0] as i64)
}

/// One for each partition of the request.
async fn decode_all(
    call: &mut Call<'_>,
    request: &ProduceRequest,
) -> Vec<Result<PendingBatch, Refusal>> {
    let mut refusal = match request.acks {
        -1..=1 => call.service.check_open().err().map(Refusal::from),
        acks => Some(Code::InvalidRequiredAcks.because(format_args!("acks is {acks}"))),
    };
    let (mut batches, mut bytes_left) = (Vec::new(), call.service.settings.request_bytes);
    for ProduceTopic { name, partitions } in &request.topics {
        let bad_name = (name.len() > MOST_NAME_BYTES)
            .then(|| Code::InvalidTopic.because("the name is too long"));
        for wanted in partitions {
            let batch = match refusal.clone().or(bad_name.clone()) {
                Some(refusal) => Err(refusal),
                None => decode_within_room(call, wanted, &mut bytes_left)
                    .await
                    .unwrap_or_else(|no_room| Err(refusal.insert(no_room.into()).clone())),
            };
            let batch =
                batch.and_then(|batch| join_transaction(call, request, wanted, name, batch));
            if let Err(of_all) = &batch
                && refusal.is_none()
                && refuses_all(of_all.code, &wanted.records)
            {
                refusal = Some(of_all.clone());
            }
            batches.push(batch);
            tokio::task::coop::consume_budget().await;
        }
    }
    if let Some(refusal) = refusal {
        batches.fill(Err(refusal));
    }
    batches
}

/// Kafka reads every batch's header before it stores any, and checks the rest partition by partition.
fn refuses_all(code: Code, mut packed: &[u8]) -> bool {
    match code {
        Code::CorruptMessage => RecordBatch::take(&mut packed).err() != Some(WRONG_CHECKSUM),
        code => code == Code::TransactionalIdNotAuthorized,
    }
}

/// A batch that says it is in a transaction must be in one that is open, and has this partition.
fn join_transaction(
    call: &Call<'_>,
    request: &ProduceRequest,
    wanted: &ProducePartition,
    topic: &Name,
    mut batch: PendingBatch,
) -> Result<PendingBatch, Refusal> {
    let Some(sent) = batch
        .from_client
        .as_mut()
        .filter(|_| RecordBatch::says_it_is_transactional(&wanted.records))
    else {
        return Ok(batch);
    };
    let Some(name) = &request.transaction else {
        let reason = "the batch is in a transaction, and the request has no transactional id";
        return Err(Code::TransactionalIdNotAuthorized.because(reason));
    };
    let Some(Sequence { producer, epoch, .. }) = sent.sequence else {
        return Err(
            Code::InvalidRecord.because("the batch is in a transaction, and has no producer")
        );
    };
    let place = Place::Partition { topic, partition: sent.partition };
    let verified = call.service.transactions.coordinator().verify(
        name,
        Identity { id: producer, epoch },
        place,
    );
    let fit = |it: Refusal| Refusal { code: NEWER_CODES.fit(it.code, call.header.version), ..it };
    sent.transaction = Some(verified.map_err(fit)?);
    Ok(batch)
}

/// The outer error is for want of room. `bytes_left` is what the request's batches may still
/// decompress to.
async fn decode_within_room(
    call: &mut Call<'_>,
    ProducePartition { partition, records }: &ProducePartition,
    bytes_left: &mut usize,
) -> Result<Result<PendingBatch, Refusal>, Error> {
    let (service, partition) = (call.service, *partition);
    let batch = match only_batch(partition, records) {
        Ok(batch) => batch,
        Err(refusal) => return Ok(Err(refusal)),
    };
    if batch.is_zstd() && call.header.version < ZSTD_FROM {
        let reason = format!("zstd takes version {ZSTD_FROM} of Produce");
        return Ok(Err(Code::UnsupportedCompressionType.because(reason)));
    }
    let expected = expected_size(&batch);
    let (decoded, counted, _turn) = if batch.is_compressed() {
        // A few bytes can take seconds to decompress, which the app's thread cannot spare.
        let turn = service.decompressions.acquire().await;
        let (records, mut left) = (records.clone(), *bytes_left);
        let decode = move || {
            (only_batch(partition, &records).and_then(|it| decode(partition, &it, &mut left)), left)
        };
        let decoded;
        (decoded, *bytes_left) = spawn_blocking(decode).await.map_err(|_| Error::Closed)?;
        (decoded, 0, Some(turn))
    } else {
        call.footprint.grow(expected.saturating_sub(records.len())).await?;
        (decode(partition, &batch, bytes_left), expected, None)
    };
    let size = decoded.as_ref().map_or(0, |it| it.chunk.stored_size());
    call.footprint.grow(size.saturating_sub(counted)).await?;
    Ok(decoded)
}

fn only_batch(partition: u32, mut packed: &[u8]) -> Result<RecordBatch<'_>, Refusal> {
    // Clients send a corrupt batch again, which helps only if it was damaged on its way.
    let batch = RecordBatch::take(&mut packed).map_err(|why| match why {
        OLD_FORMAT => refuse_batch(partition, why),
        _ => Refusal { code: Code::CorruptMessage, ..refuse_batch(partition, why) },
    })?;
    let batch = batch.ok_or_else(|| refuse_batch(partition, Malformed("it is cut short")))?;
    if batch.is_marker() {
        return Err(Code::InvalidRecord.because("a client may not write a transaction's marker"));
    }
    if batch.producer >= 0 && batch.first_sequence < 0 {
        return Err(Code::InvalidRecord.because("the batch has a producer, and no sequence"));
    }
    if batch.count == 0 || !packed.is_empty() {
        return Err(Code::InvalidRecord.because("a partition takes one batch, which is not empty"));
    }
    if (batch.first_offset, batch.end) != (0, batch.count.into()) {
        return Err(refuse_batch(
            partition,
            Malformed("its offsets do not count its records from 0"),
        ));
    }
    Ok(batch)
}

fn refuse_batch(partition: u32, why: Malformed) -> Refusal {
    let code = if why == TOO_LARGE { Code::MessageTooLarge } else { Code::InvalidRecord };
    code.because(format_args!("the batch for partition {partition} is refused: {why}"))
}

/// Its word on the number of its records counts only as far as its size bears it out.
fn expected_count(batch: &RecordBatch) -> usize {
    (batch.count as usize).min(batch.packed_bytes() / SMALLEST_RECORD)
}

fn expected_size(batch: &RecordBatch) -> usize {
    batch.packed_bytes() + expected_count(batch) * RecordParts::default().stored_size()
}

fn client_batch(partition: u32, batch: &RecordBatch) -> ClientBatch {
    let (producer, epoch, first) = (batch.producer, batch.producer_epoch, batch.first_sequence);
    ClientBatch {
        partition,
        latest_timestamp: batch.latest_timestamp,
        wire_bytes: HEADER_BYTES + batch.packed_bytes(),
        is_compressed: batch.is_compressed(),
        sequence: (producer >= 0).then_some(Sequence { producer, epoch, first }),
        ..ClientBatch::default()
    }
}

fn decode(
    partition: u32,
    batch: &RecordBatch,
    bytes_left: &mut usize,
) -> Result<PendingBatch, Refusal> {
    let chunk = Chunk::with_capacity(expected_count(batch), expected_size(batch));
    let mut pending = PendingBatch::for_client(chunk, client_batch(partition, batch));
    let mut pushed = Ok(());
    let push = |_, record: RecordParts<'_>| {
        if let Err(error) = pending.push(record, None) {
            pushed = Err(error);
        }
    };
    // A batch that fails has had its time, so the next may not take as much again.
    let most_bytes = std::mem::take(bytes_left);
    *bytes_left = most_bytes
        .saturating_sub(batch.read(most_bytes, push).map_err(|why| refuse_batch(partition, why))?);
    // The topic checks the records, since its settings may lift the broker's limits.
    Ok(pushed.map(|()| pending)?)
}

/// Sent before this connection's next request is read, whatever the batch was refused by.
fn expect_again(service: &Service, topic: &Name, partition: u32, packed: &[u8]) {
    if let Ok(batch) = only_batch(partition, packed) {
        let request = ClientRequest::ExpectAgain(client_batch(partition, &batch));
        service.client.tell(Request::Topic(topic.clone(), TopicRequest::Client(request)));
    }
}
