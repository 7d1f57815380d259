//! Transactions, as Kafka's clients see them.

use super::writer::{Writer, fetching_committed, shown_by};
use super::*;
use crate::{DeleteTopic, Fault, InjectFault};

impl Client {
    /// The offset of `g` in partition 0 of `t`.
    async fn offset(&mut self, must_be_stable: bool) -> Result<i64, i16> {
        let topics = Some(vec![TopicPartitions { name: "t".into(), partitions: vec![0] }]);
        let request =
            OffsetFetchRequest { group: "g".into(), topics, must_be_stable, ..Default::default() };
        let found = self.ask(request).await.topics.remove(0).partitions.remove(0);
        if found.error == 0 { Ok(found.offset) } else { Err(found.error) }
    }

    async fn end_for(&mut self, isolation: i8) -> i64 {
        let partitions = vec![ListOffsetsPartition { timestamp: LATEST, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: "t".into(), partitions }];
        let listed = self.ask(ListOffsetsRequest { isolation, topics, ..Default::default() }).await;
        listed.topics[0].partitions[0].offset
    }
}

#[actix::test]
async fn an_open_transaction_holds_back_all_behind_it_and_its_commit_wakes_the_fetch() {
    let site = Site::start().await;
    let (mut writer, mut client) = (Writer::start(&site, "a").await, site.connect().await);
    assert_eq!(client.produce("t", batch(&["before"])).await, Ok(0));
    assert_eq!(writer.write(&["inside"]).await, Ok(1));
    assert_eq!(client.produce("t", batch(&["behind"])).await, Ok(2));
    assert_eq!(
        [client.end_for(READ_COMMITTED).await, client.end_for(READ_UNCOMMITTED).await],
        [1, 3]
    );
    assert_eq!(client.read_on(fetching_committed("t", 0)).await, ["before"]);
    assert_eq!(client.read_on(fetching("t", &[0])).await, ["before", "inside", "behind"]);

    client.send(&FetchRequest { max_wait_ms: 600_000, ..fetching_committed("t", 1) }).await;
    assert_eq!(writer.commit().await, 0);
    let fetched = client.receive::<FetchRequest>().await.topics.remove(0).partitions.remove(0);
    assert_eq!(shown_by(&fetched), (vec!["inside".into(), "behind".into()], Some(4)));
    assert_eq!((fetched.stable_end, fetched.end), (4, 4));
}

#[actix::test]
async fn the_aborted_list_has_a_transaction_that_began_before_the_fetch() {
    let site = Site::start().await;
    let mut writer = Writer::start(&site, "a").await;
    for value in ["x", "y"] {
        writer.write(&[value]).await.unwrap();
    }
    writer.abort().await;
    assert_eq!((writer.write(&["z"]).await, writer.commit().await), (Ok(3), 0));
    let fetched = writer.client.fetch(fetching_committed("t", 1)).await.remove(0);
    assert_eq!(
        fetched.aborted,
        Some(vec![AbortedTransaction { producer: writer.producer, first_offset: 0 }])
    );
    assert_eq!(shown_by(&fetched).0, ["z"]);
}

#[actix::test]
async fn offsets_count_from_the_commit_and_never_overwrite_a_commit_that_was_sent_later() {
    let site = Site::start().await;
    let (mut writer, mut client) = (Writer::start(&site, "a").await, site.connect().await);
    assert_eq!(writer.send_offset(1).await, 0);
    assert_eq!(
        [client.offset(false).await, client.offset(true).await],
        [Ok(-1), refused(Code::UnstableOffsetCommit)]
    );
    writer.abort().await;
    assert_eq!(client.offset(true).await, Ok(-1));

    assert_eq!([writer.send_offset(2).await, writer.commit().await], [0, 0]);
    assert_eq!(client.offset(true).await, Ok(2));

    writer.send_offset(3).await;
    client
        .ask(super::groups::committing(
            &JoinGroupResponse { generation: -1, ..Default::default() },
            4,
        ))
        .await;
    writer.commit().await;
    assert_eq!(client.offset(true).await, Ok(4));
}

#[actix::test]
async fn a_fenced_producer_can_neither_write_nor_commit_and_what_it_had_open_is_gone() {
    let site = Site::start().await;
    let mut zombie = Writer::start(&site, "a").await;
    zombie.write(&["zombie"]).await.unwrap();
    zombie.send_offset(1).await;
    let mut successor = Writer::start(&site, "a").await;
    assert_eq!(zombie.add(&[0]).await, [Code::ProducerFenced as i16]);
    assert_eq!(zombie.write(&["late"]).await, refused(Code::InvalidProducerEpoch));
    assert_eq!(zombie.send_offset(2).await, Code::InvalidProducerEpoch as i16);
    assert_eq!(zombie.commit().await, Code::ProducerFenced as i16);
    assert_eq!((successor.write(&["new"]).await, successor.commit().await), (Ok(2), 0));
    assert_eq!(successor.client.read_on(fetching_committed("t", 0)).await, ["new"]);
    assert_eq!(successor.client.offset(true).await, Ok(-1));
}

#[actix::test]
async fn a_transaction_that_is_left_open_is_aborted_at_its_timeout() {
    let site = Site::start().await;
    let (mut writer, mut client) =
        (Writer::with_timeout(&site, "a", 900_000).await, site.connect().await);
    writer.write(&["left"]).await.unwrap();
    client.produce("t", batch(&["behind"])).await.unwrap();
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(900)).await;
    tokio::time::resume();
    // Those connections have been idle for too long.
    (writer.client, client) = (site.connect().await, site.connect().await);
    let fetched =
        client.fetch(FetchRequest { max_wait_ms: 60_000, ..fetching_committed("t", 0) }).await;
    assert_eq!(shown_by(&fetched[0]).0, ["behind"]);
    assert_eq!(writer.commit().await, Code::ProducerFenced as i16);
}

#[actix::test]
async fn a_write_that_is_not_where_its_transaction_says_is_refused() {
    let site = Site::start().await;
    let mut writer = Writer::start(&site, "a").await;
    let (unknown, unattempted) =
        (Code::UnknownTopicOrPartition as i16, Code::OperationNotAttempted as i16);
    assert_eq!(writer.add(&[0, 2]).await, [unattempted, unknown]);
    assert_eq!(
        writer.write_unannounced(&[record(b"v")]).await,
        refused(Code::TransactionAbortable)
    );
    writer.write(&["v"]).await.unwrap();

    let error_with = async |writer: &mut Writer, attributes: u8, has_id: bool| {
        let mut request = writer.producing(&[record(b"v")]);
        let records = &mut request.topics[0].partitions[0].records;
        let mut batch = records.to_vec();
        batch[22] = attributes;
        *records = sealed(batch).into();
        request.transaction = request.transaction.filter(|_| has_id);
        writer.client.ask(request).await.topics[0].partitions[0].error
    };
    let (plain, transactional, marker) = (0, 0x10, 0x30);
    assert_eq!(error_with(&mut writer, plain, true).await, Code::InvalidTransactionState as i16);
    assert_eq!(error_with(&mut writer, marker, true).await, Code::InvalidRecord as i16);
    assert_eq!(
        error_with(&mut writer, transactional, false).await,
        Code::TransactionalIdNotAuthorized as i16
    );
    assert_eq!(site.ends().await, [1, 0]);
}

#[actix::test]
async fn a_batch_that_is_held_up_until_after_the_abort_lands_in_no_later_transaction() {
    let site = Site::start().await;
    let (mut writer, mut slow) = (Writer::start(&site, "a").await, site.connect().await);
    writer.add(&[0]).await;
    let delay = Duration::from_secs(30);
    site.broker.send(InjectFault::publishes("t", Fault::Slow(delay))).await.unwrap().unwrap();
    slow.send(&writer.producing(&[record(b"late")])).await;
    // Once another connection has been answered, the batch has been read.
    writer.client.ask(MetadataRequest::default()).await;
    writer.abort().await;
    writer.add(&[0]).await;
    tokio::time::pause();
    tokio::time::advance(delay).await;
    tokio::time::resume();
    let produced = slow.receive::<ProduceRequest>().await;
    assert_eq!(produced.topics[0].partitions[0].error, Code::InvalidTransactionState as i16);
    writer.commit().await;
    assert_eq!(slow.read_on(fetching("t", &[0])).await, [""; 0]);
}

#[actix::test]
async fn one_transaction_more_than_the_limit_is_refused_until_another_ends() {
    let site = Site::with(Broker::default().start(), |server| server.transactions(1)).await;
    let (mut first, mut second) =
        (Writer::start(&site, "a").await, Writer::start(&site, "b").await);
    assert_eq!(
        [first.add(&[0]).await, second.add(&[0]).await],
        [[0], [Code::PolicyViolation as i16]]
    );
    first.commit().await;
    assert_eq!(second.add(&[0]).await, [0]);
}

#[actix::test]
async fn tools_see_whose_transaction_is_open_and_where() {
    let site = Site::start().await;
    let (mut writer, _idle) = (Writer::start(&site, "a").await, Writer::start(&site, "ab").await);
    writer.write(&["x", "y"]).await.unwrap();
    let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0] }];
    let mut listed = async |request| {
        let all: ListTransactionsResponse =
            writer.client.ask::<ListTransactionsRequest>(request).await;
        Vec::from_iter(all.transactions.iter().map(|it| format!("{} {}", it.transaction, it.state)))
    };
    assert_eq!(listed(ListTransactionsRequest::default()).await, ["a Ongoing", "ab Empty"]);
    assert_eq!(
        listed(ListTransactionsRequest { pattern: Some("a".into()), ..Default::default() }).await,
        ["a Ongoing"]
    );
    assert_eq!(
        listed(ListTransactionsRequest { states: vec!["Empty".into()], ..Default::default() })
            .await,
        ["ab Empty"]
    );

    let described = writer
        .client
        .ask(DescribeTransactionsRequest { transactions: vec!["a".into(), "c".into()] })
        .await;
    assert_eq!(described.transactions[0].topics, topics);
    assert_eq!(described.transactions[1].error, Code::TransactionalIdNotFound as i16);
    let described = writer.client.ask(DescribeProducersRequest { topics }).await;
    let [active] = &described.topics[0].partitions[0].producers[..] else {
        panic!("{described:?}")
    };
    assert_eq!(
        (active.producer, active.last_sequence, active.first_offset),
        (writer.producer, 1, 0)
    );
}

#[actix::test]
async fn a_fetch_by_id_never_gets_the_records_of_another_topic_of_that_name() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    let mut request = fetching("", &[0]);
    request.topics[0].id = client.ask(MetadataRequest::default()).await.topics[0].id;
    client.produce("t", batch(&["old"])).await.unwrap();
    let fetched = client.ask_in(18, request.clone()).await.topics.remove(0);
    assert_eq!(
        (fetched.id, shown_by(&fetched.partitions[0]).0),
        (request.topics[0].id, vec!["old".into()])
    );

    site.broker.send(DeleteTopic::new("t")).await.unwrap().unwrap();
    site.broker.send(CreateTopic::new("t", 1)).await.unwrap().unwrap();
    assert_eq!(
        client.ask_in(13, request).await.topics[0].partitions[0].error,
        Code::UnknownTopicId as i16
    );
}
