//! Three processes of a wallet that is a transform, and a client that sends each transfer to two at once.
//! The wallets hold some transfers as dead letters, which all three keep redriving.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use actix::Addr;
use futures::future::{join_all, join3};
use partix::{Broker, Lag, ListDeadLetters, Table, Topic};
use tokio::time::sleep;

use crate::cluster::{await_owners, kill_leader, signal};
use crate::http::{ask, post, start_server};
use crate::transform_wallet::{MOST_CENTS_UNAPPROVED, Transfer};
use crate::{Result, java, scaled};

const TRANSFERS: u64 = 50_000;
const ACCOUNTS: u64 = 100;
const CLIENTS: usize = 200;

/// One transfer in so many is large enough to need approval.
const HELD_EVERY: u64 = 100;

/// Shorter than the freeze, so that clients give up on the frozen wallet and leave their requests
/// in its sockets.
const REQUEST_TIME: Duration = Duration::from_secs(4);

/// A redrive goes through all the letters that are held, and may have to wait out a handover.
const APPROVAL_TIME: Duration = Duration::from_secs(60);

/// Each account's number of entries, and their sum.
type Ledger = BTreeMap<String, (u64, i64)>;

#[derive(Default)]
struct Clients {
    addresses: [String; 3],
    transfers: u64,
    next: Cell<u64>,
    /// Transfers that a wallet has said are booked, or held.
    answered: Cell<u64>,
    held: Cell<u64>,
    requests: Cell<u64>,
    /// The transfers that each wallet has said it approved. A reply that came too late is left out.
    approved: [Cell<u64>; 3],
    is_settled: Cell<bool>,
}

fn transfer(number: u64) -> Transfer {
    let mut random = fastrand::Rng::with_seed(number);
    let [from, to] = [(); 2].map(|()| format!("account-{}", random.u64(..ACCOUNTS)));
    let least = if number.is_multiple_of(HELD_EVERY) { MOST_CENTS_UNAPPROVED } else { 0 };
    Transfer { from, to, cents: least + random.i64(1..MOST_CENTS_UNAPPROVED) }
}

fn expected_ledger(transfers: u64) -> Ledger {
    let mut ledger = Ledger::new();
    for Transfer { from, to, cents } in (0..transfers).map(transfer) {
        add(ledger.entry(from).or_default(), -cents);
        add(ledger.entry(to).or_default(), cents);
    }
    ledger
}

fn add((entries, sum): &mut (u64, i64), cents: i64) {
    (*entries, *sum) = (*entries + 1, *sum + cents);
}

impl Clients {
    /// Sends each transfer to two wallets, and again to the next two until one has booked or held it.
    async fn send_transfers(&self) {
        while self.next.get() < self.transfers {
            let number = self.next.replace(self.next.get() + 1);
            let transfer = transfer(number);
            let body = serde_json::to_string(&transfer).unwrap();
            let request = post("/transfers", &format!("transfer-{number}"), &body);
            for first in number as usize.. {
                self.requests.update(|requests| requests + 2);
                let both = [first, first + 1]
                    .map(|nth| ask(&self.addresses[nth % 3], &request, REQUEST_TIME));
                let replies = join_all(both).await;
                let has = |status| replies.iter().flatten().any(|reply| reply.0 == status);
                let is_held = has(409);
                assert!(
                    !is_held || transfer.cents > MOST_CENTS_UNAPPROVED,
                    "{number}: {replies:?}"
                );
                assert!(!has(422), "{number}: {replies:?}");
                if is_held || has(200) {
                    self.held.update(|held| held + u64::from(is_held));
                    break;
                }
                sleep(Duration::from_millis(100)).await;
            }
            self.answered.update(|answered| answered + 1);
        }
    }

    /// Has one wallet redrive again and again, whether or not another is doing so.
    async fn approve_at(&self, wallet: usize) {
        while !self.is_settled.get() {
            let request = "POST /approvals HTTP/1.0\r\nContent-Length: 0\r\n\r\n";
            if let Some((200, count)) = ask(&self.addresses[wallet], request, APPROVAL_TIME).await {
                self.approved[wallet].update(|sum| sum + count.parse::<u64>().unwrap());
            }
            // Uneven, so that no wallet always comes first.
            sleep(Duration::from_millis(fastrand::u64(50..250))).await;
        }
    }

    /// Sends all transfers, and waits until the ledger has neither a backlog nor a letter.
    async fn settle(&self, broker: &Addr<Broker>) {
        join_all((0..CLIENTS).map(|_| self.send_transfers())).await;
        while broker.send(Lag::new("transfers", "ledger")).await != Ok(Ok(0)) {
            sleep(Duration::from_millis(200)).await;
        }
        let list = || broker.send(ListDeadLetters::new("transfers", "ledger"));
        while !matches!(list().await, Ok(Ok(page)) if page.letters.is_empty()) {
            sleep(Duration::from_millis(200)).await;
        }
        self.is_settled.set(true);
    }

    async fn reach(&self, percent: u64) {
        while self.answered.get() < percent * self.transfers / 100 {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

pub async fn run(broker: &Addr<Broker>) -> Result {
    let (start, transfers) = (|| start_server("transform-wallet"), scaled(TRANSFERS));
    let [(killed, a), (frozen, b), (_spared, c)] = [start()?, start()?, start()?];
    let await_owners = |count| await_owners(broker, "transfers", "ledger", count);
    await_owners(3).await;
    let clients = Clients { addresses: [a, b, c], transfers, ..Clients::default() };
    let began = Instant::now();
    let faults = async {
        clients.reach(20).await;
        println!("kill -9 a wallet");
        drop(killed);
        clients.reach(40).await;
        await_owners(2).await;
        println!("freeze another until the group has gone on without it");
        signal("STOP", frozen.0.id())?;
        await_owners(1).await;
        clients.reach(42).await;
        signal("CONT", frozen.0.id())?;
        await_owners(2).await;
        clients.reach(70).await;
        println!("kill -9 the leader of the ledger's partition 0");
        kill_leader("entries").map(|_| clients.answered.get())
    };
    let approving = join_all((0..3).map(|wallet| clients.approve_at(wallet)));
    let (_, _, answered) = join3(clients.settle(broker), approving, faults).await;
    assert!(answered? < transfers, "the faults came too late");

    let (expected, took) = (expected_ledger(transfers), began.elapsed());
    let wrong = |read: &Ledger| {
        let accounts = expected.keys().chain(read.keys().filter(|it| !expected.contains_key(*it)));
        accounts.filter(|&account| read.get(account) != expected.get(account)).count()
    };
    let (by_table, by_java) = (wrong(&read_by_table(broker).await?), wrong(&read_by_java()?));
    let mut by_wallets = 0;
    for (account, (_, sum)) in &expected {
        for address in &clients.addresses[1..] {
            let request = format!("GET /balances/{account} HTTP/1.0\r\n\r\n");
            let balance = ask(address, &request, REQUEST_TIME).await;
            by_wallets += usize::from(balance != Some((200, sum.to_string())));
        }
    }
    let (requests, held) = (clients.requests.get(), clients.held.get());
    let approved = clients.approved.map(Cell::into_inner);
    println!(
        "transfers={transfers} requests={requests} told_held={held} approved_by_wallet={approved:?} \
         wrong_by_wallets={by_wallets} wrong_by_new_table={by_table} wrong_by_java={by_java} \
         in {took:.0?}"
    );
    assert_eq!([by_wallets, by_table, by_java], [0; 3]);
    assert!(held > 0, "no wallet said that it held a transfer");
    assert!(approved.iter().filter(|&&count| count > 0).count() > 1, "one wallet did all redrives");
    Ok(())
}

async fn read_by_table(broker: &Addr<Broker>) -> Result<Ledger> {
    let rows = Table::fold(broker, &Topic::json("entries", 6), add).await?.snapshot()?;
    rows.into_iter().map(|(account, row)| Ok((String::from_utf8(account)?, row))).collect()
}

fn read_by_java() -> Result<Ledger> {
    let mut ledger = Ledger::new();
    for entry in java::read("entries")? {
        add(ledger.entry(entry.key).or_default(), entry.value);
    }
    Ok(ledger)
}
