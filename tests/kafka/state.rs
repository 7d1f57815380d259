//! Keyed state where transactions are open, and where its last owner is not quite dead.

use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, Consumer, DescribeConsumer, Error, Event, Fetch, Keyed, Publish, Stop, Table, Topic,
    Wait,
};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use crate::backend::{servers, topic, unique};
use crate::common::{PATIENCE, in_time, values};
use crate::proxy::{ADD_OFFSETS_TO_TRANSACTION, HEARTBEAT, Proxy, Way};
use crate::support::{caught_up, connect, until};

#[actix::test]
async fn a_restore_shows_that_it_waits_at_an_open_transaction_and_takes_what_lies_behind_it()
-> Result<(), Error> {
    let ((broker, source), group) = (topic(1).await, unique("group"));
    let counts = Topic::<u64>::json(unique("counts"), 1);
    let count = async |count: &mut Keyed<u64>, _: Event| {
        *count.get_or_default() += 1;
        Ok(())
    };
    let start =
        || in_time(Consumer::builder(&broker, &source, &group).start_stateful(&counts, count));
    let publish = || broker.send(Publish::new(&source, "").key("a"));
    let first = start().await?;
    publish().await??;
    caught_up(&first).await?;

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers()).set("transactional.id", unique("dead"));
    let dead: BaseProducer = config.set("transaction.timeout.ms", "600000").create().unwrap();
    dead.init_transactions(PATIENCE).and_then(|()| dead.begin_transaction()).unwrap();
    dead.send(BaseRecord::to(counts.name()).key("a").payload("100")).unwrap();
    dead.flush(PATIENCE).unwrap();
    publish().await??;
    caught_up(&first).await?;
    first.send(Stop::within(PATIENCE)).await??;

    publish().await??;
    let start_and_wait = async || {
        let consumer = start().await?;
        let describe = async || consumer.send(DescribeConsumer).await.unwrap().unwrap();
        let has_begun = |it: &partix::LeaseInfo| {
            it.state.and_then(|it| it.restore).is_some_and(|it| it.read > 0)
        };
        until(async || describe().await.partitions.iter().any(has_begun)).await;
        let info = describe().await;
        assert_eq!((info.waiting_for, info.calls), (Some(Wait::Restore), 0));
        Ok::<_, Error>(consumer)
    };
    in_time(start_and_wait().await?.send(Stop::within(10 * PATIENCE))).await??;
    let last = start_and_wait().await?;
    dead.abort_transaction(PATIENCE).unwrap();
    caught_up(&last).await?;
    assert_eq!(Table::latest(&broker, &counts).await?.get("a")?, Some(3));
    Ok(())
}

#[actix::test]
async fn a_member_that_was_dropped_stores_nothing_of_a_commit_of_timers_alone() -> Result<(), Error>
{
    wakes_as_a_zombie("by timer").await
}

#[actix::test]
async fn a_member_that_was_dropped_stores_nothing_of_a_commit_of_records() -> Result<(), Error> {
    wakes_as_a_zombie("by record").await
}

/// A member's commit is held on its way until another has taken over. Each would store its own name.
async fn wakes_as_a_zombie(how: &str) -> Result<(), Error> {
    let ((direct, source), (_, target), group) = (topic(1).await, topic(1).await, unique("group"));
    let state = Topic::<String>::json(unique("state"), 1);
    let proxy = Proxy::start(servers()).await;
    let may_sign = crate::common::Gate::default();
    let start = async |broker: &Addr<Broker>, name: &'static str| {
        let (target, may_sign) = (target.clone(), may_sign.clone());
        let handler = async move |keyed: &mut Keyed<String>, event: Event| {
            if matches!(event, Event::Record(record) if record.value() == b"by timer") {
                keyed.set_timer("due", keyed.time() + Duration::from_millis(1));
                return Ok(());
            }
            may_sign.passed().await;
            keyed.set(name.into());
            keyed.publish(Publish::new(&target, name));
            Ok(())
        };
        Consumer::builder(broker, &source, &group)
            .timeout(PATIENCE)
            .start_stateful(&state, handler)
            .await
    };
    let zombie =
        start(&connect(format!("{}?session.timeout.ms=6000", proxy.address)).await, "zombie")
            .await?;
    let id = direct.send(Publish::new(&source, how).key("a")).await??;
    if how == "by timer" {
        direct.send(partix::WhenCommitted::new(&source, &group, id).within(PATIENCE)).await??;
    }
    let offsets = proxy.hold(Way::Request, ADD_OFFSETS_TO_TRANSACTION, &*group);
    may_sign.open();
    offsets.reached().await;
    let heartbeat = proxy.hold(Way::Request, HEARTBEAT, &*group);
    let successor = start(&direct, "successor").await?;
    let read = async || values(&direct.send(Fetch::new(&target, 0, 0, 10)).await.unwrap().unwrap());
    until(async || !read().await.is_empty()).await;
    offsets.release();
    heartbeat.release();
    caught_up(&zombie).await.and(caught_up(&successor).await)?;

    direct.send(Publish::new(&target, "end")).await??;
    until(async || read().await.contains(&"end".into())).await;
    assert_eq!(read().await, ["successor", "end"]);
    assert_eq!(Table::latest(&direct, &state).await?.get("a")?.as_deref(), Some("successor"));
    Ok(())
}
