//! Transfers go through two transforms into a fold, amid faults, and each must count once.
//!
//! The first stage makes two entries of a transfer. The second copies each entry to the ledger,
//! which is folded, and to a compacted topic, which must end with each account's last entry.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr};
use anyhow::{bail, ensure};
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::{check_every_seed, on_virtual_time};
use crate::{
    Batch, Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeConsumer, DescribeTopic,
    Error, Fault, Fetch, InjectFault, ListConsumers, MessageId, Nack, Publish, Record,
    RegisterGroup, Retry, Stop, Table,
};

const TRANSFERS: u8 = 40;
const ACCOUNTS: u8 = 5;
const TOPICS: [&str; 4] = ["transfers", "entries", "ledger", "last"];

#[derive(Clone, Copy)]
enum Stage {
    Split,
    Book,
}

/// A transfer's number, and the accounts that it is from and to.
type Transfer = [u8; 3];

struct Pipeline {
    broker: Addr<Broker>,
    is_calm: Cell<bool>,
    /// What went wrong on purpose.
    faults: RefCell<BTreeSet<&'static str>>,
}

fn millis(most: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..=most))
}

impl Stage {
    fn topic(self) -> &'static str {
        TOPICS[self as usize]
    }

    fn outputs(self, record: &Record) -> [Publish; 2] {
        let value = record.value();
        match self {
            Self::Split => [1, 2].map(|side| {
                Publish::new("entries", [value[0], side]).key([value[usize::from(side)]])
            }),
            Self::Book => {
                ["ledger", "last"].map(|to| Publish::new(to, value).key(record.key().unwrap()))
            }
        }
    }
}

impl Pipeline {
    fn note(&self, fault: &'static str) {
        self.faults.borrow_mut().insert(fault);
    }

    async fn transform(
        self: Rc<Self>,
        stage: Stage,
        records: Vec<Record>,
    ) -> Result<Vec<Publish>, Nack> {
        match if self.is_calm.get() { u8::MAX } else { fastrand::u8(..30) } {
            0 => {
                self.note("retry");
                return Err(Nack::retry("on purpose"));
            }
            1 => {
                self.note("panic");
                // Unlike `panic!`, this prints nothing.
                resume_unwind(Box::new("on purpose"));
            }
            2 => {
                self.note("timeout");
                std::future::pending::<()>().await;
            }
            3..12 => sleep(millis(50)).await,
            _ => {}
        }
        Ok(records.iter().flat_map(|record| stage.outputs(record)).collect())
    }

    async fn join(self: &Rc<Self>, stage: Stage) -> Result<Addr<Consumer>, Error> {
        let pipeline = self.clone();
        let transform = move |records| pipeline.clone().transform(stage, records);
        let builder = Consumer::builder(&self.broker, stage.topic(), "g")
            .retry(Retry::forever().backoff(Duration::from_millis(5), Duration::from_millis(50)))
            .timeout(Duration::from_millis(200))
            .handover(millis(100) + Duration::from_millis(1));
        if fastrand::bool() {
            let transform = move |batch: Batch| transform(batch.records().collect());
            return builder.start_batched_transform(fastrand::usize(1..8), transform).await;
        }
        let transform = move |delivery: Delivery| transform(vec![Record::clone(&delivery)]);
        builder.concurrency(fastrand::usize(1..5)).start_transform(transform).await
    }

    /// As a client would, until it has an answer.
    async fn request(&self, transfer: Transfer) -> Result<MessageId, Error> {
        loop {
            sleep(millis(1_000)).await;
            let publish = Publish::new("transfers", transfer).idempotency_key([transfer[0]]);
            match self.broker.send(publish).await? {
                Err(Error::OutcomeUnknown { .. }) => self.note("unknown outcome"),
                Err(Error::Unavailable { .. } | Error::Full { .. }) => self.note("refused request"),
                answer => return answer,
            }
        }
    }

    async fn request_repeatedly(&self, transfer: Transfer) -> anyhow::Result<()> {
        let ids = try_join_all((0..fastrand::u8(1..4)).map(|_| self.request(transfer))).await?;
        ensure!(ids.iter().all(|id| *id == ids[0]), "{transfer:?} was answered with {ids:?}");
        Ok(())
    }

    /// It leaves each stage with a member.
    async fn storm(self: &Rc<Self>) -> anyhow::Result<()> {
        let mut members = [Vec::new(), Vec::new()];
        for _ in 0..40 {
            let stage = [Stage::Split, Stage::Book][fastrand::usize(..2)];
            let group: &mut Vec<Addr<Consumer>> = &mut members[stage as usize];
            let faults = [Fault::Fail, Fault::OutcomeUnknown, Fault::Slow(millis(300))];
            let fault = faults[fastrand::usize(..3)];
            match fastrand::u8(..5) {
                0 => {
                    let topic = TOPICS[fastrand::usize(..4)];
                    self.broker.send(InjectFault::publishes(topic, fault)).await??;
                }
                1 => self.broker.send(InjectFault::commits(stage.topic(), fault)).await??,
                2 if !group.is_empty() => {
                    let member = group.swap_remove(fastrand::usize(..group.len()));
                    if member.send(DescribeConsumer).await??.is_stalled {
                        self.note("stalled member");
                    }
                    if member.send(Stop::within(millis(50))).await?.is_err() {
                        self.note("hurried leave");
                    }
                }
                _ if group.len() < 3 => group.push(self.join(stage).await?),
                _ => {}
            }
            sleep(millis(100)).await;
        }
        self.is_calm.set(true);
        self.join(Stage::Split).await?;
        self.join(Stage::Book).await?;
        Ok(())
    }

    async fn create_topics(&self) -> Result<(), Error> {
        let topic = |name| CreateTopic::new(name, fastrand::u32(1..4));
        let budget = || if fastrand::bool() { fastrand::usize(200..600) } else { 1 << 20 };
        for topic in [
            topic("transfers").budget(budget()),
            topic("entries").budget(budget()),
            topic("ledger"),
            // Every account's entry must fit, and a batch besides.
            topic("last").compact().budget(budget().max(300)),
        ] {
            self.broker.send(topic).await??;
        }
        for stage in [Stage::Split, Stage::Book] {
            self.broker.send(RegisterGroup::new(stage.topic(), "g")).await??;
        }
        Ok(())
    }

    async fn run(self: &Rc<Self>) -> anyhow::Result<()> {
        self.create_topics().await?;
        let add = |entries: &mut Vec<Vec<u8>>, record: &Record| entries.push(record.value().into());
        let ledger = Table::builder(&self.broker, "ledger").fold_records(add).await?;
        let last = Table::builder(&self.broker, "last").latest_bytes().await?;

        let account = || fastrand::u8(..ACCOUNTS);
        let transfers = Vec::from_iter((0..TRANSFERS).map(|nth| [nth, account(), account()]));
        let requests = try_join_all(transfers.iter().map(|it| self.request_repeatedly(*it)));
        futures::try_join!(requests, self.storm())?;
        self.broker.send(CaughtUp).await??;
        futures::try_join!(ledger.sync(), last.sync())?;

        let mut expected = BTreeMap::<_, Vec<_>>::new();
        for [nth, from, to] in transfers {
            expected.entry(from).or_default().push(vec![nth, 1]);
            expected.entry(to).or_default().push(vec![nth, 2]);
        }
        for (account, expected) in expected {
            let mut entries = ledger.get([account])?.unwrap_or_default();
            let newest = last.get([account])?;
            ensure!(newest.as_ref() == entries.last(), "{newest:?} does not end {entries:?}");
            entries.sort();
            ensure!(entries == expected, "account {account} has {entries:?}, not {expected:?}");
        }
        let kept = self.broker.send(Fetch::new("last", 0, 0, 100)).await??;
        if kept.into_iter().zip(0..).any(|(record, nth)| record.offset() != nth) {
            self.note("compaction");
        }
        Ok(())
    }
}

fn simulate(seed: u64) -> anyhow::Result<BTreeSet<&'static str>> {
    on_virtual_time(seed, async {
        let (is_calm, faults) = Default::default();
        let pipeline = Rc::new(Pipeline { broker: Broker::default().start(), is_calm, faults });
        // Within the idempotency window.
        let Ok(result) = timeout(Duration::from_secs(500), pipeline.run()).await else {
            let consumers = pipeline.broker.send(ListConsumers).await??;
            let describe = |topic| pipeline.broker.send(DescribeTopic::new(topic));
            let topics = try_join_all(TOPICS.map(describe)).await?;
            bail!("it did not finish\n{consumers:?}\n{topics:?}");
        };
        result?;
        Ok(pipeline.faults.take())
    })
}

#[test]
fn a_transfer_counts_once_with_every_seed() {
    check_every_seed(|seed, _| simulate(seed).err().map(|error| format!("{error:#}")));
}

/// A fault that never happens would leave the check passing for nothing.
#[test]
fn the_first_seeds_reach_every_kind_of_fault() {
    let seen: BTreeSet<_> = (0..40).flat_map(|seed| simulate(seed).unwrap()).collect();
    assert_eq!(seen.len(), 8, "only {seen:?}");
}
