//! Three processes, each of which runs the ledger of the wallet example and the saga example.

#[path = "../../../../examples/wallet/ledger.rs"]
mod ledger;
#[path = "../../../../examples/saga/orders.rs"]
mod orders;

mod audit;
mod sagas;
mod transfers;

use std::time::{Duration, Instant};

use actix::Addr;
use futures::future::{join, join3};
use partix::{Broker, Lag, Table, Topic, WhenEnded};
use tokio::time::sleep;

use self::orders::Shop;
use self::transfers::Clients;
use crate::cluster::{await_owners, kill_leader, signal};
use crate::http::{self, start_server};
use crate::{Result, scaled};

const TRANSFERS: u64 = 50_000;
const TRANSFERS_FOR_A_SAGA: u64 = 10;

/// Shorter than a session, so that deadlines pass while a partition has no living owner.
const TIME_TO_PAY: Duration = Duration::from_secs(3);

pub async fn serve(broker: &Addr<Broker>) -> Result {
    let ledger = ledger::open(broker).await?;
    let saga = Shop::open(broker).await?.start_saga(broker, TIME_TO_PAY).await?;
    tokio::select! {
        served = http::serve(move |app| _ = app.service(ledger::routes(&ledger))) => served,
        ending = saga.send(WhenEnded) => Err(format!("a saga ended: {ending:?}").into()),
    }
}

pub async fn run(broker: &Addr<Broker>) -> Result {
    let start = || start_server("ledger-and-saga");
    let [(killed, a), (frozen, b), (_spared, c)] = [start()?, start()?, start()?];
    let await_owners = |count| {
        let of = move |topic, group| await_owners(broker, topic, group, count);
        join(of("commands", "ledger"), of("orders", "saga"))
    };
    await_owners(3).await;
    let (clients, shop) = (Clients::new([a, b, c], scaled(TRANSFERS)), Shop::open(broker).await?);
    clients.open_accounts().await;

    let began = Instant::now();
    let announce = |news: &str| println!("{:>4.0?}: {news}", began.elapsed());
    // The clients are let go on in steps, so that each fault meets them at work on any machine.
    let faults = async {
        clients.allow(35);
        clients.reach(20).await;
        announce("kill -9 a process");
        drop(killed);
        clients.forget_first_process();
        await_owners(2).await;
        announce("both groups have gone on without it");
        clients.allow(50);
        clients.reach(40).await;
        announce("freeze another until both groups have gone on without it");
        signal("STOP", frozen.0.id())?;
        await_owners(1).await;
        clients.allow(65);
        clients.reach(clients.percent_done() + 1).await;
        announce("thaw it");
        signal("CONT", frozen.0.id())?;
        await_owners(2).await;
        clients.allow(100);
        clients.reach(70).await;
        announce("kill -9 the leader of the balances' partition 0");
        kill_leader("balances")
    };
    // A fault that fails would leave the clients waiting.
    let faults = async { faults.await.expect("a fault failed") };
    let work = join3(clients.send_transfers(), sagas::send(broker, &shop, &clients), faults);
    let show_progress = async {
        loop {
            sleep(Duration::from_secs(10)).await;
            announce(&format!("{}% in {} requests", clients.percent_done(), clients.requests()));
        }
    };
    let (told, paid_at, _) = tokio::select! {
        done = work => done,
        never = show_progress => never,
    };
    announce("all is sent");
    settle(broker).await?;
    let took = began.elapsed();

    let ledger = audit::of_ledger(&told, &clients.balances().await)?;
    let sagas = sagas::judge(&paid_at)?;
    println!("{ledger:#?}\n{sagas:#?}\nrequests={} in {took:.0?}", clients.requests());
    ledger.check();
    sagas.check();
    Ok(())
}

/// Waits until every input is handled, and no order is open.
async fn settle(broker: &Addr<Broker>) -> Result {
    // A transfer makes a deposit, which one look at the lag may miss.
    let ledger = ("commands", "ledger");
    for (topic, group) in [ledger, ledger, ("orders", "saga"), ("payments", "saga")] {
        while broker.send(Lag::new(topic, group)).await? != Ok(0) {
            sleep(Duration::from_millis(200)).await;
        }
    }
    let mut open = Table::latest(broker, &Topic::<String>::json("open-orders", 6)).await?;
    while !open.is_empty()? {
        open.changed().await?;
    }
    Ok(())
}
