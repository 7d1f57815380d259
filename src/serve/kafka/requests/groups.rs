//! Listing, describing and deleting groups. The coordinator knows those that Kafka clients are
//! running, and the topics know all that have offsets, partix's own included.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{Call, without_repeats};
use crate::actor::ASKED_AT_ONCE;
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::report::GroupInfo;
use crate::serve::kafka::code::{Code, number};
use crate::serve::kafka::coordinator::{CONSUMER_PROTOCOL, Coordinator, Described};
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;
use crate::wire::{Field, Writer};

/// A bit for each thing that anyone may do to a group: read, delete, describe, and see and alter its
/// settings.
const ALL_RIGHTS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

/// Each group's place in every topic that it has used.
#[derive(Default)]
pub(super) struct GroupSurvey(BTreeMap<Name, Vec<GroupInfo>>);

impl GroupSurvey {
    pub async fn take(service: &Service) -> Self {
        Self::from_places(service.client.ask(Request::Survey).await.unwrap_or_default().groups)
    }

    /// Only of these groups. It costs a question to each topic, and describes no other group.
    pub async fn of(service: &Service, groups: &[Name]) -> Self {
        if groups.is_empty() {
            return Self::default();
        }
        let wanted = HashSet::from_iter(groups);
        let topics = service.client.ask(Request::ListTopics).await.unwrap_or_default();
        let places = stream::iter(topics).map(|topic| places_in(service, topic.into(), &wanted));
        Self::from_places(places.buffered(ASKED_AT_ONCE).concat().await)
    }

    fn from_places(places: Vec<GroupInfo>) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for place in places {
            groups.entry(Name::new(&place.group)).or_default().push(place);
        }
        Self(groups)
    }

    pub fn places_of(&self, group: &str) -> &[GroupInfo] {
        self.0.get(group).map_or(&[], Vec::as_slice)
    }

    /// Whether the coordinator's word on this group counts. What it recalls of former members does
    /// not while partix's consumers run the group, nor for long once it has no offsets.
    fn defers_to(&self, coordinator: &Coordinator, group: &str) -> bool {
        let places = self.places_of(group);
        let exists = !places.is_empty() || coordinator.remembers(group, Instant::now());
        coordinator.has_members(group) || (exists && stored_state(places) == "Empty")
    }

    fn list(&self, coordinator: &Coordinator, group: &Name) -> Option<ListedGroup> {
        let known = self.defers_to(coordinator, group).then(|| coordinator.list(group));
        known.flatten().or_else(|| {
            Some(ListedGroup {
                group: group.clone(),
                protocol_type: CONSUMER_PROTOCOL.into(),
                state: stored_state(self.0.get(group)?).into(),
                kind: "classic".into(),
            })
        })
    }

    fn describe(&self, coordinator: &Coordinator, group: &Name) -> Option<Described> {
        let known = self.defers_to(coordinator, group).then(|| coordinator.describe(group));
        known.flatten().or_else(|| Some(Described::Classic(stored(group, self.0.get(group)?))))
    }
}

async fn places_in(service: &Service, topic: Name, wanted: &HashSet<&Name>) -> Vec<GroupInfo> {
    let names = if wanted.len() == 1 {
        Vec::from_iter(wanted.iter().copied().cloned())
    } else {
        let all = service.client.ask_topic(&topic, TopicRequest::ListGroups).await;
        all.unwrap_or_default()
            .into_iter()
            .map(Name::from)
            .filter(|it| wanted.contains(it))
            .collect()
    };
    let mut places = Vec::new();
    for name in names {
        let describe = |reply| GroupRequest::Describe { must_exist: true, reply };
        places.extend(service.client.ask_group(&topic, &name, describe).await);
    }
    places
}

fn stored_state(places: &[GroupInfo]) -> &'static str {
    if places.iter().all(|it| it.members.is_empty()) { "Empty" } else { "Stable" }
}

/// A group that only the topics know.
fn stored(group: &Name, places: &[GroupInfo]) -> ClassicGroup {
    let members = places.iter().flat_map(|place| place.members.iter().map(move |it| (place, it)));
    let members = Vec::from_iter(members.map(|(place, name)| partix_member(place, name)));
    ClassicGroup {
        group: group.clone(),
        state: stored_state(places).into(),
        protocol_type: CONSUMER_PROTOCOL.into(),
        assignor: if members.is_empty() { "" } else { "partix" }.into(),
        members,
        ..Default::default()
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
    let lowered =
        |names: &[Name]| HashSet::from_iter(names.iter().map(|it| it.trim().to_lowercase()));
    let (states, kinds) = (lowered(&request.states), lowered(&request.kinds));
    let is_wanted = |wanted: &HashSet<String>, name: &str| {
        wanted.is_empty() || wanted.contains(&name.to_lowercase())
    };
    let coordinator = call.service.coordinator();
    let names = BTreeSet::from_iter(survey.0.keys().chain(coordinator.names()));
    let all = names.into_iter().filter_map(|name| survey.list(&coordinator, name));
    let groups = all.filter(|it| is_wanted(&states, &it.state) && is_wanted(&kinds, &it.kind));
    ListGroupsResponse { groups: groups.collect(), ..Default::default() }
}

/// Each of these groups once, whichever its kind. The topics are not asked about those that clients run.
pub(super) async fn describe_all(
    service: &Service,
    groups: Vec<Name>,
) -> Vec<(Name, Option<Described>)> {
    let groups = without_repeats(groups, Name::clone);
    let idle =
        Vec::from_iter(groups.iter().filter(|it| !service.coordinator().has_members(it)).cloned());
    let survey = GroupSurvey::of(service, &idle).await;
    let describe = |group: Name| {
        let described = survey.describe(&service.coordinator(), &group);
        (group, described)
    };
    groups.into_iter().map(describe).collect()
}

pub(super) fn rights(are_wanted: bool) -> i32 {
    if are_wanted { ALL_RIGHTS } else { UNKNOWN_RIGHTS }
}

pub(in crate::serve::kafka) async fn describe(
    call: &mut Call<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let (mut response, rights) = (DescribeGroupsResponse::default(), rights(request.wants_rights));
    for (group, described) in describe_all(call.service, request.groups).await {
        let why = match described {
            Some(Described::Classic(group)) => {
                response.groups.push(ClassicGroup { rights, ..group });
                continue;
            }
            Some(Described::Consumer(_)) => "is not a classic group",
            None => "not found",
        };
        let dead = ClassicGroup { group, state: "Dead".into(), ..Default::default() };
        response.groups.push(match call.header.version {
            ..6 => ClassicGroup { rights, ..dead },
            _ => ClassicGroup {
                error: Code::GroupIdNotFound as i16,
                error_text: Some(not_found(&dead.group, why)),
                ..dead
            },
        });
    }
    response
}

/// In Kafka's words, which its tools show and scripts look for.
pub(super) fn not_found(group: &str, why: &str) -> Name {
    Code::GroupIdNotFound.because(format!("Group {group} {why}.")).reason
}

pub(in crate::serve::kafka) async fn delete(
    call: &mut Call<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let groups = without_repeats(request.groups, Name::clone);
    let survey = GroupSurvey::of(call.service, &groups).await;
    let mut response = DeleteGroupsResponse::default();
    for group in groups {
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
    let mut coordinator = service.coordinator();
    let existed = !places.is_empty() || coordinator.remembers(group, Instant::now());
    coordinator.forget(group);
    existed.then_some(()).ok_or(Code::GroupIdNotFound)
}
