//! Groups with `group.protocol=consumer`.

use super::*;
use crate::model::Name;
use crate::{Consumer, DeleteTopic, Delivery, DescribeGroup, ListGroups};

type Beat = ConsumerGroupHeartbeatRequest;

fn beat(member: &str, epoch: i32) -> Beat {
    Beat { group: "g".into(), member: member.into(), epoch, ..Default::default() }
}

fn joining(member: &str) -> Beat {
    let (topics, owned) = (Some(vec!["t".into(), "later".into()]), Some(Vec::new()));
    Beat { rebalance_ms: 600_000, topics, owned, ..beat(member, 0) }
}

/// A valid request, which is often one that a member could send next.
pub(super) fn fuzz_seed() -> ConsumerGroupHeartbeatRequest {
    let one_of = |names: &[&str]| fastrand::choice(names).map(Name::new);
    let now_and_then = |names: &[&str]| one_of(names).filter(|_| fastrand::u8(..3) == 0);
    let member = one_of(&["a", "b", "c"]).unwrap();
    let request = match fastrand::u8(..6) {
        0 | 1 => joining(&member),
        2 => beat(&member, -fastrand::i32(1..=2)),
        _ => Beat { owned: fastrand::bool().then(Vec::new), ..beat(&member, fastrand::i32(1..9)) },
    };
    Beat {
        group: one_of(&["g", "h", "i", "j"]).unwrap(),
        instance: if request.epoch == -2 { Some("i".into()) } else { now_and_then(&["i", "j"]) },
        topic_pattern: now_and_then(&["", "t|u", "(?i)[s-u]{1,9}.*"]),
        assignor: now_and_then(&["range", "uniform"]),
        ..request
    }
}

/// How many partitions it is told of each topic, the fewest first.
fn counts(response: &ConsumerGroupHeartbeatResponse) -> Vec<usize> {
    let topics = &response.assignment.as_ref().unwrap_or_else(|| panic!("{response:?}")).topics;
    let mut counts = Vec::from_iter(topics.iter().map(|it| it.partitions.len()));
    counts.sort();
    counts
}

/// The member says that it has what it was told.
fn acknowledging(told: &ConsumerGroupHeartbeatResponse) -> Beat {
    let owned = told.assignment.clone().map(|it| it.topics);
    Beat { owned, ..beat(told.member.as_ref().unwrap(), told.epoch) }
}

impl Client {
    async fn consumer_group(&mut self) -> ConsumerGroup {
        let request =
            ConsumerGroupDescribeRequest { groups: vec!["g".into()], wants_rights: false };
        self.ask(request).await.groups.remove(0)
    }

    /// The kind and state of each group of these kinds.
    async fn listed_groups(&mut self, kinds: &[&str]) -> Vec<String> {
        let kinds = kinds.iter().map(Name::new).collect();
        let groups = self.ask_in(5, ListGroupsRequest { kinds, states: Vec::new() }).await.groups;
        groups.iter().map(|it| format!("{} {}", it.kind, it.state)).collect()
    }
}

#[actix::test]
async fn two_members_share_a_topic_and_partix_sees_who_reads_what() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let owners = async || {
        let group = site.broker.send(DescribeGroup::new("t", "g")).await.unwrap().unwrap();
        Vec::from_iter(group.partitions.into_iter().map(|it| it.owner.unwrap_or_default()))
    };
    let first = client.ask(joining("a")).await;
    assert_eq!((counts(&first), first.interval_ms), (vec![2], 5000));
    assert_eq!(owners().await, ["tester", "tester"]);

    let second = client.ask(Beat { instance: Some("second".into()), ..joining("b") }).await;
    let first = client.ask(acknowledging(&first)).await;
    assert_eq!((counts(&first), counts(&second)), (vec![1], vec![]));
    client.ask(acknowledging(&first)).await;
    assert_eq!(counts(&client.ask(acknowledging(&second)).await), [1]);
    assert_eq!(owners().await, ["tester", "second"]);

    let group = client.consumer_group().await;
    assert_eq!((&*group.state, group.epoch, &*group.assignor), ("Stable", 3, "uniform"));
    let (member, share) = (&group.members[1], &group.members[1].assignment.topics[0]);
    assert_eq!((&*member.member, &*member.host), ("b", "/127.0.0.1"));
    assert_eq!((&*share.name, &share.partitions[..]), ("t", &[1][..]));
}

#[actix::test]
async fn in_version_0_the_listener_gives_the_member_its_id() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let joined = client.ask_in(0, joining("")).await;
    assert_eq!(client.ask_in(0, acknowledging(&joined)).await.error, 0);
    assert_eq!(Some(&client.consumer_group().await.members[0].member), joined.member.as_ref());
}

#[actix::test]
async fn topics_that_partix_makes_and_deletes_reach_a_member_by_name_and_by_pattern() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let create = async |name, partitions| {
        site.broker.send(CreateTopic::new(name, partitions)).await.unwrap().unwrap();
    };
    create("p1", 3).await;
    let mut told = client.ask(Beat { topic_pattern: Some(r"p\d".into()), ..joining("a") }).await;
    assert_eq!(counts(&told), [2]);
    let mut next = async || {
        told = client.ask(acknowledging(&told)).await;
        counts(&told)
    };
    assert_eq!(next().await, [2, 3]);
    for (name, partitions) in [("later", 4), ("p2", 5), ("p22", 6)] {
        create(name, partitions).await;
    }
    assert_eq!(next().await, [2, 3, 4, 5]);
    for name in ["t", "p1"] {
        site.broker.send(DeleteTopic::new(name)).await.unwrap().unwrap();
    }
    create("t", 1).await;
    assert_eq!([next().await, next().await], [vec![4, 5], vec![1, 4, 5]]);
}

#[actix::test]
async fn a_group_is_listed_and_described_as_its_own_kind_until_it_is_deleted() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let (missing, deleting) =
        (Code::GroupIdNotFound as i16, DeleteGroupsRequest { groups: vec!["g".into()] });
    let generation = client.ask(joining("a")).await.epoch;
    let member = JoinGroupResponse { member: "a".into(), generation, ..Default::default() };
    assert_eq!(
        client.ask_in(9, groups::committing(&member, 0)).await.topics[0].partitions[0].error,
        0
    );
    assert_eq!(client.ask(deleting.clone()).await.groups[0].error, Code::NonEmptyGroup as i16);
    for state in ["Stable", "Empty"] {
        assert_eq!(client.listed_groups(&["Consumer"]).await, [format!("consumer {state}")]);
        assert_eq!(client.listed_groups(&["classic"]).await, [""; 0]);
        assert_eq!(client.consumer_group().await.state, state);
        let as_classic = DescribeGroupsRequest { groups: vec!["g".into()], wants_rights: false };
        assert_eq!(client.ask_in(5, as_classic.clone()).await.groups[0].state, "Dead");
        assert_eq!(client.ask_in(6, as_classic).await.groups[0].error, missing);
        client.ask(beat("a", -1)).await;
    }
    assert_eq!(client.ask(deleting).await.groups[0].error, 0);
    assert_eq!(
        (client.listed_groups(&[]).await.len(), client.consumer_group().await.error),
        (0, missing)
    );
}

#[actix::test]
async fn a_group_changes_its_kind_only_when_it_has_no_members() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let classic = client.join().await.unwrap();
    let refusal = client.ask(joining("a")).await;
    assert_eq!(refusal.error, Code::InvalidRequest as i16);
    assert!(refusal.error_text.unwrap().contains("does not mix classic members"));
    client.leave(&classic).await;

    assert_eq!(counts(&client.ask(joining("a")).await), [2]);
    assert_eq!(client.join().await, refused(Code::InconsistentGroupProtocol));
    client.ask(beat("a", -1)).await;
    let classic = client.join().await.unwrap();
    client.leave(&classic).await;
    assert_eq!(client.listed_groups(&[]).await, ["classic Empty"]);
}

#[actix::test]
async fn of_a_member_and_a_partix_consumer_the_second_is_refused() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let start = || Consumer::builder(&site.broker, "t", "g").start(|_: Delivery| async { Ok(()) });
    client.ask(joining("a")).await;
    assert!(matches!(start().await, Err(Error::GroupRunning { .. })));
    client.ask(beat("a", -1)).await;

    start().await.unwrap();
    assert_eq!(client.ask(joining("a")).await.error, Code::InvalidRequest as i16);
    assert_eq!(client.listed_groups(&[]).await, ["classic Stable"]);
}

#[actix::test]
async fn both_kinds_of_member_count_against_one_limit() {
    let site = Site::with(Broker::default().start(), |server| server.members(1)).await;
    let mut client = site.connect().await;
    client.join().await.unwrap();
    let refusal = client.ask(Beat { group: "other".into(), ..joining("a") }).await;
    assert_eq!(refusal.error, Code::GroupMaxSizeReached as i16);
    assert_eq!(site.broker.send(ListGroups::new("t")).await.unwrap().unwrap(), ["g"]);
}

#[actix::test]
async fn the_listeners_clock_puts_out_a_member_that_does_not_revoke() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let first = client.ask(Beat { rebalance_ms: 1, ..joining("a") }).await;
    client.ask(joining("b")).await;
    assert_eq!(counts(&client.ask(acknowledging(&first)).await), [1]);
    // Far sooner than its session would end.
    let put_out = async { while client.consumer_group().await.members.len() == 2 {} };
    timeout(Duration::from_secs(20), put_out).await.unwrap();
    assert_eq!(counts(&client.ask(beat("b", 3)).await), [2]);
}

#[cfg(feature = "kafka")]
#[actix::test]
async fn partix_as_a_kafka_client_sees_the_group_and_leaves_its_commits_alone() {
    use crate::{Position, Seek};
    let site = Site::start().await;
    let mut client = site.connect().await;
    client.ask(joining("a")).await;
    let remote = Broker::connect(&format!("kafka://{}", site.address)).await.unwrap();
    assert_eq!(remote.send(ListGroups::new("t")).await.unwrap().unwrap(), ["g"]);
    let group = remote.send(DescribeGroup::new("t", "g")).await.unwrap().unwrap();
    let owners = Vec::from_iter(group.partitions.iter().map(|it| it.owner.as_deref()));
    assert_eq!(owners, [Some("tester"); 2]);
    let seek = remote.send(Seek::new("t", "g", Position::Earliest)).await.unwrap();
    assert!(matches!(seek, Err(Error::GroupRunning { .. })), "{seek:?}");
}
