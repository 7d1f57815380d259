//! One member of a group, and what it says of itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::actor::room::{Room, RoomPool};
use crate::model::Name;
use crate::model::error::Error;
use crate::serve::kafka::attachment::Attachment;
use crate::serve::kafka::code::Code;
use crate::serve::kafka::service::random_id;
use crate::wire::messages::{
    JoinGroupRequest, JoinGroupResponse, OfferedAssignor, SyncGroupResponse,
};

/// Kafka's default limits.
const SHORTEST_SESSION_MS: i32 = 6_000;
const LONGEST_SESSION_MS: i32 = 30 * 60_000;
pub(super) const LONGEST_REBALANCE: Duration = Duration::from_secs(3600);
const MOST_ASSIGNORS: usize = 16;

/// About what a member takes beside its names and subscriptions, and what each of its topics adds.
pub(super) const MEMBER_BYTES: usize = 1024;
pub(super) const ATTACHMENT_BYTES: usize = 256;

pub(in crate::serve::kafka) type Waiting<T> = oneshot::Receiver<Result<T, Code>>;
pub(super) type Responder<T> = oneshot::Sender<Result<T, Code>>;
pub(in crate::serve::kafka) type Joined = JoinGroupResponse;
pub(in crate::serve::kafka) type Synced = (SyncGroupResponse, Arc<[Attachment]>);

/// Who a request says that it is from.
pub(in crate::serve::kafka) struct Caller {
    pub member: Name,
    pub instance: Option<Name>,
    pub generation: i32,
}

/// A request to join, checked.
pub(in crate::serve::kafka) struct Applicant {
    /// Empty if it has none yet.
    pub(super) id: Name,
    pub instance: Option<Name>,
    pub client: Name,
    pub(super) host: Name,
    pub protocol_type: Name,
    pub assignors: Vec<OfferedAssignor>,
    pub attachments: Arc<[Attachment]>,
    pub(super) session: Duration,
    pub(super) rebalance_time: Duration,
    pub(super) version: i16,
}

pub(super) struct Member {
    pub details: Applicant,
    pub assignment: Bytes,
    pub expires: Instant,
    pub joining: Option<Responder<Joined>>,
    pub syncing: Option<Responder<Synced>>,
    pub place: Room,
    pub _details_room: Room,
}

/// The limits on all groups' members together.
pub(super) struct MemberRoom {
    pub places: RoomPool,
    pub bytes: RoomPool,
}

impl MemberRoom {
    pub fn take(pool: &RoomPool, amount: usize) -> Result<Room, Code> {
        pool.try_take(amount).map_err(|error| {
            tracing::warn!(%error, "a Kafka client may not join");
            Code::GroupMaxSizeReached
        })
    }

    /// Takes only what `room` lacks of this many bytes, so a member goes on when the pool is full.
    pub fn resize(&self, room: &mut Room, bytes: usize) -> Result<(), Error> {
        match bytes.checked_sub(room.amount()) {
            Some(0) => {}
            Some(more) => room.add(self.bytes.try_take(more)?),
            None => drop(room.split(room.amount() - bytes)),
        }
        Ok(())
    }
}

impl Applicant {
    pub fn new(
        request: JoinGroupRequest,
        client: Name,
        host: Name,
        version: i16,
    ) -> Result<Self, Code> {
        let JoinGroupRequest {
            session_ms,
            rebalance_ms,
            member,
            instance,
            protocol_type,
            mut assignors,
            ..
        } = request;
        if !(SHORTEST_SESSION_MS..=LONGEST_SESSION_MS).contains(&session_ms) {
            return Err(Code::InvalidSessionTimeout);
        }
        if protocol_type.is_empty() || !(1..=MOST_ASSIGNORS).contains(&assignors.len()) {
            return Err(Code::InconsistentGroupProtocol);
        }
        // A view would keep the whole frame.
        assignors
            .iter_mut()
            .for_each(|it| it.subscription = Bytes::copy_from_slice(&it.subscription));
        let millis = |count: i32| Duration::from_millis(count as u64);
        let rebalance_time = millis(if rebalance_ms > 0 { rebalance_ms } else { session_ms });
        Ok(Self {
            id: member,
            instance,
            client,
            host,
            protocol_type,
            assignors,
            attachments: Arc::new([]),
            session: millis(session_ms),
            rebalance_time: rebalance_time.min(LONGEST_REBALANCE),
            version,
        })
    }

    /// Older clients cannot take one, and a static member is known by its instance.
    pub fn needs_invitation(&self) -> bool {
        self.id.is_empty() && self.instance.is_none() && self.version >= 4
    }

    /// Assignors go by the order of ids. So a newcomer's comes last, and takes no partition from a
    /// member that has only one.
    pub(super) fn new_id(&self) -> Name {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        let number = ISSUED.fetch_add(1, Ordering::Relaxed);
        smol_str::format_smolstr!("{}-{number:016x}{:016x}", self.client, random_id() as u64)
    }

    pub(super) fn bytes(&self) -> usize {
        let offers = self.assignors.iter().map(|it| it.name.len() + it.subscription.len());
        let names = self.instance.as_ref().map_or(0, |it| it.len()) + self.protocol_type.len();
        MEMBER_BYTES + names + offers.sum::<usize>() + ATTACHMENT_BYTES * self.attachments.len()
    }

    pub(super) fn subscription(&self, assignor: &str) -> Option<&Bytes> {
        self.assignors.iter().find(|it| it.name == assignor).map(|it| &it.subscription)
    }

    pub(super) fn reads_same_topics_as(&self, other: &Self) -> bool {
        self.attachments.iter().map(|it| &it.topic).eq(other.attachments.iter().map(|it| &it.topic))
    }
}

impl Member {
    pub fn note_alive(&mut self, now: Instant) {
        self.expires = now + self.details.session;
    }

    /// It cannot send heartbeats meanwhile, so its session does not run.
    pub fn is_waiting(&self) -> bool {
        self.joining.is_some() || self.syncing.is_some()
    }

    pub fn refuse_waits(&mut self, code: Code) {
        if let Some(responder) = self.joining.take() {
            let _ = responder.send(Err(code));
        }
        if let Some(responder) = self.syncing.take() {
            let _ = responder.send(Err(code));
        }
    }
}
