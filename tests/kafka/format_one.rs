//! What the first release stored, written here byte for byte by another client.

use partix::{Committed, Consumer, DescribeGroup, Error, Lag, Redrive};

use crate::backend::{servers, topic, unique};
use crate::others::Other;
use crate::support::record;

/// Stores letters "purged" and "waiting", and a cursor between them. Returns their topic.
pub async fn store_letters(other: &Other, topic: &str, group: &str) -> String {
    let letters = format!("{topic}.{group}.dlq");
    other.create(&letters, &[]).await;
    for (offset, value) in [("0", "purged"), ("1", "waiting")] {
        let headers = [
            ("partix.topic", topic),
            ("partix.group", group),
            ("partix.partition", "0"),
            ("partix.offset", offset),
            ("partix.attempts", "5"),
            ("partix.error", "no"),
        ];
        other.publish(&letters, value.as_bytes(), &headers);
    }
    other.commit(&letters, group, 1, "");
    letters
}

#[actix::test]
async fn its_commits_dead_letters_and_cursor_are_read() -> Result<(), Error> {
    let ((broker, topic), group, other) = (topic(1).await, unique("group"), Other::at(servers()));
    ["handled", "next"].iter().for_each(|value| other.publish(&topic, value.as_bytes(), &[]));
    other.commit(&topic, &group, 1, "");
    let letters = store_letters(&other, &topic, &group).await;

    let (_consumer, seen) = record(Consumer::builder(&broker, &topic, &group)).await?;
    seen.until_len(1).await;
    assert_eq!(broker.send(Redrive::new(&topic, &group)).await??.handled, 1);
    assert_eq!(seen.entries(), ["next", "waiting"]);
    assert_eq!(broker.send(Lag::new(&letters, &group)).await??, 0);
    Ok(())
}

#[actix::test]
async fn its_note_of_a_deleted_group_stands_for_no_commit() -> Result<(), Error> {
    let ((broker, topic), group, other) = (topic(1).await, unique("group"), Other::at(servers()));
    other.publish(&topic, b"a", &[]);
    other.commit(&topic, &group, 1, "partix:deleted");
    assert_eq!(broker.send(Committed::new(&topic, &group, 0)).await??, 0);
    let described = broker.send(DescribeGroup::new(&topic, &group)).await?;
    assert!(matches!(described, Err(Error::UnknownGroup { .. })), "{described:?}");
    Ok(())
}
