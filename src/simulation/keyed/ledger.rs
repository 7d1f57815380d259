//! Accounts that refuse an overdraft. A transfer debits one, which then sends a credit to the other.
//! Clients repeat their requests, and every repeat must get the first verdict.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::audit::read_all;
use super::model::Step;
use super::run::{GROUP, KEYS, REPLIES, Run};
use super::service::{Cause, Decision, Key, Service, Time};
use crate::simulation::plan::{a_while, chance};
use crate::{
    Consumer, ConsumerBuilder, Error, NewRecord, NotHandled, Publish, Record, Requester, Topic,
};

const COMMANDS: &str = "commands";
const REQUESTS: u8 = 14;
const POISON: i32 = 13;

pub(super) struct Ledger;

/// Each begins with the number of its request, and ends with an amount.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Command {
    Deposit(u8, i32),
    Transfer(u8, Key, i32),
    Credit(u8, i32),
}

/// A request, and its verdict unless it became a dead letter.
type Answer = (Key, Command, Option<bool>);

impl Service for Ledger {
    type Input = Command;
    type State = i32;
    type Answers = Vec<Answer>;

    const INPUTS: &[&str] = &[COMMANDS];
    const TIMERS: &[&str] = &[];
    const LEAST_BUDGET: usize = 160;

    fn builder(run: &Run) -> ConsumerBuilder<Command> {
        Consumer::builder(&run.broker, Topic::json(COMMANDS, run.partitions), GROUP)
    }

    fn read(_: usize, record: &Record) -> Command {
        serde_json::from_slice(record.value()).unwrap()
    }

    fn decide(state: &mut Option<i32>, cause: Cause<Command>, _: Time) -> Decision {
        let Cause::Record(command) = cause else { unreachable!("the ledger sets no timer") };
        let (mut balance, mut decision) = (state.unwrap_or(0), Decision::default());
        match command {
            Command::Deposit(_, cents) => {
                balance += cents;
                decision.reply = Some(true);
                decision.is_poison = cents == POISON;
            }
            Command::Transfer(_, _, cents) if cents > balance => decision.reply = Some(false),
            Command::Transfer(request, to, cents) => {
                balance -= cents;
                let credit = serde_json::to_vec(&Command::Credit(request, cents)).unwrap();
                decision.output = Some(Publish::new(COMMANDS, credit).key([to]));
                decision.reply = Some(true);
            }
            Command::Credit(_, cents) => balance += cents,
        }
        // An empty account is removed, so that restores meet tombstones.
        *state = Some(balance).filter(|&balance| balance != 0);
        decision
    }

    async fn run_clients(run: &Run) -> anyhow::Result<Vec<Answer>> {
        let commands = Topic::json(COMMANDS, run.partitions);
        let replies = Topic::json(REPLIES, run.partitions);
        let teller = Requester::open(&run.broker, &commands, GROUP, &replies).await?;
        let teller = teller.within(Duration::from_millis(800));
        try_join_all((0..REQUESTS).map(|request| ask_repeatedly(run, &teller, request))).await
    }

    async fn check(run: &Run, steps: &[Step<Self>], answers: Vec<Answer>) -> anyhow::Result<()> {
        let mut expected = answers.clone();
        let mut money = 0;
        for answer in answers {
            match answer {
                (_, Command::Deposit(_, cents), Some(true)) => money += cents,
                (_, Command::Transfer(request, to, cents), Some(true)) => {
                    expected.push((to, Command::Credit(request, cents), None));
                }
                (.., Some(false)) => run.reach("refused overdraft"),
                _ => {}
            }
        }
        let replies = read_all(run, REPLIES).await?.len();
        let verdicts = expected.iter().filter(|(.., verdict)| verdict.is_some()).count();
        ensure!(replies == verdicts, "{replies} replies are stored for {verdicts} verdicts");

        for step in steps {
            let Cause::Record(command) = step.cause else { continue };
            let done = (step.key, command, step.reply);
            let nth = expected.iter().position(|it| *it == done);
            expected.swap_remove(nth.with_context(|| format!("no answer accounts for {done:?}"))?);
            ensure!(step.state.unwrap_or(0) >= 0, "{done:?} leaves {:?}", step.state);
        }
        ensure!(expected.is_empty(), "the log lacks {expected:?}");
        let balance = |key| steps.iter().rfind(|step| step.key == key)?.state;
        let held: i32 = (0..KEYS).filter_map(balance).sum();
        ensure!(held == money, "the accounts hold {held} of the {money} that were deposited");
        Ok(())
    }
}

async fn ask_repeatedly(
    run: &Run,
    teller: &Requester<Command, bool>,
    request: u8,
) -> anyhow::Result<Answer> {
    let (account, cents) = (fastrand::u8(..KEYS), 10 * fastrand::i32(1..4));
    let command = if chance(40) {
        Command::Deposit(request, if chance(10) { POISON } else { cents })
    } else {
        Command::Transfer(request, fastrand::u8(..KEYS), cents)
    };
    let record = NewRecord::new(command).key([account]).idempotency_key([request]);
    sleep(Duration::from_millis(fastrand::u64(..1_200))).await;
    let asks = (0..fastrand::u8(1..3)).map(|_| ask(run, teller, record.clone()));
    let verdicts = try_join_all(asks).await?;
    ensure!(verdicts.iter().all(|it| *it == verdicts[0]), "{command:?} got {verdicts:?}");
    Ok((account, command, verdicts[0]))
}

/// As a client would, until it has an answer.
async fn ask(
    run: &Run,
    teller: &Requester<Command, bool>,
    record: NewRecord<Command, Command>,
) -> Result<Option<bool>, Error> {
    loop {
        sleep(a_while(1_000)).await;
        match teller.ask(record.clone()).await {
            Err(Error::OutcomeUnknown { .. }) => run.reach("unanswered request"),
            Err(Error::Unavailable { .. }) => {}
            Err(Error::NotHandled { why: NotHandled::DeadLetter, .. }) => return Ok(None),
            verdict => return verdict.map(Some),
        }
    }
}
