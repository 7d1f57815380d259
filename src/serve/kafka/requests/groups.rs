//! Listing, describing and deleting groups. The coordinator knows those that Kafka clients are
//! running, and the topics know all that have offsets, partix's own included.

use std::collections::BTreeMap;

use super::{Call, without_repeats};
use crate::backend::{Request, TopicRequest};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::GroupInfo;
use crate::serve::kafka::code::{Code, number};
use crate::serve::kafka::coordinator::CONSUMER_PROTOCOL;
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;
use crate::wire::{Field, Writer};

/// Each group's place in every topic that it has used.
#[derive(Default)]
pub(super) struct GroupSurvey(BTreeMap<Name, Vec<GroupInfo>>);

impl GroupSurvey {
    pub async fn take(service: &Service) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for place in service.client.ask(Request::Survey).await.unwrap_or_default().groups {
            groups.entry(Name::new(&place.group)).or_default().push(place);
        }
        Self(groups)
    }

    pub fn places_of(&self, group: &str) -> &[GroupInfo] {
        self.0.get(group).map_or(&[], Vec::as_slice)
    }

    fn state_of(&self, group: &str) -> &'static str {
        match self.places_of(group) {
            [] => "Dead",
            places if places.iter().all(|it| it.members.is_empty()) => "Empty",
            _ => "Stable",
        }
    }

    /// For a group that no Kafka client is running.
    fn describe(&self, group: Name) -> ClassicGroup {
        let places = self.places_of(&group);
        let members =
            places.iter().flat_map(|place| place.members.iter().map(move |it| (place, it)));
        let members = Vec::from_iter(members.map(|(place, name)| partix_member(place, name)));
        let named_if = |is_named, name: &str| Name::new(if is_named { name } else { "" });
        ClassicGroup {
            state: self.state_of(&group).into(),
            protocol_type: named_if(!places.is_empty(), CONSUMER_PROTOCOL),
            assignor: named_if(!members.is_empty(), "partix"),
            group,
            members,
            ..Default::default()
        }
    }
}

/// A partix consumer as Kafka's tools expect a member.
fn partix_member(place: &GroupInfo, name: &str) -> ClassicMember {
    fn encoded(message: impl Field) -> bytes::Bytes {
        let mut writer = Writer::new(0, false);
        // Version 0 ends with the assignor's data, which the structs leave out.
        let written =
            message.write(&mut writer).and_then(|()| None::<bytes::Bytes>.write(&mut writer));
        written.map(|()| writer.into_bytes().into()).unwrap_or_default()
    }
    let (topic, owned) = (Name::new(&place.topic), place.partitions.iter());
    let partitions =
        owned.filter(|it| it.owner.as_deref() == Some(name)).map(|it| it.partition).collect();
    let topics = vec![TopicPartitions { name: topic.clone(), partitions }];
    ClassicMember {
        member: name.into(),
        instance: None,
        client: name.into(),
        host: "partix".into(),
        subscription: encoded(ClassicSubscription { topics: vec![topic], ..Default::default() }),
        assignment: encoded(ClassicAssignment { version: 0, topics }),
    }
}

pub(in crate::serve::kafka) async fn list(
    call: &mut Call<'_>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let survey = GroupSurvey::take(call.service).await;
    let stored =
        survey.0.keys().map(|it| (it.clone(), (CONSUMER_PROTOCOL.into(), survey.state_of(it))));
    let mut all = BTreeMap::from_iter(stored);
    all.extend(call.service.coordinator().list());
    let is_wanted = |wanted: &[Name], name: &str| {
        wanted.is_empty() || wanted.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let states = Vec::from_iter(
        ["Empty", "Stable", "PreparingRebalance", "CompletingRebalance"]
            .into_iter()
            .filter(|it| is_wanted(&request.states, it) && is_wanted(&request.kinds, "classic")),
    );
    all.retain(|_, (_, state)| states.contains(state));
    let listed = |(group, (protocol_type, state)): (Name, (Name, &str))| ListedGroup {
        group,
        protocol_type,
        state: state.into(),
        kind: "classic".into(),
    };
    ListGroupsResponse { groups: all.into_iter().map(listed).collect(), ..Default::default() }
}

pub(in crate::serve::kafka) async fn describe(
    call: &mut Call<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let (mut response, mut survey) = (DescribeGroupsResponse::default(), None);
    for group in without_repeats(request.groups, Name::clone) {
        let running = call.service.coordinator().describe(&group);
        if running.is_none() && survey.is_none() {
            survey = Some(GroupSurvey::take(call.service).await);
        }
        response.groups.extend(running.or_else(|| Some(survey.as_ref()?.describe(group))));
    }
    response
}

pub(in crate::serve::kafka) async fn delete(
    call: &mut Call<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let (mut response, survey) =
        (DeleteGroupsResponse::default(), GroupSurvey::take(call.service).await);
    for group in without_repeats(request.groups, Name::clone) {
        let error = number(&delete_one(call.service, &group, survey.places_of(&group)).await);
        response.groups.push(DeletedGroup { group, error });
    }
    response
}

async fn delete_one(service: &Service, group: &Name, places: &[GroupInfo]) -> Result<(), Code> {
    if service.coordinator().has_members(group) || places.iter().any(|it| !it.members.is_empty()) {
        return Err(Code::NonEmptyGroup);
    }
    for GroupInfo { topic, .. } in places {
        let delete = |reply| TopicRequest::DeleteGroup(group.clone(), reply);
        match service.client.ask_topic(&topic.into(), delete).await {
            Ok(()) | Err(Error::UnknownTopic { .. } | Error::UnknownGroup { .. }) => {}
            Err(Error::GroupRunning { .. }) => return Err(Code::NonEmptyGroup),
            Err(error) => return Err(Code::in_group(&error)),
        }
    }
    places.first().map(drop).ok_or(Code::GroupIdNotFound)
}
