//! A transform that syncs a table sees the outputs of its partition's earlier records.

use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use partix::{
    Batch, CaughtUp, CreateTopic, Delivery, DescribeConsumer, Error, Fault, InjectFault, Nack,
    Publish, Redrive, Table,
};

use super::{Fixture, ask, quickly, stop};
use crate::backend::unique;
use crate::common::{Journal, text};

const PRICE: i64 = 20;

/// Twice what an account can pay for.
const PURCHASES: usize = 10;

/// Accounts that begin with 100 each. A request's value is the account that is to pay.
#[derive(Clone)]
struct Ledger {
    entries: String,
    balances: Table<i64>,
}

impl Ledger {
    async fn open(it: &Fixture, accounts: &[&str]) -> Result<Self, Error> {
        let entries = unique("entries");
        ask(&it.broker, CreateTopic::new(&entries, 2).keep_forever()).await?;
        for account in accounts {
            ask(&it.broker, Publish::new(&entries, "100").key(account)).await?;
        }
        let table = Table::builder(&it.broker, &entries);
        let balances = table
            .fold_records(|sum: &mut i64, entry| {
                *sum += text(entry.value()).parse::<i64>().unwrap()
            })
            .await?;
        Ok(Self { entries, balances })
    }

    async fn balance(&self, account: &[u8]) -> Result<i64, Error> {
        self.balances.sync().await?;
        Ok(self.balances.get(account)?.unwrap_or(0))
    }

    fn debit(&self, account: &[u8]) -> Publish {
        Publish::new(&self.entries, (-PRICE).to_string()).key(account)
    }

    /// A transform that debits if there is enough, once `check` has let the request through.
    fn charge(
        &self,
        check: fn(&Delivery) -> Result<(), Nack>,
    ) -> impl Fn(Delivery) -> LocalBoxFuture<'static, Result<Option<Publish>, Nack>> + use<> {
        let ledger = self.clone();
        move |request| {
            let ledger = ledger.clone();
            let call = async move {
                check(&request)?;
                let account = request.value();
                Ok((ledger.balance(account).await? >= PRICE).then(|| ledger.debit(account)))
            };
            call.boxed_local()
        }
    }
}

async fn purchase(it: &Fixture, accounts: &[&str], are_keyed: bool) -> Result<(), Error> {
    for account in accounts.iter().cycle().take(PURCHASES * accounts.len()) {
        let request = Publish::new(&it.topic, *account);
        ask(&it.broker, if are_keyed { request.key(account) } else { request }).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_burst_of_debits_never_overdraws_at_any_concurrency() -> Result<(), Error> {
    let accounts = ["ada", "bo", "eve"];
    for (partitions, concurrency, are_keyed) in [(1, 1, true), (2, 8, true), (1, 8, false)] {
        let it = Fixture::new(partitions).await?;
        let ledger = Ledger::open(&it, &accounts).await?;
        purchase(&it, &accounts, are_keyed).await?;
        let builder = it.consumer().concurrency(concurrency);
        let consumer = builder.start_transform(ledger.charge(|_| Ok(()))).await?;
        ask(&consumer, CaughtUp).await?;
        for account in accounts {
            let balance = ledger.balance(account.as_bytes()).await?;
            assert_eq!(balance, 0, "{account}, {concurrency} at once, keyed: {are_keyed}");
        }
        stop(&consumer).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_sync_in_a_task_that_the_call_awaits_never_overdraws() -> Result<(), Error> {
    for (concurrency, accounts) in [(1, &["ada", "bo"][..]), (8, &["ada"])] {
        let it = Fixture::new(2).await?;
        let ledger = Ledger::open(&it, accounts).await?;
        purchase(&it, accounts, true).await?;
        let charge = ledger.charge(|_| Ok(()));
        let in_task = move |request| actix::spawn(charge(request)).map(Result::unwrap);
        let consumer = it.consumer().concurrency(concurrency).start_transform(in_task).await?;
        ask(&consumer, CaughtUp).await?;
        for account in accounts {
            assert_eq!(ledger.balance(account.as_bytes()).await?, 0, "{concurrency} at once");
        }
        stop(&consumer).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_batch_sees_the_debits_of_the_batches_before_it() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let ledger = Ledger::open(&it, &["ada"]).await?;
    purchase(&it, &["ada"], true).await?;
    let books = ledger.clone();
    let charge = move |batch: Batch| {
        let books = books.clone();
        async move {
            let affordable = (books.balance(b"ada").await? / PRICE).max(0) as usize;
            Ok(vec![books.debit(b"ada"); batch.len().min(affordable)])
        }
    };
    ask(&it.consumer().start_batched_transform(3, charge).await?, CaughtUp).await?;
    assert_eq!(ledger.balance(b"ada").await?, 0);
    Ok(())
}

/// The calls that wait for the failed record must not keep it from its retry.
#[actix::test]
async fn debits_wait_for_an_earlier_record_that_is_retried_or_given_up_on() -> Result<(), Error> {
    for concurrency in [1, 2, 4] {
        let it = Fixture::new(1).await?;
        let ledger = Ledger::open(&it, &["ada"]).await?;
        purchase(&it, &["ada"], false).await?;
        let charge = ledger.charge(|request| match (request.offset(), request.attempt()) {
            (1, 1 | 2) => Err(Nack::retry("not yet")),
            (3, _) => Err(Nack::reject("no")),
            _ => Ok(()),
        });
        let builder = it.consumer().concurrency(concurrency).retry(quickly(3));
        let consumer = builder.start_transform(charge).await?;
        ask(&consumer, CaughtUp).await?;
        assert_eq!(ledger.balance(b"ada").await?, 0, "{concurrency} at once");
        assert_eq!(ask(&consumer, DescribeConsumer).await?.dead_letters, 1);
    }
    Ok(())
}

#[actix::test]
async fn redriven_debits_see_each_other_and_those_of_new_records() -> Result<(), Error> {
    for (concurrency, has_new_records) in [(1, false), (4, false), (1, true), (4, true)] {
        let it = Fixture::new(1).await?;
        let ledger = Ledger::open(&it, &["ada"]).await?;
        purchase(&it, &["ada"], false).await?;
        let charge = ledger.charge(|request| {
            let is_held = request.offset() < PURCHASES as u64 && !request.is_redriven();
            if is_held { Err(Nack::reject("held")) } else { Ok(()) }
        });
        let consumer = it.consumer().concurrency(concurrency).start_transform(charge).await?;
        ask(&consumer, CaughtUp).await?;

        let redrive = ask(&it.broker, Redrive::new(&it.topic, &it.group));
        let buyers: &[&str] = if has_new_records { &["ada"] } else { &[] };
        let (report, ()) = futures::try_join!(redrive, purchase(&it, buyers, false))?;
        ask(&consumer, CaughtUp).await?;
        assert_eq!(report.handled, PURCHASES as u64);
        assert_eq!(ledger.balance(b"ada").await?, 0, "{concurrency} at once, {has_new_records}");
    }
    Ok(())
}

#[actix::test]
async fn while_earlier_outputs_cannot_be_stored_a_sync_fails_and_spends_no_attempt()
-> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let ledger = Ledger::open(&it, &["ada"]).await?;
    let fail = |times| InjectFault::publishes(&ledger.entries, Fault::Fail).times(times);
    ask(&it.broker, fail(u32::MAX)).await?;
    purchase(&it, &["ada"], true).await?;
    let answers = Journal::new();
    let (books, journal) = (ledger.clone(), answers.clone());
    let charge = move |_: Delivery| {
        let (books, journal) = (books.clone(), journal.clone());
        async move {
            let balance = books.balance(b"ada").await;
            journal.push(balance.clone());
            Ok((balance? >= PRICE).then(|| books.debit(b"ada")))
        }
    };
    let builder = it.consumer().retry(quickly(1)).timeout(Duration::from_secs(10));
    let consumer = builder.start_transform(charge).await?;
    let answers = answers.until_len(2).await;
    assert_eq!(answers[0], Ok(100));
    assert!(answers[1].as_ref().is_err_and(Error::is_transient), "{answers:?}");
    // A sync that no call waits for goes on without those outputs.
    assert_eq!(ledger.balance(b"ada").await?, 100);

    ask(&it.broker, fail(0)).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(ledger.balance(b"ada").await?, 0);
    assert_eq!(ask(&consumer, DescribeConsumer).await?.dead_letters, 0);
    Ok(())
}
