//! What admin tools ask about the one node.

use super::Call;
use crate::wire::messages::*;

pub(in crate::serve::kafka) async fn describe(
    _: &mut Call<'_>,
    _: DescribeClusterRequest,
) -> DescribeClusterResponse {
    DescribeClusterResponse::default()
}

pub(in crate::serve::kafka) async fn describe_log_dirs(
    _: &mut Call<'_>,
    _: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    DescribeLogDirsResponse::default()
}
