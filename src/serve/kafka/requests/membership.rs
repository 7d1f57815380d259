//! Members' requests. The coordinator decides them, and the topics are told who reads what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::Call;
use crate::model::Name;
use crate::model::error::Error;
use crate::serve::kafka::attachment::Attachment;
use crate::serve::kafka::code::{Code, number};
use crate::serve::kafka::coordinator::{Applicant, CONSUMER_PROTOCOL, Caller};
use crate::wire::messages::*;
use crate::wire::read_versioned;

/// As much of a client's name as goes into its member id and into snapshots.
const NAME_CHARS: usize = 100;

/// As descriptions of the member give them.
pub(super) fn client_and_host(call: &Call<'_>) -> (Name, Name) {
    let host = format!("/{}", call.peer.address.ip().to_canonical());
    (shortened(&call.header.client), host.into())
}

pub(super) fn shortened(name: &str) -> Name {
    name.chars().take(NAME_CHARS).collect()
}

pub(in crate::serve::kafka) async fn join(
    call: &mut Call<'_>,
    request: JoinGroupRequest,
) -> JoinGroupResponse {
    let member = request.member.clone();
    let refused = |code| JoinGroupResponse { error: code as i16, member, ..Default::default() };
    let mut response = try_join(call, request).await.unwrap_or_else(refused);
    if call.header.version < 7 {
        response.assignor.get_or_insert_default();
    }
    response
}

async fn try_join(call: &Call<'_>, request: JoinGroupRequest) -> Result<JoinGroupResponse, Code> {
    let (service, group, version) = (call.service, request.group.clone(), call.header.version);
    service.limits.check_group_name(&group).map_err(|_| Code::InvalidGroupId)?;
    let (client, host) = client_and_host(call);
    let mut applicant = Applicant::new(request, client, host, version)?;
    if applicant.needs_invitation() {
        let member = service.change_groups(|groups, now| groups.invite(&group, &applicant, now))?;
        return Ok(JoinGroupResponse {
            error: Code::MemberIdRequired as i16,
            member,
            ..Default::default()
        });
    }
    applicant.attachments = attach(call, &group, &applicant).await.map_err(|error| {
        tracing::warn!(group = group.as_str(), %error, "a Kafka client may not join");
        match error {
            // Clients give up on this one, and would ask again for ever after most others.
            Error::GroupRunning { .. } => Code::InconsistentGroupProtocol,
            error => Code::in_group(&error),
        }
    })?;
    let joined = service.change_groups(|groups, now| groups.join(&group, applicant, now))?;
    joined.await.unwrap_or(Err(Code::RebalanceInProgress))
}

async fn attach(
    call: &Call<'_>,
    group: &Name,
    applicant: &Applicant,
) -> Result<Arc<[Attachment]>, Error> {
    let offers =
        applicant.assignors.iter().filter(|_| applicant.protocol_type == CONSUMER_PROTOCOL);
    let subscriptions =
        offers.filter_map(|it| read_versioned::<SubscribedTopics>(it.subscription.clone()));
    let name = applicant.instance.as_ref().unwrap_or(&applicant.client);
    let (name, mut attachments) = (shortened(name), Vec::new());
    for topic in BTreeSet::from_iter(subscriptions.flat_map(|it| it.topics)) {
        attachments
            .extend(Attachment::open(call.service, topic, group.clone(), name.clone()).await?);
    }
    Ok(attachments.into())
}

pub(in crate::serve::kafka) async fn sync(
    call: &mut Call<'_>,
    request: SyncGroupRequest,
) -> SyncGroupResponse {
    let synced = async {
        let synced = call.service.change_groups(|groups, now| groups.sync(request, now))?;
        synced.await.unwrap_or(Err(Code::RebalanceInProgress))
    };
    let (response, attachments) = match synced.await {
        Ok(synced) => synced,
        Err(code) => return SyncGroupResponse { error: code as i16, ..Default::default() },
    };
    let assigned =
        read_versioned::<ClassicAssignment>(response.assignment.clone()).unwrap_or_default();
    let mut owned = BTreeMap::<Name, Vec<u32>>::new();
    assigned
        .topics
        .into_iter()
        .for_each(|it| owned.entry(it.name).or_default().extend(it.partitions));
    for attachment in attachments.iter() {
        // It fails only if the topic has gone, which the member's fetches will tell it.
        let _ =
            attachment.set_partitions(owned.remove(&attachment.topic).unwrap_or_default()).await;
    }
    response
}

pub(in crate::serve::kafka) async fn heartbeat(
    call: &mut Call<'_>,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let HeartbeatRequest { group, generation, member, instance } = request;
    let caller = Caller { member, instance, generation };
    let error = number(&call.service.coordinator().heartbeat(&group, &caller, Instant::now()));
    HeartbeatResponse { throttle_ms: 0, error }
}

pub(in crate::serve::kafka) async fn leave(
    call: &mut Call<'_>,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let LeaveGroupRequest { group, member, mut members } = request;
    let is_batched = call.header.version >= 3;
    members.extend((!is_batched).then(|| LeavingMember { member, ..Default::default() }));
    let results = call.service.change_groups(|groups, now| groups.leave(&group, &members, now));
    let left = |(LeavingMember { member, instance, .. }, result)| LeftMember {
        member,
        instance,
        error: number(&result),
    };
    let mut members = Vec::from_iter(members.into_iter().zip(results).map(left));
    let error = members.pop_if(|_| !is_batched).map_or(0, |only| only.error);
    LeaveGroupResponse { throttle_ms: 0, error, members }
}
