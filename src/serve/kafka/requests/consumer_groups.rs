//! Groups with `group.protocol=consumer`. The coordinator decides each heartbeat, once the member's
//! topics have been looked up and it is attached to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::groups::{describe_all, not_found, rights};
use super::membership::{client_and_host, shortened};
use super::{Call, metadata};
use crate::backend::Request;
use crate::model::error::Error;
use crate::serve::kafka::attachment::Attachment;
use crate::serve::kafka::code::{Code, Refusal};
use crate::serve::kafka::coordinator::{Described, Heartbeat, Interest, Pattern, Topic};
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;

/// librdkafka 2.16 never joins again if it is unsubscribed while it gives up partitions. A program
/// that subscribes anew and then unsubscribes meets that only if the answer comes between its two
/// calls, which Kafka's, behind a write to its log, is too slow to do.
const RESUBSCRIBE_PAUSE: Duration = Duration::from_millis(100);

pub(in crate::serve::kafka) async fn heartbeat(
    call: &mut Call<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let group = shortened(&request.group);
    try_heartbeat(call, request).await.unwrap_or_else(|Refusal { code, reason }| {
        let (group, why) = (group.as_str(), reason.as_str());
        tracing::warn!(group, ?code, reason = why, "a Kafka client's heartbeat is refused");
        let error_text = Some(reason);
        ConsumerGroupHeartbeatResponse { error: code as i16, error_text, ..Default::default() }
    })
}

async fn try_heartbeat(
    call: &Call<'_>,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    let (service, (client, host)) = (call.service, client_and_host(call));
    let beat = Heartbeat::new(request, client, host, call.header.version)?;
    service.limits.check_group_name(&beat.group).map_err(refusal)?;
    if beat.is_leaving() {
        return service.coordinator().consumer_leave(&beat, Instant::now());
    }
    let (mut interest, has_new_pattern) = service.coordinator().interest_of(&beat)?;
    interest.as_of = Some(Instant::now());
    // As on Kafka, a new pattern's topics come with a later heartbeat than those that are named.
    if !has_new_pattern {
        match_pattern(service, &mut interest).await?;
    }
    attach(service, &beat, &mut interest).await.map_err(refusal)?;
    let answered = service.coordinator().consumer_heartbeat(&beat, interest, Instant::now())?;
    if answered.has_new_deadline {
        service.change_groups(|_, _| ());
    }
    if beat.subscribes() && !beat.is_joining() && answered.response.assignment.is_some() {
        tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
    }
    Ok(answered.response)
}

async fn match_pattern(service: &Service, interest: &mut Interest) -> Result<(), Refusal> {
    let Some(pattern) = &interest.subscription.pattern else { return Ok(()) };
    let _turn = service.surveys.acquire().await;
    let all = service.client.ask(Request::ListTopics).await.map_err(refusal)?;
    interest.matches = Some(Pattern::find(pattern, &all, interest.matches.take()).await?);
    Ok(())
}

/// Finds which of the member's topics exist, and attaches it to those that are new to it.
async fn attach(service: &Service, beat: &Heartbeat, interest: &mut Interest) -> Result<(), Error> {
    let matched = interest.matches.iter().flat_map(|it| it.names.iter());
    let names = BTreeSet::from_iter(interest.subscription.names.iter().chain(matched));
    let shown_as = shortened(beat.instance.as_ref().unwrap_or(&beat.client));
    let (mut topics, mut attachments) = (Vec::new(), BTreeMap::new());
    for name in names {
        let found = match service.describe(name).await {
            Err(error @ (Error::Closed | Error::Unavailable { .. })) => return Err(error),
            // A name that no topic can have is just one that is missing.
            Err(_) => continue,
            Ok(found) => found,
        };
        let id = metadata::topic_id(&found);
        let attachment = match interest.attachments.get(&id) {
            Some(attachment) => Some(attachment.clone()),
            None => Attachment::open(service, name.clone(), beat.group.clone(), shown_as.clone())
                .await?
                .map(Arc::new),
        };
        if let Some(attachment) = attachment {
            topics.push(Topic {
                name: name.clone(),
                id,
                partitions: found.partitions.len() as u32,
            });
            attachments.insert(id, attachment);
        }
    }
    (interest.topics, interest.attachments) = (topics.into(), attachments);
    Ok(())
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Busy { .. } | Error::Unavailable { .. } | Error::Closed => Code::in_group(&error),
        // Clients give up on this one and show its reason, and would join again after most others.
        _ => Code::InvalidRequest,
    }
    .because(error)
}

pub(in crate::serve::kafka) async fn describe(
    call: &mut Call<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut response = ConsumerGroupDescribeResponse::default();
    for (group, described) in describe_all(call.service, request.groups).await {
        let (code, why) = match described {
            Some(Described::Consumer(group)) => {
                response
                    .groups
                    .push(ConsumerGroup { rights: rights(request.wants_rights), ..group });
                continue;
            }
            Some(Described::Classic(_)) => (Code::GroupIdNotFound, Some("is not a consumer group")),
            None if group.is_empty() => (Code::InvalidGroupId, None),
            None => (Code::GroupIdNotFound, Some("not found")),
        };
        let (error, error_text) = (code as i16, why.map(|why| not_found(&group, why)));
        response.groups.push(ConsumerGroup { error, error_text, group, ..Default::default() });
    }
    response
}
