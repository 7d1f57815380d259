//! A `CreateTopic` whose name is taken gets what it asked for, or an error.

use std::future::ready;
use std::time::Duration;

use actix::Addr;
use futures::future::join;
use partix::{Broker, CaughtUp, CreateTopic, DeleteTopic, Delivery, DescribeTopic, Error, Nack};

use crate::backend::{broker, unique};
use crate::common::in_time;
use crate::suite::{Fixture, ask, stop};

const HOUR: Duration = Duration::from_secs(3600);

type Ask = fn(CreateTopic) -> CreateTopic;

/// The reply to `second`, on a topic that `first` made and that must stay as it was.
async fn reply_to(broker: &Addr<Broker>, first: Ask, second: Ask) -> Result<bool, Error> {
    let name = unique("topic");
    assert_eq!(ask(broker, first(CreateTopic::new(&name, 2))).await, Ok(true));
    let before = ask(broker, DescribeTopic::new(&name)).await;
    let reply = ask(broker, second(CreateTopic::new(&name, 2))).await;
    assert_eq!(ask(broker, DescribeTopic::new(&name)).await, before);
    reply
}

#[actix::test]
async fn what_the_topic_lacks_is_named_with_what_it_has() {
    let cases: [(Ask, Ask, &[&str]); _] = [
        (|it| it.drop_oldest(), |it| it.keep_forever(), &["keep_forever was asked for", "drops"]),
        (|it| it.max_age(HOUR), |it| it.keep_forever(), &["keep_forever", "max_age 3600s"]),
        (|it| it.compact(), |it| it.keep_forever(), &["keep_forever", "is compacted"]),
        (|it| it, |it| it.compact().max_age(HOUR), &["is not compacted", "max_age 3600s was"]),
        (|it| it.compact().max_age(HOUR), |it| it.compact(), &["compact", "also has max_age"]),
        (|it| it.compact().budget(8 << 20).drop_oldest(), |it| it.compact(), &["also drops"]),
        (|it| it.max_age(HOUR), |it| it.max_age(2 * HOUR), &["7200s was", "has max_age 3600s"]),
        (|it| it.budget(8 << 20), |it| it.budget(8 << 20).drop_oldest(), &["drop_oldest"]),
        (
            |it| it.budget(8_000_000).drop_oldest(),
            |it| it.budget(9_000_000).drop_oldest(),
            &["budget of 9000000"],
        ),
        (|it| it, |it| it.kafka_setting("cleanup.policy", "compact"), &["compact was asked for"]),
        (|it| it.compact(), |it| it.kafka_setting("cleanup.policy", "delete"), &["=delete was"]),
        (|it| it.max_age(HOUR), |it| it.kafka_setting("retention.ms", "-1"), &["=-1 was", "3600"]),
    ];
    let broker = broker().await;
    for (first, second, words) in cases {
        let error = reply_to(&broker, first, second).await.expect_err(words[0]).to_string();
        let is_named = words.iter().all(|word| error.contains(word));
        assert!(is_named && error.contains("exists with other settings"), "{words:?}: {error}");
    }
}

#[actix::test]
async fn a_topic_that_gives_all_that_is_asked_will_do() {
    let cases: [(Ask, Ask); _] = [
        (|it| it.compact().max_age(HOUR).budget(8 << 20).drop_oldest(), |it| it),
        (|it| it.compact(), |it| it.compact().keep_forever()),
        (|it| it.compact(), |it| it.kafka_setting("cleanup.policy", " compact")),
        (|it| it.kafka_setting("retention.ms", "3600000"), |it| it.max_age(HOUR)),
        (|it| it.kafka_setting("retention.ms", "-1"), |it| it.keep_forever()),
        (
            |it| it.kafka_setting("min.insync.replicas", "2"),
            |it| it.kafka_setting("min.insync.replicas", "1"),
        ),
    ];
    let broker = broker().await;
    for (nth, (first, second)) in cases.into_iter().enumerate() {
        assert_eq!(reply_to(&broker, first, second).await, Ok(false), "case {nth}");
    }
}

#[actix::test]
async fn the_same_message_is_true_once_though_two_race_or_the_count_differs() {
    let cases: [Ask; _] = [
        |it| it.keep_forever().budget(8 << 20).replication(1),
        |it| it.compact().keep_forever(),
        |it| it.compact().drop_oldest(),
        |it| it.compact().max_age(HOUR + Duration::from_nanos(1)),
        |it| it.max_age(Duration::MAX),
        |it| it.budget(8_000_001).drop_oldest(),
        |it| it.budget(usize::MAX).drop_oldest(),
        |it| it.compact().drop_oldest().kafka_setting("retention.ms", "+3600000"),
        |it| it.kafka_setting("cleanup.policy", "delete, compact").max_age(HOUR),
        |it| it.kafka_setting("cleanup.policy", ""),
        |it| it.kafka_setting("min.cleanable.dirty.ratio", ".00010"),
        |it| it.kafka_setting("preallocate", "true").kafka_setting("preallocate", "FALSE"),
    ];
    let broker = broker().await;
    for case in cases {
        let name = unique("topic");
        let create = |partitions| ask(&broker, case(CreateTopic::new(&name, partitions)));
        let spec = case(CreateTopic::new(&name, 2));
        let (first, second) = join(create(2), create(2)).await;
        let mut replies =
            [first, second].map(|it| it.unwrap_or_else(|it| panic!("{spec:?}: {it}")));
        replies.sort();
        assert_eq!((replies, create(3).await), ([false, true], Ok(false)), "{spec:?}");
    }
}

#[actix::test]
async fn a_deleted_topics_settings_go_with_it() -> Result<(), Error> {
    let (broker, name) = (broker().await, unique("topic"));
    let kept = CreateTopic::new(&name, 1).keep_forever();
    ask(&broker, kept.clone()).await?;
    ask(&broker, DeleteTopic::new(&name)).await?;
    ask(&broker, CreateTopic::new(&name, 1).max_age(HOUR)).await?;
    let reply = ask(&broker, kept).await;
    assert!(matches!(reply, Err(Error::TopicDiffers { .. })), "{reply:?}");
    Ok(())
}

#[actix::test]
async fn a_dead_letter_topic_that_the_user_made_is_used_as_it_is() -> Result<(), Error> {
    let f = Fixture::filled(1, 2).await?;
    let letters = format!("{}.{}.dlq", f.topic, f.group);
    ask(&f.broker, CreateTopic::new(letters, 1).max_age(HOUR)).await?;
    let consumer =
        in_time(f.consumer().start(|_: Delivery| ready(Err(Nack::reject("no"))))).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(f.letters().await?.len(), 2);
    stop(&consumer).await
}
