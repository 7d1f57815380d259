//! What admin tools ask about the one node.

use std::collections::BTreeSet;

use super::{Call, merged};
use crate::backend::{ClientRequest, Request};
use crate::message::lifecycle::DescribeBroker;
use crate::model::Name;
use crate::serve::kafka::code::Code;
use crate::serve::kafka::service::{NODE, Service};
use crate::wire::messages::*;

/// A bit for each operation on a cluster, since there are no access rules.
pub(super) const ALL_CLUSTER_RIGHTS: i32 = 0b1_1111_1010_0000;

/// It stands where a broker names a folder on its disk.
const FOLDER: &str = "/memory";

pub(in crate::serve::kafka) async fn describe(
    call: &mut Call<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.node_kind != BROKERS {
        let code = match request.node_kind {
            CONTROLLERS => Code::MismatchedEndpointType,
            _ => Code::UnsupportedEndpointType,
        };
        let reason = "partix's listener is a broker, and another kind of node was asked for";
        tracing::warn!(reason, "the cluster is not described");
        let error_text = Some(Name::new_static(reason));
        return DescribeClusterResponse { error: code as i16, error_text, ..Default::default() };
    }
    let (host, port) = (call.peer.host.clone(), call.peer.port);
    DescribeClusterResponse {
        cluster_id: call.service.cluster_id.clone(),
        controller: NODE,
        brokers: vec![DescribedBroker { node: NODE, host, port, ..Default::default() }],
        rights: if request.wants_rights { ALL_CLUSTER_RIGHTS } else { UNKNOWN_RIGHTS },
        ..Default::default()
    }
}

/// The sizes are those in memory, and the disk is the broker's total.
pub(in crate::serve::kafka) async fn describe_log_dirs(
    call: &mut Call<'_>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let service = call.service;
    let mut folder = LogFolder { path: Name::new_static(FOLDER), ..Default::default() };
    if let Some(wanted) = request.topics {
        for TopicPartitions { name, partitions } in
            merged(wanted, |it| (&it.name, &mut it.partitions))
        {
            let partitions = BTreeSet::from_iter(partitions);
            folder.topics.extend(sizes(service, name, |it| partitions.contains(&it)).await);
        }
    } else {
        for name in service.client.ask(Request::ListTopics).await.unwrap_or_default() {
            folder.topics.extend(sizes(service, name.into(), |_| true).await);
        }
    }
    if let Ok(Ok(broker)) = service.broker.send(DescribeBroker).await
        && let Some((total, used)) = broker.memory_total.zip(broker.memory_bytes)
    {
        [folder.total_bytes, folder.usable_bytes] =
            [total, total.saturating_sub(used)].map(|it| it.try_into().unwrap_or(i64::MAX));
    }
    DescribeLogDirsResponse { folders: vec![folder], ..Default::default() }
}

/// `None` if it has none of the wanted partitions.
async fn sizes(
    service: &Service,
    name: Name,
    is_wanted: impl Fn(u32) -> bool,
) -> Option<TopicOnDisk> {
    let sizes = (0..).zip(service.ask_topic(&name, ClientRequest::Sizes).await.ok()?);
    let on_disk = |(partition, bytes)| PartitionOnDisk {
        partition,
        bytes: bytes as i64,
        ..Default::default()
    };
    let partitions = Vec::from_iter(sizes.filter(|it| is_wanted(it.0)).map(on_disk));
    (!partitions.is_empty()).then_some(TopicOnDisk { name, partitions })
}
