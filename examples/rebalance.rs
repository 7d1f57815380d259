//! A member joins a busy group and another leaves it. Partitions move, and every record is still
//! handled once and in order.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeGroup, Error, PublishBatch,
    Shutdown, Stop,
};

const PARTITIONS: usize = 4;
const PER_ROUND: u64 = 50;
const DEADLINE: Duration = Duration::from_secs(30);

/// The offsets handled in each partition, by whichever member.
type Handled = Rc<RefCell<[Vec<u64>; PARTITIONS]>>;

#[actix::main]
async fn main() -> Result<(), Error> {
    let (broker, handled) = (Broker::default().start(), Handled::default());
    broker.send(CreateTopic::new("orders", PARTITIONS as u32)).await??;

    println!("ada starts alone.");
    publish_round(&broker).await?;
    let ada = join(&broker, "ada", &handled).await?;
    assert_eq!(owners(&broker).await?, ["ada"; PARTITIONS]);

    println!("bob joins while ada is busy.");
    publish_round(&broker).await?;
    join(&broker, "bob", &handled).await?;
    assert_eq!(owners(&broker).await?, ["ada", "ada", "bob", "bob"]);

    println!("ada leaves while both are busy.");
    publish_round(&broker).await?;
    ada.send(Stop::within(DEADLINE)).await??;
    assert_eq!(owners(&broker).await?, ["bob"; PARTITIONS]);

    broker.send(Shutdown::within(DEADLINE)).await??;
    for offsets in handled.borrow().iter() {
        assert_eq!(*offsets, Vec::from_iter(0..3 * PER_ROUND));
    }
    println!("All {} records were handled once, in order.", 3 * PER_ROUND * PARTITIONS as u64);
    Ok(())
}

async fn publish_round(broker: &Addr<Broker>) -> Result<(), Error> {
    for partition in 0..PARTITIONS as u32 {
        let orders = (0..PER_ROUND).map(|number| format!("order {number}"));
        broker.send(PublishBatch::new("orders", orders).partition(partition)).await??;
    }
    Ok(())
}

async fn join(
    broker: &Addr<Broker>,
    name: &str,
    handled: &Handled,
) -> Result<Addr<Consumer>, Error> {
    let handled = handled.clone();
    let handler = move |delivery: Delivery| {
        let handled = handled.clone();
        async move {
            // Stands for a call to a database.
            tokio::time::sleep(Duration::from_millis(1)).await;
            handled.borrow_mut()[delivery.partition() as usize].push(delivery.offset());
            Ok(())
        }
    };
    Consumer::builder(broker, "orders", "billing").name(name).start(handler).await
}

/// Waits for the group to catch up, shows who holds what, and returns the owners, sorted.
async fn owners(broker: &Addr<Broker>) -> Result<Vec<String>, Error> {
    broker.send(CaughtUp).await??;
    let mut owners = Vec::new();
    for cursor in broker.send(DescribeGroup::new("orders", "billing")).await??.partitions {
        let owner = cursor.owner.unwrap_or_default();
        println!("  p{} is with {owner}, committed to {}", cursor.partition, cursor.committed);
        owners.push(owner);
    }
    owners.sort();
    Ok(owners)
}
