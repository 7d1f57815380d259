//! Timers fire once, in order with their key's records, whenever those are read.

use std::time::{Duration, SystemTime};

use actix::Addr;
use partix::{
    CaughtUp, Consumer, DeadLetter, DescribeConsumer, Error, Event, Keyed, ListDeadLetters, Nack,
    NewRecord, Publish, PublishBatch, Redrive,
};

use super::{Fixture, a_minute_ago, ask, quickly, stop};
use crate::common::{Gate, Journal, in_time, text};

const SECOND: Duration = Duration::from_secs(1);

struct Orders {
    it: Fixture,
    target: String,
    began: SystemTime,
}

impl Orders {
    async fn new() -> Result<Self, Error> {
        let it = Fixture::new(1).await?;
        Ok(Self { target: it.target().await?, it, began: a_minute_ago() })
    }

    /// Each is a key, a value, and how many seconds after the beginning it was published.
    async fn publish(&self, records: &[(&str, &str, u32)]) -> Result<(), Error> {
        let record = |&(key, value, second): &(&str, &str, u32)| {
            NewRecord::new(value.to_owned()).key(key).timestamp(self.began + SECOND * second)
        };
        ask(&self.it.broker, PublishBatch::new(&self.it.topic, records.iter().map(record)))
            .await
            .map(drop)
    }

    /// An order that is placed is cancelled ten seconds later, unless it is paid.
    async fn start(&self, concurrency: usize) -> Result<Addr<Consumer>, Error> {
        let (target, began) = (self.target.clone(), self.began);
        let handler = async move |order: &mut Keyed<()>, event: Event| {
            let news = match event {
                Event::Record(record) if record.value() == b"placed" => {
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
            let second = order.time().duration_since(began)?.as_secs();
            order.publish(Publish::new(
                &target,
                format!("{} {news} at {second}", text(order.key())),
            ));
            Ok(())
        };
        in_time(
            self.it.consumer().concurrency(concurrency).start_stateful(&self.it.state(), handler),
        )
        .await
    }

    async fn news(&self, concurrency: usize) -> Result<Vec<String>, Error> {
        let consumer = self.start(concurrency).await?;
        ask(&consumer, CaughtUp).await?;
        stop(&consumer).await?;
        let mut news = self.it.values_in(&self.target).await?;
        news.sort_by_key(|line| line.bytes().next());
        Ok(news)
    }
}

#[actix::test]
async fn a_service_that_was_down_decides_as_it_would_have_if_it_had_been_up() -> Result<(), Error> {
    for concurrency in [1, 8] {
        let orders = Orders::new().await?;
        let placed = ["a", "b", "c", "d", "e"].map(|key| (key, "placed", 0));
        orders.publish(&placed).await?;
        let later = [
            ("e", "placed", 5),
            ("a", "paid", 9),
            ("b", "paid", 10),
            ("c", "paid", 11),
            ("e", "paid", 14),
        ];
        orders.publish(&later).await?;
        let expected = [
            "a confirmed at 9",
            "b confirmed at 10",
            "c cancelled at 10",
            "c refunded at 11",
            "d cancelled at 10",
            "e confirmed at 14",
        ];
        assert_eq!(orders.news(concurrency).await?, expected);
        assert_eq!(orders.news(concurrency).await?, expected);
    }
    Ok(())
}

#[actix::test]
async fn a_timestamp_ahead_of_the_clock_lets_no_timer_overtake_a_record() -> Result<(), Error> {
    let orders = Orders::new().await?;
    orders.publish(&[("a", "placed", 0), ("b", "placed", 1_800), ("a", "paid", 9)]).await?;
    assert_eq!(orders.news(1).await?, ["a confirmed at 9"]);

    let consumer = orders.start(1).await?;
    ask(&consumer, CaughtUp).await?;
    let state = ask(&consumer, DescribeConsumer).await?.partitions[0].state.unwrap();
    assert_eq!((state.keys, state.timers, state.restore), (1, 1, None));
    stop(&consumer).await
}

#[actix::test]
async fn a_timer_that_no_record_follows_fires_on_time_and_is_committed() -> Result<(), Error> {
    let (it, fired) = (Fixture::new(1).await?, Journal::new());
    let (target, seen) = (it.target().await?, fired.clone());
    let name = target.clone();
    let handler = async move |keyed: &mut Keyed<()>, event: Event| {
        match event {
            Event::Record(_) => keyed.set_timer("soon", SystemTime::now() + SECOND / 5),
            Event::Timer(timer) => {
                seen.push(SystemTime::now() + Duration::from_micros(100) >= keyed.time());
                keyed.publish(Publish::new(&name, timer));
            }
        }
        Ok(())
    };
    let consumer = it.consumer().start_stateful(&it.state(), handler).await?;
    it.send("a").await?;
    assert_eq!(fired.until_len(1).await, [true]);
    ask(&consumer, CaughtUp).await?;
    assert_eq!(it.values_in(&target).await?, ["soon"]);
    stop(&consumer).await
}

#[actix::test]
async fn a_timer_that_keeps_failing_becomes_a_dead_letter_and_is_redriven_as_that_timer()
-> Result<(), Error> {
    let (Orders { it, target, began }, mended) = (Orders::new().await?, Gate::default());
    let (name, is_mended) = (target.clone(), mended.clone());
    let handler = async move |keyed: &mut Keyed<()>, event: Event| {
        let is_mended = futures::FutureExt::now_or_never(is_mended.passed()).is_some();
        let what = match event {
            Event::Record(record) if record.value() == b"set" => {
                keyed.set_timer("fails", began + SECOND);
                keyed.set_timer("refused", began + 2 * SECOND);
                keyed.set_timer("works", began + 3 * SECOND);
                return Ok(());
            }
            Event::Record(_) => "record".to_owned(),
            Event::Timer(timer) if timer == "fails" && !is_mended => return Err(Nack::retry("no")),
            Event::Timer(timer) => timer,
        };
        let output = Publish::new(
            &name,
            format!("{what} at {}", keyed.time().duration_since(began)?.as_secs()),
        );
        keyed.publish(output.partition(if what == "refused" && !is_mended { 9 } else { 0 }));
        Ok(())
    };
    let records = [("set", began), ("later", began + 9 * SECOND)];
    let records = records.map(|(value, time)| NewRecord::new(value).key("a").timestamp(time));
    ask(&it.broker, PublishBatch::new(&it.topic, records)).await?;
    let consumer = it.consumer().retry(quickly(2)).start_stateful(&it.state(), handler).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(it.values_in(&target).await?, ["works at 3", "record at 9"]);
    let letters = ask(&it.broker, ListDeadLetters::new(&it.topic, &it.group)).await?.letters;
    let timers = letters.iter().filter_map(DeadLetter::of).map(|it| (it.timer, it.attempts));
    assert_eq!(Vec::from_iter(timers), [(Some("fails"), 2), (Some("refused"), 1)]);
    let info = ask(&consumer, DescribeConsumer).await?;
    assert_eq!((info.handled, info.dead_letters), (2, 2));

    mended.open();
    assert_eq!(ask(&it.broker, Redrive::new(&it.topic, &it.group)).await?.handled, 2);
    assert_eq!(it.values_in(&target).await?[2..], ["fails at 1", "refused at 2"]);
    stop(&consumer).await
}

#[actix::test]
async fn a_timer_that_sets_itself_in_the_past_for_ever_holds_up_no_record_and_no_stop()
-> Result<(), Error> {
    let (it, records) = (Fixture::new(1).await?, Journal::new());
    let (seen, long_ago) = (records.clone(), a_minute_ago());
    let handler = async move |keyed: &mut Keyed<()>, event: Event| {
        if let Event::Record(record) = event {
            seen.push(record.offset());
        }
        keyed.set_timer("again", long_ago);
        Ok(())
    };
    let consumer = it.consumer().start_stateful(&it.state(), handler).await?;
    for count in 1..=3 {
        it.send("a").await?;
        records.until_len(count).await;
    }
    stop(&consumer).await?;
    assert_eq!((records.entries(), it.committed().await?), (vec![0, 1, 2], vec![3]));
    Ok(())
}
