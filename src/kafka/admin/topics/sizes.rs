//! How much disk topics take, as their partitions' leaders tell it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;

use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Code, code};
use crate::kafka::net::{Address, Lane};
use crate::model::Name;
use crate::wire::messages::{DescribeLogDirsRequest, PartitionOnDisk, TopicPartitions};

/// Kafka logs each denial, so a user who may not see sizes asks only this often.
const ASK_AGAIN_AFTER: Duration = Duration::from_mins(5);

/// When this user was last refused the sizes.
#[derive(Default)]
pub(crate) struct SizeRight(Mutex<Option<Instant>>);

impl Cluster {
    /// The bytes of one copy of each topic. It leaves out those that it cannot learn in full.
    pub(crate) async fn sizes(&self, topics: &[Arc<TopicLayout>]) -> HashMap<Name, usize> {
        let refused = *self.size_right().0.lock();
        if refused.is_some_and(|refused| refused.elapsed() < ASK_AGAIN_AFTER) {
            return HashMap::new();
        }
        let ask = |(leader, wanted)| self.sizes_at(leader, wanted);
        let answers = join_all(by_leader(topics).into_iter().map(ask)).await;
        let found = HashMap::<_, _>::from_iter(answers.into_iter().flatten());
        let size = |topic: &Arc<TopicLayout>| {
            let mut each = (0..topic.partitions()).map(|it| found.get(&(topic.name.clone(), it)));
            let bytes = each.try_fold(0usize, |sum, it| sum.checked_add(*it?))?;
            Some((topic.name.clone(), bytes))
        };
        topics.iter().filter_map(size).collect()
    }

    /// The bytes of each partition, by its topic and number.
    async fn sizes_at(
        &self,
        leader: Address,
        wanted: Vec<TopicPartitions>,
    ) -> Vec<((Name, u32), usize)> {
        let request = DescribeLogDirsRequest { topics: Some(wanted) };
        let Ok(answer) = self.brokers().ask(&leader, Lane::Questions, &request).await else {
            return Vec::new();
        };
        // Before Kafka 3.2, a refusal is only an answer with no folders.
        if code(answer.error) == Code::ClusterAuthorizationFailed || answer.folders.is_empty() {
            *self.size_right().0.lock() = Some(Instant::now());
        }
        let mut sizes = Vec::new();
        // A new partition has no files for a moment, so each is 0 unless a size follows.
        if !answer.folders.is_empty() && answer.folders.iter().all(|folder| folder.error == 0) {
            for TopicPartitions { name, partitions } in request.topics.into_iter().flatten() {
                sizes
                    .extend(partitions.into_iter().map(|partition| ((name.clone(), partition), 0)));
            }
        }
        for topic in answer.folders.into_iter().flat_map(|folder| folder.topics) {
            for PartitionOnDisk { partition, bytes, is_future, .. } in topic.partitions {
                if let (false, Ok(bytes)) = (is_future, usize::try_from(bytes)) {
                    sizes.push(((topic.name.clone(), partition), bytes));
                }
            }
        }
        sizes
    }
}

fn by_leader(topics: &[Arc<TopicLayout>]) -> BTreeMap<Address, Vec<TopicPartitions>> {
    let mut wanted = BTreeMap::<_, Vec<TopicPartitions>>::new();
    for topic in topics {
        for partition in 0..topic.partitions() {
            let Ok(leader) = topic.leader(partition) else { continue };
            let led = wanted.entry(leader.clone()).or_default();
            match led.last_mut().filter(|last| last.name == topic.name) {
                Some(last) => last.partitions.push(partition),
                None => led.push(TopicPartitions {
                    name: topic.name.clone(),
                    partitions: vec![partition],
                }),
            }
        }
    }
    wanted
}
