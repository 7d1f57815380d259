//! Orders and payments are both keyed by the order's id. An order has state only while it is open.

use std::time::Duration;

use actix::Addr;
use partix::{Broker, Consumer, CreateTopic, Error, Event, Keyed, Publish, Topic};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Confirmed { item: String },
    Cancelled { item: String },
    Refunded { cents: u32 },
}

enum Input {
    Placed(String),
    Paid(u32),
}

pub struct Shop {
    pub orders: Topic<String>,
    pub payments: Topic<u32>,
    pub outcomes: Topic<Outcome>,
}

impl Shop {
    pub async fn open(broker: &Addr<Broker>) -> Result<Self, Error> {
        let (orders, payments) = (Topic::json("orders", 6), Topic::json("payments", 6));
        let outcomes = Topic::json("outcomes", 1);
        broker.send(CreateTopic::from(&orders)).await??;
        broker.send(CreateTopic::from(&payments)).await??;
        broker.send(CreateTopic::from(&outcomes)).await??;
        Ok(Self { orders, payments, outcomes })
    }

    pub async fn start_saga(
        &self,
        broker: &Addr<Broker>,
        time_to_pay: Duration,
    ) -> Result<Addr<Consumer>, Error> {
        let outcomes = self.outcomes.clone();
        let decide = async move |order: &mut Keyed<String>, event: Event<Input>| {
            let outcome = match event {
                Event::Record(record) => match record.into_payload() {
                    Input::Placed(item) => {
                        order.set(item);
                        order.set_timer("unpaid", order.time() + time_to_pay);
                        return Ok(());
                    }
                    Input::Paid(cents) => {
                        order.cancel_timer("unpaid");
                        let confirmed = order.remove().map(|item| Outcome::Confirmed { item });
                        confirmed.unwrap_or(Outcome::Refunded { cents })
                    }
                },
                Event::Timer(_) => Outcome::Cancelled { item: order.remove().unwrap_or_default() },
            };
            order.publish(Publish::new(&outcomes, outcome).key(order.key()));
            Ok(())
        };
        Consumer::builder(broker, &self.orders, "saga")
            .map(Input::Placed)
            .also(&self.payments, Input::Paid)
            .start_stateful(&Topic::json("open-orders", 6), decide)
            .await
    }
}
