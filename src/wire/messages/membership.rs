//! Being a member of a group whose members assign the partitions.

use bytes::Bytes;

use crate::model::Name;

structs! {
    JoinGroupRequest {
        group: Name,
        session_ms: i32,
        rebalance_ms: i32 [1..] = -1,
        member: Name,
        instance: Option<Name> [5..],
        protocol_type: Name,
        /// The one that it prefers comes first.
        assignors: Vec<OfferedAssignor>,
        reason: Option<Name> [8..],
    }
    OfferedAssignor {
        name: Name,
        subscription: Bytes,
    }
    JoinGroupResponse {
        throttle_ms: i32 [2..],
        error: i16,
        generation: i32 = -1,
        protocol_type: Option<Name> [7..],
        /// It may be null from version 7 on.
        assignor: Option<Name>,
        leader: Name,
        must_not_assign: bool [9..],
        member: Name,
        /// Only the leader is given these.
        members: Vec<JoinedMember>,
    }
    JoinedMember {
        member: Name,
        instance: Option<Name> [5..],
        subscription: Bytes,
    }

    SyncGroupRequest {
        group: Name,
        generation: i32,
        member: Name,
        instance: Option<Name> [3..],
        protocol_type: Option<Name> [5..],
        assignor: Option<Name> [5..],
        assignments: Vec<GivenAssignment>,
    }
    GivenAssignment {
        member: Name,
        assignment: Bytes,
    }
    SyncGroupResponse {
        throttle_ms: i32 [1..],
        error: i16,
        protocol_type: Option<Name> [5..],
        assignor: Option<Name> [5..],
        assignment: Bytes,
    }

    HeartbeatRequest {
        group: Name,
        generation: i32,
        member: Name,
        instance: Option<Name> [3..],
    }
    HeartbeatResponse {
        throttle_ms: i32 [1..],
        error: i16,
    }

    LeaveGroupRequest {
        group: Name,
        member: Name [..=2],
        members: Vec<LeavingMember> [3..],
    }
    LeavingMember {
        member: Name,
        instance: Option<Name>,
        reason: Option<Name> [5..],
    }
    LeaveGroupResponse {
        throttle_ms: i32 [1..],
        error: i16,
        members: Vec<LeftMember> [3..],
    }
    LeftMember {
        member: Name,
        instance: Option<Name>,
        error: i16,
    }
}
