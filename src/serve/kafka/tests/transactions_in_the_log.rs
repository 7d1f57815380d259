//! Clients' transactions, as partix's own readers see them, and beside eviction and compaction.

use futures::{FutureExt, StreamExt};

use super::writer::{Writer, fetching_committed};
use super::*;
use crate::model::headers;
use crate::model::idempotency::KEY_HEADER;
use crate::{
    CaughtUp, Commit, Consume, Consumer, Delivery, Lag, Limits, Poll, Position, Publish,
    RecordStream, Table,
};

fn keyed<'a>(key: &'a [u8], value: &'a [u8]) -> RecordParts<'a> {
    RecordParts { key: Some(key), ..record(value) }
}

impl Site {
    /// Its publishes do not wait for room.
    async fn with_topic(topic: CreateTopic) -> Self {
        let broker =
            Broker::builder().limits(Limits::default().full_wait(Duration::ZERO)).start().unwrap();
        broker.send(topic).await.unwrap().unwrap();
        Self::with(broker, |server| server).await
    }

    async fn writer_to(&self, topic: &'static str, name: &'static str) -> Writer {
        let mut writer = Writer::start(self, name).await;
        writer.topic = topic;
        writer
    }

    async fn describe(&self, topic: &str) -> crate::TopicInfo {
        self.broker.send(DescribeTopic::new(topic)).await.unwrap().unwrap()
    }
}

#[actix::test]
async fn consumers_streams_tables_and_reads_by_hand_get_only_what_is_committed() {
    let site = Site::start().await;
    let (sender, mut handled) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |delivery: Delivery| {
        sender.send(delivery.offset()).unwrap();
        async { Ok(()) }
    };
    let consumer = Consumer::builder(&site.broker, "t", "g").start(handler).await.unwrap();
    let mut stream = RecordStream::open(&site.broker, "t", Position::Earliest).await.unwrap();
    let (mut kept, mut dropped) =
        (Writer::start(&site, "a").await, Writer::start(&site, "b").await);
    dropped.write_records(&[keyed(b"k", b"dropped")]).await.unwrap();
    kept.write_records(&[keyed(b"k", b"kept")]).await.unwrap();
    kept.commit().await;
    let consume =
        async || site.broker.send(Consume::new("t", "hand", 0, 1)).await.unwrap().unwrap();
    assert!(
        consume().await.is_empty() && handled.is_empty() && stream.next().now_or_never().is_none()
    );

    dropped.abort().await;
    timeout(PATIENCE, consumer.send(CaughtUp)).await.unwrap().unwrap().unwrap();
    assert_eq!((handled.try_recv(), handled.is_empty()), (Ok(1), true));
    assert_eq!(site.broker.send(Lag::new("t", "g")).await.unwrap().unwrap(), 0);
    assert!(
        matches!(stream.next().await, Some(Ok(crate::StreamItem::Record(it))) if it.value() == b"kept")
    );
    assert_eq!(consume().await.iter().next().unwrap().value(), b"kept");
    let counts = Table::builder(&site.broker, "t").fold_records(|count: &mut u32, _| *count += 1);
    assert_eq!(counts.await.unwrap().get("k"), Ok(Some(1)));
}

#[cfg(feature = "web")]
#[actix::test]
async fn http_readers_get_only_what_is_committed() {
    use actix_web::{App, test};

    let site = Site::start().await;
    let mut writer = Writer::start(&site, "a").await;
    writer.write(&["dropped"]).await.unwrap();
    writer.abort().await;
    writer.write(&["kept"]).await.unwrap();
    writer.commit().await;
    writer.write(&["open"]).await.unwrap();
    let web = crate::Web::new(&site.broker, crate::Access::loopback());
    let app = test::init_service(App::new().service(web.scope(""))).await;
    for path in ["/topics/t/partitions/0/records", "/topics/t/search"] {
        let request = test::TestRequest::with_uri(path).peer_addr(site.address);
        let request = request.insert_header(("host", "127.0.0.1")).to_request();
        let page: serde_json::Value = test::call_and_read_body_json(&app, request).await;
        let records = page["records"].as_array().unwrap_or_else(|| panic!("{page}"));
        assert_eq!(Vec::from_iter(records.iter().map(|it| &it["value"])), ["kept"]);
    }
}

#[actix::test]
async fn a_poll_with_only_a_marker_ahead_waits_for_a_record() {
    let site = Site::start().await;
    let mut writer = Writer::start(&site, "a").await;
    writer.write(&["first"]).await.unwrap();
    writer.commit().await;
    site.broker.send(Commit::new("t", "g", 0, 1)).await.unwrap().unwrap();
    let poll = site.broker.send(Poll::new("t", "g", 0, 10).wait(PATIENCE));
    writer.write(&["second"]).await.unwrap();
    writer.commit().await;
    assert_eq!(poll.await.unwrap().unwrap().iter().next().unwrap().value(), b"second");
}

#[actix::test]
async fn an_idempotency_key_counts_only_once_its_transaction_has_committed() {
    let site = Site::start().await;
    let (mut writer, mut packed) = (Writer::start(&site, "a").await, Vec::new());
    headers::push(&mut packed, KEY_HEADER, Some(b"req-7"));
    let request = [RecordParts { headers: &packed, ..record(b"pay") }];
    writer.write_records(&request).await.unwrap();
    writer.abort().await;
    for _ in 0..2 {
        writer.write_records(&request).await.unwrap();
        writer.commit().await;
        assert_eq!(site.settled("t").await, ["pay"]);
    }
    assert_eq!(writer.client.read_on(fetching_committed("t", 0)).await, ["pay", "pay"]);
}

#[actix::test]
async fn a_listener_that_stops_aborts_what_is_open() {
    let mut site = Site::start().await;
    Writer::start(&site, "a").await.write(&["left"]).await.unwrap();
    site.broker.send(Publish::new("t", "behind").partition(0)).await.unwrap().unwrap();
    site.running.abort();
    let _ = (&mut site.running).await;
    let read = site.broker.send(Poll::new("t", "g", 0, 10).wait(PATIENCE)).await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.offset())), [1]);
}

#[actix::test]
async fn neither_room_nor_age_evicts_past_an_open_transaction() {
    let topic =
        CreateTopic::new("small", 1).budget(10_000).drop_oldest().max_age(Duration::from_secs(60));
    let site = Site::with_topic(topic).await;
    let mut writer = site.writer_to("small", "a").await;
    writer.write(&["open"]).await.unwrap();
    let publish = async || site.broker.send(Publish::new("small", [0; 6_000])).await.unwrap();
    publish().await.unwrap();
    let refusal = publish().await.unwrap_err().to_string();
    assert!(refusal.contains("transaction is open"), "{refusal}");

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(120)).await;
    tokio::time::resume();
    assert_eq!(site.describe("small").await.partitions[0].earliest, 0);
    writer.commit().await;
    assert_eq!(site.describe("small").await.partitions[0].earliest, 2);
}

#[actix::test]
async fn compaction_lets_no_aborted_or_open_record_win_and_frees_the_markers() {
    let site = Site::with_topic(CreateTopic::new("state", 1).compact().budget(40_000)).await;
    let (mut writer, mut open) =
        (site.writer_to("state", "a").await, site.writer_to("state", "b").await);
    writer.write_records(&[keyed(b"kept", b"right")]).await.unwrap();
    writer.commit().await;
    // Their entries alone come to several times the budget.
    for _ in 0..500 {
        writer.write_records(&[keyed(b"kept", b"aborted")]).await.unwrap();
        writer.abort().await;
        writer.write_records(&[keyed(b"busy", b"v")]).await.unwrap();
        writer.commit().await;
    }
    open.write_records(&[keyed(b"kept", b"open")]).await.unwrap();
    let fill = || site.broker.send(Publish::new("state", [0; 1_000]).key("busy"));
    while fill().await.unwrap().is_ok() {}
    open.abort().await;
    let table = Table::builder(&site.broker, "state").latest_bytes().await.unwrap();
    assert_eq!(table.get("kept").unwrap().as_deref(), Some(&b"right"[..]));
    let earliest = site.describe("state").await.partitions[0].earliest as i64;
    let read = writer.client.read_on(fetching_committed("state", earliest)).await;
    assert!(read[0] == "right" && !read.iter().any(|it| it == "aborted" || it == "open"));
}

struct Written {
    value: String,
    writer: Option<usize>,
    /// `None` while its transaction is open.
    is_committed: Option<bool>,
}

#[actix::test]
async fn however_transactions_interleave_every_kind_of_reader_agrees_with_a_plain_list() {
    for seed in 0..8 {
        let (site, mut random) = (Site::start().await, fastrand::Rng::with_seed(seed));
        let mut client = site.connect().await;
        let mut writers = [
            Writer::start(&site, "a").await,
            Writer::start(&site, "b").await,
            Writer::start(&site, "c").await,
        ];
        let mut list = Vec::<Written>::new();
        for step in 0..60 {
            let (nth, value) = (random.usize(..3), step.to_string());
            let values = vec![value.as_str(); random.usize(1..4)];
            match random.u8(..6) {
                0 => {
                    client.produce("t", batch(&values)).await.unwrap();
                    list.extend(values.iter().map(|_| Written {
                        value: value.clone(),
                        writer: None,
                        is_committed: Some(true),
                    }));
                }
                1..=3 => {
                    writers[nth].write(&values).await.unwrap();
                    list.extend(values.iter().map(|_| Written {
                        value: value.clone(),
                        writer: Some(nth),
                        is_committed: None,
                    }));
                }
                end => {
                    writers[nth].add(&[0]).await;
                    assert_eq!(
                        if end == 4 {
                            writers[nth].commit().await
                        } else {
                            writers[nth].abort().await
                        },
                        0
                    );
                    let own = list
                        .iter_mut()
                        .filter(|it| it.writer == Some(nth) && it.is_committed.is_none());
                    own.for_each(|it| it.is_committed = Some(end == 4));
                }
            }
            let stable = list.iter().take_while(|it| it.is_committed.is_some());
            let committed = Vec::from_iter(
                stable.filter(|it| it.is_committed == Some(true)).map(|it| it.value.clone()),
            );
            let max_bytes = random.i32(1..600);
            assert_eq!(site.settled("t").await, committed, "seed {seed}");
            assert_eq!(
                client.read_on(FetchRequest { max_bytes, ..fetching_committed("t", 0) }).await,
                committed,
                "seed {seed}"
            );
            let all = client.read_on(fetching("t", &[0])).await;
            assert!(all.iter().eq(list.iter().map(|it| &it.value)), "seed {seed}");
        }
    }
}

#[actix::test]
async fn a_shutdown_aborts_what_is_open_so_that_consumers_get_what_lies_behind_it() {
    let site = Site::start().await;
    let (sender, mut handled) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |delivery: Delivery| {
        sender.send(delivery.offset()).unwrap();
        async { Ok(()) }
    };
    let _consumer = Consumer::builder(&site.broker, "t", "g").start(handler).await.unwrap();
    Writer::start(&site, "a").await.write(&["left"]).await.unwrap();
    site.broker.send(Publish::new("t", "behind").partition(0)).await.unwrap().unwrap();
    let report = site.broker.send(crate::Shutdown::within(PATIENCE / 10)).await.unwrap().unwrap();
    assert!(report.backlog.is_empty());
    assert_eq!((handled.try_recv(), handled.is_empty()), (Ok(1), true));
}
