//! What a survey tells of clients' open transactions, in the broker itself and through its listener.

use std::time::SystemTime;

use super::writer::Writer;
use super::*;
use crate::message::lifecycle::SurveyBackend;
use crate::model::report::{BackendSurvey, OpenTransaction};
use crate::{Publish, RegisterGroup};

async fn survey(broker: &Addr<Broker>) -> BackendSurvey {
    let survey = broker.send(SurveyBackend).await.unwrap().unwrap();
    assert_eq!(survey.trouble, None);
    survey
}

/// `broker` is the site's, or a client of it.
async fn shows_the_oldest_transaction_until_it_ends(site: &Site, broker: &Addr<Broker>) {
    site.broker.send(RegisterGroup::new("t", "g")).await.unwrap().unwrap();
    let (mut older, mut newer) =
        (Writer::with_timeout(site, "older", 600_000).await, Writer::start(site, "newer").await);
    // Its two clocks agree only to within some milliseconds.
    let before = SystemTime::now() - Duration::from_secs(1);
    older.add(&[0, 1]).await;
    assert_eq!(survey(broker).await.transactions, []);

    site.broker.send(Publish::new("t", "plain").partition(0)).await.unwrap().unwrap();
    older.write(&["a", "b"]).await.unwrap();
    newer.write(&["c"]).await.unwrap();
    let BackendSurvey { transactions, groups, .. } = survey(broker).await;
    let since = transactions[0].since.unwrap();
    assert!((before..SystemTime::now() + Duration::from_secs(1)).contains(&since));
    let expected = OpenTransaction {
        topic: "t".into(),
        partition: 0,
        offset: 1,
        held: 3,
        producer_id: Some(older.producer),
        transactional_id: Some("older".into()),
        since: Some(since),
        timeout: Some(Duration::from_secs(600)),
    };
    assert_eq!(transactions, [expected]);
    assert_eq!((groups[0].partitions[0].end, groups[0].lag()), (4, 4));

    older.abort().await;
    let [next] = &survey(broker).await.transactions[..] else { panic!("one is still open") };
    assert_eq!((next.transactional_id.as_deref(), next.offset, next.held), (Some("newer"), 3, 2));
    newer.commit().await;
    assert_eq!(survey(broker).await.transactions, []);
}

#[actix::test]
async fn a_survey_in_memory_shows_a_partitions_oldest_transaction_until_it_ends() {
    let site = Site::start().await;
    shows_the_oldest_transaction_until_it_ends(&site, &site.broker).await;
}

#[cfg(feature = "kafka")]
#[actix::test]
async fn a_survey_through_the_listener_shows_the_same() {
    let site = Site::start().await;
    let client = Broker::connect(format!("kafka://{}", site.address)).await.unwrap();
    shows_the_oldest_transaction_until_it_ends(&site, &client).await;
}

#[actix::test]
async fn one_transaction_shows_in_each_partition_that_it_has_written_to() {
    let site = Site::start().await;
    let mut writer = Writer::start(&site, "wide").await;
    writer.add(&[0, 1]).await;
    for partition in [1, 0] {
        let mut request = writer.producing(&[record(b"a")]);
        request.topics[0].partitions[0].partition = partition;
        assert_eq!(writer.client.ask(request).await.topics[0].partitions[0].error, 0);
    }
    let transactions = survey(&site.broker).await.transactions;
    assert_eq!(
        Vec::from_iter(transactions.iter().map(|it| (it.partition, it.held))),
        [(0, 1), (1, 1)]
    );
}

/// An open transaction in the state's topic keeps the restore from its end.
#[cfg(feature = "kafka")]
#[actix::test]
async fn a_restore_shows_to_another_client_of_the_listener_until_it_ends() {
    use crate::{Consumer, Event, Keyed, Restore, Topic};

    let (site, state) = (Site::start().await, Topic::<u64>::json("state", 2));
    site.broker.send(CreateTopic::from(&state).compact()).await.unwrap().unwrap();
    let mut writer = Writer::start(&site, "stuck").await;
    writer.topic = "state";
    writer.write_records(&[RecordParts { key: Some(b"k"), ..record(b"1") }]).await.unwrap();
    let connect = async || Broker::connect(format!("kafka://{}", site.address)).await.unwrap();
    let (owner, onlooker) = (connect().await, connect().await);
    let handler = async |_: &mut Keyed<u64>, _: Event| Ok(());
    let _consumer =
        Consumer::builder(&owner, "t", "g").start_stateful(&state, handler).await.unwrap();

    let shows = async |restore: Option<Restore>| {
        let mut looks = tokio::time::interval(Duration::from_millis(100));
        while survey(&onlooker).await.groups[0].partitions[0].restore != restore {
            looks.tick().await;
        }
    };
    timeout(PATIENCE, shows(Some(Restore { read: 0, all: 1 }))).await.unwrap();
    writer.abort().await;
    timeout(PATIENCE, shows(None)).await.unwrap();
}
