//! What the broker allocates and keeps, counted on the test's own thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use actix::{Actor, Addr};
use futures::StreamExt;
use partix::{
    Broker, CaughtUp, Commit, Consumer, CreateTopic, DeleteTopic, Delivery, DescribeConsumer,
    DescribeTopic, Error, Fetch, Limits, NewRecord, Position, Publish, PublishBatch, RecordStream,
    RegisterGroup,
};

const MIB: usize = 1 << 20;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to `System` unchanged, and the counters never allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        unsafe { System.dealloc(memory, layout) }
    }
}

fn live() -> usize {
    ALLOCATED.get().saturating_sub(FREED.get())
}

async fn broker(topic: CreateTopic) -> Result<Addr<Broker>, Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(topic).await??;
    Ok(broker)
}

#[actix::test]
async fn storing_a_batch_copies_it_once_at_most() -> Result<(), Error> {
    for (partitions, budget) in [(1, 256 * MIB), (1, 2 * MIB), (8, 256 * MIB)] {
        let broker = Broker::default().start();
        broker.send(CreateTopic::new("t", partitions).budget(budget)).await??;
        let batch = PublishBatch::new("t", std::iter::repeat_n([7; 1_000], 1_000));
        let before = ALLOCATED.get();
        broker.send(batch).await??;
        let allocated = ALLOCATED.get() - before;
        assert!(allocated < 1_150_000, "{allocated} bytes for {partitions} partitions of {budget}");
    }
    Ok(())
}

#[actix::test]
async fn a_stalled_stream_keeps_a_few_evicted_mebibytes() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 4).budget(64 * MIB).drop_oldest()).await?;
    let fill = async || {
        for _ in 0..70 {
            broker.send(Publish::new("t", vec![7; MIB])).await??;
        }
        Ok::<_, Error>(())
    };
    fill().await?;
    let (full, mut streams) = (live(), Vec::new());
    for _ in 0..4 {
        let mut stream = RecordStream::open(&broker, "t", Position::Earliest).await?;
        stream.next().await.unwrap()?;
        streams.push(stream);
        tokio::time::sleep(Duration::from_secs(1)).await;
        fill().await?;
    }
    assert!(live() - full < 4 * 6 * MIB, "{} MiB are kept", (live() - full) / MIB);
    Ok(())
}

#[actix::test]
async fn one_kept_record_does_not_keep_its_whole_batch() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 1).budget(32 * MIB).drop_oldest()).await?;
    let batch = || PublishBatch::new("t", std::iter::repeat_n([7; 1_000], 30_000));
    broker.send(batch()).await??;
    let kept = broker.send(Fetch::new("t", 0, 0, 1)).await??;
    for _ in 0..2 {
        broker.send(batch()).await??;
    }
    assert!(live() < 36 * MIB, "{} MiB are live", live() / MIB);
    assert_eq!(kept.len(), 1);
    Ok(())
}

#[actix::test]
async fn many_partly_evicted_partitions_keep_little_more_than_the_total() -> Result<(), Error> {
    let broker = Broker::builder().limits(Limits::default().memory(16 * MIB)).start()?;
    broker.send(CreateTopic::new("t", 100).drop_oldest()).await??;
    for partition in (0..100).cycle().take(250) {
        let batch = PublishBatch::new("t", std::iter::repeat_n([7; 1_000], 240));
        broker.send(batch.partition(partition)).await??;
        broker.send(Commit::new("t", "g", partition, 239)).await??;
    }
    assert!(live() < 21 * MIB, "{} MiB are live", live() / MIB);
    Ok(())
}

#[actix::test]
async fn a_million_delayed_records_take_nothing_beyond_the_log() -> Result<(), Error> {
    let broker = broker(CreateTopic::new("t", 4)).await?;
    for partition in (0..4).cycle().take(1_000) {
        let batch = PublishBatch::new("t", std::iter::repeat_n("v", 1_000));
        broker.send(batch.partition(partition)).await??;
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    let (log, allocated) = (live(), ALLOCATED.get());
    let builder = Consumer::builder(&broker, "t", "g").delay(Duration::from_secs(3_600));
    let consumer = builder.start(|_: Delivery| async { Ok(()) }).await?;
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(consumer.send(DescribeConsumer).await??.lag(), 1_000_000);
    assert!(live() - log < 100_000, "{} bytes are live beside the log", live() - log);

    consumer.send(CaughtUp).await??;
    // A timer for each record would take over 100 MB.
    let allocated = ALLOCATED.get() - allocated;
    assert!(allocated < 4 * MIB, "{allocated} bytes were allocated for them");
    Ok(())
}

/// One record for each key, with a value of `bytes`.
async fn update(
    broker: &Addr<Broker>,
    keys: impl Iterator<Item = u64>,
    bytes: usize,
) -> Result<(), Error> {
    let value = vec![7; bytes];
    let records = keys.map(|key| NewRecord::new(&value[..]).key(key.to_le_bytes()));
    broker.send(PublishBatch::new("t", records)).await?.map(drop)
}

#[actix::test]
async fn a_sparse_compacted_topic_keeps_little_more_than_is_counted() -> Result<(), Error> {
    // Of each so many records one has a key of its own, and the rest share one.
    for (partitions, stride, budget) in [(1, 2, MIB), (1, 10, MIB / 4), (10, 2, MIB)] {
        let broker = broker(CreateTopic::new("t", partitions).compact().budget(budget)).await?;
        let key = |number| if number % stride == 0 { number } else { 1 };
        update(&broker, 0..1, 8).await?;
        let (empty, mut first) = (live(), 0);
        while update(&broker, (first..first + 400).map(key), 8).await.is_ok() {
            first += 400;
        }
        let counted = broker.send(DescribeTopic::new("t")).await??.bytes.unwrap();
        let kept = live() - empty;
        assert!(counted > budget / 4 * 3 && kept < counted / 4 * 5, "{kept} bytes for {counted}");
        broker.send(DeleteTopic::new("t")).await??;
        tokio::time::sleep(Duration::from_secs(1)).await;
        tokio::time::resume();
    }
    Ok(())
}

/// What is allocated while a full compacted topic takes in its size again, as a group makes room.
async fn allocated_under_a_slow_group(budget: usize) -> Result<usize, Error> {
    let broker = broker(CreateTopic::new("t", 1).compact().budget(budget)).await?;
    broker.send(RegisterGroup::new("t", "slow")).await??;
    let keys = budget as u64 / 2_000;
    let publish = |first: u64| update(&broker, (first..first + 10).map(|it| it % keys), 500);
    let mut end = 0;
    while publish(end).await.is_ok() {
        end += 10;
    }
    let before = ALLOCATED.get();
    for first in (0..end).step_by(10) {
        broker.send(Commit::new("t", "slow", 0, first + 10)).await??;
        publish(end + first).await?;
    }
    tokio::time::resume();
    Ok(ALLOCATED.get() - before)
}

#[actix::test]
async fn a_full_compacted_topic_is_not_gone_through_for_each_commit() -> Result<(), Error> {
    let small = allocated_under_a_slow_group(MIB).await?;
    let large = allocated_under_a_slow_group(10 * MIB).await?;
    assert!(large < 15 * small, "{large} bytes against {small}");
    Ok(())
}

#[actix::test]
async fn a_topic_nearly_full_of_live_keys_is_not_gone_through_for_each_update() -> Result<(), Error>
{
    let broker = broker(CreateTopic::new("t", 1).compact().budget(8 * MIB)).await?;
    let mut keys = 0;
    while update(&broker, keys..keys + 1, 1_000).await.is_ok() {
        keys += 1;
    }
    // Keys are removed one by one, until updates go through.
    let mut stored = 0;
    while stored < 500 {
        keys -= 1;
        broker.send(Publish::tombstone("t", keys.to_le_bytes())).await??;
        let before = ALLOCATED.get();
        while stored < 500 && update(&broker, stored..stored + 1, 1_000).await.is_ok() {
            stored += 1;
        }
        let allocated = ALLOCATED.get() - before;
        assert!(allocated < 8 * MIB, "{allocated} bytes for {stored} updates");
    }
    Ok(())
}
