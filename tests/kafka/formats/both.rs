//! What both formats have, as each of them wrote it.

use std::time::{Duration, UNIX_EPOCH};

use partix::{DeadLetter, DescribeGroup, Error, Fetch, ListGroups};

use super::Stored;
use crate::support::{caught_up, record};

const WRITERS: [&str; 2] = ["one", "two"];

#[actix::test]
async fn records_are_read_whole() -> Result<(), Error> {
    for writer in WRITERS {
        let Stored { broker, topic, .. } = Stored::by(writer, "records").await;
        let records = Vec::from_iter(broker.send(Fetch::new(&topic, 0, 0, 10)).await??);
        let parts = records.iter().map(|it| (it.key(), it.value(), it.is_tombstone()));
        let key = Some(&b"key"[..]);
        let expected = [(key, &b"value"[..], false), (None, b"", false), (key, b"", true)];
        assert_eq!(Vec::from_iter(parts), expected, "format {writer}");
        assert_eq!(Vec::from_iter(records[0].headers()), [("h", &b"1"[..]), ("h", b"2")]);
        assert_eq!(records[0].timestamp(), UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    }
    Ok(())
}

#[actix::test]
async fn a_consumer_goes_on_from_the_commit() -> Result<(), Error> {
    for (writer, note) in [("one", ""), ("two", "partix:log")] {
        let stored = Stored::by(writer, "commit").await;
        assert_eq!(stored.note().split(' ').next(), Some(note));
        let (consumer, seen) = record(stored.consumer()).await?;
        caught_up(&consumer).await?;
        assert_eq!(seen.entries(), ["next"], "format {writer}");
    }
    Ok(())
}

#[actix::test]
async fn a_deleted_group_stays_deleted() -> Result<(), Error> {
    for writer in WRITERS {
        let stored @ Stored { broker, topic, group } = &Stored::by(writer, "deleted-group").await;
        // The second writer removes the commit itself where it has the right to.
        assert!(writer == "two" || stored.note() == "partix:deleted");
        let described = broker.send(DescribeGroup::new(topic, group)).await?;
        assert!(matches!(described, Err(Error::UnknownGroup { .. })), "{writer}: {described:?}");
        assert!(broker.send(ListGroups::new(topic)).await??.is_empty(), "format {writer}");

        let (consumer, seen) = record(stored.consumer()).await?;
        caught_up(&consumer).await?;
        assert_eq!(seen.entries(), ["handled", "next"], "format {writer}");
    }
    Ok(())
}

#[actix::test]
async fn dead_letters_are_listed_and_redriven_from_the_cursor() -> Result<(), Error> {
    for writer in WRITERS {
        let stored = Stored::by(writer, "letters").await;
        let letters = stored.letters().await?;
        assert_eq!(letters.len(), 1, "format {writer}");
        let letter = DeadLetter::of(&letters[0]).unwrap();
        assert_eq!((letter.topic, letter.group), (&*stored.topic, &*stored.group));
        assert_eq!(
            (&*letter.origin.to_string(), letter.attempts, letter.error, letter.is_cut),
            ("p0:1", 1, "no", false)
        );
        assert_eq!(stored.redriven().await?, ["bad, waiting"], "format {writer}");
        assert!(stored.letters().await?.is_empty(), "format {writer}");
    }
    Ok(())
}

#[actix::test]
async fn letters_that_the_release_left_to_expire_are_kept_once_a_consumer_has_started()
-> Result<(), Error> {
    let stored @ Stored { broker, topic, group } = &Stored::by("two", "letters").await;
    let letters = partix::DescribeTopic::new(format!("{topic}.{group}.dlq"));
    let expires = async || broker.send(letters.clone()).await.unwrap().unwrap().max_age.is_some();
    assert!(expires().await);
    assert_eq!(stored.redriven().await?, ["bad, waiting"]);
    crate::support::until(async || !expires().await).await;
    Ok(())
}
