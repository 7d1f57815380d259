//! Searching a topic from its newest record back.

use std::time::Duration;

use partix::{Error, NewRecord, PublishBatch, Record, Search};

use super::{Fixture, a_minute_ago, ask};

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
