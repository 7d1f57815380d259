//! A handler that fails on every seventh record, and always on one. Each key stays in order, the
//! one becomes a dead letter, and a redrive brings it back once the fault is mended.

use std::cell::RefCell;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use actix::Actor;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, DeadLetter, Delivery, DescribeConsumer, Error, Fetch,
    Nack, Publish, Redrive, Retry, Shutdown,
};

const ACCOUNTS: usize = 10;
const POISON: usize = 50;

#[derive(Default)]
struct Ledger {
    /// The payments booked to each account.
    accounts: [Vec<usize>; ACCOUNTS],
    is_mended: bool,
}

impl Ledger {
    fn book(&mut self, delivery: &Delivery) -> Result<(), Nack> {
        let payment: usize = std::str::from_utf8(delivery.value())?.parse()?;
        if payment == POISON && !self.is_mended {
            return Err(Nack::retry("unknown currency"));
        }
        if payment.is_multiple_of(7) && delivery.attempt() == 1 {
            return Err(Nack::retry("write conflict"));
        }
        self.accounts[payment % ACCOUNTS].push(payment);
        Ok(())
    }
}

#[actix::main]
async fn main() -> Result<(), Error> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("payments", 2)).await??;
    for payment in 0..100 {
        let account = format!("account-{}", payment % ACCOUNTS);
        broker.send(Publish::new("payments", payment.to_string()).key(account)).await??;
    }

    let ledger = Rc::new(RefCell::new(Ledger::default()));
    let shared = ledger.clone();
    let consumer = Consumer::builder(&broker, "payments", "ledger")
        .concurrency(16)
        .retry(Retry::attempts(3).backoff(Duration::from_millis(5), Duration::from_secs(1)))
        .start(move |delivery: Delivery| ready(shared.borrow_mut().book(&delivery)))
        .await?;
    consumer.send(CaughtUp).await??;

    let info = consumer.send(DescribeConsumer).await??;
    println!("{} handled, {} retries, {} dead", info.handled, info.retries, info.dead_letters);
    assert_eq!((info.handled, info.retries, info.dead_letters), (99, 17, 1));
    assert!(ledger.borrow().accounts.iter().all(|payments| payments.is_sorted()));
    println!("Every account's payments were booked in order.");

    for record in broker.send(Fetch::new("payments.ledger.dlq", 0, 0, 10)).await?? {
        let DeadLetter { origin, attempts, error, .. } = DeadLetter::of(&record).unwrap();
        println!("{origin} was given up on after {attempts} attempts: {error}");
        assert_eq!((attempts, error), (3, "unknown currency"));
    }

    ledger.borrow_mut().is_mended = true;
    assert_eq!(broker.send(Redrive::new("payments", "ledger")).await??.handled, 1);
    assert_eq!(ledger.borrow().accounts[POISON % ACCOUNTS].last(), Some(&POISON));
    println!("After the fix, a redrive booked it.");

    broker.send(Shutdown::within(Duration::from_secs(5))).await??;
    Ok(())
}
