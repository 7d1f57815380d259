//! `partix transactions`

use std::future::pending;

use partix::KafkaServer;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;

use super::state::Shop;
use super::{Site, rows, target, unique};
use crate::common::{PATIENCE, in_time, text};

/// Where a Kafka client reaches the site's log.
async fn servers(site: &Site) -> String {
    if let Some(cluster) = site.url.strip_prefix("kafka://") {
        return cluster.into();
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    actix::spawn(KafkaServer::new(&site.broker).run_until(listener, pending()));
    address
}

/// In partition 1.
async fn open_transaction(site: &Site, topic: &str, id: &str) -> BaseProducer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers(site).await).set("transactional.id", id);
    let producer: BaseProducer = config.set("transaction.timeout.ms", "330000").create().unwrap();
    let written = topic.to_owned();
    let open = spawn_blocking(move || {
        producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
        producer.send(BaseRecord::<(), _>::to(&written).partition(1).payload("open")).unwrap();
        producer.flush(PATIENCE).unwrap();
        producer
    });
    open.await.unwrap()
}

#[actix::test]
async fn an_open_transaction_is_listed_with_its_owner_until_it_ends() {
    let site = target().await;
    let (topic, calm, id) = (site.topic(2).await, site.topic(1).await, unique("im\u{202e}port"));
    site.publish(&topic, 1, &["before"]).await;
    let producer = open_transaction(&site, &topic, &id).await;
    site.publish(&topic, 1, &["behind", "it"]).await;

    let table = rows(&site.run(&["transactions", &topic]).await.success());
    assert_eq!(table[0], "TOPIC PARTITION OFFSET HELD AGE TIMEOUT PRODUCER TRANSACTIONAL ID");
    let cells = Vec::from_iter(table[1].split(' '));
    assert_eq!(cells[..4], [&topic, "1", "1", "3"]);
    assert_eq!([cells[5], cells[7]], ["5m30s", &id.replace('\u{202e}', r"\u{202e}")]);
    let all = site.json(&["transactions"]).await;
    let ours = all.iter().find(|it| it["topic"] == json!(topic)).unwrap();
    assert!(ours["transactional_id"] == json!(id) && ours["age_ms"].is_u64(), "{ours}");
    assert_eq!(site.run(&["transactions", &calm]).await.success(), "No transaction is open.\n");
    site.run(&["transactions", &unique("none")]).await.assert_one_error("there is no topic");

    spawn_blocking(move || producer.commit_transaction(PATIENCE)).await.unwrap().unwrap();
    // Kafka writes its marker after it has answered.
    in_time(async { while !site.json(&["transactions", &topic]).await.is_empty() {} }).await;
}

#[actix::test]
async fn a_key_whose_records_may_be_hidden_is_neither_just_unknown_nor_shown_as_whole() {
    let (shop, id) = (Shop::on(target().await).await.with_customers().await, unique("import"));
    let producer = open_transaction(&shop.site, &shop.payments, &id).await;
    shop.publish(&shop.payments, 1, b"bob", "behind").await;
    shop.publish(&shop.payments, 1, b"eve", "behind").await;
    let look_up = async |key| shop.site.run(&shop.arguments(&["key", key])).await;

    look_up("bob").await.assert_one_error(&id);
    // A young transaction is only work in progress.
    let eve = in_time(async {
        loop {
            let eve = look_up("eve").await;
            if !eve.stderr.is_empty() {
                break eve;
            }
        }
    });
    let eve = eve.await;
    eve.assert_one_error(&id);
    assert!(text(&eve.stdout).contains("jam"));
    // Hers is another partition.
    look_up("ada").await.success();
    spawn_blocking(move || producer.commit_transaction(PATIENCE)).await.unwrap().unwrap();
}
