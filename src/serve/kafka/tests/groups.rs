use super::*;
use crate::wire::{Field, Writer};
use crate::{
    Committed, Consumer, Delivery, DescribeGroup, Fault, InjectFault, Limits, ListGroups, Position,
    Publish, RegisterGroup, Seek,
};

fn encoded(message: impl Field) -> Bytes {
    let mut writer = Writer::new(0, false);
    message.write(&mut writer).unwrap();
    writer.into_bytes().into()
}

pub(super) fn joining(member: &str) -> JoinGroupRequest {
    let subscription =
        encoded(SubscribedTopics { version: 0, topics: vec!["t".into(), "missing".into()] });
    JoinGroupRequest {
        group: "g".into(),
        session_ms: 600_000,
        member: member.into(),
        protocol_type: "consumer".into(),
        assignors: vec![OfferedAssignor { name: "range".into(), subscription }],
        ..Default::default()
    }
}

pub(super) fn committing(joined: &JoinGroupResponse, offset: i64) -> OffsetCommitRequest {
    let partitions =
        vec![CommitPartition { partition: 0, offset, leader_epoch: 0, note: "mine".into() }];
    let (generation, member) = (joined.generation, joined.member.clone());
    let topics = vec![CommitTopic { name: "t".into(), partitions }];
    OffsetCommitRequest { group: "g".into(), generation, member, topics, ..Default::default() }
}

impl Client {
    /// Joins `g` alone, and takes partition 0 of `t`.
    pub(super) async fn join(&mut self) -> Result<JoinGroupResponse, i16> {
        let invited = self.ask(joining("")).await;
        let joined = self.ask(joining(&invited.member)).await;
        let (generation, member) = (joined.generation, joined.member.clone());
        let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0] }];
        let assignment = encoded(ClassicAssignment { version: 0, topics });
        let assignments = vec![GivenAssignment { member: member.clone(), assignment }];
        self.ask(SyncGroupRequest {
            group: "g".into(),
            generation,
            member,
            assignments,
            ..Default::default()
        })
        .await;
        if joined.error == 0 { Ok(joined) } else { Err(joined.error) }
    }

    pub(super) async fn leave(&mut self, joined: &JoinGroupResponse) {
        let members = vec![LeavingMember { member: joined.member.clone(), ..Default::default() }];
        self.ask(LeaveGroupRequest { group: "g".into(), members, ..Default::default() }).await;
    }

    pub(super) async fn commit(&mut self, joined: &JoinGroupResponse, offset: i64) -> i16 {
        self.ask(committing(joined, offset)).await.topics[0].partitions[0].error
    }

    /// Those of `g` in all topics.
    async fn commits(&mut self) -> Vec<(i64, String)> {
        let topics =
            self.ask(OffsetFetchRequest { group: "g".into(), ..Default::default() }).await.topics;
        topics
            .into_iter()
            .flat_map(|it| it.partitions)
            .map(|it| (it.offset, it.note.into()))
            .collect()
    }
}

#[actix::test]
async fn partix_sees_a_kafka_group_with_its_members_and_commits() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    client.produce("t", batch(&["a", "b", "c"])).await.unwrap();
    let joined = client.join().await.unwrap();
    assert_eq!(client.commits().await, []);
    assert_eq!(
        (client.commit(&joined, 2).await, client.commits().await),
        (0, vec![(2, "mine".into())])
    );

    let group = site.broker.send(DescribeGroup::new("t", "g")).await.unwrap().unwrap();
    let owners = Vec::from_iter(group.partitions.iter().map(|it| it.owner.as_deref()));
    assert_eq!(
        (group.lag(), &group.members[..], owners),
        (1, &["tester".to_owned()][..], vec![Some("tester"), None])
    );
    let seek = async || {
        site.broker.send(Seek::new("t", "g", Position::Earliest).partition(0)).await.unwrap()
    };
    assert!(matches!(seek().await, Err(Error::GroupRunning { .. })));
    client.leave(&joined).await;
    assert_eq!(
        (seek().await.map(drop), client.commits().await),
        (Ok(()), vec![(0, String::new())])
    );
}

#[actix::test]
async fn a_commit_beyond_the_end_comes_back_as_given_and_frees_nothing_unread() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    assert_eq!(client.commit(&JoinGroupResponse::default(), 50).await, 0);
    client.produce("t", batch(&["a"])).await.unwrap();
    assert_eq!(client.commits().await, [(50, "mine".into())]);
    assert_eq!(site.broker.send(Committed::new("t", "g", 0)).await.unwrap(), Ok(0));
}

#[actix::test]
async fn whichever_kind_of_member_comes_second_is_refused() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let start = || Consumer::builder(&site.broker, "t", "g").start(|_: Delivery| async { Ok(()) });
    let joined = client.join().await.unwrap();
    let refusal = start().await.unwrap_err().to_string();
    assert!(refusal.contains("Kafka clients"), "{refusal}");
    client.leave(&joined).await;

    start().await.unwrap();
    assert_eq!(client.commit(&JoinGroupResponse::default(), 0).await, Code::UnknownMemberId as i16);
    assert_eq!(client.join().await, refused(Code::InconsistentGroupProtocol));
    let described =
        client.ask(DescribeGroupsRequest { groups: vec!["g".into()], wants_rights: false }).await;
    assert_eq!((&*described.groups[0].state, described.groups[0].members.len()), ("Stable", 1));
}

#[actix::test]
async fn a_kafka_group_holds_records_back_while_it_has_members_or_commits() {
    let limits = Limits::default().full_wait(Duration::ZERO).topic_budget(100);
    let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
    let (broker, mut client) = (&site.broker, site.connect().await);
    // Another group, which has always read everything.
    broker.send(RegisterGroup::new("t", "quick")).await.unwrap().unwrap();
    let fits = async || {
        broker.send(Seek::new("t", "quick", Position::Latest)).await.unwrap().unwrap();
        broker.send(Publish::new("t", [7; 60]).partition(0)).await.unwrap().is_ok()
    };
    let reader = client.join().await.unwrap();
    assert_eq!([fits().await, fits().await], [true, false]);
    client.leave(&reader).await;
    assert_eq!(broker.send(ListGroups::new("t")).await.unwrap().unwrap(), ["quick"]);

    let reader = client.join().await.unwrap();
    client.commit(&reader, 0).await;
    client.leave(&reader).await;
    assert!(!fits().await);
    client.commit(&JoinGroupResponse::default(), 1).await;
    assert_eq!([fits().await, fits().await], [true, false]);
    client.ask(DeleteGroupsRequest { groups: vec!["g".into()] }).await;
    assert!(fits().await);
}

#[actix::test]
async fn an_abandoned_reader_does_not_let_the_records_of_a_topic_with_no_group_go() {
    let limits = Limits::default().full_wait(Duration::ZERO).topic_budget(100);
    let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
    let (mut client, value) = (site.connect().await, "v".repeat(60));
    client.produce("t", batch(&[&value])).await.unwrap();
    client.commit(&JoinGroupResponse::default(), 1).await;
    assert_eq!(client.produce("t", batch(&[&value])).await, refused(Code::NotEnoughReplicas));
}

#[actix::test]
async fn injected_commit_faults_reach_the_client() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    for (fault, code, saved) in [
        (Fault::Fail, Code::CoordinatorNotAvailable, 0),
        (Fault::OutcomeUnknown, Code::RequestTimedOut, 1),
    ] {
        site.broker.send(InjectFault::commits("t", fault)).await.unwrap().unwrap();
        assert_eq!(client.commit(&JoinGroupResponse::default(), 0).await, code as i16);
        assert_eq!(client.commits().await.len(), saved);
    }
}

#[actix::test]
async fn a_group_and_its_offsets_can_be_deleted_only_when_it_has_no_members() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let deleting = || DeleteGroupsRequest { groups: vec!["g".into()] };
    let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0] }];
    let forgetting = OffsetDeleteRequest { group: "g".into(), topics };
    let joined = client.join().await.unwrap();
    client.commit(&joined, 0).await;
    assert_eq!(client.ask(deleting()).await.groups[0].error, Code::NonEmptyGroup as i16);
    let forgotten = client.ask(forgetting.clone()).await;
    assert_eq!(forgotten.topics[0].partitions[0].error, Code::GroupSubscribedToTopic as i16);

    client.leave(&joined).await;
    assert_eq!(client.ask(ListGroupsRequest::default()).await.groups[0].state, "Empty");
    assert_eq!(client.ask(forgetting).await.topics[0].partitions[0].error, 0);
    assert_eq!(client.ask(deleting()).await.groups[0].error, 0);
    assert_eq!(client.ask(deleting()).await.groups[0].error, Code::GroupIdNotFound as i16);
}

#[actix::test]
async fn a_missing_group_is_dead_in_old_versions_and_an_error_in_new_ones() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    site.broker.send(RegisterGroup::new("t", "ours")).await.unwrap().unwrap();
    let joined = client.join().await.unwrap();
    client.leave(&joined).await;
    for (version, error) in [(5, 0), (6, Code::GroupIdNotFound as i16)] {
        let groups = vec!["missing".into(), "g".into(), "ours".into()];
        let request = DescribeGroupsRequest { groups, wants_rights: false };
        let groups = client.ask_in(version, request).await.groups;
        let states = Vec::from_iter(groups.iter().map(|it| (it.error, it.state.as_str())));
        assert_eq!(states, [(error, "Dead"), (0, "Empty"), (0, "Empty")]);
    }
}
