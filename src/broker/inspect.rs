//! Questions that take several requests to answer, and change nothing.

use std::time::Duration;

use actix::prelude::*;
use tokio::time::timeout;

use super::Broker;
use crate::actor::Deferred;
use crate::backend::{BackendClient, GroupRequest, TopicRequest};
use crate::message::search::{Found, Search};
use crate::message::seek::{PreviewSeek, Seek, SeekPreview};
use crate::model::error::Error;
use crate::model::position::{PartitionMove, SeekTarget};
use crate::model::report::CursorInfo;
use crate::search;

pub(super) const MOST_SEARCHES: usize = 8;
const SEARCH_QUEUE_TIME: Duration = Duration::from_secs(5);

impl Handler<Search> for Broker {
    type Result = Deferred<Found>;

    fn handle(&mut self, search: Search, ctx: &mut Context<Self>) -> Deferred<Found> {
        let (searches, client) = (self.state.searches.clone(), Broker::client(&ctx.address()));
        Deferred::wait(async move {
            let _place = timeout(SEARCH_QUEUE_TIME, searches.take(1))
                .await
                .map_err(|_| searches.full())??;
            search::step(client, search).await
        })
    }
}

impl Handler<PreviewSeek> for Broker {
    type Result = Deferred<SeekPreview>;

    fn handle(&mut self, PreviewSeek(seek): PreviewSeek, ctx: &mut Context<Self>) -> Self::Result {
        match self.state.limits.check_group_name(&seek.group) {
            Ok(()) => Deferred::wait(preview(Broker::client(&ctx.address()), seek)),
            Err(error) => Deferred::ready(Err(error)),
        }
    }
}

async fn preview(client: BackendClient, seek: Seek) -> Result<SeekPreview, Error> {
    let Seek { topic, group, to, partition, .. } = seek;
    // Read first, so that offsets of a topic that takes its place cannot be applied.
    let held = client.ask_topic(&topic, TopicRequest::Describe).await?;
    let describe = |reply| GroupRequest::Describe { must_exist: true, reply };
    let info = client.ask_group(&topic, &group, describe).await?;
    let cursors = Vec::from_iter(
        info.partitions.iter().filter(|it| partition.is_none_or(|only| only == it.partition)),
    );
    let offsets = match to {
        SeekTarget::Position(at) => {
            client.ask_topic(&topic, |reply| TopicRequest::Locate(at, partition, reply)).await?
        }
        SeekTarget::Previewed { incarnation, moves } => {
            held.check_incarnation(Some(incarnation))?;
            moves.into_iter().map(|it| it.to).collect()
        }
    };
    let moved = |(it, to): (&CursorInfo, u64)| {
        it.place.check_move(to, &topic, &group)?;
        Ok(PartitionMove { partition: it.partition, from: it.next_held(), to })
    };
    let partitions = cursors.into_iter().zip(offsets).map(moved).collect::<Result<_, Error>>()?;
    Ok(SeekPreview {
        topic: info.topic,
        group: info.group,
        partitions,
        incarnation: held.incarnation,
    })
}
