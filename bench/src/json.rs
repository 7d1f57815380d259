//! Typed JSON records, against ruststream's memory broker. Each is about 100 bytes as JSON.

use std::time::Instant;

use actix::Actor;
use anyhow::Result;
use partix::{CaughtUp, Consumer, CreateTopic, Delivery, Producer, Topic};
use ruststream::memory::prelude::*;
use serde::{Deserialize, Serialize};

use crate::measure::{Bench, on_new_system};
use crate::report::Target;
use crate::throughput::RATE;
use crate::work::{BATCH, Tally, Work};

#[derive(Debug, Serialize, Deserialize, Outgoing)]
#[outgoing(name = "orders")]
struct Order {
    id: u64,
    customer: String,
    item: String,
    cents: u64,
    is_gift: bool,
}

thread_local! {
    /// ruststream's handler is a plain function, so both sides count here.
    static SEEN: Tally = Tally::default();
}

impl Order {
    fn sample() -> Self {
        let (customer, item) = ("customer-00017".into(), "blue-teapot-large".into());
        Self { id: 0, customer, item, cents: 12_950, is_gift: false }
    }

    fn count(&self) {
        SEEN.with(|seen| seen.add(&self.id.to_le_bytes()));
    }
}

pub fn suite(bench: &mut Bench) -> Result<()> {
    // The checksum is over the ids, which have 8 bytes.
    let work = Work { count: bench.size(500_000), size: 8 };
    let [ours, theirs] = bench.interleave([&|| ours(work), &|| theirs(work)])?;
    let (ours, theirs) = (ours.named("partix", RATE), theirs.named("ruststream", RATE));
    bench.ratio("json_vs_ruststream", Target::None, ours, theirs);
    Ok(())
}

fn ours(work: Work) -> Result<f64> {
    on_new_system(async {
        let (broker, orders) =
            (partix::Broker::default().start(), Topic::<Order>::json("orders", 1));
        broker.send(CreateTopic::from(&orders)).await??;
        let handler = |delivery: Delivery<Order>| async move {
            delivery.payload().count();
            Ok(())
        };
        let consumer = Consumer::builder(&broker, &orders, "group").start(handler).await?;
        let producer = Producer::open(&broker, &orders).await?;
        let (mut order, began) = (Order::sample(), Instant::now());
        for id in 0..work.count {
            order.id = id;
            producer.enqueue(&order).await?;
        }
        producer.flush().await?;
        consumer.send(CaughtUp).await??;
        work.rate(began, &[SEEN.with(Tally::take)])
    })
}

#[subscriber("orders")]
async fn handle(order: &Order) -> HandlerOutcome {
    order.count();
    HandlerOutcome::ack()
}

fn theirs(work: Work) -> Result<f64> {
    on_new_system(async {
        let broker = MemoryBroker::new();
        let publisher = broker.publisher();
        let app = RustStream::new(AppInfo::new("bench", "0")).with_broker(broker, |it| {
            it.include(handle);
        });
        let _running = app.start().await?;
        let (mut order, began) = (Order::sample(), Instant::now());
        for id in 0..work.count {
            order.id = id;
            publisher.message(&order).publish().await?;
            // It has no back-pressure. Letting the subscriber keep up keeps its queue in the cache.
            while (id + 1 == work.count || id % BATCH == 0) && SEEN.with(Tally::count) <= id {
                tokio::task::yield_now().await;
            }
        }
        work.rate(began, &[SEEN.with(Tally::take)])
    })
}
