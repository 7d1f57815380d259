//! Consumers whose outputs lead back to their own inputs, which only they can make room in.

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;

use actix::Addr;
use futures::future::try_join_all;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeBroker, DescribeConsumer,
    DescribeGroup, DescribeTopic, Error, Event, Keyed, Limits, Publish, RegisterGroup, Stop, Table,
    Topic,
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::common::in_time;
use crate::fixture::SECOND;

const BUDGET: usize = 32 << 10;
const ROOMY: usize = 64 << 20;

/// Each topic's budget and the total, with first the one and then the other in the way.
const LIMITS: [(usize, usize); 2] = [(BUDGET, ROOMY), (ROOMY, 4 * BUDGET)];

async fn start(topics: &[&str], (budget, total): (usize, usize)) -> Result<Addr<Broker>, Error> {
    let broker = Broker::builder().limits(Limits::default().memory(total)).start()?;
    for &topic in topics {
        broker.send(CreateTopic::new(topic, 3).budget(budget)).await??;
    }
    Ok(broker)
}

/// Publishes until there is no room, and returns how many records that took.
async fn fill(broker: &Addr<Broker>, topic: &str, value: &[u8]) -> Result<u64, Error> {
    let mut count = 0;
    loop {
        match broker.send(Publish::new(topic, value.to_vec())).await? {
            Ok(_) => count += 1,
            Err(Error::Full { .. }) => return Ok(count),
            Err(error) => return Err(error),
        }
    }
}

/// How many records the topic has ever taken, and the bytes that it holds.
async fn measure(broker: &Addr<Broker>, topic: &str) -> Result<(u64, usize), Error> {
    let info = broker.send(DescribeTopic::new(topic)).await??;
    Ok((info.partitions.iter().map(|partition| partition.end).sum(), info.bytes.unwrap()))
}

/// A record's first byte says how many more hops it makes. Each hop gives this many `copies`.
async fn hop(
    broker: &Addr<Broker>,
    (from, to): (&str, &'static str),
    copies: usize,
) -> Result<Addr<Consumer>, Error> {
    let pass_on = move |input: Delivery| {
        let hops_left = input.value()[0].checked_sub(1);
        let output = hops_left.map(|hops| Publish::new(to, vec![hops; input.value().len()]));
        ready(Ok(output.map_or(Vec::new(), |output| vec![output; copies])))
    };
    Consumer::builder(broker, from, "g").start_transform(pass_on).await
}

#[derive(Clone, Serialize, Deserialize)]
enum Command {
    Pay(String),
    /// Its memo makes it larger than the payment.
    Credit(String),
}

async fn join_ledger(broker: &Addr<Broker>, memo: usize) -> Result<Addr<Consumer>, Error> {
    let commands = Topic::<Command>::json("commands", 3);
    let builder = Consumer::builder(broker, &commands, "ledger");
    let book = async move |account: &mut Keyed<i64>, event: Event<Command>| {
        let Event::Record(command) = event else { return Ok(()) };
        let before = account.get().copied().unwrap_or(0);
        match command.payload() {
            Command::Pay(to) => {
                account.set(before - 1);
                account.publish(Publish::new(&commands, Command::Credit("m".repeat(memo))).key(to));
            }
            Command::Credit(_) => account.set(before + 1),
        }
        Ok(())
    };
    builder.start_stateful(&Topic::json("balances", 3), book).await
}

#[actix::test]
async fn a_ledger_that_credits_through_its_own_input_gets_through_a_flood() -> Result<(), Error> {
    const PAYERS: usize = 8;
    const PAYMENTS: i64 = 200;
    tokio::time::pause();
    for limits in [(4 << 10, ROOMY), (ROOMY, 32 << 10)] {
        let broker = start(&["commands"], limits).await?;
        let refusals = Rc::new(Cell::new(0));
        let pay = async |payer: usize| {
            let commands = Topic::<Command>::json("commands", 3);
            for _ in 0..PAYMENTS {
                let payment = Command::Pay(format!("to-{}", payer % 4));
                let payment = || Publish::new(&commands, payment.clone()).key(payer.to_string());
                while let Err(error) = broker.send(payment()).await? {
                    assert!(matches!(error, Error::Full { .. }) && refusals.get() < 100, "{error}");
                    refusals.update(|count| count + 1);
                }
            }
            Ok::<_, Error>(())
        };
        let join_late = async {
            sleep(SECOND * 3 / 2).await;
            try_join_all([(); 2].map(|()| join_ledger(&broker, 8))).await
        };
        futures::try_join!(try_join_all((0..PAYERS).map(pay)), join_late)?;
        in_time(broker.send(CaughtUp)).await??;

        assert!(refusals.get() > 0, "the flood never filled the topic");
        let balances = Table::latest(&broker, &Topic::<i64>::json("balances", 3)).await?;
        for payer in 0..PAYERS {
            assert_eq!(balances.get(payer.to_string())?, Some(-PAYMENTS));
            assert_eq!(balances.get(format!("to-{}", payer % 4))?, Some(2 * PAYMENTS));
        }
    }
    Ok(())
}

#[actix::test]
async fn a_ledger_whose_input_has_filled_the_total_finds_room_for_new_accounts() -> Result<(), Error>
{
    const PAYERS: i64 = 500;
    tokio::time::pause();
    let (commands, total) = (Topic::<Command>::json("commands", 3), 64 << 10);
    let (broker, mut payments) = (start(&["commands"], (ROOMY, total)).await?, 0);
    let payment = |nth: i64| {
        Publish::new(&commands, Command::Pay("ada".into())).key((nth % PAYERS).to_string())
    };
    while broker.send(payment(payments)).await?.is_ok() {
        payments += 1;
    }
    join_ledger(&broker, 0).await?;
    in_time(broker.send(CaughtUp)).await??;
    let balances = Table::latest(&broker, &Topic::<i64>::json("balances", 3)).await?;
    assert_eq!((balances.get("ada")?, balances.len()? as i64), (Some(payments), PAYERS + 1));
    assert!(broker.send(DescribeBroker).await??.memory_bytes <= Some(total));
    Ok(())
}

#[actix::test]
async fn a_backlog_that_triples_on_its_way_drains_at_once_and_gives_the_room_back()
-> Result<(), Error> {
    tokio::time::pause();
    let broker = start(&["a"], (BUDGET, ROOMY)).await?;
    let inputs = fill(&broker, "a", &[1; 200]).await?;
    let began = Instant::now();
    hop(&broker, ("a", "a"), 3).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert!(began.elapsed() < SECOND / 2, "took {:?}", began.elapsed());
    let (stored, bytes) = measure(&broker, "a").await?;
    assert!(stored == 4 * inputs && bytes <= BUDGET, "{stored} records, {bytes} bytes");
    Ok(())
}

#[actix::test]
async fn a_ring_of_full_topics_drains() -> Result<(), Error> {
    tokio::time::pause();
    for limits in LIMITS {
        let (broker, mut inputs) = (start(&["a", "b", "c"], limits).await?, 0);
        for topic in ["a", "b", "c"] {
            inputs += fill(&broker, topic, &[4; 3_000]).await?;
        }
        for way in [("a", "b"), ("b", "c"), ("c", "a")] {
            hop(&broker, way, 1).await?;
        }
        in_time(broker.send(CaughtUp)).await??;
        let ends = try_join_all(["a", "b", "c"].map(|topic| measure(&broker, topic))).await?;
        assert_eq!(ends.iter().map(|(stored, _)| stored).sum::<u64>(), 5 * inputs);
        assert!(ends.iter().all(|&(_, bytes)| bytes <= limits.0), "{ends:?}");
        assert!(broker.send(DescribeBroker).await??.memory_bytes <= Some(limits.1));
    }
    Ok(())
}

#[actix::test]
async fn a_cycle_that_grows_without_end_is_stopped_at_its_limit_and_named() -> Result<(), Error> {
    tokio::time::pause();
    for (limits, most) in LIMITS.into_iter().zip([4 * BUDGET, 6 * BUDGET]) {
        let broker = start(&["a"], limits).await?;
        broker.send(Publish::new("a", [255; 1_000])).await??;
        let consumer = hop(&broker, ("a", "a"), 2).await?;
        sleep(20 * SECOND).await;
        let info = consumer.send(DescribeConsumer).await??;
        let error = info.last_error.unwrap();
        assert!(info.is_stalled && error.contains("a cycle that writes more than"), "{error}");
        let (stored, bytes) = measure(&broker, "a").await?;
        assert!((most - BUDGET / 4..=most).contains(&bytes), "{bytes} bytes");

        let group = broker.send(DescribeGroup::new("a", "g")).await??;
        assert_eq!(stored, 1 + 2 * (stored - group.lag()), "each commit has its two outputs");
        let stopped = consumer.send(Stop::within(SECOND)).await?;
        assert!(matches!(stopped, Err(Error::Unfinished { .. })), "{stopped:?}");
        let mended = hop(&broker, ("a", "a"), 0).await?;
        in_time(mended.send(CaughtUp)).await??;
        assert_eq!(mended.send(DescribeConsumer).await??.handled, group.lag());
        broker.send(Publish::new("a", "room again")).await??;
    }
    Ok(())
}

#[actix::test]
async fn a_cycle_borrows_nothing_while_another_group_is_in_its_way() -> Result<(), Error> {
    tokio::time::pause();
    let broker = start(&["a"], (BUDGET, ROOMY)).await?;
    broker.send(RegisterGroup::new("a", "audit")).await??;
    let inputs = fill(&broker, "a", &[1; 200]).await?;
    let consumer = hop(&broker, ("a", "a"), 1).await?;
    sleep(10 * SECOND).await;
    let error = consumer.send(DescribeConsumer).await??.last_error.unwrap();
    assert!(error.contains("group \"audit\" has not committed"), "{error}");
    assert_eq!(measure(&broker, "a").await?.0, inputs);

    Consumer::builder(&broker, "a", "audit").start(|_: Delivery| ready(Ok(()))).await?;
    in_time(broker.send(CaughtUp)).await??;
    assert_eq!(measure(&broker, "a").await?.0, 2 * inputs);
    Ok(())
}
