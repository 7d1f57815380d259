//! Kafka forgets a dead-letter cursor, as it does any group with no members. That takes a minute
//! here, so the cases share one wait.

use futures::future::try_join_all;
use partix::{
    Consumer, DeleteGroup, DeleteTopic, Error, ListTopics, Position, Publish, PurgeDeadLetters,
    Redrive, Seek, Stop,
};

use super::{app_topic, log_in, operator};
use crate::common::{PATIENCE, in_time};
use crate::format_one::store_letters;
use crate::support::{caught_up, record, serve, until};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Case {
    Running,
    Stopped,
    ChosenTopic,
    Rewound,
    RewoundByAnotherTool,
    ReadAsTheCursor,
    FromTheFirstRelease,
}

/// Returns what a redrive gives the handler after the cursor has expired.
async fn redriven_after_expiry(case: Case) -> Result<Vec<String>, Error> {
    let ((_, topic, group), broker) = (app_topic().await?, log_in("service").await);
    let default = format!("{topic}.{group}.dlq");
    let (letters, cursor) = match case {
        Case::ChosenTopic | Case::RewoundByAnotherTool => (format!("{topic}-failed"), &default),
        _ => (default.clone(), &group),
    };
    let start = || record(Consumer::builder(&broker, &topic, &group).dead_letter_topic(&letters));
    if case == Case::FromTheFirstRelease {
        store_letters(&operator(), &topic, &group).await;
    }
    let (mut consumer, mut seen) = start().await?;
    if case != Case::FromTheFirstRelease {
        broker.send(Publish::new(&topic, "bad, purged")).await??;
        caught_up(&consumer).await?;
        assert_eq!(broker.send(PurgeDeadLetters::new(&topic, &group)).await??, 1);
    }
    match case {
        Case::Stopped => consumer.send(Stop::within(PATIENCE)).await??,
        Case::Rewound => {
            broker.send(Seek::new(&letters, cursor, Position::Earliest)).await??;
        }
        Case::RewoundByAnotherTool => {
            operator().commit(&letters, cursor, 0, "");
            assert_eq!(broker.send(partix::Lag::new(&letters, cursor)).await??, 1);
        }
        _ => {}
    }
    operator().until_expired(&letters, cursor).await;
    if case == Case::ReadAsTheCursor {
        let (reader, seen) = record(Consumer::builder(&broker, &letters, cursor)).await?;
        return caught_up(&reader).await.map(|()| seen.entries());
    }

    let waiting = u8::from(matches!(
        case,
        Case::Rewound | Case::RewoundByAnotherTool | Case::FromTheFirstRelease
    ));
    if case == Case::Stopped {
        operator().until_expired(&topic, &group).await;
        (consumer, seen) = start().await?;
    }
    let counted = format!("partix_group_dead_letters{{topic={topic:?},group={group:?}}} {waiting}");
    let http = serve(&log_in("service").await);
    until(async || http.get("/metrics").await.text(200).await.contains(&counted)).await;
    // A new letter registers the cursor again, which must not put it back at the start.
    broker.send(Publish::new(&topic, "bad, new")).await??;
    caught_up(&consumer).await?;
    let before = seen.entries().len();
    in_time(broker.send(Redrive::new(&topic, &group))).await??;
    Ok(seen.entries().split_off(before))
}

#[actix::test]
async fn purged_letters_do_not_return_when_kafka_has_forgotten_the_cursor() -> Result<(), Error> {
    use Case::*;
    let cases: [(_, &[_]); _] = [
        (Running, &["bad, new"]),
        (Stopped, &["bad, new"]),
        (ChosenTopic, &["bad, new"]),
        (Rewound, &["bad, purged", "bad, new"]),
        (RewoundByAnotherTool, &["bad, purged", "bad, new"]),
        (ReadAsTheCursor, &[]),
        (FromTheFirstRelease, &["waiting", "bad, new"]),
    ];
    let redriven = try_join_all(cases.map(|(case, _)| redriven_after_expiry(case))).await?;
    assert_eq!(redriven, cases.map(|(_, expected)| expected));
    Ok(())
}

#[actix::test]
async fn the_copy_of_a_cursor_is_not_listed_and_goes_with_its_group_or_its_topic()
-> Result<(), Error> {
    let (broker, topic, group) = app_topic().await?;
    let letters = format!("{topic}.{group}.dlq");
    let (consumer, _) = record(Consumer::builder(&broker, &topic, &group)).await?;
    broker.send(Publish::new(&topic, "bad")).await??;
    caught_up(&consumer).await?;
    consumer.send(Stop::within(PATIENCE)).await??;
    let purge = async || broker.send(PurgeDeadLetters::new(&topic, &group)).await?;
    assert_eq!(purge().await?, 1);
    let listed = broker.send(ListTopics).await??;
    assert_eq!(
        Vec::from_iter(listed.iter().filter(|it| it.starts_with(&topic))),
        [&topic, &letters]
    );

    broker.send(DeleteGroup::new(&letters, &group)).await??;
    assert_eq!(purge().await?, 1);
    let copies = partix::DescribeTopic::new(format!("{letters}.partix-cursors"));
    broker.send(copies.clone()).await??;
    broker.send(DeleteTopic::new(&letters)).await??;
    assert!(matches!(broker.send(copies).await?, Err(Error::UnknownTopic { .. })));
    Ok(())
}
