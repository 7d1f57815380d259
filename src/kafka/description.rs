//! Who is in a Kafka group, as its coordinator tells it.

use rdkafka::consumer::Consumer as _;
use rdkafka::groups::{GroupInfo, GroupMemberInfo};

use super::client::CALL_TIME;
use super::cluster::Cluster;
use crate::model::Name;
use crate::model::error::Error;

/// A group's members that read one topic.
#[derive(Default)]
pub(super) struct GroupDescription {
    pub group: String,
    pub is_stable: bool,
    pub members: Vec<MemberDescription>,
}

pub(super) struct MemberDescription {
    pub name: String,
    pub partitions: Vec<u32>,
}

impl GroupDescription {
    pub fn owner(&self, partition: u32) -> Option<&MemberDescription> {
        self.members.iter().find(|member| member.partitions.contains(&partition))
    }
}

/// The descriptions of all consumer groups, or of the one named.
pub(super) async fn describe_groups(
    cluster: &Cluster,
    topic: &Name,
    group: Option<&Name>,
) -> Result<Vec<GroupDescription>, Error> {
    let (topic, group) = (topic.clone(), group.cloned());
    cluster
        .probe("describe groups", move |probe| {
            let list = probe.fetch_group_list(group.as_deref(), CALL_TIME)?;
            let consumers =
                list.groups().iter().filter(|it| matches!(it.protocol_type(), "consumer" | ""));
            let description = |group: &GroupInfo| GroupDescription {
                group: group.name().into(),
                is_stable: group.state() == "Stable",
                members: group
                    .members()
                    .iter()
                    .filter_map(|member| on_topic(member, &topic))
                    .collect(),
            };
            Ok(consumers.map(description).collect())
        })
        .await
}

pub(super) async fn describe_group(
    cluster: &Cluster,
    topic: &Name,
    group: &Name,
) -> Result<GroupDescription, Error> {
    Ok(describe_groups(cluster, topic, Some(group)).await?.pop().unwrap_or_default())
}

/// During a rebalance the coordinator withholds subscriptions, so every member then counts.
fn on_topic(member: &GroupMemberInfo, topic: &str) -> Option<MemberDescription> {
    let subscription =
        member.metadata().and_then(|bytes| ProtocolReader(bytes).subscribes_to(topic));
    let partitions =
        member.assignment().and_then(|bytes| ProtocolReader(bytes).partitions_of(topic));
    let name = member.client_id().into();
    subscription
        .unwrap_or(true)
        .then(|| MemberDescription { name, partitions: partitions.unwrap_or_default() })
}

/// Kafka's consumer protocol. Every version of both messages begins with a 16-bit version and a
/// 32-bit count of topics.
struct ProtocolReader<'a>(&'a [u8]);

impl<'a> ProtocolReader<'a> {
    fn subscribes_to(mut self, topic: &str) -> Option<bool> {
        self.take::<2>()?;
        (0..self.number()?)
            .try_fold(false, |found, _| Some(found | (self.name()? == topic.as_bytes())))
    }

    fn partitions_of(mut self, topic: &str) -> Option<Vec<u32>> {
        self.take::<2>()?;
        for _ in 0..self.number()? {
            let name = self.name()?;
            let partitions = (0..self.number()?).map(|_| self.number()).collect::<Option<_>>()?;
            if name == topic.as_bytes() {
                return Some(partitions);
            }
        }
        None
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let length = u16::from_be_bytes(self.take()?);
        self.0.split_off(..usize::from(length))
    }

    fn number(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}
