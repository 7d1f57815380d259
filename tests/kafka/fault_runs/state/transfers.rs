//! The ledger's clients. Each sends a request to one process after another until it has a verdict.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::sleep;

use super::ledger::{Command, Verdict};
use crate::http::{ask, post};

pub const ACCOUNTS: u64 = 100;
pub const OPENING_CENTS: u32 = 2_000;

/// Large enough beside the opening balance that many transfers are refused.
const MOST_CENTS: u32 = 1_000;

const CLIENTS: usize = 500;

/// Longer than a process takes to say that the outcome is unknown, so only a frozen one is given up on.
const REQUEST_TIME: Duration = Duration::from_secs(12);

/// One transfer in so many is sent again after its verdict, to another process.
const REPEATED_EVERY: u64 = 100;

pub struct Clients {
    /// Those of the processes that have not been killed.
    addresses: RefCell<Vec<String>>,
    pub transfers: u64,
    next: Cell<u64>,
    /// How many transfers may have begun.
    allowed: watch::Sender<u64>,
    answered: watch::Sender<u64>,
    requests: Cell<u64>,
}

/// A transfer, and what its client was told.
pub struct Told {
    pub request: String,
    pub from: String,
    pub to: String,
    pub cents: u32,
    pub verdict: Verdict,
}

pub fn account(number: u64) -> String {
    format!("account-{number}")
}

impl Clients {
    pub fn new(addresses: [String; 3], transfers: u64) -> Self {
        Self {
            addresses: RefCell::new(addresses.into()),
            transfers,
            next: Cell::new(0),
            allowed: watch::Sender::new(0),
            answered: watch::Sender::new(0),
            requests: Cell::new(0),
        }
    }

    pub async fn open_accounts(&self) {
        let open = async |number| {
            let (request, deposit) = (format!("opening-{number}"), Command::Deposit(OPENING_CENTS));
            self.verdict_on(&request, &account(number), &deposit, number).await
        };
        join_all((0..ACCOUNTS).map(open)).await;
    }

    pub async fn send_transfers(&self) -> Vec<Told> {
        let client = async |_| {
            let mut told = Vec::new();
            while self.next.get() < self.transfers {
                let number = self.next.replace(self.next.get() + 1);
                self.allowed.subscribe().wait_for(|&allowed| number < allowed).await.unwrap();
                told.push(self.transfer(number).await);
                self.answered.send_modify(|answered| *answered += 1);
            }
            told
        };
        join_all((0..CLIENTS).map(client)).await.into_iter().flatten().collect()
    }

    async fn transfer(&self, number: u64) -> Told {
        let mut random = fastrand::Rng::with_seed(number);
        let [from, to] = [(); 2].map(|()| account(random.u64(..ACCOUNTS)));
        let (request, cents) = (format!("transfer-{number}"), random.u32(1..=MOST_CENTS));
        let command = Command::Transfer { to: to.clone(), cents };
        let verdict = self.verdict_on(&request, &from, &command, number).await;
        if number.is_multiple_of(REPEATED_EVERY) {
            let again = self.verdict_on(&request, &from, &command, number + 1).await;
            assert_eq!(again, verdict, "{request} got another verdict when it was sent again");
        }
        Told { request, from, to, cents, verdict }
    }

    async fn verdict_on(&self, key: &str, account: &str, command: &Command, first: u64) -> Verdict {
        let json = serde_json::to_string(command).unwrap();
        let request = post(&format!("/accounts/{account}"), key, &json);
        for nth in first as usize.. {
            let addresses = self.addresses.borrow().clone();
            self.requests.update(|requests| requests + 1);
            match ask(&addresses[nth % addresses.len()], &request, REQUEST_TIME).await {
                Some((200 | 409, verdict)) => return serde_json::from_str(&verdict).unwrap(),
                // A process that thaws finds that its clients were too slow, and says 408.
                Some((408 | 503, _)) | None => sleep(Duration::from_millis(20)).await,
                Some(other) => panic!("{key} was answered with {other:?}"),
            }
        }
        unreachable!("the attempts have no end")
    }

    /// What each of the two processes that still live says of every account.
    pub async fn balances(&self) -> Vec<BTreeMap<String, i64>> {
        let (mut all, addresses) = (Vec::new(), self.addresses.borrow().clone());
        for address in &addresses {
            let mut balances = BTreeMap::new();
            for account in (0..ACCOUNTS).map(account) {
                let request = format!("GET /accounts/{account} HTTP/1.0\r\n\r\n");
                if let Some((200, cents)) = ask(address, &request, REQUEST_TIME).await {
                    balances.insert(account, cents.parse().unwrap());
                }
            }
            all.push(balances);
        }
        all
    }

    pub fn forget_first_process(&self) {
        self.addresses.borrow_mut().remove(0);
    }

    pub fn allow(&self, percent: u64) {
        self.allowed.send_replace(percent * self.transfers / 100);
    }

    pub fn percent_done(&self) -> u64 {
        100 * *self.answered.borrow() / self.transfers
    }

    pub async fn reach(&self, percent: u64) {
        self.reach_count(percent * self.transfers / 100).await;
    }

    pub async fn reach_count(&self, count: u64) {
        self.answered.subscribe().wait_for(|&answered| answered >= count).await.unwrap();
    }

    pub fn requests(&self) -> u64 {
        self.requests.get()
    }
}
