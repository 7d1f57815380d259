//! Groups whose coordinator assigns the partitions: `group.protocol=consumer`.

use super::UNKNOWN_RIGHTS;
use crate::model::Name;
use crate::wire::{Field, Malformed, Reader, Writer};

structs! {
    /// `None`, and a time of -1, say that nothing has changed since the last.
    ConsumerGroupHeartbeatRequest {
        group: Name,
        member: Name,
        /// 0 joins, -1 leaves, and -2 is the leave of a static member that will come back.
        epoch: i32,
        instance: Option<Name>,
        rack: Option<Name>,
        rebalance_ms: i32 = -1,
        topics: Option<Vec<Name>>,
        topic_pattern: Option<Name> [1..],
        assignor: Option<Name>,
        owned: Option<Vec<PartitionsById>>,
    }
    PartitionsById {
        id: u128,
        partitions: Vec<u32>,
    }
    ConsumerGroupHeartbeatResponse {
        throttle_ms: i32,
        error: i16,
        error_text: Option<Name>,
        member: Option<Name>,
        epoch: i32,
        interval_ms: i32,
        assignment: Option<GrantedPartitions>,
    }
    GrantedPartitions {
        topics: Vec<PartitionsById>,
    }

    ConsumerGroupDescribeRequest {
        groups: Vec<Name>,
        wants_rights: bool,
    }
    ConsumerGroupDescribeResponse {
        throttle_ms: i32,
        groups: Vec<ConsumerGroup>,
    }
    ConsumerGroup {
        error: i16,
        error_text: Option<Name>,
        group: Name,
        state: Name,
        epoch: i32,
        assignment_epoch: i32,
        assignor: Name,
        members: Vec<ConsumerGroupMember>,
        rights: i32 = UNKNOWN_RIGHTS,
    }
    ConsumerGroupMember {
        member: Name,
        instance: Option<Name>,
        rack: Option<Name>,
        epoch: i32,
        client: Name,
        host: Name,
        topics: Vec<Name>,
        topic_pattern: Option<Name>,
        assignment: MemberAssignment,
        target: MemberAssignment,
        /// 0 is a classic member, and 1 is not.
        member_type: i8 [1..] = -1,
    }
    MemberAssignment {
        topics: Vec<AssignedTopic>,
    }
    AssignedTopic {
        id: u128,
        name: Name,
        partitions: Vec<u32>,
    }
}

/// A struct that may be null follows a byte, which is negative if it is.
impl Field for Option<GrantedPartitions> {
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        (i8::read(reader)? >= 0).then(|| GrantedPartitions::read(reader)).transpose()
    }

    fn write(&self, writer: &mut Writer) -> Result<(), Malformed> {
        match self {
            Some(granted) => 1i8.write(writer).and_then(|()| granted.write(writer)),
            None => (-1i8).write(writer),
        }
    }
}
