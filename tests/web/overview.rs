//! What the dashboard is told of groups. These run with no socket, so that time can be paused.

use std::future::{pending, ready};
use std::time::Duration;

use actix::{Actor, Addr};
use actix_web::App;
use actix_web::test::{TestRequest, call_and_read_body, init_service};
use partix::{
    Access, Broker, CaughtUp, Consumer, ConsumerBuilder, CreateTopic, Delivery, Error, Event,
    Keyed, Nack, Pause, Publish, PublishBatch, RegisterGroup, Retry, Stop, Topic, Web, WhenEnded,
};
use serde_json::{Value, json};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

struct Scope {
    broker: Addr<Broker>,
    web: Web,
}

impl Scope {
    async fn start(topic: CreateTopic) -> Result<Self, Error> {
        tokio::time::pause();
        let broker = Broker::default().start();
        broker.send(topic).await??;
        Ok(Self { web: Web::new(&broker, Access::app_middleware()), broker })
    }

    async fn text(&self, path: &str) -> String {
        let app = init_service(App::new().service(self.web.scope(""))).await;
        let body = call_and_read_body(&app, TestRequest::get().uri(path).to_request()).await;
        String::from_utf8(body.into()).unwrap()
    }

    async fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path).await).unwrap()
    }

    async fn group(&self) -> Value {
        self.get("/overview/t/g").await
    }

    fn consumer(&self, group: &str) -> ConsumerBuilder {
        Consumer::builder(&self.broker, "t", group)
    }

    async fn publish(&self, partition: u32) -> Result<(), Error> {
        self.broker.send(Publish::new("t", "v").partition(partition)).await?.map(drop)
    }
}

#[actix::test]
async fn a_stall_takes_a_while_and_has_its_own_partitions_error() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 3)).await?;
    let handler = |it: Delivery| {
        ready(match (it.partition(), it.attempt()) {
            (2, _) => Err(Nack::unavailable("the bank is down")),
            (_, 1) => Err(Nack::retry("a hiccup")),
            _ => Ok(()),
        })
    };
    scope.consumer("g").start(handler).await?;
    scope.publish(2).await?;
    sleep(9 * SECOND).await;
    assert_eq!(scope.group().await["state"], "working");

    scope.publish(0).await?;
    sleep(2 * SECOND).await;
    let group = scope.group().await;
    assert_eq!(
        [&group["state"], &group["reason"]],
        ["stalled", "partition 2, offset 0: the bank is down"]
    );
    let row = |nth: usize| {
        json!([group["partitions"][nth]["stalled"], group["partitions"][nth]["error"]["text"]])
    };
    assert_eq!(
        [row(0), row(1), row(2)],
        [json!([false, "a hiccup"]), json!([false, null]), json!([true, "the bank is down"])]
    );
    Ok(())
}

#[actix::test]
async fn a_handler_that_hangs_is_not_moving_and_a_paused_one_is_no_trouble() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1)).await?;
    let consumer = scope.consumer("g").timeout(100 * SECOND).start(|_: Delivery| pending()).await?;
    scope.publish(0).await?;
    assert_eq!(scope.group().await["state"], "working");
    sleep(10 * SECOND).await;
    assert_eq!(scope.group().await["state"], "not moving");
    consumer.send(Pause).await??;
    let group = scope.group().await;
    assert_eq!((&group["state"], &group["in_trouble"]), (&json!("paused"), &json!(false)));
    Ok(())
}

#[actix::test]
async fn the_first_look_tells_a_hung_group_from_a_busy_one() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1)).await?;
    scope.consumer("g").start(|_: Delivery| pending()).await?;
    let slowly = async |_: Delivery| {
        sleep(4 * SECOND).await;
        Ok(())
    };
    scope.consumer("busy").start(slowly).await?;
    // Time with nothing to do does not count.
    sleep(60 * SECOND).await;
    scope.broker.send(PublishBatch::new("t", ["v"; 30])).await??;
    sleep(15 * SECOND + SECOND / 2).await;
    let hung = scope.group().await;
    assert_eq!(
        [&hung["state"], &hung["reason"]],
        ["not moving", "partition 0 has had no commit for 15 s"]
    );
    assert_eq!(scope.get("/overview/t/busy").await["state"], "working");
    Ok(())
}

#[actix::test]
async fn a_consumer_that_has_ended_says_why() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1)).await?;
    let builder = scope.consumer("g").retry(Retry::attempts(1).then_stop());
    let consumer = builder.start(|_: Delivery| ready(Err(Nack::retry("no such account")))).await?;
    scope.publish(0).await?;
    let why = consumer.send(WhenEnded).await?.unwrap_err().to_string();
    let group = scope.group().await;
    assert_eq!(
        [&group["state"], &group["reason"], &group["consumers"][0]["ended"]],
        ["ended", &why, &why]
    );
    Ok(())
}

#[actix::test]
async fn records_that_expired_unread_stay_in_view_after_the_group_has_passed_them()
-> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1).max_age(SECOND)).await?;
    scope.broker.send(RegisterGroup::new("t", "g")).await??;
    scope.broker.send(PublishBatch::new("t", ["v"; 30])).await??;
    sleep(5 * SECOND).await;
    let group = scope.group().await;
    assert_eq!((&group["missed"], &group["in_trouble"]), (&json!(30), &json!(true)));

    let consumer = scope.consumer("g").start(|_: Delivery| ready(Ok(()))).await?;
    scope.publish(0).await?;
    consumer.send(CaughtUp).await??;
    assert_eq!(scope.group().await["missed"], 30);
    Ok(())
}

#[actix::test]
async fn groups_that_share_a_dead_letter_topic_each_count_their_own() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1)).await?;
    for (group, failing) in [("one", 1), ("five", 5)] {
        let handler = move |it: Delivery| {
            ready(if it.offset() < failing { Err(Nack::reject("no")) } else { Ok(()) })
        };
        scope.consumer(group).dead_letter_topic("failed").start(handler).await?;
    }
    for (published, expected) in [(2, [2, 1]), (4, [5, 1])] {
        scope.broker.send(PublishBatch::new("t", vec!["v"; published])).await??;
        scope.broker.send(CaughtUp).await??;
        let groups = &scope.get("/overview").await["groups"];
        assert_eq!([&groups[0]["dead_letters"], &groups[1]["dead_letters"]], expected);
    }
    Ok(())
}

#[actix::test]
async fn the_overview_is_bounded_with_trouble_first_and_a_filter_reaches_the_rest()
-> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1)).await?;
    for nth in 0..2_100 {
        scope.broker.send(RegisterGroup::new("t", format!("g{nth:04}"))).await??;
    }
    let consumer = scope.consumer("z").start(|_: Delivery| ready(Err(Nack::reject("no")))).await?;
    scope.publish(0).await?;
    consumer.send(CaughtUp).await??;
    let all = scope.get("/overview").await;
    assert_eq!((&all["groups"][0]["group"], &all["more_groups"]), (&json!("z"), &json!(101)));
    assert_eq!(scope.get("/overview?filter=G2099").await["groups"][0]["state"], "no consumer");
    Ok(())
}

#[actix::test]
async fn a_counter_does_not_fall_when_one_of_two_consumers_of_a_name_stops() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 2)).await?;
    let start = || scope.consumer("g").name("worker").start(|_: Delivery| ready(Ok(())));
    let first = start().await?;
    scope.publish(0).await?;
    first.send(CaughtUp).await??;
    start().await?;
    first.send(Stop::within(SECOND)).await??;
    let line = "partix_handled_records_total{topic=\"t\",group=\"g\",consumer=\"worker\"} 1\n";
    assert!(scope.text("/metrics").await.contains(line));
    Ok(())
}

#[actix::test]
async fn a_timer_whose_call_hangs_is_overdue_and_its_group_is_not_moving() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1)).await?;
    let handler = async |key: &mut Keyed<u8>, event: Event<partix::Raw>| {
        match event {
            Event::Record(_) => key.set_timer("soon", key.time() + 60 * SECOND),
            Event::Timer(_) => pending().await,
        }
        Ok(())
    };
    let consumer = scope.consumer("g").timeout(600 * SECOND);
    let consumer = consumer.start_stateful(&Topic::json("s", 1), handler).await?;
    scope.broker.send(Publish::new("t", "v").key("ada")).await??;
    let mut seen = Vec::new();
    for wait in [59, 5, 10] {
        sleep(wait * SECOND).await;
        let group = scope.group().await;
        seen.push(json!([group["state"], group["keyed"]["partitions"][0]["overdue_timers"]]));
    }
    assert_eq!(json!(seen), json!([["caught up", 0], ["caught up", 1], ["not moving", 1]]));
    let key = scope.get("/topics/t/groups/g/state/key?key=ada").await;
    assert_eq!(key["held"][0]["timers"][0]["overdue"], true);
    assert!(key["holdups"][0]["reason"].as_str().unwrap().contains("s overdue"), "{key}");

    let _ = consumer.send(Stop::within(SECOND)).await?;
    assert_eq!(scope.get("/topics/t/groups/g/state").await["overdue_timers"], 1);
    Ok(())
}

#[actix::test]
async fn a_timer_that_keeps_failing_is_named_and_no_record_is_blamed() -> Result<(), Error> {
    let scope = Scope::start(CreateTopic::new("t", 1)).await?;
    let handler = async |key: &mut Keyed<u8>, event: Event| {
        let Event::Record(_) = event else { return Err(Nack::unavailable("the bank is down")) };
        key.set_timer("refund", key.time() + SECOND);
        Ok(())
    };
    scope.consumer("g").start_stateful(&Topic::json("s", 1), handler).await?;
    scope.broker.send(Publish::new("t", "v").key("ada")).await??;
    sleep(15 * SECOND).await;
    let group = scope.group().await;
    assert_eq!(group["reason"], r#"partition 0, timer "refund" of key "ada": the bank is down"#);
    assert_eq!(group["partitions"][0]["error"]["timer"], "refund");
    Ok(())
}
