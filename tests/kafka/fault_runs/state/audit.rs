//! Judging the ledger by its topics as Java reads them, and by what its clients were told.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::ledger::{Command, Verdict};
use super::transfers::{ACCOUNTS, OPENING_CENTS, Told, account};
use crate::{Result, java};

type Balances = BTreeMap<String, i64>;

#[derive(Debug)]
pub struct LedgerAudit {
    booked: usize,
    refused: usize,
    stored_balances: usize,
    faults: Faults,
}

#[derive(Debug, Default, PartialEq)]
struct Faults {
    /// Among all the records of the state topic.
    negative_balances: usize,
    /// Stored ones that the account's commands do not lead to, in that order.
    impossible_balances: usize,
    /// Final ones that are not the sum of what clients were told is booked.
    wrong_by_java: usize,
    wrong_by_processes: usize,
    cents_made: i64,
    /// Transfers without exactly one stored verdict, or whose client was told another.
    verdicts_not_stored_once: usize,
    /// Those that are not what the account's earlier commands call for.
    wrong_verdicts: usize,
}

/// What a plain model makes of the stored commands.
#[derive(Default)]
struct Replay {
    verdicts: HashMap<String, Verdict>,
    /// Each account's balance after each command that was booked.
    histories: HashMap<String, Vec<i64>>,
}

impl LedgerAudit {
    pub fn check(&self) {
        assert_eq!(self.faults, Faults::default());
        assert!(self.booked > 0 && self.refused > 0, "every verdict was the same");
        assert!(self.stored_balances > ACCOUNTS as usize, "no earlier balance was left to judge");
    }
}

pub fn of_ledger(told: &[Told], by_processes: &[Balances]) -> Result<LedgerAudit> {
    let (stored, replay) = (java::read::<i64>("balances")?, replay()?);
    let last = Balances::from_iter(stored.iter().map(|it| (it.key.clone(), it.value)));
    let expected = balances_by_verdicts(told);
    let wrong = |read: &Balances| expected.iter().filter(|it| read.get(it.0) != Some(it.1)).count();

    let mut ahead: HashMap<_, _> = replay.histories.iter().map(|it| (it.0, it.1.iter())).collect();
    let is_impossible = |it: &&java::Stored<i64>| {
        !ahead.get_mut(&it.key).is_some_and(|later| later.any(|&balance| balance == it.value))
    };
    let mut verdicts = HashMap::<_, Vec<Verdict>>::new();
    for reply in java::read("verdicts")? {
        verdicts.entry(reply.request.unwrap_or_default()).or_default().push(reply.value);
    }
    let count = |holds: &dyn Fn(&Told) -> bool| told.iter().filter(|it| holds(it)).count();
    let faults = Faults {
        negative_balances: stored.iter().filter(|it| it.value < 0).count(),
        impossible_balances: stored.iter().filter(is_impossible).count(),
        wrong_by_java: wrong(&last),
        wrong_by_processes: by_processes.iter().map(wrong).sum(),
        cents_made: last.values().sum::<i64>() - ACCOUNTS as i64 * i64::from(OPENING_CENTS),
        verdicts_not_stored_once: count(&|it| verdicts.get(&it.request) != Some(&vec![it.verdict])),
        wrong_verdicts: count(&|it| replay.verdicts.get(&it.request) != Some(&it.verdict)),
    };
    let booked = count(&|it| it.verdict.booked);
    Ok(LedgerAudit { booked, refused: told.len() - booked, stored_balances: stored.len(), faults })
}

fn balances_by_verdicts(told: &[Told]) -> Balances {
    let mut balances: Balances =
        (0..ACCOUNTS).map(|n| (account(n), OPENING_CENTS.into())).collect();
    for transfer in told.iter().filter(|it| it.verdict.booked) {
        *balances.entry(transfer.from.clone()).or_default() -= i64::from(transfer.cents);
        *balances.entry(transfer.to.clone()).or_default() += i64::from(transfer.cents);
    }
    balances
}

fn replay() -> Result<Replay> {
    let (mut replay, mut seen) = (Replay::default(), HashSet::new());
    for command in java::read("commands")? {
        // Kafka stores a request as often as it was sent.
        if command.request.clone().is_some_and(|request| !seen.insert(request)) {
            continue;
        }
        let history = replay.histories.entry(command.key).or_default();
        let before = history.last().copied().unwrap_or(0);
        let (booked, balance) = match command.value {
            Command::Deposit(cents) => (true, before + i64::from(cents)),
            Command::Transfer { cents, .. } if i64::from(cents) > before => (false, before),
            Command::Transfer { cents, .. } => (true, before - i64::from(cents)),
        };
        history.extend(booked.then_some(balance));
        replay.verdicts.extend(command.request.map(|it| (it, Verdict { booked, balance })));
    }
    Ok(replay)
}
