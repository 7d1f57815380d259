//! Which records a topic keeps for Kafka's clients, and what a full one answers.

mod transactions;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY_MS: i64 = 86_400_000;

impl Site {
    /// Its connections outlast any virtual time, and a wait for room outlasts the test.
    async fn with_budget(bytes: usize) -> Self {
        let limits = Limits::default().topic_budget(bytes).full_wait(HOUR);
        let broker = Broker::builder().limits(limits).start().unwrap();
        Self::with(broker, |server| server.idle_timeout(Duration::MAX).auto_create(1)).await
    }

    /// In virtual time. The clock then runs again, or every wait on a socket would time out.
    pub(super) async fn let_pass(&self, time: Duration) {
        tokio::time::pause();
        tokio::time::sleep(time).await;
        tokio::time::resume();
    }

    /// Those of partition 0.
    async fn offsets_held(&self, topic: &str) -> Vec<u64> {
        let described = self.broker.send(DescribeTopic::new(topic)).await.unwrap().unwrap();
        let read = crate::Fetch::new(topic, 0, described.partitions[0].earliest, 10_000);
        self.broker.send(read).await.unwrap().unwrap().iter().map(|it| it.offset()).collect()
    }
}

fn keyed(key: &str, value: Option<&[u8]>) -> Vec<u8> {
    batch_of(&[RecordParts {
        key: Some(key.as_bytes()),
        value,
        headers: &[],
        timestamp: Some(now()),
    }])
}

/// Produces until it is refused. Gives how many were stored, and the refusal.
async fn fill(
    client: &mut Client,
    topic: &str,
    batch: impl Fn(usize) -> Vec<u8>,
) -> (usize, i16, String) {
    for stored in 0..1000 {
        let answer = client
            .ask(producing(topic, [batch(stored)]))
            .await
            .topics
            .remove(0)
            .partitions
            .remove(0);
        if let Some(reason) = answer.error_text {
            return (stored, answer.error, reason.into());
        }
    }
    panic!("{topic} is never full");
}

#[actix::test]
async fn a_full_topic_that_a_client_made_refuses_at_once_and_keeps_what_it_acknowledged() {
    let site = Site::with_budget(100_000).await;
    let (mut client, value) = (site.connect().await, "v".repeat(9_000));
    client.make_topic("plain", &[]).await;
    client.make_topic("roomy", &[("retention.bytes", "200000")]).await;
    client.ask(looking_up("auto", true)).await;
    for topic in ["plain", "roomy", "auto"] {
        site.broker
            .send(crate::RegisterGroup::new(topic, "g").hold_back(false))
            .await
            .unwrap()
            .unwrap();
        let (stored, error, reason) = fill(&mut client, topic, |_| batch(&[&value])).await;
        assert_eq!((stored, error), (11, Code::PolicyViolation as i16));
        assert!(
            reason.contains("budget of 100000") && reason.contains("retention.bytes"),
            "{reason}"
        );
        assert!(site.offsets_held(topic).await.into_iter().eq(0..11));
    }
}

#[actix::test]
async fn retention_bytes_lets_each_partitions_oldest_records_go_and_keeps_at_least_that_much() {
    let site = Site::with_budget(200_000).await;
    let (mut client, value) = (site.connect().await, "v".repeat(9_984));
    client.ask(creating("c", 2, &[("retention.bytes", "50000")])).await;
    client.ask(producing("c", [batch(&[&value]), batch(&[&value])])).await;
    for offset in 1..50 {
        assert_eq!(client.produce("c", batch(&[&value])).await, Ok(offset));
    }
    assert!(site.offsets_held("c").await.into_iter().eq(42..50));
    assert_eq!(client.fetch(fetching("c", &[50, 0])).await[1].earliest, 0);
}

#[actix::test]
async fn a_full_topic_whose_records_are_about_to_expire_waits_for_them() {
    let site = Site::with_budget(10_000).await;
    let (mut client, value) = (site.connect().await, "v".repeat(9_000));
    client.make_topic("c", &[("retention.ms", "1")]).await;
    for offset in 0..2 {
        assert_eq!(client.produce("c", batch(&[&value])).await, Ok(offset));
    }
}

#[actix::test]
async fn retention_goes_by_timestamps_and_leaves_five_minutes_to_read_an_old_record() {
    let site = Site::with_budget(100_000).await;
    let mut client = site.connect().await;
    client.make_topic("c", &[("retention.ms", &DAY_MS.to_string())]).await;
    for age in [2 * DAY_MS, DAY_MS / 2, 2 * DAY_MS, 0] {
        client.produce("c", stamped(now() - age)).await.unwrap();
    }
    for (time, left) in
        [(4 * MINUTE, 0..4), (2 * MINUTE, 1..4), (11 * HOUR, 1..4), (HOUR, 3..4), (12 * HOUR, 4..4)]
    {
        site.let_pass(time).await;
        assert_eq!(site.offsets_held("c").await, Vec::from_iter(left), "after {time:?} more");
    }
}

#[actix::test]
async fn an_altered_retention_applies_to_the_records_that_are_there() {
    let site = Site::with_budget(100_000).await;
    let mut client = site.connect().await;
    client.make_topic("c", &[("retention.ms", "60000")]).await;
    site.broker.send(CreateTopic::new("own", 1).max_age(MINUTE)).await.unwrap().unwrap();
    for topic in ["c", "own"] {
        client.produce(topic, stamped(now())).await.unwrap();
        client.set(topic, "retention.ms", "-1").await;
        site.let_pass(HOUR).await;
        assert_eq!(site.offsets_held(topic).await, [0]);
        client.set(topic, "retention.ms", "1000").await;
        site.let_pass(2 * SECOND).await;
        assert_eq!(site.offsets_held(topic).await, [0; 0]);
    }
}

#[actix::test]
async fn a_tombstone_outlasts_compaction_until_its_retention_ends() {
    let site = Site::with_budget(1 << 20).await;
    let mut client = site.connect().await;
    client.make_topic("c", &[("cleanup.policy", "compact")]).await;
    client.produce("c", keyed("gone", Some(b"v"))).await.unwrap();
    client.produce("c", keyed("gone", None)).await.unwrap();
    for (time, is_kept) in [(23 * HOUR, true), (3 * HOUR, false)] {
        site.let_pass(time).await;
        for _ in 0..30 {
            client.produce("c", keyed("busy", Some(&[7; 100_000]))).await.unwrap();
        }
        let held = site.offsets_held("c").await;
        assert!(!held.contains(&0) && held.contains(&1) == is_kept, "{held:?}");
    }
}

#[actix::test]
async fn no_record_is_compacted_before_the_least_lag_and_the_refusal_names_that() {
    let site = Site::with_budget(1 << 20).await;
    let mut client = site.connect().await;
    client
        .make_topic("c", &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "3600000")])
        .await;
    let update = |_| keyed("k", Some(&[7; 100_000]));
    let (stored, error, reason) = fill(&mut client, "c", update).await;
    assert!(
        error == Code::PolicyViolation as i16 && reason.contains("min.compaction.lag.ms"),
        "{reason}"
    );
    site.let_pass(59 * MINUTE).await;
    assert!(client.produce("c", update(0)).await.is_err());
    assert_eq!(site.offsets_held("c").await.len(), stored);

    site.let_pass(2 * MINUTE).await;
    assert_eq!(client.produce("c", update(0)).await, Ok(stored as i64));
    assert_eq!(site.offsets_held("c").await.len(), 2);
}

#[actix::test]
async fn a_topic_with_room_is_not_compacted_before_it_has_grown_by_a_segment() {
    let site = Site::with_budget(256 << 20).await;
    let mut client = site.connect().await;
    client.make_topic("c", &[("cleanup.policy", "compact")]).await;
    for _ in 0..4 {
        client.produce("c", keyed("k", Some(&vec![7; 600_000]))).await.unwrap();
    }
    site.let_pass(MINUTE).await;
    assert_eq!(site.offsets_held("c").await, [0, 1, 2, 3]);
    client.set("c", "segment.bytes", "1048576").await;
    site.let_pass(MINUTE).await;
    assert_eq!(site.offsets_held("c").await, [3]);
}

#[actix::test]
async fn a_small_topic_is_compacted_by_the_clock_if_its_settings_ask_for_that() {
    let site = Site::with_budget(1 << 20).await;
    let mut client = site.connect().await;
    for topic in ["max.compaction.lag.ms", "segment.ms"] {
        let settings =
            [("cleanup.policy", "compact"), ("delete.retention.ms", "60000"), (topic, "100")];
        client.make_topic(topic, &settings).await;
        for (key, value) in
            [("a", Some(&b"1"[..])), ("a", None), ("b", Some(b"1")), ("b", Some(b"2"))]
        {
            client.produce(topic, keyed(key, value)).await.unwrap();
        }
        site.let_pass(20 * SECOND).await;
        assert_eq!(site.offsets_held(topic).await, [1, 3]);
        site.let_pass(MINUTE).await;
        assert_eq!(site.offsets_held(topic).await, [3]);
    }
}

#[actix::test]
async fn a_member_that_never_commits_holds_up_no_compaction_of_a_topic_that_a_client_made() {
    let limits = Limits::default().topic_budget(100_000).full_wait(Duration::ZERO);
    let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
    let mut client = site.connect().await;
    client.make_topic("c", &[("cleanup.policy", "compact")]).await;
    let joining = ConsumerGroupHeartbeatRequest {
        group: "g".into(),
        member: "a".into(),
        rebalance_ms: 600_000,
        topics: Some(vec!["c".into()]),
        owned: Some(Vec::new()),
        ..Default::default()
    };
    assert_eq!(client.ask(joining).await.error, 0);
    for offset in 0..30 {
        assert_eq!(client.produce("c", keyed("k", Some(&[7; 9_000]))).await, Ok(offset));
    }
}
