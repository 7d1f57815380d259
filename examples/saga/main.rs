//! An order is confirmed when it is paid, or cancelled after 15 minutes. A late payment is refunded.
//!
//! ```sh
//! cargo run --example saga   # PARTIX_URL=kafka://… needs the feature `kafka`
//! ```

mod orders;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use orders::{Outcome, Shop};
use partix::{Broker, CaughtUp, Consumer, Delivery, Error, Publish};

const TIME_TO_PAY: Duration = Duration::from_mins(15);

#[actix::main]
async fn main() -> Result<(), Error> {
    let broker = Broker::connect(std::env::var("PARTIX_URL").unwrap_or("memory://".into())).await?;
    let shop = Shop::open(&broker).await?;

    // All this happened an hour ago, while the saga was down.
    let placed = SystemTime::now() - Duration::from_hours(1);
    for (id, item) in [("o1", "tea"), ("o2", "jam"), ("o3", "oats")] {
        broker
            .send(Publish::new(&shop.orders, item.to_owned()).key(id).timestamp(placed))
            .await??;
    }
    for (id, minutes) in [("o1", 14), ("o2", 16)] {
        let paid = placed + Duration::from_mins(minutes);
        broker.send(Publish::new(&shop.payments, 450).key(id).timestamp(paid)).await??;
    }

    shop.start_saga(&broker, TIME_TO_PAY).await?;
    let print = |it: Delivery<Outcome>| async move {
        println!("{}: {:?}", str::from_utf8(it.key().unwrap_or_default())?, it.payload());
        Ok(())
    };
    Consumer::builder(&broker, &shop.outcomes, "printer").start(print).await?;
    broker.send(CaughtUp).await?
}
