//! Which offsets partitions hold. A partition's end counts the records of open transactions too,
//! although no reader gets those, or any after them, until the transaction is over.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use futures::future::join_all;

use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::Action;
use crate::kafka::net::{Address, Lane};
use crate::model::error::Error;
use crate::model::position::{Bounds, Position};
use crate::model::time::to_millis;
use crate::wire::messages::{
    EARLIEST, LATEST, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};

/// A request's isolation: whether it counts the records of open transactions.
const UNCOMMITTED: i8 = 0;
const COMMITTED: i8 = 1;

/// Some partitions of one topic.
pub(crate) type Scope = (Arc<TopicLayout>, Range<u32>);

impl Cluster {
    pub(crate) async fn bounds(
        &self,
        layout: &Arc<TopicLayout>,
        scope: Range<u32>,
    ) -> Result<Vec<Bounds>, Error> {
        let scope = &scope;
        let ask =
            |layout| async move { self.bounds_of_all(&[(layout, scope.clone())]).await.remove(0) };
        self.at_leaders(layout, ask).await
    }

    pub(crate) async fn bounds_of(
        &self,
        layout: &Arc<TopicLayout>,
        partition: u32,
    ) -> Result<Bounds, Error> {
        Ok(self.bounds(layout, layout.scope(Some(partition))?).await?[0])
    }

    /// One try, with two requests to each leader however many topics there are.
    pub(crate) async fn bounds_of_all(&self, scopes: &[Scope]) -> Vec<Result<Vec<Bounds>, Error>> {
        let (earliest, ends) = futures::join!(
            self.offsets_at(scopes, EARLIEST, UNCOMMITTED),
            self.offsets_at(scopes, LATEST, UNCOMMITTED)
        );
        let bounds = |(earliest, end): (Option<u64>, Option<u64>)| {
            let earliest = earliest.unwrap_or(0);
            Bounds { earliest, end: end.unwrap_or(0).max(earliest) }
        };
        let both = earliest.into_iter().zip(ends);
        both.map(|(earliest, ends)| Ok(earliest?.into_iter().zip(ends?).map(bounds).collect()))
            .collect()
    }

    /// Where each partition's first open transaction begins, or else its end. It is one try, with one
    /// request to each leader.
    pub(crate) async fn stable_ends(
        &self,
        scopes: &[Scope],
    ) -> Vec<Result<Vec<Option<u64>>, Error>> {
        self.offsets_at(scopes, LATEST, COMMITTED).await
    }

    pub(crate) async fn locate(
        &self,
        layout: &Arc<TopicLayout>,
        scope: Range<u32>,
        position: Position,
    ) -> Result<Vec<u64>, Error> {
        // The ends come first, so that a record that arrives in between is not passed over.
        let bounds = self.bounds(layout, scope.clone()).await?;
        let by_time = match position {
            Position::Time(time) => {
                let (scope, millis) = (&scope, to_millis(time).max(0));
                let ask = |layout| async move {
                    self.offsets_at(&[(layout, scope.clone())], millis, UNCOMMITTED).await.remove(0)
                };
                self.at_leaders(layout, ask).await?
            }
            _ => vec![None; bounds.len()],
        };
        let offset = |((partition, bounds), by_time): ((u32, Bounds), Option<u64>)| {
            by_time.map_or_else(|| bounds.offset_at(&layout.name, partition, position), Ok)
        };
        scope.zip(bounds).zip(by_time).map(offset).collect()
    }

    /// An answer for each scope. `None` is a time that lies after every record.
    async fn offsets_at(
        &self,
        scopes: &[Scope],
        timestamp: i64,
        isolation: i8,
    ) -> Vec<Result<Vec<Option<u64>>, Error>> {
        let ask = |(leader, request): (Address, ListOffsetsRequest)| async move {
            let request = ListOffsetsRequest { isolation, ..request };
            let answer = self.brokers().ask(&leader, Lane::Questions, &request).await;
            let by_partition = answer.map(|answer| {
                let topics = answer.topics.into_iter().map(|topic| {
                    let found =
                        topic.partitions.iter().map(|it| (it.partition, (it.error, it.offset)));
                    (topic.name, HashMap::<_, _>::from_iter(found))
                });
                HashMap::<_, _>::from_iter(topics)
            });
            (leader, by_partition)
        };
        let answers = join_all(requests(scopes, timestamp).into_iter().map(ask)).await;
        let answers = HashMap::<_, _>::from_iter(answers);
        let offset = |layout: &TopicLayout, partition| {
            let action = Action::look_up(&layout.name);
            let answer = answers[layout.leader(partition)?].as_ref().map_err(Error::clone)?;
            let found = answer.get(&layout.name).and_then(|topic| topic.get(&partition));
            let &(error, offset) = found.ok_or_else(|| action.unanswered())?;
            action.check(error).map(|()| u64::try_from(offset).ok())
        };
        let offsets =
            |(layout, scope): &Scope| scope.clone().map(|it| offset(layout, it)).collect();
        scopes.iter().map(offsets).collect()
    }
}

fn requests(scopes: &[Scope], timestamp: i64) -> BTreeMap<Address, ListOffsetsRequest> {
    let mut requests = BTreeMap::<_, ListOffsetsRequest>::new();
    for (layout, scope) in scopes {
        for partition in scope.clone() {
            let Ok(leader) = layout.leader(partition) else { continue };
            let topics = &mut requests.entry(leader.clone()).or_default().topics;
            let leader_epoch = layout.version(partition).epoch.unwrap_or(-1);
            let wanted = ListOffsetsPartition { partition, leader_epoch, timestamp };
            match topics.last_mut().filter(|topic| topic.name == layout.name) {
                Some(topic) => topic.partitions.push(wanted),
                None => topics
                    .push(ListOffsetsTopic { name: layout.name.clone(), partitions: vec![wanted] }),
            }
        }
    }
    requests
}
