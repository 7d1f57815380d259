//! A group as Kafka's tools are told of it.

use super::AssignedGroup;
use super::member::{Member, by_topic};
use super::subscription::Partition;
use crate::model::Name;
use crate::wire::messages::*;

impl AssignedGroup {
    pub fn state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.epochs.targets != self.epochs.group {
            "Assigning"
        } else if self.members.values().all(|member| member.has_reached(self.epochs.targets)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, name: &Name) -> ConsumerGroup {
        let described = |(id, member): (&Name, &Member)| ConsumerGroupMember {
            member: id.clone(),
            instance: member.instance.clone(),
            rack: member.rack.clone(),
            epoch: member.epoch,
            client: member.client.clone(),
            host: member.host.clone(),
            topics: member.interest.subscription.names.iter().cloned().collect(),
            topic_pattern: Some(member.interest.subscription.pattern.clone().unwrap_or_default()),
            assignment: self.with_names(member.assigned.keys()),
            target: self.with_names(member.target.iter()),
            member_type: 1,
        };
        ConsumerGroup {
            group: name.clone(),
            state: self.state().into(),
            epoch: self.epochs.group,
            assignment_epoch: self.epochs.targets,
            assignor: self.assignor().name().into(),
            members: self.members.iter().map(described).collect(),
            ..Default::default()
        }
    }

    fn with_names<'a>(&self, partitions: impl Iterator<Item = &'a Partition>) -> MemberAssignment {
        let named = |PartitionsById { id, partitions }| {
            Some(AssignedTopic { id, name: self.topics.get(&id)?.0.clone(), partitions })
        };
        MemberAssignment { topics: by_topic(partitions).into_iter().filter_map(named).collect() }
    }
}
