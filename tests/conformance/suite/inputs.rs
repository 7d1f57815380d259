//! A consumer with several inputs gets their records in the order of time, and has a place in each.

use std::future::ready;
use std::time::{Duration, SystemTime};

use actix::{Actor, Addr, Context, Handler};
use partix::{
    Batch, CaughtUp, Commit, Consumer, ConsumerBuilder, CreateTopic, DeleteGroup, DeleteTopic,
    Delivery, DescribeConsumer, DescribeGroup, Error, Event, Keyed, Lag, ListConsumers,
    ListDeadLetters, Nack, NewRecord, NotHandled, Position, Publish, PublishBatch, Redrive,
    Requester, ResetState, Seek, Topic, WhenCommitted, WhenEnded,
};

use super::state_refusals::assert_names;
use super::{Fixture, a_minute_ago, ask, stop};
use crate::backend::unique;
use crate::common::{Journal, in_time, text};

const SECOND: Duration = Duration::from_secs(1);

enum Input {
    Placed,
    Paid(u32),
}

/// The fixture's topic has the orders.
struct Shop {
    it: Fixture,
    payments: Topic<u32>,
    began: SystemTime,
    seen: Journal<String>,
}

fn describe(delivery: &Delivery<Input>) -> String {
    let key = text(delivery.key().unwrap());
    let (line, topic) = match delivery.payload() {
        Input::Placed => (key, "topic"),
        Input::Paid(cents) => (format!("{key}:{cents}"), "payments"),
    };
    assert!(delivery.topic().contains(topic), "{line} is of {}", delivery.topic());
    line
}

impl Shop {
    async fn new(partitions: u32) -> Result<Self, Error> {
        let (it, payments) =
            (Fixture::new(partitions).await?, Topic::json(unique("payments"), partitions));
        ask(&it.broker, CreateTopic::from(&payments)).await?;
        Ok(Self { it, payments, began: a_minute_ago(), seen: Journal::new() })
    }

    /// Each is a key, and how many seconds after the beginning it was placed.
    async fn place(&self, orders: &[(&str, u32)]) -> Result<(), Error> {
        let order = |&(key, at): &(&str, u32)| {
            NewRecord::new("").key(key).timestamp(self.began + at * SECOND)
        };
        ask(&self.it.broker, PublishBatch::new(&self.it.topic, orders.iter().map(order)))
            .await
            .map(drop)
    }

    /// As [`Self::place`]. The time is also the amount.
    async fn pay(&self, payments: &[(&str, u32)]) -> Result<(), Error> {
        let payment = |&(key, at): &(&str, u32)| {
            NewRecord::new(at).key(key).timestamp(self.began + at * SECOND)
        };
        ask(&self.it.broker, PublishBatch::new(&self.payments, payments.iter().map(payment)))
            .await
            .map(drop)
    }

    fn consumer(&self) -> ConsumerBuilder<Input> {
        self.it.consumer().map(|_| Input::Placed).also(&self.payments, Input::Paid)
    }

    /// It rejects a payment of 13, unless that is redriven.
    async fn recorder(&self, builder: ConsumerBuilder<Input>) -> Result<Addr<Consumer>, Error> {
        let seen = self.seen.clone();
        in_time(builder.start(move |delivery: Delivery<Input>| {
            let is_rejected =
                matches!(delivery.payload(), Input::Paid(13)) && !delivery.is_redriven();
            seen.push(describe(&delivery));
            ready(if is_rejected { Err(Nack::reject("unlucky")) } else { Ok(()) })
        }))
        .await
    }

    /// An order is cancelled ten seconds after it is placed, unless it is paid.
    async fn saga(
        &self,
        builder: ConsumerBuilder<Input>,
        target: &str,
    ) -> Result<Addr<Consumer>, Error> {
        let target = target.to_owned();
        let handler = async move |order: &mut Keyed<()>, event: Event<Input>| {
            let news = match event {
                Event::Record(record) if matches!(record.payload(), Input::Placed) => {
                    order.set(());
                    order.set_timer("unpaid", order.time() + 10 * SECOND);
                    return Ok(());
                }
                Event::Record(_) => {
                    order.cancel_timer("unpaid");
                    order.remove().map_or("refunded", |()| "confirmed")
                }
                Event::Timer(_) => order.remove().map_or("fired twice", |()| "cancelled"),
            };
            order.publish(Publish::new(&target, format!("{} {news}", text(order.key()))));
            Ok(())
        };
        in_time(builder.start_stateful(&self.it.state(), handler)).await
    }

    async fn lags(&self) -> Result<[u64; 2], Error> {
        let lag = |topic: &str| ask(&self.it.broker, Lag::new(topic, &self.it.group));
        Ok([lag(&self.it.topic).await?, lag(self.payments.name()).await?])
    }
}

async fn finish(consumer: Addr<Consumer>) -> Result<(), Error> {
    ask(&consumer, CaughtUp).await?;
    stop(&consumer).await
}

struct Recording(Journal<String>);

impl Actor for Recording {
    type Context = Context<Self>;
}

impl Handler<Delivery<Input>> for Recording {
    type Result = Result<(), Nack>;

    fn handle(&mut self, delivery: Delivery<Input>, _: &mut Context<Self>) -> Self::Result {
        self.0.push(describe(&delivery));
        Ok(())
    }
}

/// Each input is out of the order of time once, and they tie at 3.
async fn interleaved() -> Result<(Shop, [&'static str; 8]), Error> {
    let shop = Shop::new(1).await?;
    shop.pay(&[("a", 2), ("b", 3), ("d", 8), ("c", 6)]).await?;
    shop.place(&[("a", 1), ("b", 3), ("d", 7), ("c", 4)]).await?;
    Ok((shop, ["a", "a:2", "b", "b:3", "d", "c", "d:8", "c:6"]))
}

#[actix::test]
async fn records_come_by_time_and_each_input_keeps_its_order_and_its_place() -> Result<(), Error> {
    for form in ["records", "batches", "actor"] {
        let (shop, expected) = interleaved().await?;
        let start = async || {
            let (builder, seen) = (shop.consumer(), shop.seen.clone());
            let record_all = move |batch: Batch<Input>| {
                batch.into_iter().for_each(|delivery| seen.push(describe(&delivery)));
                ready(Ok(()))
            };
            let seen = shop.seen.clone();
            match form {
                "records" => shop.recorder(builder).await,
                "batches" => builder.start_batched(5, record_all).await,
                _ => builder.start_actor(move || Recording(seen.clone())).await,
            }
        };
        finish(start().await?).await?;
        assert_eq!(shop.seen.entries(), expected, "{form}");
        assert_eq!(shop.lags().await?, [0, 0]);

        shop.pay(&[("e", 9)]).await?;
        finish(start().await?).await?;
        assert_eq!(shop.seen.entries()[8..], ["e:9"], "{form}");
    }
    Ok(())
}

#[actix::test]
async fn a_transform_stores_its_outputs_with_its_place_in_every_input() -> Result<(), Error> {
    let (shop, expected) = interleaved().await?;
    let target = shop.it.target().await?;
    for _ in 0..2 {
        let name = target.clone();
        let copy = move |batch: Batch<Input>| {
            ready(Ok(Vec::from_iter(
                batch.into_iter().map(|it| Publish::new(&name, describe(&it))),
            )))
        };
        finish(shop.consumer().start_batched_transform(3, copy).await?).await?;
        assert_eq!(shop.it.values_in(&target).await?, expected);
    }
    Ok(())
}

#[actix::test]
async fn a_quiet_input_holds_no_record_back_and_nor_does_a_timestamp_in_the_future()
-> Result<(), Error> {
    let shop = Shop::new(1).await?;
    let consumer = shop.recorder(shop.consumer()).await?;
    shop.pay(&[("a", 1_800)]).await?;
    shop.seen.until_len(1).await;
    shop.place(&[("b", 0)]).await?;
    assert_eq!(shop.seen.until_len(2).await, ["a:1800", "b"]);
    stop(&consumer).await
}

#[actix::test]
async fn members_share_the_partitions_of_all_inputs_and_are_seen_in_each() -> Result<(), Error> {
    let shop = Shop::new(4).await?;
    let (broker, group) = (&shop.it.broker, &shop.it.group);
    let first = shop.recorder(shop.consumer().name("first")).await?;
    let second = shop.recorder(shop.consumer().name("second")).await?;
    let keys = Vec::from_iter((0..20).map(|n| format!("k{n}")));
    shop.place(&Vec::from_iter(keys.iter().map(|key| (&**key, 0)))).await?;
    shop.pay(&Vec::from_iter(keys.iter().map(|key| (&**key, 1)))).await?;
    ask(broker, CaughtUp).await?;
    assert_eq!((shop.seen.entries().len(), shop.lags().await?), (40, [0, 0]));

    let orders = ask(broker, DescribeGroup::new(&shop.it.topic, group)).await?;
    let mut payments = ask(broker, DescribeGroup::new(&shop.payments, group)).await?;
    payments.members.sort();
    assert_eq!(payments.members, ["first", "second"]);
    assert_eq!((orders.first_input, payments.first_input), (None, Some(shop.it.topic.clone())));
    assert!(payments.partitions.iter().all(|it| it.owner.is_some()));
    let consumers = ask(broker, ListConsumers).await?;
    assert_eq!(consumers.len(), 2);
    let handled = consumers.iter().map(|it| [it.handled, it.also[0].handled]);
    assert_eq!(handled.reduce(|a, b| [a[0] + b[0], a[1] + b[1]]), Some([20, 20]));
    stop(&first).await.and(stop(&second).await)
}

#[actix::test]
async fn each_input_has_its_own_dead_letters_outcomes_and_seeks() -> Result<(), Error> {
    let shop = Shop::new(1).await?;
    let (broker, group, payments) = (&shop.it.broker, &shop.it.group, &shop.payments);
    shop.place(&[("a", 0)]).await?;
    let id = ask(broker, Publish::new(payments, 13).key("a")).await?;
    let consumer = shop.recorder(shop.consumer()).await?;
    let outcome = |topic: &str| ask(broker, WhenCommitted::new(topic, group, id));
    let told = outcome(payments.name()).await;
    assert!(matches!(told, Err(Error::NotHandled { why: NotHandled::DeadLetter, .. })), "{told:?}");
    outcome(&shop.it.topic).await?;
    assert!(ask(broker, ListDeadLetters::new(&shop.it.topic, group)).await?.letters.is_empty());
    ask(&consumer, CaughtUp).await?;
    let info = ask(&consumer, DescribeConsumer).await?;
    assert_eq!([info.dead_letters, info.also[0].dead_letters], [0, 1]);

    assert_eq!(ask(broker, Redrive::new(payments, group)).await?.handled, 1);
    outcome(payments.name()).await?;
    let by_hand = ask(broker, Commit::new(payments, group, 0, 0)).await;
    assert!(matches!(by_hand, Err(Error::GroupRunning { .. })), "{by_hand:?}");
    ask(broker, Seek::new(payments, group, Position::Earliest)).await?;
    finish(consumer).await?;
    assert_eq!(shop.seen.entries(), ["a", "a:13", "a:13", "a:13"]);
    Ok(())
}

#[actix::test]
async fn inputs_that_do_not_go_together_are_refused_and_one_that_goes_ends_the_consumer()
-> Result<(), Error> {
    let (shop, wider) = (Shop::new(1).await?, unique("wider"));
    ask(&shop.it.broker, CreateTopic::new(&wider, 2)).await?;
    let with = |topic: &str| shop.recorder(shop.consumer().also(topic, |_| Input::Placed));
    assert_names(with(&wider).await, "has 2 partitions");
    assert_names(with(&shop.it.topic).await, "given twice");
    assert!(matches!(with(&unique("missing")).await, Err(Error::UnknownTopic { .. })));
    let letters_in_an_input = shop.consumer().dead_letter_topic(&shop.payments);
    assert_names(shop.recorder(letters_in_an_input).await, "that the group reads");

    let alone = || {
        let builder = Consumer::builder(&shop.it.broker, &shop.payments, &shop.it.group);
        shop.recorder(builder.map(Input::Paid))
    };
    let of_payments = alone().await?;
    assert_names(shop.recorder(shop.consumer()).await, "stop those first");
    stop(&of_payments).await?;
    let of_both = shop.recorder(shop.consumer()).await?;
    assert_names(alone().await, "stop those first");
    assert_names(
        shop.recorder(shop.it.consumer().map(|_| Input::Placed)).await,
        "stop those first",
    );

    ask(&shop.it.broker, DeleteTopic::new(&shop.payments)).await?;
    assert_names(ask(&of_both, WhenEnded).await, shop.payments.name());
    Ok(())
}

#[actix::test]
async fn with_state_no_timer_overtakes_a_record_of_another_input_after_an_outage()
-> Result<(), Error> {
    for concurrency in [1, 8] {
        let shop = Shop::new(1).await?;
        let target = shop.it.target().await?;
        shop.place(&[("a", 0), ("b", 0), ("c", 0), ("d", 0), ("e", 40)]).await?;
        shop.pay(&[("f", 1_800), ("a", 9), ("b", 10), ("c", 11)]).await?;
        finish(shop.saga(shop.consumer().concurrency(concurrency), &target).await?).await?;
        let mut news = shop.it.values_in(&target).await?;
        news.sort_by_key(|line| line.bytes().next());
        let expected = [
            "a confirmed",
            "b confirmed",
            "c cancelled",
            "c refunded",
            "d cancelled",
            "e cancelled",
            "f refunded",
        ];
        assert_eq!(news, expected);
    }
    Ok(())
}

#[actix::test]
async fn with_state_no_input_is_applied_twice_and_a_reset_covers_them_all() -> Result<(), Error> {
    let shop = Shop::new(1).await?;
    let (broker, group, target) = (&shop.it.broker, &shop.it.group, shop.it.target().await?);
    shop.place(&[("a", 0), ("open", 1_800)]).await?;
    shop.pay(&[("a", 1)]).await?;
    finish(shop.saga(shop.consumer(), &target).await?).await?;
    assert_names(ask(broker, Seek::new(&shop.payments, group, Position::Earliest)).await, "twice");

    ask(broker, ResetState::new(&shop.it.topic, group, shop.it.state::<()>())).await?;
    finish(shop.saga(shop.consumer(), &target).await?).await?;
    assert_eq!(shop.it.values_in(&target).await?, ["a confirmed"; 2]);

    let without_payments = shop.saga(shop.it.consumer().map(|_| Input::Placed), &target).await?;
    assert_names(ask(&without_payments, WhenEnded).await, "other inputs");
    ask(broker, DeleteGroup::new(&shop.payments, group)).await?;
    let ending = ask(&shop.saga(shop.consumer(), &target).await?, WhenEnded).await;
    assert_names(ending, shop.payments.name());
    Ok(())
}

#[actix::test]
async fn a_transform_answers_the_requests_of_each_input_in_one_topic() -> Result<(), Error> {
    let (it, replies) = (Fixture::new(1).await?, Topic::<u32>::json(unique("replies"), 1));
    let [doubles, squares] = ["doubles", "squares"].map(|it| Topic::<u32>::json(unique(it), 1));
    let mut requesters = Vec::new();
    for topic in [&doubles, &squares] {
        ask(&it.broker, CreateTopic::from(topic)).await?;
        requesters.push(Requester::open(&it.broker, topic, &it.group, &replies).await?);
    }
    let consumer = Consumer::builder(&it.broker, &doubles, &it.group)
        .map(|number| 2 * number)
        .also(&squares, |number| number * number)
        .start_transform(move |it: Delivery<u32>| ready(Ok([it.reply(&replies, *it.payload())])))
        .await?;
    for _ in 0..2 {
        for (requester, expected) in requesters.iter().zip([14, 49]) {
            assert_eq!(requester.ask(NewRecord::new(7).idempotency_key("req-1")).await?, expected);
        }
    }
    stop(&consumer).await
}
