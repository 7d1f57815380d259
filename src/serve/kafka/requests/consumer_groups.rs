//! Groups with `group.protocol=consumer`.

use super::Call;
use crate::wire::messages::*;

pub(in crate::serve::kafka) async fn heartbeat(
    _: &mut Call<'_>,
    _: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
}

pub(in crate::serve::kafka) async fn describe(
    _: &mut Call<'_>,
    _: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    ConsumerGroupDescribeResponse::default()
}
