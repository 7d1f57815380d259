//! Groups whose coordinator assigns the partitions: `group.protocol=consumer`.

structs! {
    ConsumerGroupHeartbeatRequest {
        group: crate::model::Name,
    }
    ConsumerGroupHeartbeatResponse {
        throttle_ms: i32,
    }
}
