//! The open transactions at which readers wait. Finding them takes one request to each leader, and
//! learning whose they are up to three more to each broker, however many there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::Right;
use crate::kafka::net::{Address, Lane};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::Bounds;
use crate::model::report::OpenTransaction;
use crate::model::time::from_millis;
use crate::wire::Request;
use crate::wire::messages::{
    ActiveProducer, DescribeProducersRequest, DescribeTransactionsRequest, DescribedTransaction,
    ListTransactionsRequest, TopicPartitions,
};

/// A survey does without a transaction's details rather than wait longer for them.
const DETAILS_TIME: Duration = Duration::from_secs(2);

/// Kafka logs each denial, so a producer whose id this user may not see is asked about only this often.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(5);
const MOST_HIDDEN: usize = 10_000;

/// The producers that no coordinator would name, and when that was.
#[derive(Default)]
pub(crate) struct HiddenProducers(Mutex<HashMap<i64, Instant>>);

/// A partition whose readers wait, in a topic.
type Held<'a> = (&'a TopicLayout, OpenTransaction);

impl HiddenProducers {
    fn leave_out_of(&self, producers: &mut BTreeSet<i64>, now: Instant) {
        let mut hidden = self.0.lock();
        hidden.retain(|_, since| now.duration_since(*since) < ASK_AGAIN_AFTER);
        producers.retain(|producer| !hidden.contains_key(producer));
    }

    fn note(&self, producers: BTreeSet<i64>, now: Instant) {
        let mut hidden = self.0.lock();
        let room = MOST_HIDDEN.saturating_sub(hidden.len());
        hidden.extend(producers.into_iter().take(room).map(|producer| (producer, now)));
    }
}

impl Cluster {
    /// The oldest in each partition, and why any topic is left out. The bounds are from before this
    /// call, so a stable end below them is not merely the older of two readings.
    pub(crate) async fn open_transactions(
        &self,
        topics: &[(Arc<TopicLayout>, Vec<Bounds>)],
    ) -> (Vec<OpenTransaction>, Vec<(Name, Error)>) {
        let scopes = Vec::from_iter(topics.iter().map(|(it, _)| (it.clone(), 0..it.partitions())));
        let (mut held, mut failures) = (Vec::new(), Vec::new());
        for ((layout, bounds), stable_ends) in topics.iter().zip(self.stable_ends(&scopes).await) {
            match stable_ends {
                Ok(stable_ends) => held.extend(held_in(layout, bounds, stable_ends)),
                Err(error) => failures.push((layout.name.clone(), error)),
            }
        }
        let producers = self.producers_in(&held).await;
        let with_producer = |(layout, open): Held<'_>| match producers
            .get(&(layout.name.clone(), open.partition))
        {
            Some(producers) => of_oldest(open, producers),
            None => Some(open),
        };
        let mut found = Vec::from_iter(held.into_iter().filter_map(with_producer));
        let described = self.transactions_of(found.iter().filter_map(|it| it.producer_id)).await;
        for open in &mut found {
            if let Some(described) = open.producer_id.and_then(|id| described.get(&id)) {
                add_terms(open, described);
            }
        }
        (found, failures)
    }

    /// By topic and partition. It leaves out those that this user may not read.
    async fn producers_in(&self, held: &[Held<'_>]) -> HashMap<(Name, u32), Vec<ActiveProducer>> {
        let mut requests = BTreeMap::<_, DescribeProducersRequest>::new();
        for (layout, open) in held.iter().filter(|(layout, _)| layout.allows(Right::Read)) {
            let Ok(leader) = layout.leader(open.partition) else { continue };
            let topics = &mut requests.entry(leader).or_default().topics;
            match topics.last_mut().filter(|last| last.name == layout.name) {
                Some(last) => last.partitions.push(open.partition),
                None => topics.push(TopicPartitions {
                    name: layout.name.clone(),
                    partitions: vec![open.partition],
                }),
            }
        }
        let asked = requests.iter().map(|(leader, request)| self.ask_briefly(leader, request));
        let mut producers = HashMap::new();
        for topic in join_all(asked).await.into_iter().flatten().flat_map(|it| it.topics) {
            for partition in topic.partitions.into_iter().filter(|it| it.error == 0) {
                producers.insert((topic.name.clone(), partition.partition), partition.producers);
            }
        }
        producers
    }

    /// By producer. A producer's number does not tell its coordinator, so every broker is asked.
    async fn transactions_of(
        &self,
        producers: impl Iterator<Item = i64>,
    ) -> HashMap<i64, DescribedTransaction> {
        let mut producers = BTreeSet::from_iter(producers);
        self.hidden_producers().leave_out_of(&mut producers, Instant::now());
        // An empty filter would list them all.
        if producers.is_empty() {
            return HashMap::new();
        }
        let list = ListTransactionsRequest {
            producers: producers.iter().copied().collect(),
            ..Default::default()
        };
        let brokers = self.brokers().all();
        let answers = join_all(brokers.iter().map(|it| self.coordinated_by(it, &list))).await;
        let have_all_answered = answers.iter().all(Option::is_some);
        let described = answers.into_iter().flatten().flatten();
        let described = HashMap::from_iter(described.map(|it| (it.producer, it)));
        if have_all_answered {
            producers.retain(|producer| !described.contains_key(producer));
            self.hidden_producers().note(producers, Instant::now());
        }
        described
    }

    /// `None` unless the broker has told all that it lets this user see.
    async fn coordinated_by(
        &self,
        broker: &Address,
        list: &ListTransactionsRequest,
    ) -> Option<Vec<DescribedTransaction>> {
        let listed = self.ask_briefly(broker, list).await.filter(|it| it.error == 0)?;
        let transactions = Vec::from_iter(listed.transactions.into_iter().map(|it| it.transaction));
        if transactions.is_empty() {
            return Some(Vec::new());
        }
        let describe = DescribeTransactionsRequest { transactions };
        let described = self.ask_briefly(broker, &describe).await?.transactions;
        described.iter().all(|it| it.error == 0).then_some(described)
    }

    async fn ask_briefly<R: Request>(&self, broker: &Address, request: &R) -> Option<R::Response> {
        let asked = self.brokers().ask(broker, Lane::Questions, request);
        timeout(DETAILS_TIME, asked).await.ok()?.ok()
    }
}

fn held_in<'a>(
    layout: &'a TopicLayout,
    bounds: &[Bounds],
    stable_ends: Vec<Option<u64>>,
) -> impl Iterator<Item = Held<'a>> {
    let held = move |(partition, (bounds, stable_end)): (u32, (&Bounds, Option<u64>))| {
        let offset = stable_end.filter(|&it| it < bounds.end)?;
        let (topic, held) = (layout.name.to_string(), bounds.end - offset);
        Some((layout, OpenTransaction { topic, partition, offset, held, ..Default::default() }))
    };
    (0..).zip(bounds.iter().zip(stable_ends)).filter_map(held)
}

/// The transaction may have ended since the stable end was read, and another may have taken its place.
fn of_oldest(open: OpenTransaction, producers: &[ActiveProducer]) -> Option<OpenTransaction> {
    let began = |it: &ActiveProducer| Some((u64::try_from(it.first_offset).ok()?, it.producer));
    let (first, producer) = producers.iter().filter_map(began).min()?;
    // Its first records may have been deleted.
    let (offset, end) = (first.max(open.offset), open.offset + open.held);
    let held = end.checked_sub(offset).filter(|&held| held > 0)?;
    Some(OpenTransaction { offset, held, producer_id: Some(producer), ..open })
}

/// The coordinator tells of the producer's latest transaction. If that is not in this partition, the
/// one here has just ended, or hangs with nobody to end it.
fn add_terms(open: &mut OpenTransaction, described: &DescribedTransaction) {
    open.transactional_id = Some(described.transaction.to_string());
    let is_here =
        |it: &TopicPartitions| it.name == open.topic && it.partitions.contains(&open.partition);
    if described.start_time >= 0 && described.topics.iter().any(is_here) {
        open.since = Some(from_millis(described.start_time));
        open.timeout = u64::try_from(described.timeout_ms).ok().map(Duration::from_millis);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_5_to_9() -> OpenTransaction {
        OpenTransaction {
            topic: "t".into(),
            partition: 1,
            offset: 5,
            held: 4,
            ..Default::default()
        }
    }

    /// The producers are numbered from 0, and each has a transaction open from its offset, or none.
    fn oldest(first_offsets: &[i64]) -> Option<(i64, u64, u64)> {
        let active = |(producer, &first_offset)| ActiveProducer {
            producer,
            first_offset,
            ..Default::default()
        };
        let open = of_oldest(from_5_to_9(), &Vec::from_iter((0..).zip(first_offsets).map(active)))?;
        Some((open.producer_id?, open.offset, open.held))
    }

    #[test]
    fn a_transaction_that_ends_between_two_requests_gives_way_to_the_next_or_to_none() {
        assert_eq!(oldest(&[-1, 7, 5]), Some((2, 5, 4)));
        assert_eq!(oldest(&[-1, 7, -1]), Some((1, 7, 2)));
        assert_eq!(oldest(&[2]), Some((0, 5, 4)));
        assert_eq!([oldest(&[-1]), oldest(&[9]), oldest(&[12])], [None; 3]);
    }

    #[test]
    fn a_transaction_does_not_take_the_age_of_its_producers_next_one_elsewhere() {
        for (partition, since) in [(1, Some(from_millis(70))), (0, None)] {
            let described = DescribedTransaction {
                transaction: "payer".into(),
                start_time: 70,
                topics: vec![TopicPartitions { name: "t".into(), partitions: vec![partition] }],
                ..Default::default()
            };
            let mut open = from_5_to_9();
            add_terms(&mut open, &described);
            assert_eq!((open.transactional_id.as_deref(), open.since), (Some("payer"), since));
        }
    }

    #[test]
    fn a_hidden_producer_is_asked_about_again_only_after_some_minutes() {
        let (hidden, now) = (HiddenProducers::default(), Instant::now());
        hidden.note([1].into(), now);
        for (later, asked) in [(ASK_AGAIN_AFTER / 2, vec![2]), (ASK_AGAIN_AFTER, vec![1, 2])] {
            let mut producers = BTreeSet::from([1, 2]);
            hidden.leave_out_of(&mut producers, now + later);
            assert_eq!(Vec::from_iter(producers), asked);
        }
    }
}
