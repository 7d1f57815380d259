//! Placing and paying orders, and judging how each ended by its records as Java reads them.

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use actix::Addr;
use futures::future::join_all;
use partix::{Broker, Publish};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::orders::{Outcome, Shop};
use super::transfers::Clients;
use super::{TIME_TO_PAY, TRANSFERS_FOR_A_SAGA};
use crate::{Result, java};

const CENTS: u32 = 450;

#[derive(Debug, Default)]
pub struct SagaAudit {
    confirmed: usize,
    cancelled_unpaid: usize,
    cancelled_and_refunded: usize,
    /// Payments that were stamped in time but acknowledged too late. Nothing could have waited for
    /// them, so their orders may end either way.
    paid_across_the_deadline: usize,
    wrong: Vec<String>,
}

impl SagaAudit {
    pub fn check(&self) {
        assert!(self.wrong.is_empty(), "{} orders ended wrongly", self.wrong.len());
        let endings = [self.confirmed, self.cancelled_unpaid, self.cancelled_and_refunded];
        assert!(!endings.contains(&0), "one of the endings never came");
    }
}

fn id_of(number: u64) -> String {
    format!("order-{number}")
}

/// Orders keep step with the transfers. For each, this gives when its payment was acknowledged, if it has one.
pub async fn send(broker: &Addr<Broker>, shop: &Shop, clients: &Clients) -> Vec<Option<u64>> {
    let mut orders = Vec::new();
    for number in 0..clients.transfers / TRANSFERS_FOR_A_SAGA {
        clients.reach_count(number * TRANSFERS_FOR_A_SAGA).await;
        let (broker, id) = (broker.clone(), id_of(number));
        let (order_topic, payment_topic) = (shop.orders.clone(), shop.payments.clone());
        orders.push(actix::spawn(async move {
            let order = || Publish::new(&order_topic, id.clone());
            publish(&broker, &id, order).await;
            sleep(time_until_paid(number)?).await;
            publish(&broker, &id, || Publish::new(&payment_topic, CENTS)).await;
            Some(UNIX_EPOCH.elapsed().unwrap().as_millis() as u64)
        }));
    }
    join_all(orders).await.into_iter().map(|paid_at| paid_at.unwrap()).collect()
}

/// A quarter is never paid, and a quarter close to the deadline.
fn time_until_paid(number: u64) -> Option<Duration> {
    let percent = match number % 4 {
        0 => return None,
        1 => 0,
        2 => fastrand::u32(90..105),
        _ => fastrand::u32(..200),
    };
    Some(TIME_TO_PAY * percent / 100)
}

async fn publish(broker: &Addr<Broker>, id: &str, record: impl Fn() -> Publish) {
    while let Err(error) = broker.send(record().key(id).idempotency_key(id)).await.unwrap() {
        assert!(error.is_transient(), "{id}: {error}");
        sleep(Duration::from_millis(100)).await;
    }
}

/// Of a record that was sent again, the first one counts.
fn timestamps<T: DeserializeOwned>(topic: &str) -> Result<HashMap<String, u64>> {
    Ok(java::read::<T>(topic)?.into_iter().rev().map(|it| (it.key, it.timestamp)).collect())
}

pub fn judge(acknowledged_payments: &[Option<u64>]) -> Result<SagaAudit> {
    let (placed, paid) = (timestamps::<String>("orders")?, timestamps::<u32>("payments")?);
    let mut outcomes = HashMap::<_, Vec<Outcome>>::new();
    for outcome in java::read("outcomes")? {
        outcomes.entry(outcome.key).or_default().push(outcome.value);
    }
    let mut audit = SagaAudit::default();
    for (id, acknowledged) in (0..).map(id_of).zip(acknowledged_payments) {
        let deadline = placed[&id] + TIME_TO_PAY.as_millis() as u64;
        let payment = acknowledged.map(|acknowledged| (paid[&id], acknowledged));
        let may_confirm = payment.is_some_and(|(stamped, _)| stamped <= deadline);
        let may_refund = payment.is_some_and(|(_, acknowledged)| acknowledged > deadline);
        audit.paid_across_the_deadline += usize::from(may_confirm && may_refund);
        match &outcomes.remove(&id).unwrap_or_default()[..] {
            [Outcome::Confirmed { item }] if *item == id && may_confirm => audit.confirmed += 1,
            [Outcome::Cancelled { item }] if *item == id && payment.is_none() => {
                audit.cancelled_unpaid += 1
            }
            [Outcome::Cancelled { item }, Outcome::Refunded { cents: CENTS }]
                if *item == id && may_refund =>
            {
                audit.cancelled_and_refunded += 1
            }
            other => audit.wrong.push(format!("{id}, due {deadline}, paid {payment:?}: {other:?}")),
        }
    }
    Ok(audit)
}
