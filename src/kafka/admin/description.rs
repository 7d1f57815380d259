//! Who is in a Kafka group, as its coordinator tells it, whichever protocol the group is on.

use std::collections::HashSet;

use crate::kafka::cluster::Cluster;
use crate::kafka::net::errors::{Action, Code, Right, code, retry};
use crate::kafka::net::{Address, Lane};
use crate::lease::check_same_inputs;
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::wire::messages::{
    ClassicAssignment, ClassicGroup, ClassicSubscription, ConsumerGroup,
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, SubscriptionWithRack, TopicPartitions,
};
use crate::wire::read_versioned;

/// A member with several inputs subscribes to the first alone, and gives as its rack this and all their names,
/// with spaces between. Of what librdkafka lets a member say, only the rack is renewed when a static one
/// comes back. Its client fetches nothing, so it has no other use for one.
const INPUTS: &str = "partix-inputs ";

/// `None` for a member whose subscription says it all.
pub(crate) fn rack_for(inputs: &[Name]) -> Option<String> {
    (inputs.len() > 1).then(|| format!("{INPUTS}{}", inputs.join(" ")))
}

fn inputs_in(rack: Option<Name>) -> Option<Vec<Name>> {
    Some(rack?.strip_prefix(INPUTS)?.split(' ').map(Name::new).collect())
}

#[derive(Default)]
pub(crate) struct GroupDescription {
    pub is_stable: bool,
    members: Vec<MemberDescription>,
}

pub(crate) struct MemberDescription {
    /// New each time that it joins anew.
    pub id: Name,
    pub name: Name,
    pub instance: Option<Name>,
    /// `None` during a classic rebalance, when the coordinator withholds it.
    topics: Option<Vec<Name>>,
    /// Set if it is known to read others beside the topic that it subscribes to.
    inputs: Option<Vec<Name>>,
    assignment: Vec<TopicPartitions>,
    /// What it had when it last joined, some of which it may still be handing over.
    owned: Vec<TopicPartitions>,
}

impl GroupDescription {
    /// Those that read `topic`, or may.
    pub fn members_on(&self, topic: &str) -> impl Iterator<Item = &MemberDescription> {
        let may_read = move |topics: &Vec<Name>| topics.iter().any(|it| it == topic);
        self.members.iter().filter(move |member| member.topics.as_ref().is_none_or(may_read))
    }

    /// The topic whose subscribers read `topic`.
    pub fn subscribed_for<'a>(&'a self, topic: &'a str) -> &'a str {
        let mut all = self.members.iter().filter_map(|member| member.inputs.as_ref());
        let readers = all.find(|inputs| inputs.iter().any(|it| it == topic));
        readers.and_then(|inputs| inputs.first()).map_or(topic, Name::as_str)
    }

    /// Whether it says what its members read, which it does not during a classic rebalance.
    pub fn shows_inputs(&self) -> bool {
        self.is_stable || self.members.iter().all(|member| member.topics.is_some())
    }

    /// Fails if a consumer of `ours` does not go with the members. A static one replaces that of its `instance`.
    pub fn check_same_inputs(
        &self,
        group: &str,
        ours: &[Name],
        instance: Option<&str>,
    ) -> Result<(), Error> {
        let is_other =
            |it: &&MemberDescription| instance.is_none() || it.instance.as_deref() != instance;
        for member in self.members.iter().filter(is_other) {
            match (&member.inputs, &member.topics) {
                (Some(theirs), _) => check_same_inputs(group, ours, theirs)?,
                // Kafka shares a topic out among its subscribers, whatever else they read.
                (None, _) if ours.len() == 1 => {}
                (None, Some(theirs)) if theirs == ours => {
                    let reason = format!(
                        "group {group:?} has other Kafka clients that read {theirs:?} and do not keep a \
                         partition of each together; stop those first, or use another group"
                    );
                    return Err(Error::invalid("input", reason));
                }
                (None, theirs) => check_same_inputs(group, ours, theirs.as_deref().unwrap_or(&[]))?,
            }
        }
        Ok(())
    }

    pub fn member_ids(&self) -> impl Iterator<Item = &Name> {
        self.members.iter().map(|member| &member.id)
    }

    /// The member with this name. Of several, it is the one that is known to have the partition.
    pub fn find(
        &self,
        name: &str,
        instance: Option<&str>,
        topic: &str,
        partition: u32,
    ) -> Option<&MemberDescription> {
        match Vec::from_iter(self.members.iter().filter(|it| it.is(name, instance)))[..] {
            [only] => Some(only),
            ref several => {
                several.iter().copied().find(|it| it.share_of(topic).contains(&partition))
            }
        }
    }

    /// Those that its members are known to read.
    pub fn topics(&self) -> impl Iterator<Item = &Name> {
        self.members.iter().flat_map(|member| member.topics.iter().flatten())
    }

    /// The owner of each of the topic's partitions.
    pub fn owners(&self, topic: &str, partitions: u32) -> Vec<Option<&Name>> {
        let mut owners = vec![None; partitions as usize];
        for member in &self.members {
            for &partition in member.share_of(topic).iter().filter(|&&it| it < partitions) {
                owners[partition as usize] = Some(&member.name);
            }
        }
        owners
    }

    /// Whether the group has settled with a partition that nobody has, or is handing over.
    pub fn has_left_out(&self, topic: &str, partitions: u32) -> bool {
        let shares =
            self.members.iter().flat_map(|it| [it.share_of(topic), share_in(&it.owned, topic)]);
        let taken = HashSet::<_>::from_iter(shares.flatten());
        self.is_stable && (0..partitions).any(|partition| !taken.contains(&partition))
    }

    fn classic(group: ClassicGroup) -> Self {
        let members = group.members.into_iter().map(|member| {
            let with_rack = read_versioned::<SubscriptionWithRack>(member.subscription.clone());
            let subscription = read_versioned::<ClassicSubscription>(member.subscription);
            let (topics, owned) = subscription.map(|it| (it.topics, it.owned)).unzip();
            MemberDescription {
                id: member.member,
                name: member.client,
                instance: member.instance,
                topics,
                inputs: inputs_in(with_rack.and_then(|it| it.rack)),
                assignment: read_versioned::<ClassicAssignment>(member.assignment)
                    .unwrap_or_default()
                    .topics,
                owned: owned.unwrap_or_default(),
            }
        });
        Self { is_stable: group.state == "Stable", members: members.collect() }
    }

    fn newer(group: ConsumerGroup) -> Self {
        let members = group.members.into_iter().map(|member| {
            // One that subscribes by a pattern names its topics only in its assignment.
            let matched = member.target.topics.into_iter().map(|it| it.name);
            let assigned = member.assignment.topics.into_iter();
            MemberDescription {
                id: member.member,
                name: member.client,
                topics: Some(member.topics.into_iter().chain(matched).collect()),
                inputs: inputs_in(member.rack),
                instance: member.instance,
                assignment: assigned
                    .map(|it| TopicPartitions { name: it.name, partitions: it.partitions })
                    .collect(),
                owned: Vec::new(),
            }
        });
        Self { is_stable: group.state == "Stable", members: members.collect() }
    }
}

impl MemberDescription {
    pub fn share_of(&self, topic: &str) -> &[u32] {
        share_in(&self.assignment, topic)
    }

    /// A static member goes by its id, since Kafka keeps the name that it first joined under.
    pub fn is(&self, name: &str, instance: Option<&str>) -> bool {
        self.instance.as_deref() == instance && (instance.is_some() || self.name == name)
    }
}

fn share_in<'a>(shares: &'a [TopicPartitions], topic: &str) -> &'a [u32] {
    shares.iter().find(|it| it.name == topic).map_or(&[], |it| &it.partitions)
}

pub(crate) fn describing(group: &str) -> Action<'_> {
    Action::new("describe", Right::Describe).group(group)
}

impl Cluster {
    pub(crate) async fn describe_group(&self, group: &Name) -> Result<GroupDescription, Error> {
        let action = describing(group);
        let ask = |coordinator| async move {
            let mut described = self.describe_groups(&coordinator, vec![group.clone()]).await?;
            described.pop().map_or_else(|| Err(action.unanswered()), |(_, description)| description)
        };
        retry(|| self.brokers().at_coordinator(action, ask)).await
    }

    /// One try, for groups that have this coordinator.
    pub(crate) async fn describe_groups(
        &self,
        coordinator: &Address,
        groups: Vec<Name>,
    ) -> Result<Vec<(Name, Result<GroupDescription, Error>)>, Error> {
        let (brokers, request) =
            (self.brokers(), DescribeGroupsRequest { groups, wants_rights: false });
        let classic = brokers.ask(coordinator, Lane::Questions, &request).await?.groups;
        // That request calls a group on the newer protocol dead, as it does one that is unknown.
        let has_newer = brokers.serves::<ConsumerGroupDescribeRequest>(coordinator).await?;
        let (unknown, classic): (Vec<_>, Vec<_>) =
            classic.into_iter().partition(|it| has_newer && it.error == 0 && it.state == "Dead");
        let mut described = Vec::new();
        for group in classic {
            let (name, checked) =
                (group.group.clone(), describing(&group.group).check(group.error));
            described.push((name, checked.map(|()| GroupDescription::classic(group))));
        }
        if unknown.is_empty() {
            return Ok(described);
        }
        let groups = unknown.into_iter().map(|it| it.group).collect();
        let request = ConsumerGroupDescribeRequest { groups, wants_rights: false };
        for group in brokers.ask(coordinator, Lane::Questions, &request).await?.groups {
            let name = group.group.clone();
            let description = match code(group.error) {
                Code::NoError => Ok(GroupDescription::newer(group)),
                Code::GroupIdNotFound | Code::UnsupportedVersion => Ok(GroupDescription::default()),
                Code::TopicAuthorizationFailed => Err(describing(&name).refused(
                    RefusedFor::Right,
                    "this user lacks the Describe right on a topic that its members read",
                )),
                code => Err(describing(&name).explain(code, group.error_text.as_deref())),
            };
            described.push((name, description));
        }
        Ok(described)
    }
}
