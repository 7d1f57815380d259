//! How a compacted topic makes room.

use actix::{Actor, Addr};
use partix::{
    Broker, Commit, Consume, CreateTopic, DescribeTopic, Error, Fetch, Limits, NewRecord, Producer,
    Publish, RegisterGroup,
};

use crate::common::text;

const BUDGET: usize = 64 << 10;

async fn start(set_up: fn(CreateTopic) -> CreateTopic) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(set_up(CreateTopic::new("t", 1).budget(BUDGET).compact())).await??;
    Ok(broker)
}

/// Record `n` has key `n % keys`, and takes about 120 bytes.
async fn update(
    broker: &Addr<Broker>,
    numbers: std::ops::Range<u64>,
    keys: u64,
) -> Result<(), Error> {
    for n in numbers {
        broker.send(Publish::new("t", format!("{n:0100}")).key((n % keys).to_string())).await??;
    }
    Ok(())
}

async fn held_with_key(broker: &Addr<Broker>, key: &str) -> Result<Vec<u64>, Error> {
    let records = broker.send(Fetch::new("t", 0, 0, 10_000)).await??;
    Ok(records.iter().filter(|it| it.key() == Some(key.as_bytes())).map(|it| it.offset()).collect())
}

#[actix::test]
async fn many_updates_fit_a_small_budget_or_total_and_each_key_keeps_its_newest_at_its_offset()
-> Result<(), Error> {
    for (limits, budget) in
        [(Limits::default(), BUDGET), (Limits::default().memory(BUDGET), 1 << 30)]
    {
        let broker = Broker::builder().limits(limits).start()?;
        broker.send(CreateTopic::new("t", 1).budget(budget).compact()).await??;
        broker.send(Publish::new("t", "0").key("quiet")).await??;
        let producer = Producer::open(&broker, "t").await?;
        for n in 1..=50_000 {
            producer
                .enqueue(NewRecord::new(format!("{n:0100}")).key((n % 100).to_string()))
                .await?;
        }
        producer.flush().await?;

        let records = broker.send(Fetch::new("t", 0, 0, 10_000)).await??;
        assert!(records.iter().all(|it| text(it.value()).parse() == Ok(it.offset())));
        let offsets = crate::common::offsets(&records);
        assert!(
            offsets[0] == 0 && offsets.ends_with(&Vec::from_iter(49_901..=50_000)),
            "{offsets:?}"
        );
        assert!(broker.send(DescribeTopic::new("t")).await??.bytes.unwrap() <= BUDGET);
    }
    Ok(())
}

#[actix::test]
async fn a_group_that_holds_back_loses_no_update_and_is_named() -> Result<(), Error> {
    let broker = start(|topic| topic).await?;
    broker.send(RegisterGroup::new("t", "audit")).await??;
    let full = update(&broker, 0..1_000, 1).await.unwrap_err();
    assert!(matches!(&full, Error::Full { group: Some(group), .. } if group == "audit"), "{full}");
    let end = broker.send(DescribeTopic::new("t")).await??.partitions[0].end;
    assert_eq!(held_with_key(&broker, "0").await?, Vec::from_iter(0..end));

    broker.send(Commit::new("t", "audit", 0, 100)).await??;
    update(&broker, 0..1, 1).await?;
    assert_eq!(held_with_key(&broker, "0").await?, Vec::from_iter(100..=end));
    Ok(())
}

#[actix::test]
async fn full_of_live_keys_it_is_full_whatever_is_committed_unless_it_may_drop_them()
-> Result<(), Error> {
    let broker = start(|topic| topic).await?;
    update(&broker, 0..1_000, 1_000).await.unwrap_err();
    broker.send(Consume::new("t", "g", 0, 10_000)).await??;
    let full = update(&broker, 999..1_000, 1_000).await.unwrap_err();
    assert!(full.to_string().contains("newest records of its keys"), "{full}");
    assert_eq!(held_with_key(&broker, "0").await?, [0]);

    tokio::time::resume();
    update(&start(CreateTopic::drop_oldest).await?, 0..2_000, 2_000).await
}

#[actix::test]
async fn a_tombstone_stays_until_every_group_has_passed_it() -> Result<(), Error> {
    let broker = start(|topic| topic).await?;
    broker.send(RegisterGroup::new("t", "slow").hold_back(false)).await??;
    broker.send(Publish::new("t", "v").key("gone")).await??;
    broker.send(Publish::tombstone("t", "gone")).await??;
    update(&broker, 0..1_000, 3).await?;
    assert_eq!(held_with_key(&broker, "gone").await?, [1]);
    broker.send(Commit::new("t", "slow", 0, 2)).await??;
    update(&broker, 0..1_000, 3).await?;
    assert_eq!(held_with_key(&broker, "gone").await?, [0; 0]);
    Ok(())
}

#[actix::test]
async fn racing_consumes_cross_the_holes_and_share_no_record() -> Result<(), Error> {
    let broker = start(|topic| topic).await?;
    update(&broker, 0..2_000, 3).await?;
    let held = crate::common::offsets(&broker.send(Fetch::new("t", 0, 0, 4)).await??);
    let (first, second) =
        (broker.send(Consume::new("t", "g", 0, 2)), broker.send(Consume::new("t", "g", 0, 2)));
    let consumed = [first.await??, second.await??].map(|it| crate::common::offsets(&it)).concat();
    assert!(held[0] > 1_000 && consumed == held, "{consumed:?}, {held:?}");
    Ok(())
}

#[actix::test]
async fn a_topic_that_is_full_of_live_keys_can_still_lose_some() -> Result<(), Error> {
    let broker = start(|topic| topic).await?;
    assert!(matches!(update(&broker, 0..1_000, u64::MAX).await, Err(Error::Full { .. })));
    for key in 0..300 {
        broker.send(Publish::tombstone("t", key.to_string())).await??;
    }
    update(&broker, 1_000..1_200, u64::MAX).await
}

#[actix::test]
async fn one_that_drops_its_oldest_drops_no_live_key_while_compaction_can_make_room()
-> Result<(), Error> {
    let broker = start(CreateTopic::drop_oldest).await?;
    update(&broker, 0..400, u64::MAX).await?;
    update(&broker, 400..3_000, 1).await?;
    let oldest = broker.send(Fetch::new("t", 0, 0, 1)).await??;
    assert_eq!(oldest.iter().map(|record| record.offset()).collect::<Vec<_>>(), [1]);

    update(&broker, 3_000..4_000, u64::MAX).await?;
    assert!(broker.send(DescribeTopic::new("t")).await??.partitions[0].earliest > 400);
    Ok(())
}

#[actix::test]
async fn compaction_has_its_turn_under_the_brokers_total_and_with_no_wait_for_room()
-> Result<(), Error> {
    tokio::time::pause();
    let no_wait = Limits::default().full_wait(std::time::Duration::ZERO);
    for (limits, budget) in [(Limits::default().memory(70_000), 1 << 30), (no_wait, BUDGET)] {
        let broker = Broker::builder().limits(limits).start()?;
        broker.send(CreateTopic::new("t", 1).budget(budget).compact().drop_oldest()).await??;
        update(&broker, 0..400, u64::MAX).await?;
        update(&broker, 400..3_000, 1).await?;
        assert_eq!(held_with_key(&broker, "1").await?, [1]);
    }
    Ok(())
}

#[actix::test]
async fn a_producers_tombstones_fit_a_small_topic_that_is_full() -> Result<(), Error> {
    let broker = start(|topic| topic).await?;
    assert!(matches!(update(&broker, 0..1_000, u64::MAX).await, Err(Error::Full { .. })));
    let producer = Producer::open(&broker, "t").await?;
    for key in 0..400 {
        producer.enqueue(NewRecord::tombstone(key.to_string())).await?;
    }
    producer.flush().await?;
    update(&broker, 1_000..1_300, u64::MAX).await
}

#[actix::test]
async fn superseded_records_make_room_for_another_topic_under_the_brokers_total()
-> Result<(), Error> {
    tokio::time::pause();
    let broker = Broker::builder().limits(Limits::default().memory(200_000)).start()?;
    broker.send(CreateTopic::new("t", 1).compact()).await??;
    broker.send(CreateTopic::new("other", 1)).await??;
    broker.send(CreateTopic::new("feed", 1).drop_oldest()).await??;
    broker.send(Publish::new("feed", "unread")).await??;
    broker.send(RegisterGroup::new("t", "g")).await??;
    update(&broker, 0..1_300, 1).await?;
    let large = || broker.send(Publish::new("other", vec![0; 100_000]));
    assert!(matches!(large().await?, Err(Error::Full { .. })));
    broker.send(Commit::new("t", "g", 0, 1_300)).await??;
    large().await??;
    assert_eq!(broker.send(Fetch::new("feed", 0, 0, 1)).await??.len(), 1);
    Ok(())
}
