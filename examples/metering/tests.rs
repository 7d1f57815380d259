use actix::Actor;
use partix::{Fetch, Stop};
use tokio::time::advance;

use super::*;

#[actix::test]
async fn each_hour_is_billed_once_through_an_outage_and_late_usage_is_not_lost() -> Result<(), Error>
{
    tokio::time::pause();
    let (broker, usage) = (Broker::default().start(), Topic::json("usage", 4));
    let hour = UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600;
    let used = async |units: u64, minute: u64| {
        let time = UNIX_EPOCH + Duration::from_mins(hour * 60 + minute);
        broker.send(Publish::new(&usage, units).key("acme").timestamp(time)).await?
    };
    let metering = start(&broker, &usage).await?;
    used(1, 0).await?;
    metering.send(Stop::within(Duration::from_secs(1))).await??;

    advance(Duration::from_hours(3)).await;
    // The second is late but within the grace, and the last comes after its hour's bill.
    for (units, minute) in [(20, 65), (300, 59), (4_000, 75), (50_000, 30)] {
        used(units, minute).await?;
    }
    start(&broker, &usage).await?.send(CaughtUp).await??;
    let bills = broker.send(Fetch::new("bills", 0, 0, 10)).await??;
    let bills =
        Vec::from_iter(bills.iter().map(|it| String::from_utf8_lossy(it.value()).into_owned()));
    assert_eq!(
        bills,
        [format!("301 units in hour {hour}"), format!("54020 units in hour {}", hour + 1)]
    );
    Ok(())
}
