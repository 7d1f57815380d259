//! The cluster as a whole, and replacing a resource's settings.

structs! {
    DescribeClusterRequest {
        wants_rights: bool,
    }
    DescribeClusterResponse {
        throttle_ms: i32,
    }
    AlterConfigsRequest {
        is_dry_run: bool,
    }
    AlterConfigsResponse {
        throttle_ms: i32,
    }
}
