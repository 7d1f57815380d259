//! Stopping in order.

use std::time::Duration;

use partix::{Consumer, Delivery, Shutdown};

use crate::common::{Gate, Journal, in_time};
use crate::fixture::Site;

#[actix::test]
async fn streams_and_waiting_reads_end_first_and_then_the_consumers_drain() {
    let (site, gate, handled) = (Site::start().await, Gate::default(), Journal::new());
    let (held, journal) = (gate.clone(), handled.clone());
    let handler = move |delivery: Delivery| {
        let (held, journal) = (held.clone(), journal.clone());
        async move {
            held.passed().await;
            journal.push(delivery.offset());
            Ok(())
        }
    };
    Consumer::builder(&site.broker, "t", "g").start(handler).await.unwrap();
    site.publish(0, "a").await;
    site.publish(0, "b").await;
    let events = site.http.get("/topics/t/events").await;
    let read = site.http.get("/topics/t/partitions/1/records?wait_ms=30000");
    let (read, ()) = tokio::join!(read, async {
        site.until_streams(2).await;
        site.stop.open();
    });
    assert_eq!(read.json(200).await["next"], 0);
    events.text(200).await;

    assert!(!site.running.is_finished());
    gate.open();
    assert_eq!(in_time(site.running).await.unwrap().unwrap().backlog, []);
    assert_eq!(handled.entries(), [0, 1]);
}

#[actix::test]
async fn health_fails_once_the_broker_has_stopped() {
    let site = Site::start().await;
    assert_eq!(site.http.get("/health").await.json(200).await["status"], "ok");
    site.broker.send(Shutdown::within(Duration::ZERO)).await.unwrap().unwrap();
    site.http.get("/health").await.assert_refused(503, "not serving").await;
    site.http.get("/topics").await.assert_refused(503, "stopped").await;
}
