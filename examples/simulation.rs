//! Two producers, two groups and a rewind. It checks its own results.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Commit, Consumer, CreateTopic, Delivery, Error, NewRecord, Poll, Position,
    Producer, RegisterGroup, Seek, Shutdown,
};

const BILLING: &str = "billing-service";
const ANALYTICS: &str = "analytics-service";
const ORDERS: [[&str; 2]; 2] =
    [["Order-101-Paid", "Order-102-Paid"], ["Order-201-Paid", "Order-202-Paid"]];

#[actix::main]
async fn main() -> Result<(), Error> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("orders", 2)).await??;
    broker.send(RegisterGroup::new("orders", BILLING)).await??;
    broker.send(RegisterGroup::new("orders", ANALYTICS)).await??;

    println!("Two producers publish at once.");
    futures::try_join!(produce(&broker, 0), produce(&broker, 1))?;

    println!("Billing reads both partitions.");
    let billed = Rc::new(RefCell::new([Vec::new(), Vec::new()]));
    let ledger = billed.clone();
    let billing = Consumer::builder(&broker, "orders", BILLING)
        .start(move |delivery: Delivery| {
            let ledger = ledger.clone();
            async move {
                let order = std::str::from_utf8(delivery.value())?;
                println!("  {BILLING} {} {order}", delivery.id());
                ledger.borrow_mut()[delivery.partition() as usize].push(order.to_owned());
                Ok(())
            }
        })
        .await?;
    billing.send(CaughtUp).await??;
    assert_eq!(billed.take(), ORDERS);

    println!("Analytics finds partition 0 still whole. It polls and commits by hand.");
    let records = broker.send(Poll::new("orders", ANALYTICS, 0, 10)).await??;
    for record in &records {
        println!("  {ANALYTICS} {} {}", record.id(), String::from_utf8_lossy(record.value()));
    }
    assert!(records.iter().map(|record| record.value()).eq(ORDERS[0].map(str::as_bytes)));
    broker.send(Commit::new("orders", ANALYTICS, 0, records.next_offset())).await??;

    println!("Billing is rewound, and replays.");
    broker.send(Seek::new("orders", BILLING, Position::Earliest)).await??;
    billing.send(CaughtUp).await??;
    assert_eq!(billed.take(), ORDERS);

    println!("The broker shuts down, and reports what nobody read.");
    let report = broker.send(Shutdown::within(Duration::from_secs(5))).await??;
    report.backlog.iter().for_each(|backlog| println!("  {backlog}"));
    assert_eq!(report.backlog.iter().map(|backlog| backlog.records).sum::<u64>(), 2);
    Ok(())
}

async fn produce(broker: &Addr<Broker>, partition: u32) -> Result<(), Error> {
    let producer = Producer::open(broker, "orders").await?;
    for order in ORDERS[partition as usize] {
        let id = producer.send(NewRecord::new(order).partition(partition)).await?;
        println!("  published {id} {order}");
    }
    Ok(())
}
