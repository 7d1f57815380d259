//! Two redrives of one group, from one process or from two, handle each letter once.

use std::cell::Cell;
use std::rc::Rc;

use futures::future::join;
use partix::{
    Delivery, Error, Nack, PublishBatch, PurgeDeadLetters, Redrive, RedriveReport, RedriveStop,
};

use super::ask;
use super::service::Service;
use crate::backend::unique;
use crate::common::forms::{Form, test_both_forms};
use crate::common::{Gate, Journal, text};

test_both_forms! {
    a_second_redrive_is_busy_while_the_first_is_under_way,
    redrives_that_begin_together_handle_each_letter_once,
    a_redrive_says_that_a_purge_in_any_process_has_stopped_it,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Case {
    All,
    ChosenLetters,
    ChosenTopic,
}

const CASES: [Case; 3] = [Case::All, Case::ChosenLetters, Case::ChosenTopic];

/// A member in each process. They reject every record, and handle it when it is redriven.
struct Rivals {
    it: Service,
    case: Case,
    partition_elsewhere: u32,
    redriven: Journal<String>,
    /// Holds the first redriven call.
    gate: Gate,
}

impl Rivals {
    async fn start(form: Form, case: Case) -> Result<Self, Error> {
        let it = Service::filled(form, 2, 0).await?;
        let (redriven, gate, is_first) =
            (Journal::new(), Gate::default(), Rc::new(Cell::new(true)));
        let (mut members, chosen_topic) = (Vec::new(), unique("failed"));
        for mut builder in [it.consumer(), it.consumer_elsewhere()] {
            if case == Case::ChosenTopic {
                builder = builder.dead_letter_topic(&chosen_topic);
            }
            let shared = (redriven.clone(), gate.clone(), is_first.clone());
            let handler = move |delivery: Delivery| {
                let (redriven, gate, is_first) = shared.clone();
                async move {
                    if !delivery.is_redriven() {
                        return Err(Nack::reject("later"));
                    }
                    redriven.push(text(delivery.value()));
                    if is_first.replace(false) {
                        gate.passed().await;
                    }
                    Ok(())
                }
            };
            members.push(it.start(builder, handler).await?);
        }
        let partition_elsewhere = it.until_shared_by(&[&members[0], &members[1]]).await[1][0];
        Ok(Self { it, case, partition_elsewhere, redriven, gate })
    }

    /// Makes six more letters. Returns a redrive, and the values of the letters that it takes.
    async fn add_letters(&self, round: u32) -> Result<(Redrive, Vec<String>), Error> {
        let it = &self.it;
        // The other process has the first letters, so its part in a redrive is what the gate holds.
        for partition in [self.partition_elsewhere, 1 - self.partition_elsewhere] {
            let values = (0..3).map(|nth| format!("{round}.{partition}.{nth}"));
            ask(&it.broker, PublishBatch::new(&it.topic, values).partition(partition)).await?;
            it.until_caught_up().await;
        }
        let list = partix::ListDeadLetters::new(&it.topic, &it.group);
        let mut letters = ask(&it.broker, list).await?.letters;
        let mut redrive = it.redrive();
        if self.case == Case::ChosenLetters {
            letters = letters.into_iter().skip(1).step_by(2).collect();
            redrive = redrive.only(letters.iter().map(partix::Record::id));
        }
        Ok((redrive, letters.iter().map(|letter| text(letter.value())).collect()))
    }

    async fn assert_handled_once(&self, mut expected: Vec<String>) -> Result<(), Error> {
        self.it.assert_outputs(&expected).await?;
        let mut calls = self.redriven.entries();
        calls.sort();
        expected.sort();
        assert_eq!(calls, expected, "{:?}", self.case);
        Ok(())
    }
}

fn handled_unless_busy(reply: Result<RedriveReport, Error>) -> Result<u64, Error> {
    match reply {
        Err(Error::Busy { .. }) => Ok(0),
        reply => reply.map(|report| report.handled),
    }
}

async fn a_second_redrive_is_busy_while_the_first_is_under_way(form: Form) -> Result<(), Error> {
    for case in CASES {
        let rivals = Rivals::start(form, case).await?;
        let (it, (redrive, values)) = (&rivals.it, rivals.add_letters(0).await?);
        let seconds = async {
            rivals.redriven.until_len(1).await;
            let here = ask(&it.broker, redrive.clone()).await;
            let there = ask(&it.other, redrive.clone()).await;
            rivals.gate.open();
            [here, there]
        };
        let (first, seconds) = join(ask(&it.broker, redrive.clone()), seconds).await;
        rivals.assert_handled_once(values.clone()).await?;
        assert_eq!(first?.handled, values.len() as u64, "{case:?}");
        for second in seconds {
            assert!(matches!(second, Err(Error::Busy { .. })), "{case:?}: {second:?}");
        }

        // The first has given up its turn by the time of its reply.
        assert_eq!(ask(&it.other, redrive).await?.handled, 0, "{case:?}");
        assert_eq!(it.letter_ids().await?.len(), 6 - values.len(), "{case:?}");
    }
    Ok(())
}

async fn redrives_that_begin_together_handle_each_letter_once(form: Form) -> Result<(), Error> {
    for case in CASES {
        let rivals = Rivals::start(form, case).await?;
        let (it, mut expected) = (&rivals.it, Vec::new());
        rivals.gate.open();
        for round in 1..=3 {
            let (redrive, values) = rivals.add_letters(round).await?;
            let (here, there) =
                join(ask(&it.broker, redrive.clone()), ask(&it.other, redrive)).await;
            let handled = handled_unless_busy(here)? + handled_unless_busy(there)?;
            expected.extend_from_slice(&values);
            rivals.assert_handled_once(expected.clone()).await?;
            assert_eq!(handled, values.len() as u64, "{case:?}");
            let left = 6 * round as usize - expected.len();
            assert_eq!(it.letter_ids().await?.len(), left, "{case:?}");
        }
    }
    Ok(())
}

async fn a_redrive_says_that_a_purge_in_any_process_has_stopped_it(
    form: Form,
) -> Result<(), Error> {
    let (it, redriven) = (Service::filled(form, 1, 0).await?, Journal::new());
    let calls = redriven.clone();
    let handler = move |delivery: Delivery| {
        let value = text(delivery.value());
        let outcome = match delivery.is_redriven() {
            false => Err(Nack::reject("later")),
            true => Err(Nack::unavailable("the ledger is locked")),
        };
        if delivery.is_redriven() && !calls.entries().contains(&value) {
            calls.push(value);
        }
        std::future::ready(outcome)
    };
    // On Kafka a process with no member of a running group can purge only a topic that was chosen.
    let letters = unique("failed");
    it.start(it.consumer().dead_letter_topic(&letters), handler).await?;
    ask(&it.broker, PublishBatch::new(&it.topic, ["a", "b", "c"])).await?;
    it.until_caught_up().await;

    let purge = PurgeDeadLetters::new(&it.topic, &it.group).dead_letter_topic(&letters);
    for (nth, purger) in [&it.broker, &it.other].into_iter().enumerate() {
        let first = it.letter_ids().await?[0];
        let purging = async {
            redriven.until_len(nth + 1).await;
            ask(purger, purge.clone().only([first])).await
        };
        let (report, purged) = join(ask(&it.broker, it.redrive()), purging).await;
        let report = report?;
        assert_eq!((report.handled, report.stopped_by, purged?), (0, Some(RedriveStop::Purge), 1));
    }
    assert_eq!(it.letter_ids().await?.len(), 1);
    Ok(())
}
