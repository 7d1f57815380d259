//! A million timers that are due at once. It has a process of its own, since it weighs the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, DescribeConsumer, Error, Event, Keyed, NewRecord,
    Publish, PublishBatch, Stop, Topic,
};
use tokio::task::yield_now;
use tokio::time::advance;

const KEYS: usize = 10_000;
const TIMERS_OF_A_KEY: usize = 100;
const TIMERS: usize = KEYS * TIMERS_OF_A_KEY;
const HOUR: Duration = Duration::from_hours(1);

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Weighing;

#[global_allocator]
static ALLOCATOR: Weighing = Weighing;

// SAFETY: every call goes to `System` unchanged, and the counters never allocate.
unsafe impl GlobalAlloc for Weighing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(memory, layout) }
    }
}

#[derive(Default)]
struct Calls {
    timers: Cell<usize>,
    pings: Cell<usize>,
}

async fn start(broker: &Addr<Broker>, calls: &Rc<Calls>) -> Result<Addr<Consumer>, Error> {
    let calls = calls.clone();
    let handler = async move |keyed: &mut Keyed<()>, event: Event| {
        match event {
            Event::Record(record) if record.value() == b"ping" => calls.pings.update(|it| it + 1),
            Event::Record(_) => (0..TIMERS_OF_A_KEY)
                .for_each(|name| keyed.set_timer(&name.to_string(), keyed.time() + HOUR)),
            Event::Timer(_) => calls.timers.update(|it| it + 1),
        }
        Ok(())
    };
    Consumer::builder(broker, "in", "g").start_stateful(&Topic::json("state", 2), handler).await
}

#[actix::test]
async fn a_million_timers_take_little_more_memory_and_leave_records_rebalances_and_stops_their_turn()
-> Result<(), Error> {
    tokio::time::pause();
    let (broker, calls) = (Broker::default().start(), Rc::<Calls>::default());
    broker.send(CreateTopic::new("in", 2)).await??;
    let first = start(&broker, &calls).await?;
    let keys = (0..KEYS).map(|key| NewRecord::new("").key(key.to_string()));
    broker.send(PublishBatch::new("in", keys)).await??;
    first.send(CaughtUp).await??;
    let at_rest = LIVE.load(Relaxed);
    PEAK.store(at_rest, Relaxed);

    advance(2 * HOUR).await;
    // A consumer takes turns with others by the time that it has used.
    tokio::time::resume();
    while calls.timers.get() == 0 {
        yield_now().await;
    }
    broker.send(Publish::new("in", "ping").key("other")).await??;
    while calls.pings.get() == 0 {
        yield_now().await;
    }
    assert!(calls.timers.get() < TIMERS / 2, "the record waited for most timers");

    let second = start(&broker, &calls).await?;
    while second.send(DescribeConsumer).await??.partitions.is_empty() {
        yield_now().await;
    }
    assert!(calls.timers.get() < TIMERS / 2, "the rebalance waited for most timers");
    first.send(Stop::within(HOUR)).await??;
    assert!(calls.timers.get() < TIMERS / 2, "the stop waited for most timers");

    second.send(CaughtUp).await??;
    assert_eq!(calls.timers.get(), TIMERS);
    let growth = PEAK.load(Relaxed) - at_rest;
    assert!(growth < at_rest / 10, "the heap grew by {growth} bytes from {at_rest}");
    Ok(())
}
