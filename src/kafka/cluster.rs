//! Topics on the cluster: their partitions, their offsets, creating and deleting them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::admin::{
    AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication, TopicResult,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DefaultProducerContext};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{CALL_TIME, Clients, ConsumerClient, Detached, LogContext, code_of, drain};
use super::settings::{ClientRole, KafkaSettings};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::check_kafka_name;
use crate::model::partitioner::check_partition;
use crate::model::position::{Bounds, Position};
use crate::model::report::{PartitionInfo, TopicInfo};
use crate::model::time::to_millis;

/// Kafka announces nothing when a change has spread or a leader is elected, so we look again.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// An operator can add partitions, so a count this old is looked up again, in the background.
const COUNT_AGE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Cluster(Arc<ClusterShared>);

struct ClusterShared {
    clients: Clients,
    probe: Detached<ConsumerClient>,
    admin: Detached<AdminClient<LogContext>>,
    /// Each with the time that it was last asked for.
    partition_counts: Mutex<HashMap<Name, (u32, Instant)>>,
}

struct TopicLayout {
    partitions: u32,
    replication: u32,
    has_leaders: bool,
}

impl Cluster {
    /// Fails within [`CALL_TIME`] unless a broker answers, and sooner if one refuses the login.
    pub async fn connect(settings: KafkaSettings) -> Result<Self, Error> {
        let connect = |clients: &Clients| {
            let probe = clients.detach(
                clients.make::<_, ConsumerClient>(ClientRole::Probe, clients.log_context())?,
            );
            // Some settings are at odds only in a producer, which is otherwise made on first use.
            clients.make::<_, BaseProducer>(ClientRole::Producer, DefaultProducerContext)?;
            let deadline = Instant::now() + CALL_TIME;
            while let Err(error) =
                probe.fetch_metadata(Some("__consumer_offsets"), Duration::from_millis(500))
            {
                drain(&probe);
                let action = format!("reach {}", clients.settings.servers());
                match clients.last_problem() {
                    Some((Code::Authentication, cause)) => {
                        return Err(Error::Refused {
                            reason: format!("cannot log in to Kafka: {cause}"),
                        });
                    }
                    _ if Instant::now() >= deadline => return Err(clients.explain(&action, &error)),
                    _ => std::thread::sleep(LOOK_AGAIN),
                }
            }
            let admin = clients.detach(clients.make(ClientRole::Admin, clients.log_context())?);
            Ok(Self(Arc::new(ClusterShared {
                clients: clients.clone(),
                probe,
                admin,
                partition_counts: Mutex::default(),
            })))
        };
        Clients::new(settings).call(connect).await
    }

    pub(super) fn clients(&self) -> &Clients {
        &self.0.clients
    }

    pub(super) async fn probe<T: Send + 'static>(
        &self,
        action: &'static str,
        call: impl FnOnce(&ConsumerClient) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T, Error> {
        let cluster = self.clone();
        let call = move |clients: &Clients| {
            let result = call(&cluster.0.probe);
            drain(&cluster.0.probe);
            result.map_err(|error| clients.explain(action, &error))
        };
        self.clients().call(call).await
    }

    /// Every topic with its partition count, Kafka's own apart.
    pub(super) async fn layouts(&self) -> Result<Vec<(String, u32)>, Error> {
        self.probe("list topics", |probe| {
            let metadata = probe.fetch_metadata(None, CALL_TIME)?;
            let topics = metadata.topics().iter().filter(|topic| !is_internal(topic.name()));
            Ok(topics.map(|topic| (topic.name().into(), topic.partitions().len() as u32)).collect())
        })
        .await
    }

    pub(super) async fn topics(&self) -> Result<Vec<String>, Error> {
        let mut names: Vec<_> = self.layouts().await?.into_iter().map(|(name, _)| name).collect();
        names.sort();
        Ok(names)
    }

    async fn layout(&self, topic: &Name) -> Result<TopicLayout, Error> {
        check_kafka_name(topic).map_err(|_| Error::unknown_topic(topic))?;
        let name = topic.clone();
        let look_up = move |probe: &ConsumerClient| {
            let metadata = probe.fetch_metadata(Some(&name), CALL_TIME)?;
            let Some(found) = metadata.topics().first() else { return Ok(None) };
            let partitions = found.partitions();
            match found.error().map(Code::from) {
                Some(Code::UnknownTopicOrPartition) => Ok(None),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
                None => Ok(partitions.first().map(|first| TopicLayout {
                    partitions: partitions.len() as u32,
                    replication: first.replicas().len() as u32,
                    has_leaders: partitions.iter().all(|partition| partition.leader() >= 0),
                })),
            }
        };
        let layout = self.probe("look up a topic", look_up).await?;
        match &layout {
            Some(layout) => {
                _ = self
                    .0
                    .partition_counts
                    .lock()
                    .insert(topic.clone(), (layout.partitions, Instant::now()))
            }
            None => self.forget(topic),
        }
        layout.ok_or_else(|| Error::unknown_topic(topic))
    }

    /// Asks the cluster, so that it also tells whether the topic still exists.
    pub(super) async fn count_partitions(&self, topic: &Name) -> Result<u32, Error> {
        Ok(self.layout(topic).await?.partitions)
    }

    /// The count as last seen, unless that would leave `wanted` out.
    pub(super) async fn partitions(&self, topic: &Name, wanted: Option<u32>) -> Result<u32, Error> {
        let known = self.0.partition_counts.lock().get_mut(topic).map(|(count, asked)| {
            if asked.elapsed() > COUNT_AGE {
                *asked = Instant::now();
                let (cluster, topic) = (self.clone(), topic.clone());
                tokio::spawn(async move { cluster.count_partitions(&topic).await });
            }
            *count
        });
        match known.filter(|&count| wanted < Some(count)) {
            Some(count) => Ok(count),
            None => self.count_partitions(topic).await,
        }
    }

    pub(super) fn forget(&self, topic: &str) {
        self.0.partition_counts.lock().remove(topic);
    }

    /// One partition, checked, or all of them.
    pub(super) async fn scope(
        &self,
        topic: &Name,
        partition: Option<u32>,
    ) -> Result<Range<u32>, Error> {
        let partitions = self.partitions(topic, partition).await?;
        let Some(partition) = partition else { return Ok(0..partitions) };
        check_partition(topic, partition, partitions).map(|partition| partition..partition + 1)
    }

    /// `None` where a time lies after every record. It waits out a change of leader.
    async fn offsets(
        &self,
        topic: &Name,
        scope: Range<u32>,
        query: Offset,
    ) -> Result<Vec<Option<u64>>, Error> {
        let deadline = Instant::now() + CALL_TIME;
        loop {
            let (name, scope) = (topic.clone(), scope.clone());
            let ask = move |probe: &ConsumerClient| {
                let wait = deadline.saturating_duration_since(Instant::now()).max(LOOK_AGAIN);
                let found =
                    probe.offsets_for_times(list(&name, scope.map(|p| (p, query)))?, wait)?;
                found.elements().iter().map(|it| it.error().map(|()| number(it.offset()))).collect()
            };
            match self.probe("look up offsets", ask).await {
                Err(error) if error.is_transient() && Instant::now() < deadline => {
                    self.layout(topic).await?;
                    tokio::time::sleep(LOOK_AGAIN).await;
                }
                found => return found,
            }
        }
    }

    pub(super) async fn bounds(
        &self,
        topic: &Name,
        scope: Range<u32>,
    ) -> Result<Vec<Bounds>, Error> {
        let (earliest, ends) = futures::try_join!(
            self.offsets(topic, scope.clone(), Offset::Beginning),
            self.offsets(topic, scope, Offset::End),
        )?;
        let bounds = |(earliest, end): (Option<u64>, Option<u64>)| {
            let earliest = earliest.unwrap_or(0);
            Bounds { earliest, end: end.unwrap_or(0).max(earliest) }
        };
        Ok(earliest.into_iter().zip(ends).map(bounds).collect())
    }

    pub(super) async fn bounds_of(&self, topic: &Name, partition: u32) -> Result<Bounds, Error> {
        let scope = self.scope(topic, Some(partition)).await?;
        Ok(self.bounds(topic, scope).await?.pop().unwrap_or_default())
    }

    pub(super) async fn locate(
        &self,
        topic: &Name,
        scope: Range<u32>,
        position: Position,
    ) -> Result<Vec<u64>, Error> {
        // The ends come first, so that a record that arrives in between is not passed over.
        let bounds = self.bounds(topic, scope.clone()).await?;
        let by_time = match position {
            Position::Time(time) => {
                self.offsets(topic, scope.clone(), Offset::Offset(to_millis(time).max(0))).await?
            }
            _ => vec![None; bounds.len()],
        };
        let offset = |((partition, bounds), by_time): ((u32, Bounds), Option<u64>)| {
            by_time.map_or_else(|| bounds.offset_at(topic, partition, position), Ok)
        };
        scope.zip(bounds).zip(by_time).map(offset).collect()
    }

    pub(super) async fn describe(&self, topic: &Name) -> Result<TopicInfo, Error> {
        let TopicLayout { partitions, replication, .. } = self.layout(topic).await?;
        let bounds = self.bounds(topic, 0..partitions).await?;
        // A user who may read a topic is not always allowed to see its configuration.
        let configs = self
            .0
            .admin
            .describe_configs([&ResourceSpecifier::Topic(topic)], &admin_options())
            .await;
        let config = configs.ok().and_then(|mut configs| configs.pop()?.ok());
        let limit = |name| config.as_ref()?.get(name)?.value.as_ref()?.parse::<u64>().ok();
        let partition =
            |(partition, Bounds { earliest, end })| PartitionInfo { partition, earliest, end };
        Ok(TopicInfo {
            name: topic.to_string(),
            partitions: (0..).zip(bounds).map(partition).collect(),
            bytes: None,
            budget: None,
            drop_oldest: limit("retention.bytes").is_some(),
            max_age: limit("retention.ms").map(Duration::from_millis),
            replication: Some(replication),
            incarnation: None,
        })
    }

    pub(super) async fn create(&self, spec: CreateTopic) -> Result<bool, Error> {
        check_kafka_name(&spec.topic)?;
        let mut settings =
            vec![("max.message.bytes", self.clients().settings.record_bytes.to_string())];
        if let Some(age) = spec.max_age {
            let millis = i64::try_from(age.as_millis().max(1)).unwrap_or(-1);
            settings.push(("retention.ms", millis.to_string()));
        }
        if let Some(budget) = spec.budget.filter(|_| spec.drop_oldest) {
            let share = i64::try_from(budget / spec.partitions as usize).unwrap_or(-1);
            settings.push(("retention.bytes", share.to_string()));
        }
        let replication =
            TopicReplication::Fixed(spec.replication.map_or(-1, |copies| copies as i32));
        let new = NewTopic::new(&spec.topic, spec.partitions as i32, replication);
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        let is_new = match one(self.0.admin.create_topics([&new], &admin_options()).await) {
            Ok(()) => true,
            Err(error) if code_of(&error) == Code::TopicAlreadyExists => false,
            Err(error) => {
                return Err(self
                    .clients()
                    .explain(&format!("create topic {:?}", spec.topic), &error));
            }
        };
        self.wait_until(&spec.topic, |layout| layout.is_some_and(|it| it.has_leaders)).await?;
        Ok(is_new)
    }

    pub(super) async fn delete(&self, topic: &Name) -> Result<(), Error> {
        self.layout(topic).await?;
        let deleted = one(self.0.admin.delete_topics(&[topic], &admin_options()).await);
        deleted
            .map_err(|error| self.clients().explain(&format!("delete topic {topic:?}"), &error))?;
        self.wait_until(topic, |layout| layout.is_none()).await
    }

    pub(super) async fn delete_group(&self, group: &str) -> Result<(), KafkaError> {
        one(self.0.admin.delete_groups(&[group], &admin_options()).await)
    }

    /// Waits for a change to show, so that the caller's next request finds it.
    async fn wait_until(
        &self,
        topic: &Name,
        has_shown: fn(Option<TopicLayout>) -> bool,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + CALL_TIME;
        loop {
            let has_shown = match self.layout(topic).await {
                Ok(layout) => has_shown(Some(layout)),
                Err(Error::UnknownTopic { .. }) => has_shown(None),
                Err(error) if error.is_transient() => false,
                Err(error) => return Err(error),
            };
            if has_shown || Instant::now() >= deadline {
                return Ok(());
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }
}

fn is_internal(topic: &str) -> bool {
    matches!(topic, "__consumer_offsets" | "__transaction_state" | "__share_group_state")
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(CALL_TIME)).operation_timeout(Some(CALL_TIME))
}

fn one(results: Result<Vec<TopicResult>, KafkaError>) -> Result<(), KafkaError> {
    results?
        .into_iter()
        .try_for_each(|result| result.map(drop).map_err(|(_, code)| KafkaError::AdminOp(code)))
}

pub(super) fn list(
    topic: &str,
    offsets: impl IntoIterator<Item = (u32, Offset)>,
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic, partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

pub(super) fn number(offset: Offset) -> Option<u64> {
    if let Offset::Offset(offset) = offset { u64::try_from(offset).ok() } else { None }
}
