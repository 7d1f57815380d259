//! An order waits for its payment, and a timer cancels it if none comes. Orders and payments are
//! both keyed by their customer, whose state is the orders that are still unpaid.

use std::collections::BTreeMap;
use std::time::Duration;

use actix::Addr;
use partix::{Broker, Consumer, CreateTopic, Error, Event, Keyed, Publish, Topic};

use crate::{Order, PARTITIONS, Payment};

/// Cents by the order's id, which is also the name of its timer.
type Unpaid = BTreeMap<String, u32>;

enum Input {
    Placed(Order),
    Paid(Payment),
}

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Confirmed(String),
    Cancelled(String),
    /// The payment came too late, or twice.
    Refunded(String),
}

pub async fn start(
    broker: &Addr<Broker>,
    orders: &Topic<Order>,
    payments: &Topic<Payment>,
    time_to_pay: Duration,
) -> Result<Addr<Consumer>, Error> {
    let outcomes = Topic::<Outcome>::json("outcomes", PARTITIONS);
    broker.send(CreateTopic::from(&outcomes).drop_oldest()).await??;
    Consumer::builder(broker, orders, "checkout")
        .map(Input::Placed)
        .also(payments, Input::Paid)
        .start_stateful(
            &Topic::json("unpaid-orders", PARTITIONS),
            async move |customer: &mut Keyed<Unpaid>, event: Event<Input>| {
                if let Some(outcome) = decide(customer, event, time_to_pay) {
                    customer.publish(Publish::new(&outcomes, outcome).key(customer.key()));
                }
                if customer.get().is_some_and(Unpaid::is_empty) {
                    customer.remove();
                }
                Ok(())
            },
        )
        .await
}

fn decide(
    customer: &mut Keyed<Unpaid>,
    event: Event<Input>,
    time_to_pay: Duration,
) -> Option<Outcome> {
    let record = match event {
        Event::Record(record) => record,
        Event::Timer(order) => {
            customer.get_or_default().remove(&order);
            return Some(Outcome::Cancelled(order));
        }
    };
    let id = record.id().to_string();
    match record.into_payload() {
        Input::Placed(order) => {
            customer.set_timer(&id, customer.time() + time_to_pay);
            customer.get_or_default().insert(id, order.cents);
            None
        }
        Input::Paid(Payment { order, .. }) => match customer.get_or_default().remove(&order) {
            Some(_) => {
                customer.cancel_timer(&order);
                Some(Outcome::Confirmed(order))
            }
            None => Some(Outcome::Refunded(order)),
        },
    }
}
