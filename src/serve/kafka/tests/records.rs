use super::*;
use crate::model::headers;
use crate::model::idempotency::KEY_HEADER;
use crate::{
    CaughtUp, Consumer, Delivery, DescribeConsumer, Fault, Fetch, InjectFault, Limits, Publish,
    RegisterGroup, Shutdown, Table,
};

#[actix::test]
async fn missing_empty_and_repeated_fields_are_whole_on_both_sides() {
    let site = Site::start().await;
    let (mut client, mut packed) = (site.connect().await, Vec::new());
    [None, Some(&b""[..]), Some(b"x")]
        .into_iter()
        .for_each(|it| headers::push(&mut packed, "h", it));
    let fields = [None, Some(&b""[..]), Some(&b"filled"[..])];
    let pairs = fields.into_iter().flat_map(|key| fields.map(|value| (key, value)));
    let parts = |(time, (key, value)): (i64, _)| RecordParts {
        key,
        value,
        headers: &packed,
        timestamp: Some(900 - time),
    };
    let sent = Vec::from_iter((0i64..).zip(pairs).map(parts));
    for codec in 1..=4 {
        let first = client.produce("t", compressed(batch_of(&sent), codec)).await.unwrap();
        let stored =
            site.broker.send(Fetch::new("t", 0, first as u64, 100)).await.unwrap().unwrap();
        assert_eq!(Vec::from_iter(stored.iter().map(|it| it.parts())), sent);
    }
    let fetched = client.fetch(fetching("t", &[27])).await.remove(0).records.unwrap();
    assert_eq!(fetched[8..], batch_of(&sent)[8..]);
}

#[actix::test]
async fn a_batch_that_is_sent_again_is_stored_once_and_none_overtakes_a_failed_one() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let inject =
        async |fault| site.broker.send(InjectFault::publishes("t", fault)).await.unwrap().unwrap();
    let mut send = async |first| client.produce("t", in_sequence(batch(&["a", "b"]), first)).await;
    assert_eq!([send(0).await, send(0).await], [Ok(0), Ok(0)]);
    inject(Fault::OutcomeUnknown).await;
    assert_eq!([send(2).await, send(2).await], [refused(Code::RequestTimedOut), Ok(2)]);
    inject(Fault::Fail).await;
    assert_eq!(
        [send(4).await, send(6).await],
        [refused(Code::NotEnoughReplicas), refused(Code::OutOfOrderSequence)]
    );
    assert_eq!([send(4).await, send(6).await, send(0).await], [Ok(4), Ok(6), Ok(0)]);
    assert_eq!(site.ends().await, [8, 0]);
}

#[actix::test]
async fn a_repeated_idempotency_key_reaches_clients_as_on_kafka_and_no_reader_of_partixs() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let keys = ["a", "b", "a", "c", "b"].map(|key| {
        let mut packed = Vec::new();
        headers::push(&mut packed, KEY_HEADER, Some(key.as_bytes()));
        packed
    });
    let records =
        keys.each_ref().map(|it| RecordParts { key: Some(b"k"), headers: it, ..record(b"v") });
    let consumer = Consumer::builder(&site.broker, "t", "g")
        .start(|_: Delivery| async { Ok(()) })
        .await
        .unwrap();
    assert_eq!(client.produce("t", batch_of(&records)).await, Ok(0));
    assert_eq!(client.produce("t", batch_of(&records[..1])).await, Ok(5));

    assert_eq!(
        offsets_in(&client.fetch(fetching("t", &[0])).await[0]),
        (Vec::from_iter(0..6), Some(6))
    );
    timeout(PATIENCE, consumer.send(CaughtUp)).await.unwrap().unwrap().unwrap();
    assert_eq!(consumer.send(DescribeConsumer).await.unwrap().unwrap().handled, 3);
    assert_eq!(site.broker.send(crate::DescribeBroker).await.unwrap().unwrap().repeats, 3);
    let counts = Table::builder(&site.broker, "t")
        .fold_records(|count: &mut u32, _| *count += 1)
        .await
        .unwrap();
    assert_eq!(counts.get("k"), Ok(Some(3)));
}

#[actix::test]
async fn a_batch_with_another_request_under_a_used_key_is_refused_for_good() {
    let site = Site::start().await;
    let (mut client, mut packed) = (site.connect().await, Vec::new());
    headers::push(&mut packed, KEY_HEADER, Some(b"req-7"));
    let [ada, eve] = [b"ada", b"eve"].map(|it| RecordParts { headers: &packed, ..record(it) });
    let invalid = refused(Code::InvalidRecord);
    assert_eq!(client.produce("t", batch_of(&[eve, ada])).await, invalid);
    assert_eq!(client.produce("t", in_sequence(batch_of(&[ada]), 0)).await, Ok(0));
    for _ in 0..2 {
        let batch = in_sequence(batch_of(&[record(b"plain"), eve]), 1);
        assert_eq!(client.produce("t", batch).await, invalid);
    }
    assert_eq!(site.ends().await, [1, 0]);
}

#[actix::test]
async fn a_fetch_waits_for_its_minimum_over_all_partitions_but_not_when_out_of_range() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let waiting =
        |offsets| FetchRequest { min_bytes: 150, max_wait_ms: 600_000, ..fetching("t", offsets) };
    client.send(&waiting(&[0, 0])).await;
    for partition in [1, 0] {
        site.connect().await.ask(ApiVersionsRequest::default()).await;
        site.broker.send(Publish::new("t", [7; 100]).partition(partition)).await.unwrap().unwrap();
    }
    let fetched = client.receive::<FetchRequest>().await.topics.remove(0).partitions;
    assert!(fetched.iter().all(|it| offsets_in(it).0 == [0] && it.end == 1), "{fetched:?}");
    let errors = client.fetch(waiting(&[1, 2, 0])).await.into_iter().map(|it| it.error);
    assert!(errors.eq([0, Code::OffsetOutOfRange as i16, Code::UnknownTopicOrPartition as i16]));
}

#[actix::test]
async fn only_the_first_record_of_a_response_may_pass_its_limits() {
    let site = Site::start().await;
    let (mut client, value) = (site.connect().await, "v".repeat(1000));
    client.ask(producing("t", [batch(&[&*value; 5]), batch(&[&*value; 5])])).await;
    let mut counts = async |max_bytes| {
        let fetched = client.fetch(FetchRequest { max_bytes, ..fetching("t", &[1, 1]) }).await;
        Vec::from_iter(fetched.iter().map(|it| offsets_in(it).0.len()))
    };
    assert_eq!([counts(0).await, counts(3000).await, counts(6000).await], [[1, 0], [2, 0], [4, 1]]);
}

#[actix::test]
async fn acks_0_gets_no_reply_and_a_refusal_of_it_closes_the_connection() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    client.send(&ProduceRequest { acks: 0, ..producing("t", [batch(&["a"])]) }).await;
    assert_eq!(client.fetch(fetching("t", &[0])).await[0].end, 1);
    client.send(&ProduceRequest { acks: 0, ..producing("missing", [batch(&["a"])]) }).await;
    client.assert_closed().await;
}

#[actix::test]
async fn a_full_topic_is_an_error_to_retry_and_a_large_record_is_not() {
    let limits = Limits::default().full_wait(Duration::ZERO).topic_budget(100).value_bytes(70);
    let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
    let mut client = site.connect().await;
    let mut send = async |size| client.produce("t", batch(&[&"v".repeat(size)])).await;
    let expected = [Ok(0), refused(Code::NotEnoughReplicas), refused(Code::MessageTooLarge)];
    assert_eq!([send(60).await, send(60).await, send(71).await], expected);
}

#[actix::test]
async fn offsets_by_time_do_not_depend_on_the_order_of_timestamps() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let records =
        [100, 400, 200, 400].map(|time| RecordParts { timestamp: Some(time), ..record(b"v") });
    client.produce("t", batch_of(&records)).await.unwrap();
    let cases = [
        (0, (0, 100)),
        (200, (1, 400)),
        (401, (-1, -1)),
        (LATEST_TIMESTAMP, (1, 400)),
        (LATEST, (4, -1)),
    ];
    for (timestamp, expected) in cases {
        let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: "t".into(), partitions }];
        let listed =
            client.ask(ListOffsetsRequest { topics, ..Default::default() }).await.topics.remove(0);
        assert_eq!(
            (listed.partitions[0].offset, listed.partitions[0].timestamp),
            expected,
            "{timestamp}"
        );
    }
}

#[actix::test]
async fn a_shutdown_handles_or_reports_what_was_acknowledged_and_takes_no_more() {
    let site = Site::start().await;
    let (mut client, (release, released)) =
        (site.connect().await, tokio::sync::watch::channel(false));
    site.broker.send(RegisterGroup::new("t", "idle")).await.unwrap().unwrap();
    let slow = move |_: Delivery| {
        let mut released = released.clone();
        async move { Ok(released.wait_for(|&it| it).await.map(drop)?) }
    };
    let consumer = Consumer::builder(&site.broker, "t", "g").start(slow).await.unwrap();
    assert_eq!(client.produce("t", batch(&["a", "b"])).await, Ok(0));

    let shutdown = site.broker.send(Shutdown::within(PATIENCE));
    site.ends().await;
    assert_eq!(client.produce("t", batch(&["c"])).await, refused(Code::NotLeader));
    assert_eq!(offsets_in(&client.fetch(fetching("t", &[0])).await[0]).0, [0, 1]);
    release.send_replace(true);
    let backlog = shutdown.await.unwrap().unwrap().backlog;
    assert_eq!(Vec::from_iter(backlog.iter().map(|it| (&*it.group, it.records))), [("idle", 2)]);
    assert_eq!(consumer.send(DescribeConsumer).await.unwrap().unwrap().handled, 2);
    client.assert_closed().await;
    assert_eq!(site.running.await.unwrap(), Ok(()));
}

#[actix::test]
async fn none_overtakes_a_producers_first_batch_that_was_refused() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    site.broker.send(InjectFault::publishes("t", Fault::Fail)).await.unwrap().unwrap();
    let mut send = async |first| client.produce("t", in_sequence(batch(&["a", "b"]), first)).await;
    assert_eq!(
        [send(0).await, send(2).await],
        [refused(Code::NotEnoughReplicas), refused(Code::OutOfOrderSequence)]
    );
    assert_eq!([send(0).await, send(2).await], [Ok(0), Ok(2)]);
}

#[actix::test]
async fn a_topic_that_is_named_once_for_each_partition_is_answered_for_all() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let topic = |partition| ListOffsetsTopic {
        name: "t".into(),
        partitions: vec![ListOffsetsPartition {
            partition,
            timestamp: LATEST,
            ..Default::default()
        }],
    };
    let listed = client
        .ask(ListOffsetsRequest { topics: vec![topic(0), topic(1)], ..Default::default() })
        .await;
    let partitions = listed.topics.iter().flat_map(|it| &it.partitions).map(|it| it.partition);
    assert_eq!(Vec::from_iter(partitions), [0, 1]);
}

#[actix::test]
async fn zstd_is_refused_in_a_version_from_before_it() {
    let mut client = Site::start().await.connect().await;
    for (version, error) in [(6, Code::UnsupportedCompressionType as i16), (7, 0)] {
        let answer = client.ask_in(version, producing("t", [compressed(batch(&["a"]), 4)])).await;
        assert_eq!(answer.topics[0].partitions[0].error, error);
    }
}

#[actix::test]
async fn a_long_name_is_not_repeated_for_each_partition() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    client.send(&producing(&"n".repeat(30_000), vec![batch(&["v"]); 1_000])).await;
    assert!(client.frame().await.len() < 100_000);
}
