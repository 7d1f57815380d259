//! Usage for each customer and hour, billed once. Usage that comes after its hour is billed goes on the next bill.
//!
//! ```sh
//! cargo run --example metering   # PARTIX_URL=kafka://… needs the feature `kafka`
//! ```

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use actix::Addr;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, Error, Event, Keyed, NewRecord, Publish,
    PublishBatch, Topic,
};
use serde::{Deserialize, Serialize};

/// How long after an hour's end its usage may still arrive.
const GRACE: Duration = Duration::from_mins(10);

#[derive(Default, Serialize, Deserialize)]
struct Meter {
    /// Hours count from 1970.
    first_unbilled: u64,
    units: BTreeMap<u64, u64>,
}

async fn start(broker: &Addr<Broker>, usage: &Topic<u64>) -> Result<Addr<Consumer>, Error> {
    broker.send(CreateTopic::from(usage)).await??;
    broker.send(CreateTopic::new("bills", 1)).await??;
    let handler = async |meter: &mut Keyed<Meter>, event: Event<u64>| {
        let hour = meter.time().duration_since(UNIX_EPOCH)?.as_secs() / 3600;
        let Meter { first_unbilled, units } = meter.get_or_default();
        match event {
            Event::Record(used) => {
                let hour = hour.max(*first_unbilled);
                *units.entry(hour).or_default() += used.payload();
                meter.set_timer(
                    &hour.to_string(),
                    UNIX_EPOCH + Duration::from_hours(hour + 1) + GRACE,
                );
            }
            Event::Timer(name) => {
                let hour: u64 = name.parse()?;
                *first_unbilled = (hour + 1).max(*first_unbilled);
                let bill = format!("{} units in hour {hour}", units.remove(&hour).unwrap_or(0));
                meter.publish(Publish::new("bills", bill).key(meter.key()));
            }
        }
        Ok(())
    };
    let meters = Topic::json("meters", usage.partitions());
    Consumer::builder(broker, usage, "metering").start_stateful(&meters, handler).await
}

#[actix::main]
async fn main() -> Result<(), Error> {
    let broker = Broker::connect(std::env::var("PARTIX_URL").unwrap_or("memory://".into())).await?;
    let usage = Topic::json("usage", 4);
    start(&broker, &usage).await?;
    let print = |bill: Delivery| async move {
        println!(
            "{}: {}",
            str::from_utf8(bill.key().unwrap_or_default())?,
            str::from_utf8(bill.value())?
        );
        Ok(())
    };
    Consumer::builder(&broker, "bills", "printer").start(print).await?;
    let hours_ago = |hours| SystemTime::now() - Duration::from_hours(hours);
    let used =
        |(units, hours): (u64, u64)| NewRecord::new(units).key("acme").timestamp(hours_ago(hours));
    broker.send(PublishBatch::new(&usage, [(5, 3), (7, 3), (2, 2)].map(used))).await??;
    broker.send(CaughtUp).await?
}
