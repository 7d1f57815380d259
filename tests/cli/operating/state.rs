//! `partix state`, and `partix lag` for a group with several inputs.

use std::time::{Duration, SystemTime};

use actix::Addr;
use partix::{
    CaughtUp, Consumer, Event, Keyed, ListGroups, ListTopics, Nack, Publish, Raw, Stop, Topic,
};
use serde_json::json;

use super::{Site, rows, target, unique};
use crate::common::{PATIENCE, in_time, text};

/// A group with two inputs of two partitions. A record's value becomes its key's state, but
/// "remind" sets a timer and "bad" is rejected.
pub struct Shop {
    pub site: Site,
    pub orders: String,
    pub payments: String,
    pub group: String,
    pub state_topic: String,
}

impl Shop {
    pub async fn on(site: Site) -> Self {
        let (orders, payments) = (site.topic(2).await, site.topic(2).await);
        Self { site, orders, payments, group: unique("group"), state_topic: unique("state") }
    }

    pub async fn publish(&self, topic: &str, partition: u32, key: &[u8], value: &str) {
        let record = Publish::new(topic, value.to_owned()).key(key).partition(partition);
        self.site.broker.send(record).await.unwrap().unwrap();
    }

    pub async fn start(&self) -> Addr<Consumer> {
        let handler = async |key: &mut Keyed<String>, event: Event<Raw>| {
            let Event::Record(record) = event else { return Ok(()) };
            match record.value() {
                b"bad" => return Err(Nack::reject("no such card")),
                b"remind" => key.set_timer("re\u{1b}mind", in_2100()),
                value => key.set(text(value)),
            }
            Ok(())
        };
        let builder = Consumer::builder(&self.site.broker, &self.orders, &self.group);
        let builder = builder.name("till-7").also(&self.payments, |raw| raw);
        in_time(builder.start_stateful(&Topic::json(&self.state_topic, 2), handler)).await.unwrap()
    }

    /// Runs a consumer until it has caught up.
    pub async fn work(&self) {
        let consumer = self.start().await;
        in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
        in_time(consumer.send(Stop::within(PATIENCE))).await.unwrap().unwrap();
    }

    /// Ada has state, a timer and a dead letter in partition 0, and Eve has state in partition 1.
    pub async fn with_customers(self) -> Self {
        self.publish(&self.orders, 0, b"ada", "tea").await;
        self.publish(&self.orders, 0, b"ada", "remind").await;
        self.publish(&self.payments, 0, b"ada", "bad").await;
        self.publish(&self.orders, 1, b"eve", "jam").await;
        self.work().await;
        self
    }

    pub fn arguments<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["state", &self.orders, &self.group], more].concat()
    }

    /// What Ada's letter may be counted as. A busy cluster leaves no time to read it, and then the
    /// marker of its transaction counts too.
    fn letter_counts(&self) -> &[u64] {
        if self.site.url.starts_with("kafka://") { &[1, 2] } else { &[1] }
    }

    pub async fn has_state_topic(&self) -> bool {
        self.site.broker.send(ListTopics).await.unwrap().unwrap().contains(&self.state_topic)
    }
}

fn in_2100() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(4_102_444_800)
}

#[track_caller]
fn assert_row(printed: &str, start: &str, end: &str) {
    let is_there = rows(printed).iter().any(|row| row.starts_with(start) && row.ends_with(end));
    assert!(is_there, "no {start:?} … {end:?} in\n{printed}");
}

#[actix::test]
async fn state_is_counted_and_a_key_is_shown_with_all_its_traces() {
    let shop = Shop::on(target().await).await.with_customers().await;
    let Shop { site, orders, payments, group, .. } = &shop;
    shop.publish(payments, 0, b"ada", "unread").await;

    let counts = site.run(&shop.arguments(&[])).await.success();
    assert_eq!(rows(&counts)[0], "PARTITION KEYS SIZE TIMERS OVERDUE NEXT TIMER RESTORE OWNER");
    assert_row(&counts, "0 1 ", " 1 0 2100-01-01T00:00:00.000Z - -");
    assert_row(&counts, "1 1 ", " 0 0 - - -");
    assert!(counts.contains("keeps 2 keys and 1 timer"), "{counts}");
    let by_second_input = &site.json(&["state", payments, group]).await[0];
    assert_eq!(by_second_input["inputs"], json!([orders, payments]));

    let ada = site.run(&shop.arguments(&["key", "ada"])).await.success();
    assert!(ada.starts_with("State in partition 0:\n\"tea\"\n"), "{ada}");
    assert_row(&ada, r"re\u{1b}mind 2100-01-01T00:00:00.000Z", " no");
    assert_row(&ada, &format!("{orders} p0:1 "), " yes remind");
    assert_row(&ada, &format!("{payments} p0:1 "), " no unread");
    assert_row(&ada, &format!("{payments} p0:0 "), " yes, dead letter bad");
    assert_row(&ada, &format!("{payments} p0:"), " 1 no such card bad");
    assert_row(&ada, &format!("{payments} 0 no consumer"), "");
    assert!(!ada.contains("jam"), "{ada}");
    let eve = &site.json(&shop.arguments(&["key", "eve"])).await[..];
    assert!(eve.len() == 1 && eve[0]["held"][0]["state"]["value"] == "\"jam\"", "{eve:?}");

    let unknown = site.run(&shop.arguments(&["key", "bob"])).await;
    unknown.assert_one_error("\"bob\"");
    assert_eq!(unknown.stdout, b"");
    shop.publish(orders, 1, b"bob", "oats").await;
    let waiting = site.run(&shop.arguments(&["key", "bob"])).await.success();
    assert!(waiting.starts_with("It has no state and no timers."), "{waiting}");
}

#[actix::test]
async fn a_key_may_be_any_bytes_and_its_state_cannot_act_on_the_terminal() {
    let shop = Shop::on(target().await).await;
    let long = "\u{9b}2J\u{202e}".to_owned() + &"x".repeat(100_000);
    shop.publish(&shop.orders, 0, b"\xff\0+", &long).await;
    for (partition, key) in [(0, ""), (0, "-7"), (0, "a+b &c=%20"), (0, "split"), (1, "split")] {
        shop.publish(&shop.orders, partition, key.as_bytes(), &format!("<{key}>")).await;
    }
    shop.work().await;
    let show = async |more: &[&str]| shop.site.run(&shop.arguments(more)).await.success();

    let binary = show(&["key", "/wAr", "--base64"]).await;
    assert!(binary.contains(r#""\u{9b}2J\u{202e}xxx"#) && binary.contains("only its start"));
    assert!(binary.len() < 4_000 && binary.replace('…', "").is_ascii(), "{binary}");
    let whole = show(&["key", "/wAr", "--base64", "--json"]).await;
    assert!(whole.is_ascii());
    assert_eq!(super::objects(&whole)[0]["held"][0]["state"]["value"], json!(long).to_string());
    for key in ["", "-7", "a+b &c=%20"] {
        assert!(show(&["key", key]).await.contains(&format!("\n\"<{key}>\"\n")), "{key}");
    }
    assert!(show(&["key", "split"]).await.contains("this key in 2 partitions"));
}

#[actix::test]
async fn a_group_with_no_state_and_an_unknown_topic_are_told_apart() {
    let site = target().await;
    let (topic, group) = site.topic_with_group(&["a"], 1).await;
    for more in [&[][..], &["key", "ada"], &["reset", "--yes"]] {
        site.run(&[&["state", &topic, &group], more].concat()).await.assert_one_error("no state");
    }
    site.run(&["state", &unique("none"), &group]).await.assert_one_error("there is no topic");
    assert_eq!(site.committed(&topic, &group, 0).await, 1);
}

#[actix::test]
async fn a_reset_shows_what_goes_and_needs_a_yes() {
    let shop = Shop::on(target().await).await.with_customers().await;
    let Shop { site, orders, payments, group, .. } = &shop;

    let tried = site.run(&shop.arguments(&["reset", "--dry-run", "--yes"])).await.success();
    assert_row(&tried, &format!("{orders} 3 0 0"), "");
    let counts_letters = |letters: &u64| {
        rows(&tried).contains(&format!("{payments} 1 0 {letters}"))
            && tried.contains(&format!("up to {letters} dead letter"))
    };
    assert!(shop.letter_counts().iter().any(counts_letters), "{tried}");
    assert!(tried.ends_with("It would replay 4 records. Nothing was changed.\n"), "{tried}");
    site.run(&shop.arguments(&["reset"])).await.assert_one_error("pass --yes");
    let mut declined = site.on_terminal(&shop.arguments(&["reset"]));
    assert!(declined.shows("[y/N]").await.contains("2 keys and 1 timer"));
    assert_eq!(declined.answer("").await, Some(1));
    assert!(shop.has_state_topic().await);

    let done = site.json(&["state", payments, group, "reset", "--yes"]).await;
    assert_eq!((&done[0]["keys"], &done[0]["applied"]), (&json!(2), &json!(true)));
    assert!(!shop.has_state_topic().await);
    for input in [orders, payments] {
        assert!(site.broker.send(ListGroups::new(input)).await.unwrap().unwrap().is_empty());
    }
}

#[actix::test]
async fn a_reset_spares_a_group_that_runs_or_that_has_started_anew_since_the_question() {
    let shop = Shop::on(target().await).await.with_customers().await;
    let mut asked = shop.site.on_terminal(&shop.arguments(&["reset"]));
    asked.shows("[y/N]").await;
    shop.site.run(&shop.arguments(&["reset", "--yes"])).await.success();

    let consumer = shop.start().await;
    in_time(consumer.send(CaughtUp)).await.unwrap().unwrap();
    let refused = shop.site.run(&shop.arguments(&["reset", "--yes"])).await;
    refused.assert_one_error("(\"till-7\"); stop them first");
    in_time(consumer.send(Stop::within(PATIENCE))).await.unwrap().unwrap();

    assert_eq!(asked.answer("yes").await, Some(1));
    assert!(!asked.shows("error: ").await.contains("may or may not"));
    assert_eq!(shop.site.json(&shop.arguments(&[])).await[0]["keys"], 2);
}

#[actix::test]
async fn lag_shows_every_input_of_a_group_whichever_is_named() {
    let shop = Shop::on(target().await).await.with_customers().await;
    let Shop { site, orders, payments, group, state_topic } = &shop;
    let other = unique("other");
    site.publish(payments, 1, &["a", "b", "c"]).await;
    site.commit(payments, &other, 1, 2).await;

    let all = rows(&site.run(&["lag", "--topic", payments]).await.success());
    assert_eq!(all[0], "GROUP TOPIC LAG DEAD LETTERS STATE");
    let expected = |letters| {
        [
            format!("{group} {orders} 0 0 no consumer"),
            format!("{group} {payments} 3 {letters} no consumer"),
            format!("{other} {payments} 2 0 no consumer"),
        ]
    };
    assert!(shop.letter_counts().iter().any(|it| all[1..] == expected(it)), "{all:?}");
    for more in [&[][..], &["--topic", orders], &["--topic", payments]] {
        let inputs = site.json(&[&["lag", group], more].concat()).await;
        let facts = inputs.iter().map(|it| json!([it["topic"], it["first_input"], it["lag"]]));
        assert_eq!(Vec::from_iter(facts), [json!([orders, null, 0]), json!([payments, orders, 3])]);
        assert_eq!(inputs[0]["state_topic"], json!(state_topic));
    }
}
