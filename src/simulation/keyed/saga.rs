//! Orders and payments, on two inputs. An order is confirmed when it is paid and cancelled at its
//! deadline, and a late payment is refunded. Records often tie with a timer, or miss it by a millisecond.

use std::time::Duration;

use anyhow::ensure;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::model::Step;
use super::run::{GROUP, KEYS, Run};
use super::service::{Cause, Decision, Key, Service, Time};
use crate::simulation::plan::{chance, pick};
use crate::{Consumer, ConsumerBuilder, Error, Publish, Record, Topic};

const ORDERS: &str = "orders";
const PAYMENTS: &str = "payments";
const RECORDS_OF_A_KEY: u8 = 5;

const TIME_TO_PAY: Time = 200;

/// This long after a key's last record, all its timers have been due.
pub(super) const LONGEST_TIMERS: Duration = Duration::from_millis(2 * TIME_TO_PAY + 1);

/// A record whose number is at least this is rejected.
const POISON: u8 = 100;

const DEADLINE: &str = "deadline";
const REMIND: &str = "remind";
const SHIP: &str = "ship";
const FORGET: &str = "forget";

pub(super) struct Saga;

/// Each has its number among its key's records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    Placed(u8),
    Paid(u8),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Order {
    /// With how many reminders it has had.
    Open(u8),
    Prepaid,
    Confirmed,
    Shipped,
    Cancelled,
    Refunded,
}

impl Service for Saga {
    type Input = Input;
    type State = Order;
    /// What was published for each key.
    type Answers = Vec<Vec<Input>>;

    const INPUTS: &[&str] = &[ORDERS, PAYMENTS];
    const TIMERS: &[&str] = &[DEADLINE, REMIND, SHIP, FORGET];
    const LEAST_BUDGET: usize = 100;

    fn builder(run: &Run) -> ConsumerBuilder<Input> {
        let topic = |name| Topic::<u8>::json(name, run.partitions);
        Consumer::builder(&run.broker, topic(ORDERS), GROUP)
            .map(Input::Placed)
            .also(topic(PAYMENTS), Input::Paid)
    }

    fn read(input: usize, record: &Record) -> Input {
        [Input::Placed, Input::Paid][input](serde_json::from_slice(record.value()).unwrap())
    }

    fn decide(state: &mut Option<Order>, cause: Cause<Input>, time: Time) -> Decision {
        use Cause::{Record, Timer};
        use Input::{Paid, Placed};
        use Order::{Cancelled, Confirmed, Open, Prepaid, Refunded, Shipped};
        let (soon, later) = (Some(time + TIME_TO_PAY / 2), Some(time + TIME_TO_PAY));
        let (order, timers) = match (cause, *state) {
            // A timer for this very millisecond still comes after the records that share it.
            (Record(Paid(_)), Some(Open(_))) | (Record(Placed(_)), Some(Prepaid)) => {
                (Some(Confirmed), vec![(DEADLINE, None), (REMIND, None), (SHIP, Some(time))])
            }
            (Record(Placed(_)), _) => {
                (Some(Open(0)), vec![(DEADLINE, later), (REMIND, soon), (FORGET, None)])
            }
            (Record(Paid(_)), None) => (Some(Prepaid), vec![(FORGET, later)]),
            (Record(Paid(_)), Some(Cancelled)) => (Some(Refunded), vec![]),
            // The second reminder ties with the deadline, which cancels it.
            (Timer(REMIND), Some(Open(count))) => (Some(Open(count + 1)), vec![(REMIND, soon)]),
            (Timer(DEADLINE), _) => (Some(Cancelled), vec![(REMIND, None), (FORGET, later)]),
            (Timer(SHIP), Some(Confirmed)) => (Some(Shipped), vec![(FORGET, soon)]),
            (Timer(FORGET), _) => (None, vec![]),
            (_, order) => (order, vec![]),
        };
        *state = order;
        let is_poison = match cause {
            Record(Placed(number) | Paid(number)) => number >= POISON,
            // Without its deadline, an order would be reminded for ever.
            Timer(name) => name != DEADLINE && time % 29 == 1,
        };
        Decision { timers, is_poison, ..Decision::default() }
    }

    async fn run_clients(run: &Run) -> anyhow::Result<Self::Answers> {
        Ok(try_join_all((0..KEYS).map(|key| shop(run, key))).await?)
    }

    async fn check(run: &Run, steps: &[Step<Self>], sent: Self::Answers) -> anyhow::Result<()> {
        for (key, sent) in (0..KEYS).zip(sent) {
            let logged = steps.iter().filter_map(|step| match step.cause {
                Cause::Record(input) if step.key == key => Some(input),
                _ => None,
            });
            let logged = Vec::from_iter(logged);
            let is_whole = logged.len() == sent.len() && sent.iter().all(|it| logged.contains(it));
            ensure!(is_whole, "key {key} was sent {sent:?}, and the logs have {logged:?}");
        }
        for (first, second) in steps.iter().zip(&steps[1..]).filter(|(a, b)| a.key == b.key) {
            match (first.input, second.input) {
                (Some(0), Some(1)) if first.time == second.time => run.reach("tie of the inputs"),
                (Some(_), None) if first.time == second.time => run.reach("tie with a timer"),
                (_, None) if second.is_rejected => run.reach("dead letter of a timer"),
                (_, Some(_)) if second.state == Some(Order::Refunded) => run.reach("refund"),
                _ => {}
            }
        }
        Ok(())
    }
}

/// One key's client. It publishes one record at a time.
async fn shop(run: &Run, key: Key) -> Result<Vec<Input>, Error> {
    let mut sent = Vec::new();
    for nth in 0..RECORDS_OF_A_KEY {
        let number = if chance(4) { POISON + nth } else { nth };
        let follows_payment = matches!(sent.last(), None | Some(Input::Paid(_)));
        let is_order = chance(if follows_payment { 80 } else { 20 });
        let near_timer = pick([1, 2, 2, 4]) * TIME_TO_PAY / 2 + fastrand::u64(..3) - 1;
        let mut pause = pick([0, fastrand::u64(..3 * TIME_TO_PAY), near_timer, near_timer]);
        // A running member may have handled the payment before an order of the same millisecond exists.
        if is_order && follows_payment && !run.is_down.get() {
            pause = pause.max(1);
        }
        if pause > 0 {
            sleep(Duration::from_millis(pause)).await;
        }
        let (topic, input) = if is_order {
            (ORDERS, Input::Placed(number))
        } else {
            (PAYMENTS, Input::Paid(number))
        };
        let mut publish = Publish::new(topic, number.to_string()).key([key]);
        if run.has_large_records {
            run.reach("large record");
            publish = publish.header("padding", vec![0; pick([1, 400_000, 900_000, 900_000])]);
        }
        publish_once(run, publish.idempotency_key([key, nth])).await?;
        run.trace(format_args!("key {key} has published {input:?}"));
        sent.push(input);
    }
    Ok(sent)
}

async fn publish_once(run: &Run, publish: Publish) -> Result<(), Error> {
    loop {
        match run.broker.send(publish.clone()).await? {
            Err(Error::OutcomeUnknown { .. }) => run.reach("unknown outcome"),
            Err(Error::Full { .. }) => run.reach("full input"),
            Err(Error::Unavailable { .. }) => run.reach("failed publish"),
            stored => return stored.map(drop),
        }
    }
}
