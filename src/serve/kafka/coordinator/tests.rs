use std::time::Duration;

use super::*;
use crate::wire::messages::*;

const GROUP: Name = Name::new_static("g");
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);

struct Fixture {
    groups: Coordinator,
    now: Instant,
}

fn applicant(id: &str, instance: Option<&str>, assignors: &[&str]) -> Applicant {
    let offer = |name: &&str| OfferedAssignor { name: Name::new(name), subscription: "s".into() };
    let request = JoinGroupRequest {
        session_ms: SESSION.as_millis() as i32,
        rebalance_ms: REBALANCE.as_millis() as i32,
        member: id.into(),
        instance: instance.map(Name::new),
        protocol_type: CONSUMER_PROTOCOL.into(),
        assignors: assignors.iter().map(offer).collect(),
        ..Default::default()
    };
    Applicant::new(request, "client".into(), "/host".into(), 9).unwrap()
}

fn answer<T>(waiting: &mut Waiting<T>) -> Option<Result<T, Code>> {
    waiting.try_recv().ok()
}

fn joined(mut waiting: Waiting<Joined>) -> Joined {
    answer(&mut waiting).expect("it still waits").unwrap()
}

fn caller(joined: &Joined, instance: Option<&str>) -> Caller {
    Caller {
        member: joined.member.clone(),
        instance: instance.map(Name::new),
        generation: joined.generation,
    }
}

impl Fixture {
    fn new() -> Self {
        Self {
            groups: Coordinator::new(RoomPool::new("", 3), RoomPool::new("", 1 << 20)),
            now: Instant::now(),
        }
    }

    fn join(&mut self, id: &str, instance: Option<&str>) -> Waiting<Joined> {
        self.groups.join(&GROUP, applicant(id, instance, &["range"]), self.now).unwrap()
    }

    /// A leader gives each member its own id as its assignment.
    fn sync(&mut self, joined: &Joined) -> Waiting<Synced> {
        let give = |it: &JoinedMember| GivenAssignment {
            member: it.member.clone(),
            assignment: it.member.to_string().into(),
        };
        let request = SyncGroupRequest {
            group: GROUP,
            generation: joined.generation,
            member: joined.member.clone(),
            assignments: joined.members.iter().map(give).collect(),
            ..Default::default()
        };
        self.groups.sync(request, self.now).unwrap()
    }

    /// A leader and a follower, both settled.
    fn pair(&mut self, instances: [Option<&str>; 2]) -> [Joined; 2] {
        let first = joined(self.join("", instances[0]));
        let second = self.join("", instances[1]);
        let both = [joined(self.join(&first.member, instances[0])), joined(second)];
        both.iter().for_each(|member| _ = self.sync(member));
        both
    }

    fn heartbeat(&mut self, joined: &Joined) -> Result<(), Code> {
        self.groups.heartbeat(&GROUP, &caller(joined, None), self.now)
    }

    fn commit(&mut self, joined: &Joined) -> Result<(), Code> {
        self.groups.check_commit(&GROUP, &caller(joined, None), self.now)
    }

    fn pass(&mut self, time: Duration) -> Option<Duration> {
        self.now += time;
        self.groups.tick(self.now).map(|next| next - self.now)
    }
}

#[test]
fn a_join_waits_for_the_others_and_a_follower_for_the_leaders_assignment() {
    let mut f = Fixture::new();
    let alone = joined(f.join("", None));
    f.sync(&alone);
    let mut second = f.join("", None);
    assert!(answer(&mut second).is_none());
    assert_eq!((f.heartbeat(&alone), f.commit(&alone)), (Err(Code::RebalanceInProgress), Ok(())));

    let (leader, follower) = (joined(f.join(&alone.member, None)), joined(second));
    assert_eq!((leader.generation, leader.members.len(), follower.members.len()), (2, 2, 0));
    assert_eq!(
        (f.commit(&alone), f.commit(&leader)),
        (Err(Code::IllegalGeneration), Err(Code::RebalanceInProgress))
    );
    let mut synced = f.sync(&follower);
    assert!(answer(&mut synced).is_none());
    f.sync(&leader);
    assert_eq!(answer(&mut synced).unwrap().unwrap().0.assignment, follower.member.as_bytes());
}

#[test]
fn an_invited_member_is_waited_for_until_its_session_is_over() {
    let mut f = Fixture::new();
    let ids =
        [(); 2].map(|()| f.groups.invite(&GROUP, &applicant("", None, &["range"]), f.now).unwrap());
    let mut first = f.join(&ids[0], None);
    assert_eq!((f.pass(Duration::ZERO), answer(&mut first).is_none()), (Some(SESSION), true));
    f.pass(SESSION);
    assert_eq!(joined(first).members.len(), 1);
    let late = f.groups.join(&GROUP, applicant(&ids[1], None, &["range"]), f.now);
    assert_eq!(late.err(), Some(Code::UnknownMemberId));
}

#[test]
fn a_silent_member_is_dropped_at_its_session_and_the_last_takes_the_group_with_it() {
    let mut f = Fixture::new();
    let [silent, live] = f.pair([None, None]);
    assert_eq!(f.pass(SESSION / 2), Some(SESSION / 2));
    assert_eq!(f.heartbeat(&live), Ok(()));
    f.pass(SESSION / 2);
    assert_eq!(
        [f.commit(&silent), f.heartbeat(&live)],
        [Err(Code::UnknownMemberId), Err(Code::RebalanceInProgress)]
    );
    assert_eq!(joined(f.join(&live.member, None)).leader, live.member);
    assert_eq!(
        (f.pass(SESSION), f.groups.classic.len(), f.groups.room.places.free()),
        (None, 0, 3)
    );
}

#[test]
fn a_member_that_only_sends_heartbeats_is_dropped_at_the_rebalance_time() {
    let mut f = Fixture::new();
    let [leader, stuck] = f.pair([None, None]);
    let mut again = f.join(&leader.member, None);
    for _ in 0..12 {
        assert!(
            f.heartbeat(&stuck) == Err(Code::RebalanceInProgress) && answer(&mut again).is_none()
        );
        f.pass(REBALANCE / 12);
    }
    assert_eq!((joined(again).members.len(), f.heartbeat(&stuck)), (1, Err(Code::UnknownMemberId)));
}

#[test]
fn a_leader_that_never_assigns_is_dropped_and_its_followers_join_again() {
    let mut f = Fixture::new();
    let [leader, follower] = f.pair([None, None]);
    let leader = f.join(&leader.member, None);
    let follower = joined(f.join(&follower.member, None));
    let (leader, mut synced) = (joined(leader), f.sync(&follower));
    for _ in 0..12 {
        assert_eq!(f.heartbeat(&leader), Ok(()));
        f.pass(REBALANCE / 12);
    }
    assert_eq!(answer(&mut synced).unwrap().err(), Some(Code::RebalanceInProgress));
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_former_self() {
    let mut f = Fixture::new();
    let [old, other] = f.pair([Some("a"), Some("b")]);
    let new = joined(f.join("", Some("a")));
    assert_eq!(
        (new.generation, &new.leader, new.must_not_assign),
        (old.generation, &new.member, true)
    );
    assert_eq!(answer(&mut f.sync(&new)).unwrap().unwrap().0.assignment, old.member.as_bytes());
    assert_eq!(
        f.groups.heartbeat(&GROUP, &caller(&old, Some("a")), f.now),
        Err(Code::FencedInstanceId)
    );
    assert_eq!(f.heartbeat(&other), Ok(()));

    let by_instance = LeavingMember { instance: Some("a".into()), ..Default::default() };
    assert_eq!(
        f.groups.leave(&GROUP, &[by_instance.clone(), by_instance], f.now),
        [Ok(()), Err(Code::UnknownMemberId)]
    );
    assert_eq!(f.heartbeat(&other), Err(Code::RebalanceInProgress));
}

#[test]
fn the_assignor_is_one_that_all_have_and_a_member_with_none_of_them_is_refused() {
    let mut f = Fixture::new();
    let first =
        joined(f.groups.join(&GROUP, applicant("", None, &["sticky", "range"]), f.now).unwrap());
    let refused = f.groups.join(&GROUP, applicant("", None, &["other"]), f.now);
    assert_eq!(
        (first.assignor.as_deref().unwrap(), refused.err()),
        ("sticky", Some(Code::InconsistentGroupProtocol))
    );
    let second = f.join("", None);
    f.groups.join(&GROUP, applicant(&first.member, None, &["sticky", "range"]), f.now).unwrap();
    assert_eq!(joined(second).assignor.unwrap(), "range");
}

#[test]
fn one_member_too_many_is_refused_and_those_in_the_group_can_still_join_again() {
    let mut f = Fixture::new();
    let [leader, follower] = f.pair([None, None]);
    let third = f.join("", None);
    let refused = f.groups.join(&"other".into(), applicant("", None, &["range"]), f.now);
    assert_eq!(refused.err(), Some(Code::GroupMaxSizeReached));
    let _again = [f.join(&leader.member, None), f.join(&follower.member, None)];
    assert_eq!(joined(third).generation, 3);
}

#[test]
fn member_ids_sort_in_the_order_of_joining() {
    let ids = Vec::from_iter((0..50).map(|_| applicant("", None, &["range"]).new_id()));
    assert!(ids.is_sorted(), "{ids:?}");
}
