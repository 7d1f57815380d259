//! Settings for Kafka are checked on both back ends, so that a test in memory finds the mistake.

use std::time::Duration;

use partix::{CreateTopic, Delivery, DescribeTopic, Error};

use super::{Fixture, ask};
use crate::backend::{broker, unique};

#[actix::test]
async fn a_topic_setting_that_contradicts_another_or_loses_records_is_refused() -> Result<(), Error>
{
    let (broker, name, hour) = (broker().await, unique("topic"), Duration::from_secs(3600));
    let topic = || CreateTopic::new(&name, 1);
    for (spec, cause) in [
        (topic().keep_forever().max_age(hour), "contradicts keep_forever"),
        (topic().keep_forever().kafka_setting("retention.ms", "1"), "contradicts keep_forever"),
        (topic().max_age(hour).kafka_setting("retention.ms", "1"), "contradicts max_age"),
        (topic().kafka_setting("unclean.leader.election.enable", "TRUE"), "lose records"),
    ] {
        let error = ask(&broker, spec).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(ask(&broker, topic().keep_forever().kafka_setting("min.insync.replicas", "1")).await?);
    assert_eq!(ask(&broker, DescribeTopic::new(&name)).await?.max_age, None);
    Ok(())
}

#[actix::test]
async fn a_static_member_id_that_kafka_would_refuse_fails_the_start() -> Result<(), Error> {
    let consumer = Fixture::new(1).await?.consumer().static_member("pod 0");
    let started = consumer.start(|_: Delivery| async { Ok(()) }).await;
    assert!(
        matches!(started, Err(Error::Invalid { input: "static member id", .. })),
        "{started:?}"
    );
    Ok(())
}
