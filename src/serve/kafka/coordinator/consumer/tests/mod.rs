//! One test for each change of state. The topics `t` and `u` have four partitions each.

mod simulation;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::member::SESSION;
use super::*;
use crate::actor::room::RoomPool;
use crate::serve::kafka::coordinator::Coordinator;
use crate::serve::kafka::coordinator::emptied::{MOST_GROUPS, SHOWN_FOR};
use crate::wire::messages::{ConsumerGroupHeartbeatRequest as Beat, PartitionsById};

const GROUP: Name = Name::new_static("g");
const REBALANCE: Duration = Duration::from_secs(20);
const T: u128 = 1;
const U: u128 = 2;

struct Fixture {
    groups: Coordinator,
    topics: Vec<Topic>,
    now: Instant,
}

/// A member's epoch, and the partitions of `t` if it was told any.
type Told = Result<(i32, Option<Vec<u32>>), Code>;

fn topic(name: &str, id: u128, partitions: u32) -> Topic {
    Topic { name: name.into(), id, partitions }
}

fn beat(member: &str, epoch: i32) -> Beat {
    Beat { group: GROUP, member: member.into(), epoch, ..Default::default() }
}

fn owning(member: &str, epoch: i32, partitions: &[u32]) -> Beat {
    let owned = vec![PartitionsById { id: T, partitions: partitions.into() }];
    Beat { owned: Some(owned), ..beat(member, epoch) }
}

fn joining(member: &str) -> Beat {
    Beat {
        rebalance_ms: REBALANCE.as_millis() as i32,
        topics: Some(vec!["t".into()]),
        owned: Some(Vec::new()),
        ..beat(member, 0)
    }
}

fn as_instance(request: Beat) -> Beat {
    Beat { instance: Some("i".into()), ..request }
}

fn told(epoch: i32, partitions: &[u32]) -> Told {
    Ok((epoch, Some(partitions.into())))
}

fn caller(member: &str, generation: i32) -> Caller {
    Caller { member: member.into(), instance: None, generation }
}

impl Fixture {
    fn new() -> Self {
        Self::with_room(8, 1 << 20)
    }

    fn with_room(places: usize, bytes: usize) -> Self {
        Self {
            groups: Coordinator::new(RoomPool::new("", places), RoomPool::new("", bytes)),
            topics: vec![topic("t", T, 4), topic("u", U, 4)],
            now: Instant::now(),
        }
    }

    /// `b` has joined at epoch 3, and `a`, at epoch 2, has been told to give up partitions 2 and 3.
    fn revoking() -> Self {
        let mut f = Self::new();
        assert_eq!(f.send(joining("a")), told(2, &[0, 1, 2, 3]));
        assert_eq!(f.send(joining("b")), told(3, &[]));
        assert_eq!(f.send(beat("a", 2)), told(2, &[0, 1]));
        f
    }

    /// `a` and `b` have two partitions each, at epoch 3.
    fn settled() -> Self {
        let mut f = Self::revoking();
        assert_eq!(f.send(owning("a", 2, &[0, 1])), Ok((3, None)));
        assert_eq!(f.send(beat("b", 3)), told(3, &[2, 3]));
        f
    }

    fn answer(&mut self, request: Beat) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let beat = Heartbeat::new(request, "client".into(), "/host".into(), 1)?;
        if beat.is_leaving() {
            return self.groups.consumer_leave(&beat, self.now);
        }
        let (mut interest, _) = self.groups.interest_of(&beat)?;
        let read = self.topics.iter().filter(|it| interest.subscription.names.contains(&it.name));
        (interest.topics, interest.as_of) = (read.cloned().collect(), Some(self.now));
        self.groups.consumer_heartbeat(&beat, interest, self.now).map(|it| it.response)
    }

    fn send(&mut self, request: Beat) -> Told {
        let response = self.answer(request).map_err(|refusal| refusal.code)?;
        let of_t = |granted: GrantedPartitions| {
            granted
                .topics
                .into_iter()
                .filter(|it| it.id == T)
                .flat_map(|it| it.partitions)
                .collect()
        };
        Ok((response.epoch, response.assignment.map(of_t)))
    }

    fn pass(&mut self, time: Duration) -> Option<Duration> {
        self.now += time;
        self.groups.tick(self.now).map(|next| next - self.now)
    }

    fn state(&self) -> Name {
        self.groups.list(&GROUP).unwrap().state
    }

    fn commit(&mut self, member: &str, epoch: i32, partition: u32) -> Result<(), Code> {
        self.groups.check_commit(&GROUP, &caller(member, epoch), self.now)?;
        self.groups.check_ownership(&GROUP, &caller(member, epoch), "t", [partition])
    }
}

#[test]
fn a_partition_is_granted_only_after_its_owner_has_given_it_up() {
    let mut f = Fixture::revoking();
    for unacknowledged in [beat("a", 2), owning("a", 2, &[0, 1, 2])] {
        assert_eq!(f.send(unacknowledged), Ok((2, None)));
        assert_eq!((f.send(beat("b", 3)), f.state()), (Ok((3, None)), "Reconciling".into()));
    }
    assert_eq!(f.send(owning("a", 2, &[0, 1])), Ok((3, None)));
    assert_eq!((f.send(beat("b", 3)), f.state()), (told(3, &[2, 3]), "Stable".into()));
}

#[test]
fn only_a_member_that_waits_for_partitions_is_told_to_come_back_soon() {
    let mut f = Fixture::revoking();
    let mut interval = |request| f.answer(request).unwrap().interval_ms;
    assert_eq!([interval(beat("b", 3)), interval(owning("a", 2, &[0, 1]))], [500, 5000]);
    assert_eq!(interval(beat("b", 3)), 5000);
}

#[test]
fn a_member_that_leaves_frees_its_partitions_at_once() {
    let mut f = Fixture::settled();
    assert_eq!((f.send(beat("a", -1)), f.state()), (Ok((-1, None)), "Assigning".into()));
    assert_eq!(f.send(beat("b", 3)), told(4, &[0, 1, 2, 3]));
    assert_eq!(f.send(beat("a", 3)), Err(Code::UnknownMemberId));
}

#[test]
fn a_silent_member_is_put_out_when_its_session_ends() {
    let mut f = Fixture::settled();
    assert_eq!(f.pass(SESSION / 3), Some(SESSION * 2 / 3));
    assert_eq!(f.send(beat("b", 3)), Ok((3, None)));
    assert_eq!(f.pass(SESSION * 2 / 3), Some(SESSION / 3));
    assert_eq!(f.send(beat("a", 3)), Err(Code::UnknownMemberId));
    assert_eq!(f.send(beat("b", 3)), told(4, &[0, 1, 2, 3]));
}

#[test]
fn a_member_that_keeps_revoked_partitions_is_put_out_in_spite_of_its_heartbeats() {
    let mut f = Fixture::revoking();
    assert_eq!(f.pass(REBALANCE / 2), Some(REBALANCE / 2));
    assert_eq!(f.send(beat("a", 2)), Ok((2, None)));
    f.pass(REBALANCE / 2);
    assert_eq!(f.send(beat("a", 2)), Err(Code::UnknownMemberId));
    assert_eq!(f.send(beat("b", 3)), told(4, &[0, 1, 2, 3]));
}

#[test]
fn another_epoch_is_fenced_unless_the_member_has_only_missed_an_answer() {
    let mut f = Fixture::settled();
    for fenced in [beat("a", 4), beat("a", 2), owning("a", 2, &[0, 2]), owning("a", 1, &[0])] {
        assert_eq!(f.send(fenced), Err(Code::FencedMemberEpoch));
    }
    let repeated = Beat { owned: owning("a", 2, &[0, 1]).owned, epoch: 2, ..joining("a") };
    assert_eq!(f.send(repeated), told(3, &[0, 1]));
}

#[test]
fn a_member_that_joins_again_has_given_up_what_it_was_to_revoke() {
    let mut f = Fixture::revoking();
    assert_eq!(f.send(joining("a")), told(3, &[0, 1]));
    assert_eq!(f.send(beat("b", 3)), told(3, &[2, 3]));
}

#[test]
fn the_same_topics_in_another_order_change_nothing_and_other_topics_do() {
    let mut f = Fixture::new();
    let reading = |names: &[&str], request| Beat {
        topics: Some(names.iter().map(Name::new).collect()),
        ..request
    };
    f.send(reading(&["t", "u"], joining("a"))).unwrap();
    assert_eq!(f.send(reading(&["u", "t", "u"], beat("a", 2))), Ok((2, None)));
    assert_eq!(f.send(reading(&["u"], beat("a", 2))), told(2, &[]));
    assert_eq!(f.send(owning("a", 2, &[])), Ok((3, None)));
}

#[test]
fn a_topic_that_is_made_later_is_shared_out_once_and_revoked_when_it_is_deleted() {
    let mut f = Fixture::new();
    let topics = std::mem::take(&mut f.topics);
    assert_eq!([f.send(joining("a")), f.send(joining("b"))], [told(2, &[]), told(3, &[])]);
    f.topics = topics;
    assert_eq!([f.send(beat("a", 2)), f.send(beat("b", 3))], [told(4, &[0, 2]), told(4, &[1, 3])]);
    f.topics.clear();
    assert_eq!(f.send(beat("a", 4)), told(4, &[]));
}

#[test]
fn a_look_that_began_before_a_topic_was_found_does_not_take_it_away() {
    let mut f = Fixture::settled();
    let slow = Heartbeat::new(beat("a", 3), "client".into(), "/host".into(), 1).unwrap();
    let (mut interest, _) = f.groups.interest_of(&slow).unwrap();
    (interest.topics, interest.as_of) = (Arc::new([]), Some(f.now - Duration::from_secs(1)));
    let answered = f.groups.consumer_heartbeat(&slow, interest, f.now).unwrap();
    assert_eq!((answered.response.epoch, answered.response.assignment), (3, None));
}

#[test]
fn a_static_member_comes_back_to_its_partitions_and_fences_its_former_self() {
    let mut f = Fixture::new();
    f.send(as_instance(joining("a"))).unwrap();
    assert_eq!(f.send(as_instance(joining("b"))), Err(Code::UnreleasedInstanceId));
    assert_eq!(f.send(as_instance(beat("a", -2))), Ok((-2, None)));
    assert_eq!(f.send(as_instance(beat("a", 2))), Err(Code::FencedMemberEpoch));
    assert_eq!(f.send(as_instance(joining("b"))), told(2, &[0, 1, 2, 3]));
    assert_eq!(f.send(as_instance(beat("a", 2))), Err(Code::FencedInstanceId));
}

#[test]
fn a_static_member_that_is_away_keeps_its_share_until_its_session_ends_or_it_is_removed() {
    let by_instance = [LeavingMember { instance: Some("i".into()), ..Default::default() }];
    for is_removed in [false, true] {
        let mut f = Fixture::new();
        f.send(as_instance(joining("a"))).unwrap();
        f.send(as_instance(beat("a", -2))).unwrap();
        f.pass(SESSION / 2);
        assert_eq!(f.send(joining("b")), told(3, &[]));
        match is_removed {
            true => assert_eq!(f.groups.leave(&GROUP, &by_instance, f.now), [Ok(())]),
            false => _ = f.pass(SESSION / 2),
        }
        assert_eq!(f.send(beat("b", 3)), told(4, &[0, 1, 2, 3]));
    }
}

#[test]
fn a_commit_with_an_older_epoch_passes_only_for_what_the_member_has_held_since() {
    let mut f = Fixture::revoking();
    assert_eq!(f.commit("a", 2, 3), Ok(()));
    let mut f = Fixture::settled();
    assert_eq!([f.commit("a", 3, 0), f.commit("a", 2, 0)], [Ok(()); 2]);
    let stale = [f.commit("a", 2, 3), f.commit("b", 2, 3), f.commit("a", 4, 0)];
    assert_eq!(stale, [Err(Code::StaleMemberEpoch); 3]);
    assert_eq!([f.commit("c", 3, 0), f.commit("", -1, 0)], [Err(Code::UnknownMemberId); 2]);
}

#[test]
fn a_commit_in_a_transaction_may_name_no_member_and_is_fenced_with_the_classic_code() {
    let mut f = Fixture::settled();
    let mut commit = |caller| f.groups.check_commit_in_transaction(&GROUP, &caller, f.now);
    assert_eq!([commit(caller("a", 3)), commit(caller("", -1))], [Ok(()); 2]);
    assert_eq!(commit(caller("a", 4)), Err(Code::IllegalGeneration));
    assert_eq!(commit(caller("c", 3)), Err(Code::UnknownMemberId));
}

#[test]
fn offsets_are_given_to_outsiders_and_to_members_with_their_own_epoch() {
    let f = Fixture::settled();
    let fetch = |member, epoch| f.groups.check_offset_fetch(&GROUP, member, epoch);
    assert_eq!([fetch(None, -1), fetch(Some("a"), 3)], [Ok(()); 2]);
    assert_eq!(fetch(Some("a"), 2), Err(Code::StaleMemberEpoch));
    assert_eq!(fetch(Some("c"), 3), Err(Code::UnknownMemberId));
}

#[test]
fn an_emptied_group_frees_its_room_and_keeps_its_kind_and_epoch() {
    let mut f = Fixture::settled();
    assert_eq!(f.pass(SESSION), None);
    assert_eq!((f.groups.room.places.free(), f.groups.room.bytes.free()), (8, 1 << 20));
    assert_eq!(
        (f.groups.list(&GROUP).unwrap().kind, f.state()),
        ("consumer".into(), "Empty".into())
    );
    assert!(f.groups.remembers(&GROUP, f.now) && !f.groups.remembers(&GROUP, f.now + SHOWN_FOR));
    assert_eq!(f.send(beat("a", 3)), Err(Code::UnknownMemberId));
    assert_eq!(f.send(joining("a")), told(6, &[0, 1, 2, 3]));
}

#[test]
fn only_so_many_emptied_groups_are_kept() {
    let mut f = Fixture::settled();
    f.pass(SESSION);
    for number in 0..MOST_GROUPS {
        f.groups.check_commit(&number.to_string(), &caller("", -1), f.now).unwrap();
    }
    assert_eq!((f.groups.names().count(), f.groups.list(&GROUP)), (MOST_GROUPS, None));
    assert_eq!(f.send(beat("a", 3)), Err(Code::GroupIdNotFound));
    assert_eq!(f.commit("a", 3, 0), Err(Code::GroupIdNotFound));
}

#[test]
fn a_heartbeat_that_needs_more_room_than_is_left_is_refused_and_changes_nothing() {
    let mut f = Fixture::with_room(1, 4096);
    f.topics[1].partitions = 100;
    f.send(joining("a")).unwrap();
    let many_partitions = Beat { topics: Some(vec!["u".into()]), ..beat("a", 2) };
    let long_name = Beat { topics: Some(vec!["n".repeat(4096).into()]), ..beat("a", 2) };
    for refused in [joining("b"), many_partitions, long_name] {
        assert_eq!(f.send(refused), Err(Code::GroupMaxSizeReached));
        assert_eq!((f.send(beat("a", 2)), f.state()), (Ok((2, None)), "Stable".into()));
    }
}

#[test]
fn a_flawed_heartbeat_gets_kafkas_code() {
    let mut f = Fixture::new();
    let flawed = [
        joining(""),
        Beat { group: " ".into(), ..joining("a") },
        Beat { instance: Some("".into()), ..joining("a") },
        Beat { rack: Some("".into()), ..joining("a") },
        Beat { rebalance_ms: -1, ..joining("a") },
        Beat { owned: None, ..joining("a") },
        Beat { topics: None, ..joining("a") },
        beat("a", -2),
        beat("a", -3),
    ];
    for request in flawed {
        assert_eq!(f.send(request.clone()), Err(Code::InvalidRequest), "{request:?}");
    }
    let sticky = Beat { assignor: Some("sticky".into()), ..joining("a") };
    assert_eq!(f.send(sticky), Err(Code::UnsupportedAssignor));
    for pattern in ["(", "a)(b", "(a{1000}){1000}", &"(".repeat(10_000)] {
        let request = Beat { topic_pattern: Some(pattern.into()), ..joining("a") };
        assert_eq!(f.send(request), Err(Code::InvalidRegularExpression));
    }
}

#[test]
fn the_assignor_that_most_members_name_is_used() {
    let mut f = Fixture::settled();
    let naming = |name: &str, request| Beat { assignor: Some(name.into()), ..request };
    assert_eq!(f.send(naming("range", beat("a", 3))), Ok((4, None)));
    assert_eq!(f.groups.assigned[&GROUP].assignor(), Assignor::Range);
    assert_eq!(f.send(naming("uniform", beat("b", 3))), Ok((5, None)));
}

#[test]
fn in_a_crowd_the_assignor_rests_between_joins() {
    let mut f = Fixture::with_room(20, 1 << 20);
    let epochs = Vec::from_iter((0..12).map(|it| f.send(joining(&it.to_string())).unwrap().0));
    assert_eq!((&epochs[8..], f.state()), (&[10, 11, 11, 11][..], "Assigning".into()));
    f.pass(Duration::from_millis(1));
    assert_eq!(f.send(beat("11", 11)).unwrap().0, 13);
}

#[test]
fn range_gives_a_member_the_same_partitions_of_each_topic() {
    let (topics, previous) = ([topic("t", T, 3), topic("u", U, 3)], BTreeSet::new());
    let candidates = [(); 2].map(|()| Candidate { topics: &topics, previous: &previous });
    let shares =
        [BTreeSet::from([(T, 0), (T, 1), (U, 0), (U, 1)]), BTreeSet::from([(T, 2), (U, 2)])];
    assert_eq!(Assignor::Range.assign(&candidates), shares);
}

#[test]
fn uniform_moves_only_what_a_newcomer_needs() {
    let topics = [topic("t", T, 4), topic("u", U, 8)];
    let shares = topics.each_ref().map(|it| BTreeSet::from_iter(it.all_partitions()));
    let before = [&shares[0], &shares[1], &BTreeSet::new()];
    let after =
        Assignor::Uniform.assign(&before.map(|previous| Candidate { topics: &topics, previous }));
    assert_eq!(Vec::from_iter(after.iter().map(BTreeSet::len)), [4, 4, 4]);
    assert!(after[0] == shares[0] && after[1].is_subset(&shares[1]));
}

#[actix::test]
async fn a_pattern_matches_whole_names() {
    let all = ["a", "ab", "b", "ba", "cab"].map(String::from);
    for (pattern, matched) in
        [("a|b", ["a", "b"]), ("^a.*", ["a", "ab"]), ("(?i).?AB", ["ab", "cab"])]
    {
        assert_eq!(*Pattern::find(pattern, &all, None).await.unwrap().names, matched);
    }
}

#[actix::test]
async fn a_costly_pattern_is_given_up() {
    let (costly, all) = (Pattern::new("(.*){100}x").unwrap(), vec!["n".repeat(249); 10_000]);
    assert_eq!(costly.search(&all, Duration::from_millis(10)).await, None);
}
