//! A transactional producer's requests, besides its records and offsets.

use std::time::Duration;

use super::{Call, bounds_in};
use crate::model::Name;
use crate::model::transaction::Outcome;
use crate::serve::kafka::code::{Code, Refusal, number};
use crate::serve::kafka::transactions::{Identity, Place};
use crate::wire::messages::*;

/// The versions from which clients know the codes that Kafka has added.
#[derive(Clone, Copy)]
pub(super) struct NewerCodes {
    pub fenced: i16,
    pub abortable: i16,
}

impl NewerCodes {
    /// The code for a refusal in this version.
    pub fn fit(self, code: Code, version: i16) -> Code {
        match code {
            Code::ProducerFenced if version < self.fenced => Code::InvalidProducerEpoch,
            Code::TransactionAbortable if version < self.abortable => Code::InvalidTransactionState,
            code => code,
        }
    }

    /// These responses have no place for a reason, so it is logged.
    pub fn refuse(self, call: &Call<'_>, Refusal { code, reason }: Refusal) -> Code {
        let (peer, code) = (call.peer.address, self.fit(code, call.header.version));
        tracing::warn!(%peer, ?code, reason = reason.as_str(), "a transaction's request is refused");
        code
    }
}

const IN_INIT: NewerCodes = NewerCodes { fenced: 4, abortable: 5 };
const IN_ADD_AND_END: NewerCodes = NewerCodes { fenced: 2, abortable: 4 };

pub(in crate::serve::kafka) async fn init_producer(
    call: &mut Call<'_>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let InitProducerIdRequest { transaction, transaction_timeout_ms, producer, epoch } = request;
    let transactions = &call.service.transactions;
    let identity = async {
        if (producer == -1) != (epoch == -1) {
            return Err(Code::InvalidRequest.because("a producer's id and epoch go together"));
        }
        let Some(name) = transaction else { return Ok(transactions.coordinator().new_identity()) };
        check_name(&name)?;
        let timeout = Duration::from_millis(transaction_timeout_ms.max(0) as u64);
        let known = (producer != -1).then_some(Identity { id: producer, epoch });
        transactions.change(|it, now| it.init(&name, timeout, known, now)).await
    };
    match identity.await {
        Ok(Identity { id, epoch }) => {
            InitProducerIdResponse { producer: id, epoch, ..Default::default() }
        }
        Err(refusal) => {
            let error = IN_INIT.refuse(call, refusal) as i16;
            InitProducerIdResponse { error, ..Default::default() }
        }
    }
}

/// It adds all of them or none.
pub(in crate::serve::kafka) async fn add_partitions(
    call: &mut Call<'_>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let AddPartitionsToTxnRequest { transaction, producer, epoch, topics } = request;
    let (mut places, mut lookups) = (Vec::new(), Vec::new());
    for TopicPartitions { name, partitions } in &topics {
        let topic = call.service.describe(name).await;
        for &partition in partitions {
            places.push(Place::Partition { topic: name, partition });
            lookups.push(bounds_in(&topic, partition).map(drop));
        }
    }
    let added = match lookups.iter().all(Result::is_ok) {
        true => add(call, &transaction, Identity { id: producer, epoch }, &places).await,
        false => Err(Code::OperationNotAttempted),
    };
    let mut errors = lookups.into_iter().map(|found| number(&found.and(added)));
    let answer = |TopicPartitions { name, partitions }| {
        let partitions = partitions.into_iter().zip(&mut errors);
        let partitions = partitions.map(|(partition, error)| PartitionError { partition, error });
        TopicErrors { name, partitions: partitions.collect() }
    };
    AddPartitionsToTxnResponse { throttle_ms: 0, topics: topics.into_iter().map(answer).collect() }
}

pub(in crate::serve::kafka) async fn add_group(
    call: &mut Call<'_>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let AddOffsetsToTxnRequest { transaction, producer, epoch, group } = request;
    let added =
        add(call, &transaction, Identity { id: producer, epoch }, &[Place::Group(&group)]).await;
    AddOffsetsToTxnResponse { throttle_ms: 0, error: number(&added) }
}

async fn add(
    call: &Call<'_>,
    name: &Name,
    caller: Identity,
    places: &[Place<'_>],
) -> Result<(), Code> {
    let added = call.service.transactions.change(|coordinator, now| {
        check_name(name)?;
        coordinator.add(name, caller, places, now)
    });
    added.await.map_err(|refusal| IN_ADD_AND_END.refuse(call, refusal))
}

pub(in crate::serve::kafka) async fn end(
    call: &mut Call<'_>,
    request: EndTxnRequest,
) -> EndTxnResponse {
    let EndTxnRequest { transaction, producer, epoch, commits } = request;
    let outcome = if commits { Outcome::Committed } else { Outcome::Aborted };
    let ended = call.service.transactions.change(|coordinator, now| {
        check_name(&transaction)?;
        coordinator.end(&transaction, Identity { id: producer, epoch }, outcome, now)
    });
    let ended = ended.await.map_err(|refusal| IN_ADD_AND_END.refuse(call, refusal));
    EndTxnResponse { throttle_ms: 0, error: number(&ended) }
}

fn check_name(name: &Name) -> Result<(), Refusal> {
    if name.is_empty() {
        Err(Code::InvalidRequest.because("the transactional id is empty"))
    } else {
        Ok(())
    }
}
