//! Format 1's dead letters, stored by another client for a test that needs a topic of its own making.
//! `formats` has the tests on what that format's commit itself wrote.

use crate::others::Other;

/// Stores letters "purged" and "waiting", and a cursor between them. Returns their topic.
pub async fn store_letters(other: &Other, topic: &str, group: &str) -> String {
    let letters = format!("{topic}.{group}.dlq");
    other.create(&letters, &[("retention.ms", "-1")]).await;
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
