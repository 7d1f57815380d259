//! The default name of a dead-letter topic. Users have these in Kafka, so it may not change.

use super::Name;

/// `<topic>.<group>.dlq`. If the group has dots, their count follows, so that the name can be
/// split in only one way and no two pairs share it.
pub(crate) fn default_topic(topic: &str, group: &str) -> Name {
    match group.matches('.').count() {
        0 => smol_str::format_smolstr!("{topic}.{group}.dlq"),
        dots => smol_str::format_smolstr!("{topic}.{group}.dlq{dots}"),
    }
}

/// If `group` marks a place among the dead letters in `topic`, the topic and the group that they are of.
/// In a topic of the user's choosing, that mark has the default topic's name.
pub(crate) fn owner_of_cursor<'a>(topic: &'a str, group: &'a str) -> Option<(&'a str, &'a str)> {
    split(topic).filter(|&(_, owner)| owner == group).or_else(|| split(group))
}

fn split(name: &str) -> Option<(&str, &str)> {
    let (pair, dots) = name.rsplit_once(".dlq")?;
    let dots = if dots.is_empty() { 0 } else { dots.parse().ok()? };
    let (middle, _) = pair.rmatch_indices('.').nth(dots)?;
    Some((&pair[..middle], &pair[middle + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_is_traced_to_its_topic_and_group_and_another_reader_to_none() {
        for (origin, group) in [("orders", "billing"), ("a.b", "c"), ("a", "b.c.dlq")] {
            let default = default_topic(origin, group);
            assert_eq!(owner_of_cursor(&default, group), Some((origin, group)));
            assert_eq!(owner_of_cursor("failed", &default), Some((origin, group)));
            assert_eq!(owner_of_cursor(&default, "audit"), None);
        }
        assert_eq!(owner_of_cursor("orders", "billing"), None);
    }
}
