//! What tools ask about producers and their transactions.

use std::collections::HashSet;
use std::time::Duration;

use regex_lite::{Regex, RegexBuilder};

use super::{Call, merged, without_repeats};
use crate::backend::{ClientProducer, ClientRequest};
use crate::model::Name;
use crate::model::time::{to_millis, wall_clock};
use crate::model::transaction::Outcome;
use crate::serve::kafka::code::{Code, Refusal, number_and_text};
use crate::serve::kafka::transactions::{Producer, State};
use crate::wire::messages::*;

/// Kafka's names. No transaction here is ever in the last four.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "CompleteCommit",
    "CompleteAbort",
    "PrepareCommit",
    "PrepareAbort",
    "PrepareEpochFence",
    "Dead",
];

/// Matching costs the size of the pattern times that of the ids.
const MOST_PATTERN_BYTES: usize = 16 << 10;

fn state_name(producer: &Producer) -> &'static str {
    match producer.state() {
        State::Empty => "Empty",
        State::Ongoing => "Ongoing",
        State::Ended(Outcome::Committed) => "CompleteCommit",
        State::Ended(Outcome::Aborted) => "CompleteAbort",
    }
}

pub(in crate::serve::kafka) async fn describe(
    call: &mut Call<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let mut response = DescribeProducersResponse::default();
    for TopicPartitions { name, partitions: wanted } in
        merged(request.topics, |it| (&it.name, &mut it.partitions))
    {
        let mut partitions = Vec::new();
        for partition in without_repeats(wanted, |&it| it) {
            let found = call.service.ask_topic(&name, |it| ClientRequest::Producers(partition, it));
            let found = found.await.map_err(Refusal::from);
            let (error, error_text) = number_and_text(&found);
            let producers = found.unwrap_or_default().into_iter().map(active).collect();
            partitions.push(PartitionProducers { partition, error, error_text, producers });
        }
        response.topics.push(TopicProducers { name, partitions });
    }
    response
}

fn active(producer: ClientProducer) -> ActiveProducer {
    ActiveProducer {
        producer: producer.id,
        epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_timestamp,
        coordinator_epoch: if producer.has_marker { 0 } else { -1 },
        first_offset: producer.open_from.map_or(-1, |offset| offset as i64),
    }
}

pub(in crate::serve::kafka) async fn describe_transactions(
    call: &mut Call<'_>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let coordinator = call.service.transactions.coordinator();
    let describe = |transaction: Name| match coordinator.producers().get(&transaction) {
        Some(producer) => described(transaction, producer),
        None => {
            let code = if transaction.is_empty() {
                Code::InvalidRequest
            } else {
                Code::TransactionalIdNotFound
            };
            DescribedTransaction { error: code as i16, transaction, ..Default::default() }
        }
    };
    let wanted = without_repeats(request.transactions, Name::clone);
    DescribeTransactionsResponse {
        throttle_ms: 0,
        transactions: wanted.into_iter().map(describe).collect(),
    }
}

fn described(transaction: Name, producer: &Producer) -> DescribedTransaction {
    let topics = producer.partitions().map(|(name, partitions)| TopicPartitions {
        name: name.clone(),
        partitions: partitions.iter().copied().collect(),
    });
    DescribedTransaction {
        error: 0,
        transaction,
        state: state_name(producer).into(),
        timeout_ms: producer.timeout.as_millis() as i32,
        start_time: producer.began.map_or(-1, |began| to_millis(wall_clock() - began.elapsed())),
        producer: producer.identity.id,
        epoch: producer.identity.epoch,
        topics: topics.collect(),
    }
}

pub(in crate::serve::kafka) async fn list_transactions(
    call: &mut Call<'_>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let ListTransactionsRequest { states, producers, least_age_ms, pattern } = request;
    let Ok(pattern) = pattern.filter(|it| !it.is_empty()).as_deref().map(whole_match).transpose()
    else {
        return ListTransactionsResponse {
            error: Code::InvalidRegularExpression as i16,
            ..Default::default()
        };
    };
    let (states, producers) = (HashSet::<_>::from_iter(states), HashSet::<_>::from_iter(producers));
    let least_age = u64::try_from(least_age_ms).ok().map(Duration::from_millis);
    let is_wanted = |(_, producer): &(&Name, &Producer)| {
        let age = producer.began.map_or(Duration::MAX, |began| began.elapsed());
        (states.is_empty() || states.contains(state_name(producer)))
            && (producers.is_empty() || producers.contains(&producer.identity.id))
            && least_age.is_none_or(|least| age > least)
    };
    let listed = |(name, producer): (&Name, &Producer)| ListedTransaction {
        transaction: name.clone(),
        producer: producer.identity.id,
        state: state_name(producer).into(),
    };
    let mut transactions = Vec::from_iter(
        call.service.transactions.coordinator().producers().iter().filter(is_wanted).map(listed),
    );
    if let Some(pattern) = pattern {
        let matching = move || {
            transactions.retain(|it| pattern.is_match(&it.transaction));
            transactions
        };
        transactions = tokio::task::spawn_blocking(matching).await.unwrap_or_default();
    }
    let unknown_states = states.into_iter().filter(|it| !STATES.contains(&it.as_str())).collect();
    ListTransactionsResponse { throttle_ms: 0, error: 0, unknown_states, transactions }
}

fn whole_match(pattern: &str) -> Result<Regex, regex_lite::Error> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MOST_PATTERN_BYTES).build();
    // Alone first, or a stray bracket could close the group around it.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}
