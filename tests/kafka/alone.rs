//! These freeze or restart a broker, or count its requests, so they run one at a time.

use std::process::Command;
use std::time::Duration;

use futures::future::try_join_all;
use partix::{
    Commit, Consumer, CreateTopic, Error, Poll, Position, Publish, PublishBatch, RecordStream,
    RegisterGroup,
};

use crate::backend::{servers, setting, topic, unique};
use crate::common::{Journal, values};
use crate::proxy::{OFFSET_FETCH, Proxy, find};
use crate::strict;
use crate::support::{caught_up, connect, failure_of, next_value, record, serve, until};

fn shell(script: &str) {
    assert!(Command::new("bash").args(["-ec", script]).status().unwrap().success(), "{script}");
}

struct Thaw(String);

impl Drop for Thaw {
    fn drop(&mut self) {
        shell(&format!("kill -CONT {}", self.0));
    }
}

#[actix::test]
async fn metrics_come_from_a_frozen_cluster_before_prometheus_gives_up_with_what_is_known()
-> Result<(), Error> {
    let ((broker, topic), pid) = (topic(1).await, setting("PARTIX_KAFKA_PID"));
    broker.send(Publish::new(&topic, "a")).await??;
    caught_up(&record(Consumer::builder(&broker, &topic, unique("group")).name("n")).await?.0)
        .await?;
    let http = serve(&broker);
    until(async || http.get("/metrics").await.text(200).await.contains("partix_survey_complete 1"))
        .await;

    let _thaw = Thaw(pid.clone());
    shell(&format!("kill -STOP {pid}"));
    let scrape = async { http.get("/metrics").await.text(200).await };
    let metrics = tokio::time::timeout(Duration::from_secs(9), scrape).await.unwrap();
    let published = format!("partix_published_records_total{{topic={topic:?},partition=\"0\"}} 1");
    for line in
        ["\npartix_survey_complete 0", "consumer=\"n\"} 1", &published, "partix_survey_age_seconds"]
    {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    Ok(())
}

#[actix::test]
async fn a_survey_takes_one_request_more_for_each_group_and_none_for_a_topic() -> Result<(), Error>
{
    let (direct, proxy) = (connect(servers()).await, Proxy::start(servers()).await);
    let (topics, group) = (Vec::from_iter((0..10).map(|_| unique("topic"))), unique("group"));
    // Kafka may forget the groups of other tests at any time, so their offsets are not counted.
    let (requests, name) = (Journal::new(), group.clone());
    let counted = requests.clone();
    proxy.watch_requests(move |key, request| {
        if key != OFFSET_FETCH || find(request, name.as_bytes()).is_some() {
            counted.push(key);
        }
    });
    let http = serve(&connect(&proxy.address).await);
    let survey = async || {
        let earlier = requests.entries().len();
        http.get("/overview").await.text(200).await;
        let keys = requests.entries().split_off(earlier);
        let for_offsets = keys.iter().filter(|&&key| key == OFFSET_FETCH).count();
        (for_offsets, keys.len() - for_offsets)
    };
    let (_, (_, before)) = (survey().await, survey().await);
    let fill = async |topic| {
        direct.send(CreateTopic::new(topic, 2)).await??;
        try_join_all(
            (0..5).map(|nth| direct.send(RegisterGroup::new(topic, format!("{group}-{nth}")))),
        )
        .await
        .map_err(Error::from)
    };
    try_join_all(topics.iter().map(fill)).await?;
    // The first reads the new topics' cursors.
    let (_, (for_offsets, after)) = (survey().await, survey().await);
    assert_eq!(for_offsets, 5);
    // In an empty cluster there was no group to describe, nor any offsets, settings or sizes to ask for.
    assert!(after <= before + 8, "{before}, then {after}");
    Ok(())
}

/// The broker is killed and comes back with a shorter log, which is what a reader sees when a
/// replica that was behind is made leader.
#[actix::test]
async fn readers_that_were_past_the_place_where_the_log_was_cut_fail_and_go_on_after_a_seek()
-> Result<(), Error> {
    let (proxy, files) = (Proxy::start(strict::servers()).await, setting("PARTIX_STRICT_FILES"));
    let (broker, topic) = (connect(&proxy.address).await, unique("topic"));
    let (stopped, polled, segment) =
        (unique("group"), unique("group"), format!("{files}/{topic}-0/{:020}.log", 0));
    broker.send(CreateTopic::new(&topic, 1)).await??;
    broker.send(PublishBatch::new(&topic, ["kept"; 2])).await??;
    let kept_bytes = std::fs::metadata(&segment).unwrap().len();
    broker.send(PublishBatch::new(&topic, ["lost"; 2])).await??;

    let (running, _) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    let mut stream = RecordStream::open(&broker, &topic, Position::Earliest).await?;
    for _ in 0..4 {
        next_value(&mut stream).await?;
    }
    caught_up(&running).await?;
    for group in [&stopped, &polled] {
        broker.send(Commit::new(&topic, group, 0, 4)).await??;
    }

    proxy.set_cut(true);
    shell(&format!(
        "kill -9 $(cat {files}.pid); truncate -s {kept_bytes} {segment}; bash {files}.start"
    ));
    until(async || {
        let Ok(direct) = partix::Broker::connect(format!("kafka://{}", strict::servers())).await
        else {
            return false;
        };
        let polled = direct.send(Poll::new(&topic, &polled, 0, 1)).await.unwrap();
        matches!(polled, Err(Error::Truncated { .. }))
    })
    .await;
    let new = ["new 2", "new 3", "new 4"];
    connect(strict::servers()).await.send(PublishBatch::new(&topic, new)).await??;
    proxy.set_cut(false);

    let (restarted, _) = record(Consumer::builder(&broker, &topic, &stopped)).await?;
    let poll = async || broker.send(Poll::new(&topic, &polled, 0, 10)).await.unwrap();
    let errors = [
        failure_of(&running).await,
        failure_of(&restarted).await,
        next_value(&mut stream).await.unwrap_err(),
        poll().await.unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(error, Error::Truncated { offset: 4, end: 2, .. }), "{error}");
    }
    broker.send(partix::Seek::new(&topic, &polled, Position::Offset(2))).await??;
    assert_eq!(values(&poll().await?), new);
    Ok(())
}
