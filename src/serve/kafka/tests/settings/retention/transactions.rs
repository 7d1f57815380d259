//! Transactions beside retention, compaction and a full topic.

use std::ops::Range;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::*;
use crate::serve::kafka::tests::writer::{Writer, fetching_committed};
use crate::{Consumer, Delivery};

async fn writer(site: &Site) -> Writer {
    let mut writer = Writer::start(site, "a").await;
    writer.topic = "c";
    writer
}

fn update(value: &[u8]) -> [RecordParts<'_>; 1] {
    [RecordParts { key: Some(b"k"), timestamp: Some(now()), ..record(value) }]
}

type Handled = UnboundedReceiver<(u64, Option<Range<u64>>)>;

/// Its first read waits in the partition. It tells of each record's offset and gap.
async fn waiting_consumer(site: &Site) -> (Addr<Consumer>, Handled) {
    let (sender, handled) = unbounded_channel();
    let handler = move |delivery: Delivery| {
        sender.send((delivery.offset(), delivery.gap())).unwrap();
        async { Ok(()) }
    };
    let consumer = Consumer::builder(&site.broker, "c", "g").start(handler).await.unwrap();
    site.let_pass(SECOND).await;
    (consumer, handled)
}

#[actix::test]
async fn readers_that_wait_at_a_transaction_are_told_of_the_records_deleted_meanwhile() {
    let site = Site::with_budget(100_000).await;
    site.connect().await.make_topic("c", &[]).await;
    let (mut writer, (_consumer, mut handled)) =
        (writer(&site).await, waiting_consumer(&site).await);
    let by_hand = site.broker.send(Fetch::new("c", 0, 0, 10).wait(PATIENCE));
    writer.write(&["a", "b", "c"]).await.unwrap();
    let partitions = vec![PartitionToTrim { partition: 0, below: 2 }];
    let topics = vec![TopicToTrim { name: "c".into(), partitions }];
    writer.client.ask(DeleteRecordsRequest { topics, ..Default::default() }).await;
    writer.commit().await;

    assert_eq!(timeout(PATIENCE, handled.recv()).await, Ok(Some((2, Some(0..2)))));
    let read = by_hand.await.unwrap().unwrap();
    assert_eq!((read.len(), read.next_offset()), (0, 0));
}

#[actix::test]
async fn a_consumer_that_waits_at_a_transaction_gets_what_has_expired_behind_it() {
    let site = Site::with_budget(100_000).await;
    site.broker.send(CreateTopic::new("c", 1).max_age(2 * SECOND)).await.unwrap().unwrap();
    let (mut writer, (_consumer, mut handled)) =
        (writer(&site).await, waiting_consumer(&site).await);
    writer.write(&["late"]).await.unwrap();
    site.let_pass(3 * SECOND).await;
    writer.commit().await;
    site.broker.send(Publish::new("c", "next")).await.unwrap().unwrap();
    assert_eq!(timeout(PATIENCE, handled.recv()).await, Ok(Some((0, None))));
}

#[actix::test]
async fn transactions_that_update_one_key_never_fill_a_compacted_topic() {
    for commits in [true, false] {
        let site = Site::with_budget(20_000).await;
        site.connect().await.make_topic("c", &[("cleanup.policy", "compact")]).await;
        let mut writer = writer(&site).await;
        writer.write_records(&update(b"first")).await.unwrap();
        writer.commit().await;
        for nth in 0..300 {
            assert!(writer.write_records(&update(b"later")).await.is_ok(), "{nth}");
            assert_eq!(if commits { writer.commit().await } else { writer.abort().await }, 0);
        }
        let read = writer.client.read_on(fetching_committed("c", 0)).await;
        let expected = if commits { "later" } else { "first" };
        assert!(!read.is_empty() && read.iter().all(|it| it == expected), "{read:?}");
    }
}

#[actix::test]
async fn the_room_of_markers_comes_back_once_the_least_lag_has_passed() {
    let site = Site::with_budget(20_000).await;
    let settings = [("cleanup.policy", "compact"), ("min.compaction.lag.ms", "3600000")];
    let mut client = site.connect().await;
    client.make_topic("c", &settings).await;
    let mut writer = writer(&site).await;
    for _ in 0..300 {
        writer.add(&[0]).await;
        writer.commit().await;
    }
    let (_, _, reason) = fill(&mut client, "c", |_| batch_of(&update(&[7; 500]))).await;
    assert!(reason.contains("min.compaction.lag.ms"), "{reason}");
    site.let_pass(2 * HOUR).await;
    assert!(client.produce("c", batch_of(&update(&[7; 500]))).await.is_ok());
}

#[actix::test]
async fn a_topic_that_only_an_open_transaction_keeps_full_says_so_and_takes_the_retry() {
    for setting in [("cleanup.policy", "compact"), ("retention.bytes", "10000")] {
        let limits = Limits::default().topic_budget(100_000).full_wait(Duration::ZERO);
        let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
        let mut client = site.connect().await;
        client.make_topic("c", &[setting]).await;
        let (mut writer, large) = (writer(&site).await, |_| batch_of(&update(&[7; 9_000])));
        writer.write_records(&update(b"open")).await.unwrap();
        let (_, error, reason) = fill(&mut client, "c", large).await;
        assert!(reason.contains("transaction is open"), "{setting:?}: {reason}");
        assert_eq!(error, Code::NotEnoughReplicas as i16);
        writer.abort().await;
        assert!(client.produce("c", large(0)).await.is_ok());
    }
}

#[actix::test]
async fn old_records_behind_a_marker_go_when_it_has_reached_the_retention() {
    let site = Site::with_budget(100_000).await;
    site.connect().await.make_topic("c", &[("retention.ms", "3600000")]).await;
    let mut writer = writer(&site).await;
    for _ in 0..2 {
        writer.write(&["stamped in 1970"]).await.unwrap();
        writer.commit().await;
    }
    site.let_pass(2 * HOUR).await;
    assert_eq!(site.offsets_held("c").await, [0; 0]);
}

#[actix::test]
async fn a_transaction_that_fills_a_topic_by_itself_is_not_told_to_try_again() {
    for setting in [("cleanup.policy", "compact"), ("retention.bytes", "10000")] {
        let site = Site::with_budget(100_000).await;
        site.connect().await.make_topic("c", &[setting]).await;
        let mut writer = writer(&site).await;
        while writer.write_records(&update(&[7; 9_000])).await.is_ok() {}
        let again = writer.producing(&update(&[7; 9_000]));
        let refusal = writer.client.ask(again).await.topics.remove(0).partitions.remove(0);
        assert_eq!(refusal.error, Code::PolicyViolation as i16);
        assert!(refusal.error_text.unwrap().contains("this producer's transaction"));
    }
}

#[actix::test]
async fn aborted_records_do_not_fill_a_topic_whose_line_reader_waits_at_its_end() {
    use tokio::io::{AsyncBufReadExt, BufReader};

    let limits = Limits::default().topic_budget(50_000).full_wait(Duration::ZERO);
    let site = Site::with(Broker::builder().limits(limits).start().unwrap(), |it| it).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut line =
        BufReader::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
    let server = crate::LineServer::open(&site.broker, "t", "g").await.unwrap();
    actix::spawn(server.run_until(listener, std::future::pending()));
    let mut ask = async |request: &str| {
        let mut reply = String::new();
        line.write_all(request.as_bytes()).await.unwrap();
        line.read_line(&mut reply).await.unwrap();
        reply
    };
    assert_eq!(ask("COMMITTED 0\n").await, "0\n");
    let (mut writer, value) = (Writer::start(&site, "a").await, "v".repeat(9_000));
    for nth in 0..30 {
        assert_eq!(writer.write(&[&value]).await, Ok(2 * nth));
        writer.abort().await;
        assert_eq!(ask("FETCH 0 0\n").await, "EMPTY\n");
    }
}
