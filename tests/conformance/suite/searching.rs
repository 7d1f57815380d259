//! Searching a topic from its newest record back.

use std::iter::repeat_n;
use std::time::{Duration, SystemTime};

use partix::{Error, NewRecord, PublishBatch, Record, Search};

use super::{Fixture, a_minute_ago, ask};
use crate::common::in_time;

/// The values that each step finds.
async fn steps(f: &Fixture, search: Search) -> Result<Vec<Vec<String>>, Error> {
    let (mut steps, mut next) = (Vec::new(), Some(search));
    while let Some(search) = next {
        let found = ask(&f.broker, search).await?;
        let value = |it: &Record| String::from_utf8_lossy(it.value()).into_owned();
        steps.push(found.records.iter().map(value).collect());
        next = found.next;
    }
    Ok(steps)
}

#[actix::test]
async fn finds_come_newest_first_over_partitions_by_key_or_text() -> Result<(), Error> {
    let (f, base) = (Fixture::new(3).await?, a_minute_ago());
    let records = (0..30u32).map(|n| {
        let record = NewRecord::new(format!("v{n}"))
            .key(format!("k{}", n % 10))
            .header("h", format!("h{n}!"));
        record.partition(n % 3).timestamp(base + Duration::from_millis(n.into()))
    });
    ask(&f.broker, PublishBatch::new(&f.topic, records)).await?;
    let all = Search::new(&f.topic);

    let newest_first = Vec::from_iter((0..30).rev().map(|n| format!("v{n}")));
    let pages = steps(&f, all.clone().max(7)).await?;
    assert_eq!((pages.len(), pages.concat()), (5, newest_first));
    for (search, expected) in [
        (all.clone().key("k4").max(2), &["v24", "v14", "v4"][..]),
        (all.clone().key("k"), &[]),
        (all.clone().text("k9"), &["v29", "v19", "v9"]),
        (all.clone().text("h2!"), &["v2"]),
        (all.clone().text("v1").key("k1"), &["v11", "v1"]),
        (all.clone().partition(1).before(2), &["v4", "v1"]),
    ] {
        assert_eq!(steps(&f, search.clone()).await?.concat(), expected, "{search:?}");
    }
    for bad in [all.clone().before(1), all.clone().partition(3), all.max(0)] {
        assert!(!ask(&f.broker, bad).await.unwrap_err().is_transient());
    }
    Ok(())
}

/// Stores the values 0, 1, … with these partitions and timestamps, and gives them newest first.
async fn store(
    f: &Fixture,
    records: impl IntoIterator<Item = (u32, SystemTime)>,
) -> Result<Vec<String>, Error> {
    let record = |(n, (partition, time)): (usize, (u32, SystemTime))| {
        NewRecord::new(n.to_string()).partition(partition).timestamp(time)
    };
    let batch = PublishBatch::new(&f.topic, records.into_iter().enumerate().map(record));
    let stored = ask(&f.broker, batch).await?.len();
    Ok((0..stored).rev().map(|n| n.to_string()).collect())
}

#[actix::test]
async fn records_of_one_millisecond_come_in_the_turns_that_they_took() -> Result<(), Error> {
    let (f, time) = (Fixture::new(4).await?, a_minute_ago());
    let newest_first = store(&f, (0..42).map(|n| (n % 4, time))).await?;
    for max in [1, 5, 100] {
        assert_eq!(steps(&f, Search::new(&f.topic).max(max)).await?.concat(), newest_first);
    }
    Ok(())
}

#[actix::test]
async fn old_timestamps_hide_nothing_that_lies_before_them() -> Result<(), Error> {
    let base = a_minute_ago();
    let at = |n: u32| base + Duration::from_millis(n.into());
    let old = (1, base - Duration::from_secs(3600));
    for old_records in [1, 70] {
        let f = Fixture::new(2).await?;
        let (earlier, later) = ((0..60).map(|n| (n % 2, at(n))), (60..65).map(|n| (0, at(n))));
        let newest_first =
            store(&f, earlier.chain(repeat_n(old, old_records)).chain(later)).await?;
        for max in [7, 25, 100, 200] {
            let found = steps(&f, Search::new(&f.topic).max(max)).await?.concat();
            assert_eq!(found, newest_first, "{old_records} old records, {max} in a step");
        }
    }
    Ok(())
}

#[actix::test]
async fn old_timestamps_that_do_not_match_hide_no_newer_find() -> Result<(), Error> {
    let (f, base) = (Fixture::new(2).await?, a_minute_ago());
    let record = |value: &str, partition, time| {
        NewRecord::new(value.to_owned()).partition(partition).timestamp(time)
    };
    let finds = [record("find 1", 0, base), record("find 2", 1, base + Duration::from_secs(1))];
    let old = (0..100).map(|_| record("other", 1, base - Duration::from_secs(3600)));
    ask(&f.broker, PublishBatch::new(&f.topic, finds.into_iter().chain(old))).await?;
    for max in [1, 2, 20] {
        let found = steps(&f, Search::new(&f.topic).text("find").max(max)).await?.concat();
        assert_eq!(found, ["find 2", "find 1"], "{max} in a step");
    }
    Ok(())
}

#[actix::test]
async fn a_long_run_of_old_timestamps_counts_at_the_newest_before_it() -> Result<(), Error> {
    let (f, base) = (Fixture::new(2).await?, a_minute_ago());
    let at = |n: u32| base + Duration::from_millis(n.into());
    let earlier = (0..9_000).map(|n| (n % 2, at(n)));
    let quiet = (9_000..14_000).map(|n| (1, at(n)));
    let old = repeat_n((1, base - Duration::from_secs(3600)), 5_000);
    // These are newer than all but the last few of the quiet partition.
    let behind = (13_900..13_905).map(|n| (0, at(n)));
    let newest_first = store(&f, earlier.chain(behind).chain(quiet).chain(old)).await?;
    let found = ask(&f.broker, Search::new(&f.topic).max(20)).await?;
    let values = found.records.iter().map(|it| String::from_utf8_lossy(it.value()));
    // A step that runs out of time finds fewer.
    assert_eq!(Vec::from_iter(values), newest_first[..found.records.len().max(1)]);
    assert!(found.is_disordered);
    Ok(())
}

#[actix::test]
async fn the_order_is_in_doubt_when_a_quiet_partition_ends_in_old_timestamps() -> Result<(), Error>
{
    let base = a_minute_ago();
    let at = |n: u32| base + Duration::from_millis(n.into());
    let (old, future) = (base - Duration::from_secs(3600), base + Duration::from_secs(1800));
    for (first, rest, is_in_doubt) in [(old, old, false), (base, old, true), (future, old, true)] {
        let f = Fixture::new(2).await?;
        let quiet = [(1, first)].into_iter().chain(repeat_n((1, rest), 5_000));
        store(&f, quiet.chain((1..100).map(|n| (0, at(n))))).await?;
        // A step that runs out of time finds fewer, and may be in doubt for that reason alone.
        let whole_step = async {
            loop {
                match ask(&f.broker, Search::new(&f.topic).max(20)).await {
                    Ok(found) if found.records.len() < 20 => {}
                    step => break step,
                }
            }
        };
        let found = in_time(whole_step).await?;
        assert_eq!(found.is_disordered, is_in_doubt, "{first:?}");
    }
    Ok(())
}

#[actix::test]
async fn a_timestamp_in_the_future_lifts_no_other_record() -> Result<(), Error> {
    let (f, base) = (Fixture::new(2).await?, a_minute_ago());
    let future = (1, base + Duration::from_secs(1800));
    let rest = (0..40).map(|n| (n % 2, base + Duration::from_millis(n.into())));
    let newest_first = store(&f, [future].into_iter().chain(rest)).await?;
    let found = steps(&f, Search::new(&f.topic).max(10)).await?.concat();
    // Nothing tells where the record itself belongs.
    let others = Vec::from_iter(found.into_iter().filter(|value| value != "0"));
    assert_eq!(others, newest_first[..40]);
    Ok(())
}

#[actix::test]
async fn the_steps_count_each_record_once() -> Result<(), Error> {
    let (f, time) = (Fixture::new(3).await?, a_minute_ago());
    store(&f, (0..500).map(|n| (n % 3, time))).await?;
    let (mut searched, mut next) = (0, Some(Search::new(&f.topic).text("7").max(10)));
    while let Some(search) = next {
        let found = ask(&f.broker, search).await?;
        (searched, next) = (searched + found.searched, found.next);
    }
    assert_eq!(searched, 500);
    Ok(())
}

#[actix::test]
async fn records_that_arrive_between_steps_cause_no_skip_or_repeat() -> Result<(), Error> {
    let f = Fixture::filled(1, 5).await?;
    let first = ask(&f.broker, Search::new(&f.topic).max(2)).await?;
    f.fill(5..9).await?;
    assert_eq!(steps(&f, first.next.unwrap()).await?.concat(), ["m2", "m1", "m0"]);
    Ok(())
}

#[actix::test]
async fn large_records_are_paged_by_size_and_none_is_skipped() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    for n in 0..20 {
        ask(&f.broker, PublishBatch::new(&f.topic, [format!("{n:02}").repeat(250_000)])).await?;
    }
    let pages = steps(&f, Search::new(&f.topic)).await?;
    let numbers = pages.iter().flatten().map(|value| value[..2].parse::<u32>().unwrap());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter((0..20).rev()));
    assert!(pages.iter().all(|page| page.len() <= 9));
    Ok(())
}
