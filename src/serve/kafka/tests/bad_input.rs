use super::*;
use crate::{DescribeBroker, PublishBatch};

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

#[actix::test]
async fn what_is_not_a_served_request_costs_its_own_connection_and_stores_nothing() {
    let site = Site::start().await;
    let mut bystander = site.connect().await;
    let produce = producing("t", [batch(&["a"]), batch(&["b"])]).to_frame(9, 0, "").unwrap();
    for bytes in [
        &b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..],
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
        b"\xff\xff\xff\xff",
        &framed(b""),
        &framed(b"\x03\xe7\0\0\0\0\0\0\xff\xff"),
        &framed(b"\0\x01\0\x63\0\0\0\0\xff\xff"),
        &framed(b"\0\x03\0\x01\0\0\0\0\xff\xff\x7f\xff\xff\xff"),
        &framed(&produce[4..produce.len() - 9]),
    ] {
        let mut client = site.connect().await;
        client.0.write_all(bytes).await.unwrap();
        client.assert_closed().await;
    }
    let mut client = site.connect().await;
    client.0.write_all(&produce[..produce.len() - 1]).await.unwrap();
    client.0.shutdown().await.unwrap();
    client.assert_closed().await;
    assert_eq!(bystander.produce("t", batch(&["first"])).await, Ok(0));
    assert_eq!(
        (site.ends().await, site.broker.send(DescribeBroker).await.unwrap().unwrap().restarts),
        (vec![1, 0], 0)
    );
}

#[actix::test]
async fn a_newer_client_learns_our_versions_from_an_answer_in_version_0() {
    let mut client = Site::start().await.connect().await;
    client.0.write_all(&framed(b"\0\x12\0\x09\0\0\0\x07\xff\xffwhatever")).await.unwrap();
    let answer = ApiVersionsRequest::response(client.frame().await, 0, 7).unwrap();
    assert_eq!(answer.error, Code::UnsupportedVersion as i16);
    assert!(answer.requests.contains(&ServedVersions { key: 18, min: 0, max: 4 }));
    assert!(answer.requests.contains(&ServedVersions { key: 0, min: 0, max: 11 }));
}

#[actix::test]
async fn a_bad_batch_is_refused_alone_unless_its_header_cannot_be_read() {
    let site = Site::start().await;
    let (mut client, good) = (site.connect().await, batch(&["a", "b"]));
    let changed = |at: usize, to| [&good[..at], &[to], &good[at + 1..]].concat();
    let (more_records, fewer_records) = (sealed(changed(60, 3)), sealed(changed(60, 1)));
    let (wrong_checksum, old_format, unknown_format) =
        (changed(good.len() - 2, b'x'), changed(16, 1), changed(16, 3));
    let (corrupt, invalid) = (Code::CorruptMessage as i16, Code::InvalidRecord as i16);
    for (bad, expected) in [
        (wrong_checksum, [corrupt, 0]),
        (old_format, [invalid, 0]),
        (unknown_format, [corrupt, corrupt]),
    ] {
        let answer = client.ask(producing("t", [bad, good.clone()])).await;
        assert!(answer.topics[0].partitions.iter().map(|it| it.error).eq(expected), "{answer:?}");
    }
    // These were not damaged on their way, so sending them again would not help.
    for bad in
        [good[..70].into(), more_records, fewer_records, sealed(changed(22, 1)), changed(7, 1)]
    {
        assert_eq!(client.produce("t", bad).await, refused(Code::InvalidRecord));
    }
    assert_eq!(site.ends().await, [0, 4]);
}

#[actix::test]
async fn the_batches_of_a_request_share_its_limit_when_decompressed() {
    let site = Site::with(Broker::default().start(), |it| it.request_bytes(100_000)).await;
    let (mut client, value) = (site.connect().await, "v".repeat(60_000));
    for codec in 1..=4 {
        let bomb = compressed(batch(&[&value]), codec);
        let answer = client.ask(producing("t", [bomb.clone(), bomb])).await.topics.remove(0);
        assert!(
            answer.partitions.iter().map(|it| it.error).eq([0, Code::MessageTooLarge as i16]),
            "{answer:?}"
        );
    }
}

#[actix::test]
async fn one_connection_too_many_is_closed_and_a_hung_up_fetch_gives_its_place_back() {
    let site = Site::with(Broker::default().start(), |it| it.connections(1)).await;
    let mut first = site.connect().await;
    first.send(&FetchRequest { max_wait_ms: 600_000, ..fetching("t", &[0]) }).await;
    site.connect().await.assert_closed().await;
    first.0.shutdown().await.unwrap();
    first.assert_closed().await;
    assert_eq!(site.connect().await.produce("t", batch(&["a"])).await, Ok(0));
}

#[actix::test]
async fn an_idle_connection_and_a_stuck_frame_are_closed_in_time() {
    let site =
        Site::with(Broker::default().start(), |it| it.idle_timeout(Duration::from_secs(50))).await;
    let (mut idle, mut stuck) = (site.connect().await, site.connect().await);
    stuck.0.write_all(b"\0\0\x10\0abc").await.unwrap();
    idle.ask(ApiVersionsRequest::default()).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(31)).await;
    tokio::time::resume();
    stuck.assert_closed().await;
    idle.ask(ApiVersionsRequest::default()).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(51)).await;
    tokio::time::resume();
    idle.assert_closed().await;
}

#[actix::test]
async fn clients_that_never_read_do_not_keep_another_from_producing_or_fetching() {
    let small = |it: KafkaServer| it.request_bytes(1 << 20).bytes_under_way(1 << 20);
    let (site, mut deaf) = (Site::with(Broker::default().start(), small).await, Vec::new());
    let fill = PublishBatch::new("t", std::iter::repeat_n([7; 10_000], 200)).partition(0);
    site.broker.send(fill).await.unwrap().unwrap();
    let requests = fetching("t", &[0]).to_frame(12, 0, "").unwrap().repeat(300);
    for _ in 0..20 {
        deaf.push(site.connect().await);
        deaf.last_mut().unwrap().0.write_all(&requests).await.unwrap();
    }
    let (mut client, mut next) = (site.connect().await, 0);
    while next < 200 {
        next = offsets_in(&client.fetch(fetching("t", &[next as i64])).await[0]).1.unwrap();
    }
    assert_eq!(client.produce("t", batch(&[&"v".repeat(500_000)])).await, Ok(200));
}

#[actix::test]
async fn settings_that_could_not_work_fail_the_start() {
    let broker = Broker::default().start();
    let server = || KafkaServer::new(&broker);
    for (server, cause) in [
        (server().connections(0), "connections"),
        (server().auto_create(0), "partition count"),
        (server().bytes_under_way(1000), "bytes under way"),
        (server().idle_timeout(Duration::ZERO), "idle timeout"),
        (server().advertise("", 9092), "advertised host"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let refusal = server.run_until(listener, async {}).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[actix::test]
async fn a_produce_over_the_limit_on_requests_is_refused_and_its_connection_goes_on() {
    let site = Site::with(Broker::default().start(), |it| it.request_bytes(100_000)).await;
    let (mut client, value) = (site.connect().await, "v".repeat(60_000));
    let large = producing("t", [batch(&[&value]), batch(&[&value])]);
    for version in 3..=11 {
        let transaction = (version % 2 == 0).then(|| "a".into());
        let answer = client.ask_in(version, ProduceRequest { transaction, ..large.clone() }).await;
        let errors = answer.topics[0].partitions.iter().map(|it| (it.partition, it.error));
        assert!(errors.eq([0, 1].map(|it| (it, Code::MessageTooLarge as i16))), "{answer:?}");
        assert_eq!(answer.topics[0].name, "t");
    }
    assert_eq!(client.produce("t", batch(&["a"])).await, Ok(0));
    client.send(&ProduceRequest { acks: 0, ..large }).await;
    client.assert_closed().await;
}
