//! Settings for Kafka are checked on both back ends, so that a test in memory finds the mistake.

use std::time::{Duration, SystemTime};

use partix::{CreateTopic, Delivery, DescribeTopic, Error, Fetch, Publish};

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
        (topic().keep_forever().drop_oldest(), "contradicts keep_forever"),
        (topic().max_age(hour).kafka_setting("cleanup.policy", "compact"), "contradicts max_age"),
        (topic().drop_oldest().kafka_setting("cleanup.policy", ""), "contradicts drop_oldest"),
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
async fn kafkas_settings_for_cleanup_apply() -> Result<(), Error> {
    let broker = broker().await;
    let made = async |settings: &[(&str, &str)]| {
        let name = unique("topic");
        let spec = CreateTopic::new(&name, 2);
        ask(&broker, settings.iter().fold(spec, |spec, it| spec.kafka_setting(it.0, it.1))).await?;
        ask(&broker, DescribeTopic::new(&name)).await
    };
    let table = made(&[("cleanup.policy", "compact"), ("retention.ms", "5")]).await?;
    assert_eq!((table.is_compacted, table.max_age, table.drop_oldest), (Some(true), None, false));
    let both = made(&[("cleanup.policy", "delete, compact"), ("retention.ms", "9000")]).await?;
    assert_eq!((both.is_compacted, both.max_age), (Some(true), Some(Duration::from_secs(9))));
    let feed = made(&[("retention.bytes", "8000000")]).await?;
    assert!(feed.drop_oldest && feed.budget.is_none_or(|bytes| bytes == 16_000_000), "{feed:?}");
    Ok(())
}

#[actix::test]
async fn kafkas_settings_for_records_apply() -> Result<(), Error> {
    let (broker, sized, stamped) = (broker().await, unique("topic"), unique("topic"));
    ask(&broker, CreateTopic::new(&sized, 1).kafka_setting("max.message.bytes", "1000")).await?;
    ask(&broker, Publish::new(&sized, [7; 900])).await?;
    assert!(ask(&broker, Publish::new(&sized, [7; 1000])).await.is_err());

    let spec = CreateTopic::new(&stamped, 1);
    ask(&broker, spec.clone().kafka_setting("message.timestamp.type", "LogAppendTime")).await?;
    let hour_ago = SystemTime::now() - Duration::from_hours(1);
    ask(&broker, Publish::new(&stamped, "v").timestamp(hour_ago - Duration::from_hours(1))).await?;
    let stored = ask(&broker, Fetch::new(&stamped, 0, 0, 1)).await?;
    assert!(stored.iter().map(|record| record.timestamp() > hour_ago).eq([true]));

    let other = ask(&broker, spec.kafka_setting("message.timestamp.type", "CreateTime")).await;
    assert!(matches!(other, Err(Error::TopicDiffers { .. })), "{other:?}");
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
