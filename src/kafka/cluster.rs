//! The cluster as its brokers describe it: which topics there are, and who leads their partitions.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use rdkafka::producer::{BaseProducer, DefaultProducerContext};
use tokio::time::timeout;

use super::admin::cursors::CursorLogs;
use super::admin::topics::{RecentLimits, SizeRight};
use super::admin::transactions::HiddenProducers;
use super::net::client::Clients;
use super::net::errors::{Action, Code, Right, code, retry};
use super::net::io_thread::IoThread;
use super::net::settings::{ClientRole, KafkaSettings};
use super::net::{Address, Brokers, Lane};
use super::publish::SentKeys;
use super::read::tails::Tails;
use crate::kafka::read::keys::ReadKeys;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::idempotency::KeyLedger;
use crate::model::limits::check_kafka_name;
use crate::model::partitioner::check_partition;
use crate::model::position::LogVersion;
use crate::wire::messages::{
    MetadataRequest, MetadataResponse, TopicMetadata, UNKNOWN_RIGHTS, WantedTopic,
};

/// How long a broker has to give a second opinion.
const SECOND_OPINION_TIME: Duration = Duration::from_secs(1);

/// A remembered layout is renewed in the background at the first age, and not used past the second.
const RENEW_AT: Duration = Duration::from_secs(5);
const TOO_OLD: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct Cluster(Arc<ClusterShared>);

struct ClusterShared {
    clients: Clients,
    brokers: Brokers,
    tails: Tails,
    size_right: SizeRight,
    hidden_producers: HiddenProducers,
    known_limits: RecentLimits,
    cursor_logs: CursorLogs,
    key_ledger: Arc<KeyLedger>,
    read_keys: Arc<ReadKeys>,
    sent_keys: Arc<SentKeys>,
    /// Each with the time that it was last asked for.
    recent: Mutex<HashMap<Name, (Arc<TopicLayout>, Instant)>>,
}

/// One topic, as one broker saw it at one moment.
#[derive(Debug, Default)]
pub(crate) struct TopicLayout {
    pub cluster_id: Name,
    pub name: Name,
    /// New each time that the name is used. Before Kafka 2.8 it is 0.
    pub id: u128,
    pub replication: u32,
    leaders: Vec<Leader>,
    rights: i32,
}

#[derive(Debug, Clone, Default)]
struct Leader {
    address: Option<Address>,
    epoch: i32,
}

impl TopicLayout {
    fn new(topic: &TopicMetadata, cluster: &MetadataResponse) -> Self {
        let mut leaders = vec![Leader::default(); topic.partitions.len()];
        for partition in &topic.partitions {
            let address = cluster.brokers.iter().find(|it| it.node == partition.leader);
            if let Some(leader) = leaders.get_mut(partition.partition as usize) {
                *leader =
                    Leader { address: address.map(Address::of), epoch: partition.leader_epoch };
            }
        }
        Self {
            cluster_id: cluster.cluster_id.clone().unwrap_or_default(),
            name: topic.name.clone().unwrap_or_default(),
            id: topic.id,
            replication: topic.partitions.first().map_or(0, |first| first.replicas.len() as u32),
            leaders,
            rights: topic.rights,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.leaders.len() as u32
    }

    pub fn all_partitions(&self) -> Vec<u32> {
        (0..self.partitions()).collect()
    }

    #[cfg(test)]
    pub fn of_one_partition(cluster_id: &str, id: u128) -> Self {
        Self {
            cluster_id: cluster_id.into(),
            id,
            leaders: vec![Leader::default()],
            ..Self::default()
        }
    }

    /// One partition, checked, or all of them.
    pub fn scope(&self, partition: Option<u32>) -> Result<Range<u32>, Error> {
        let Some(partition) = partition else { return Ok(0..self.partitions()) };
        check_partition(&self.name, partition, self.partitions()).map(|it| it..it + 1)
    }

    pub fn leader(&self, partition: u32) -> Result<&Address, Error> {
        let leader = self.leaders.get(partition as usize).and_then(|it| it.address.as_ref());
        let vacant = || format!("partition {partition} has no leader");
        leader.ok_or_else(|| Action::read(&self.name).unavailable(&vacant()))
    }

    pub fn incarnation(&self) -> u64 {
        self.id as u64
    }

    pub fn version(&self, partition: u32) -> LogVersion {
        let epoch = self.leaders.get(partition as usize).map(|leader| leader.epoch);
        LogVersion { incarnation: self.incarnation(), epoch: epoch.filter(|&epoch| epoch >= 0) }
    }

    /// `true` as well if the broker did not say.
    pub fn allows(&self, right: Right) -> bool {
        self.rights == UNKNOWN_RIGHTS || self.rights & (1 << right as i32) != 0
    }
}

impl Cluster {
    /// Fails within about 10 s unless a broker answers, and sooner if one refuses the login.
    pub async fn connect(
        settings: KafkaSettings,
        key_ledger: Arc<KeyLedger>,
    ) -> Result<Self, Error> {
        let clients = Clients::new(Arc::new(settings), IoThread::start().await?);
        let prepare = |clients: &Clients| {
            // Settings that are at odds show only in a client, which is otherwise made on first use.
            clients.make::<_, BaseProducer>(ClientRole::Trial, DefaultProducerContext)?;
            Brokers::new(clients.settings.clone(), clients.io.clone())
        };
        // On partix's own thread, since the caller's runtime may have no timers.
        clients
            .io
            .clone()
            .run(async move {
                let brokers = clients.call(prepare).await?;
                let sent_keys = SentKeys::new(&key_ledger);
                clients.io.spawn(sent_keys.sweeper());
                let cluster = Self(Arc::new(ClusterShared {
                    clients,
                    brokers,
                    tails: Tails::default(),
                    size_right: SizeRight::default(),
                    hidden_producers: HiddenProducers::default(),
                    known_limits: RecentLimits::default(),
                    cursor_logs: CursorLogs::default(),
                    read_keys: Arc::new(ReadKeys::new(&key_ledger)),
                    key_ledger,
                    sent_keys,
                    recent: Mutex::default(),
                }));
                retry(|| cluster.metadata(Some(Vec::new()))).await?;
                Ok(cluster)
            })
            .await
    }

    pub(crate) fn clients(&self) -> &Clients {
        &self.0.clients
    }

    pub(crate) fn brokers(&self) -> &Brokers {
        &self.0.brokers
    }

    pub(crate) fn key_ledger(&self) -> &Arc<KeyLedger> {
        &self.0.key_ledger
    }

    pub(crate) fn read_keys(&self) -> &Arc<ReadKeys> {
        &self.0.read_keys
    }

    pub(crate) fn sent_keys(&self) -> &Arc<SentKeys> {
        &self.0.sent_keys
    }

    pub(crate) fn tails(&self) -> &Tails {
        &self.0.tails
    }

    pub(crate) fn size_right(&self) -> &SizeRight {
        &self.0.size_right
    }

    pub(crate) fn hidden_producers(&self) -> &HiddenProducers {
        &self.0.hidden_producers
    }

    pub(crate) fn known_limits(&self) -> &RecentLimits {
        &self.0.known_limits
    }

    pub(crate) fn cursor_logs(&self) -> &CursorLogs {
        &self.0.cursor_logs
    }

    /// From any broker, on these topics or on all.
    pub(crate) async fn metadata(
        &self,
        topics: Option<Vec<WantedTopic>>,
    ) -> Result<(Address, MetadataResponse), Error> {
        let (address, metadata) = self.brokers().ask_any(&metadata_request(topics)).await?;
        self.brokers().learn(&metadata.brokers);
        Ok((address, metadata))
    }

    /// Every topic that this user may see, by name, Kafka's own apart.
    pub(crate) async fn layouts(&self) -> Result<Vec<Arc<TopicLayout>>, Error> {
        let (_, mut metadata) = retry(|| self.metadata(None)).await?;
        metadata.topics.sort_by(|a, b| a.name.cmp(&b.name));
        let topics = metadata.topics.iter().filter(|it| !it.is_internal && it.error == 0);
        Ok(topics.map(|topic| Arc::new(TopicLayout::new(topic, &metadata))).collect())
    }

    /// The action's topic as it is now. It fails unless this user has the action's right there.
    pub(crate) async fn layout(&self, action: Action<'_>) -> Result<Arc<TopicLayout>, Error> {
        retry(|| self.look_up(action, None)).await
    }

    /// One try at [`Self::layout`]. With an `incarnation`, it fails on any other topic of the name.
    ///
    /// A broker may be behind the rest, so that a topic is gone only if all that answer say so.
    pub(crate) async fn look_up(
        &self,
        action: Action<'_>,
        incarnation: Option<u64>,
    ) -> Result<Arc<TopicLayout>, Error> {
        check_kafka_name(action.topic).map_err(|_| Error::impossible_topic(action.topic))?;
        let is_wanted =
            |it: &TopicLayout| incarnation.is_none_or(|it_is| it_is == it.incarnation());
        let (asked, mut found) = self.first_opinion(action).await?;
        if !found.as_ref().is_some_and(is_wanted) {
            let others = self.opinions(action, Some(&asked)).await;
            found = others.into_iter().flatten().find(is_wanted).or(found);
        }
        let Some(layout) = found.map(Arc::new) else {
            self.forget(action.topic);
            return Err(Error::unknown_topic(action.topic));
        };
        self.0.recent.lock().insert(layout.name.clone(), (layout.clone(), Instant::now()));
        if !is_wanted(&layout) {
            return Err(Error::replaced_topic(action.topic));
        }
        if !layout.allows(action.right) {
            return Err(action.explain(Code::TopicAuthorizationFailed, None));
        }
        Ok(layout)
    }

    /// How some broker sees the action's topic, however long that takes, and which broker it is.
    pub(crate) async fn first_opinion(
        &self,
        action: Action<'_>,
    ) -> Result<(Address, Option<TopicLayout>), Error> {
        let (asked, metadata) = self.metadata(wanted(action.topic)).await?;
        Ok((asked, layout_in(&metadata, action)?))
    }

    /// How each broker that answers in time sees the action's topic.
    pub(crate) async fn opinions(
        &self,
        action: Action<'_>,
        except: Option<&Address>,
    ) -> Vec<Option<TopicLayout>> {
        let request = &metadata_request(wanted(action.topic));
        let ask = |address: Address| async move {
            let asked = self.brokers().ask(&address, Lane::Questions, request);
            layout_in(&timeout(SECOND_OPINION_TIME, asked).await.ok()?.ok()?, action).ok()
        };
        let brokers = self.brokers().all().into_iter().filter(|it| Some(it) != except);
        join_all(brokers.map(ask)).await.into_iter().flatten().collect()
    }

    /// As [`Self::layout`], but one that is some seconds old will do if it has `partition`.
    pub(crate) async fn recent_layout(
        &self,
        action: Action<'_>,
        partition: Option<u32>,
    ) -> Result<Arc<TopicLayout>, Error> {
        let recent = self.0.recent.lock().get_mut(action.topic).and_then(|(layout, asked)| {
            let age = asked.elapsed();
            if (RENEW_AT..TOO_OLD).contains(&age) {
                *asked = Instant::now();
                let (cluster, topic) = (self.clone(), layout.name.clone());
                let renew = async move { _ = cluster.layout(Action::look_up(&topic)).await };
                self.clients().io.spawn(renew);
            }
            (age < TOO_OLD).then(|| layout.clone())
        });
        // librdkafka would hold a publish until it timed out. A look-up fails with the cause.
        let recent = recent.filter(|_| !self.clients().may_be_locked_out());
        match recent.filter(|it| it.allows(action.right) && partition < Some(it.partitions())) {
            Some(layout) => Ok(layout),
            None => self.layout(action).await,
        }
    }

    pub(crate) fn forget(&self, topic: &str) {
        self.0.recent.lock().remove(topic);
    }

    /// Runs `ask` on `layout`, and after a passing failure on a newer layout of the same topic.
    pub(crate) async fn at_leaders<T, F>(
        &self,
        layout: &Arc<TopicLayout>,
        ask: impl Fn(Arc<TopicLayout>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (mut first, ask) = (Some(layout.clone()), &ask);
        let newer = || self.look_up(Action::look_up(&layout.name), Some(layout.incarnation()));
        retry(|| {
            let first = first.take();
            async move { ask(if let Some(first) = first { first } else { newer().await? }).await }
        })
        .await
    }
}

fn wanted(topic: &str) -> Option<Vec<WantedTopic>> {
    Some(vec![WantedTopic { name: topic.into(), id: 0 }])
}

/// By default a broker creates a topic that it is asked about.
fn metadata_request(topics: Option<Vec<WantedTopic>>) -> MetadataRequest {
    MetadataRequest { topics, may_create: false, wants_topic_rights: true, ..Default::default() }
}

fn layout_in(metadata: &MetadataResponse, action: Action) -> Result<Option<TopicLayout>, Error> {
    let topic = metadata.topics.first().ok_or_else(|| action.unanswered())?;
    if code(topic.error) == Code::UnknownTopicOrPartition {
        return Ok(None);
    }
    action.check(topic.error)?;
    let layout = TopicLayout::new(topic, metadata);
    if layout.partitions() == 0 { Err(action.unanswered()) } else { Ok(Some(layout)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::net::fake;
    use crate::wire::messages::{BrokerMetadata, PartitionMetadata};

    /// Two brokers, of which the first is asked first. Each knows topic "t" under an id, or not at all.
    async fn cluster_with(ids: [Option<u128>; 2]) -> Cluster {
        let listeners = [fake::listen().await, fake::listen().await];
        let ports = listeners.each_ref().map(|(_, port)| i32::from(*port));
        for ((listener, _), id) in listeners.into_iter().zip(ids) {
            fake::serve::<MetadataRequest>(listener, move || {
                let broker = |port| BrokerMetadata {
                    node: port,
                    host: "127.0.0.1".into(),
                    port,
                    rack: None,
                };
                let topic = TopicMetadata {
                    error: if id.is_some() { 0 } else { Code::UnknownTopicOrPartition as i16 },
                    name: Some("t".into()),
                    id: id.unwrap_or(0),
                    partitions: vec![PartitionMetadata::default()],
                    ..Default::default()
                };
                let brokers = ports.map(broker).into();
                MetadataResponse { brokers, topics: vec![topic], ..Default::default() }
            });
        }
        let settings = KafkaSettings::parse(&format!("127.0.0.1:{}", ports[0]), &[], 1 << 20);
        Cluster::connect(settings.unwrap(), KeyLedger::new(&Default::default())).await.unwrap()
    }

    #[tokio::test]
    async fn a_broker_that_is_behind_does_not_make_a_new_topic_unknown_or_replaced() {
        for (ids, expected) in [
            ([None, Some(2)], Ok(2)),
            ([Some(1), Some(2)], Ok(2)),
            ([None, None], Err(Error::unknown_topic("t"))),
            ([Some(3), None], Err(Error::replaced_topic("t"))),
        ] {
            let found = cluster_with(ids).await.look_up(Action::read("t"), Some(2)).await;
            assert_eq!(found.map(|layout| layout.id), expected, "{ids:?}");
        }
    }
}
