//! Running consumers: what they are given, what they commit, and how they share partitions.

use partix::{
    CaughtUp, Commit, CreateTopic, DeleteGroup, Delivery, DescribeGroup, Error, Lag, Pause, Publish,
};

use super::{Fixture, Seen, ask, offsets_in, stop};
use crate::backend::unique;
use crate::common::{Gate, in_time};

#[actix::test]
async fn records_published_before_or_straight_after_the_start_are_delivered() -> Result<(), Error> {
    let f = Fixture::new(2).await?;
    let before = Publish::new(&f.topic, "before").partition(0);
    ask(&f.broker, before).await?;
    let (consumer, seen) = f.recorder().await?;
    f.fill(0..2).await?;

    ask(&consumer, CaughtUp).await?;
    assert_eq!(offsets_in(0, &seen.entries()), [0, 1, 2]);
    assert_eq!(offsets_in(1, &seen.entries()), [0, 1]);
    stop(&consumer).await
}

#[actix::test]
async fn a_restart_repeats_and_skips_nothing() -> Result<(), Error> {
    let f = Fixture::filled(1, 7).await?;
    let (first, seen) = f.recorder().await?;
    seen.until_len(7).await;
    stop(&first).await?;
    assert_eq!(f.committed().await?, [7]);
    assert_eq!(ask(&f.broker, Lag::new(&f.topic, &f.group)).await?, 0);

    let (second, seen) = f.recorder().await?;
    f.fill(7..8).await?;
    ask(&second, CaughtUp).await?;
    assert_eq!(seen.entries(), [(0, 7)]);
    stop(&second).await
}

#[actix::test]
async fn two_members_split_the_partitions_and_one_takes_over_from_the_other() -> Result<(), Error> {
    let f = Fixture::new(4).await?;
    let (leaver, seen_by_leaver) = f.recorder().await?;
    let (stayer, seen_by_stayer) = f.recorder().await?;
    // A handover ends some time after the join, and only a delivery shows that it has.
    let mut end = 0;
    let seen = || [seen_by_leaver.entries(), seen_by_stayer.entries()];
    let holdings =
        |offset| seen().map(|seen| seen.iter().filter(|entry| entry.1 == offset).count());
    in_time(async {
        while end == 0 || holdings(end - 1) != [2, 2] {
            f.fill(end..end + 1).await?;
            ask(&f.broker, CaughtUp).await?;
            end += 1;
        }
        Ok::<_, Error>(())
    })
    .await?;

    let info = ask(&f.broker, DescribeGroup::new(&f.topic, &f.group)).await?;
    let owned = |name| info.partitions.iter().filter(|c| c.owner.as_ref() == Some(name)).count();
    assert_eq!(info.members.iter().map(owned).collect::<Vec<_>>(), [2, 2]);

    stop(&leaver).await?;
    f.fill(end..end + 1).await?;
    seen_by_stayer.until(|seen| seen.iter().filter(|entry| entry.1 == end).count() == 4).await;
    stop(&stayer).await?;
    for partition in 0..4 {
        let mut handled = offsets_in(partition, &seen().concat());
        handled.sort();
        assert_eq!(handled, Vec::from_iter(0..=end), "partition {partition}");
    }
    assert_eq!(f.committed().await?, [end + 1; 4]);
    Ok(())
}

#[actix::test]
async fn the_next_owner_starts_at_the_first_record_fetched_but_not_handled() -> Result<(), Error> {
    let f = Fixture::filled(2, 10).await?;
    let (seen_by_first, gate) = (Seen::new(), Gate::default());
    let shared = (seen_by_first.clone(), gate.clone());
    let start = f.consumer().start(move |delivery: Delivery| {
        let (seen, gate) = shared.clone();
        async move {
            seen.push((delivery.partition(), delivery.offset()));
            if delivery.offset() == 2 {
                gate.passed().await;
            }
            Ok(())
        }
    });
    let first = in_time(start).await?;
    seen_by_first.until_len(6).await;
    ask(&first, Pause).await?;
    gate.open();

    // One partition is revoked by the join, and the other is given up by the stop.
    let (second, seen_by_second) = f.recorder().await?;
    seen_by_second.until_len(7).await;
    stop(&first).await?;
    let seen = seen_by_second.until(|seen| seen.contains(&(0, 9)) && seen.contains(&(1, 9))).await;
    for partition in 0..2 {
        assert_eq!(offsets_in(partition, &seen_by_first.entries()), [0, 1, 2]);
        assert_eq!(offsets_in(partition, &seen), Vec::from_iter(3..10));
    }
    stop(&second).await
}

#[actix::test]
async fn one_group_name_on_two_topics_is_two_groups() -> Result<(), Error> {
    let running = Fixture::filled(1, 3).await?;
    let (broker, group) = (running.broker.clone(), running.group.clone());
    let other = Fixture { broker, topic: unique("other"), group, partitions: 1 };
    ask(&other.broker, CreateTopic::new(&other.topic, 1)).await?;
    other.fill(0..2).await?;
    let (consumer, seen) = running.recorder().await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(other.committed().await?, [0]);

    ask(&other.broker, Commit::new(&other.topic, &other.group, 0, 1)).await?;
    let (other_consumer, other_seen) = other.recorder().await?;
    ask(&other_consumer, CaughtUp).await?;
    stop(&other_consumer).await?;
    assert_eq!(other_seen.entries(), [(0, 1)]);

    ask(&other.broker, DeleteGroup::new(&other.topic, &other.group)).await?;
    assert_eq!([running.committed().await?, other.committed().await?], [[3], [0]]);
    assert_eq!(offsets_in(0, &seen.entries()), [0, 1, 2]);
    stop(&consumer).await
}
