//! A stateful member whose thread is frozen until its partition has moved. These run on real time.

use std::sync::mpsc;
use std::time::Duration;

use actix::{Actor, Arbiter};
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Error, Event, Fetch, Keyed, Nack, Publish, Table,
    Topic,
};
use tokio::sync::oneshot;

use crate::common::{Gate, PATIENCE, in_time, values};

/// The partition that a second member is given.
const MOVED: u32 = 1;

/// A record sets a timer, and then it or that timer stores the member's name and publishes it.
async fn sign(
    keyed: &mut Keyed<String>,
    event: Event,
    name: &str,
    before_signing: impl Fn(),
) -> Result<(), Nack> {
    if matches!(event, Event::Record(record) if record.value() == b"by timer") {
        keyed.set_timer("due", keyed.time() + Duration::from_millis(200));
        return Ok(());
    }
    before_signing();
    keyed.set(name.into());
    keyed.publish(Publish::new("out", name));
    Ok(())
}

#[actix::test]
async fn a_member_that_wakes_after_its_partition_has_moved_stores_nothing() -> Result<(), Error> {
    for value in ["by record", "by timer"] {
        let (broker, state) = (Broker::default().start(), Topic::<String>::json("state", 2));
        broker.send(CreateTopic::new("in", 2)).await??;
        broker.send(CreateTopic::new("out", 1)).await??;
        let (is_frozen, (thaw, thawed)) = (Gate::default(), mpsc::channel::<()>());
        let (started, zombie) = oneshot::channel();
        let (address, topic, gate) = (broker.clone(), state.clone(), is_frozen.clone());
        Arbiter::new().spawn_fn(move || {
            let freeze = move || {
                gate.open();
                let _ = thawed.recv();
            };
            let handler = async move |keyed: &mut Keyed<_>, event| {
                sign(keyed, event, "zombie", &freeze).await
            };
            let builder =
                Consumer::builder(&address, "in", "g").handover(Duration::from_millis(50));
            actix::spawn(
                async move { started.send(builder.start_stateful(&topic, handler).await) },
            );
        });
        let zombie = zombie.await.unwrap()?;
        broker.send(Publish::new("in", value).key("d").partition(MOVED)).await??;
        in_time(is_frozen.passed()).await;

        let handler =
            async |keyed: &mut Keyed<_>, event| sign(keyed, event, "successor", || ()).await;
        Consumer::builder(&broker, "in", "g").start_stateful(&state, handler).await?;
        let read = || broker.send(Fetch::new("out", 0, 0, 10).wait(PATIENCE));
        assert_eq!(values(&read().await??), ["successor"], "{value}");
        drop(thaw);
        in_time(zombie.send(CaughtUp)).await??;

        assert_eq!(values(&read().await??), ["successor"], "{value}");
        assert_eq!(Table::latest(&broker, &state).await?.get("d")?.as_deref(), Some("successor"));
    }
    Ok(())
}
