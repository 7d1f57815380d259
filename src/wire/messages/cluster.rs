//! The cluster as a whole, and replacing a resource's settings.

use super::{AlteredResource, NewSetting, UNKNOWN_RIGHTS};
use crate::model::Name;

/// The kinds of node that can be asked for.
pub(crate) const BROKERS: i8 = 1;
pub(crate) const CONTROLLERS: i8 = 2;

structs! {
    DescribeClusterRequest {
        wants_rights: bool,
        node_kind: i8 [1..] = BROKERS,
        wants_fenced: bool [2..],
    }
    DescribeClusterResponse {
        throttle_ms: i32,
        error: i16,
        error_text: Option<Name>,
        node_kind: i8 [1..] = BROKERS,
        cluster_id: Name,
        controller: i32 = -1,
        brokers: Vec<DescribedBroker>,
        rights: i32 = UNKNOWN_RIGHTS,
    }
    DescribedBroker {
        node: i32,
        host: Name,
        port: i32,
        rack: Option<Name>,
        is_fenced: bool [2..],
    }

    AlterConfigsRequest {
        resources: Vec<ResourceToReplace>,
        is_dry_run: bool,
    }
    ResourceToReplace {
        kind: i8,
        name: Name,
        settings: Vec<NewSetting>,
    }
    AlterConfigsResponse {
        throttle_ms: i32,
        resources: Vec<AlteredResource>,
    }
}
