//! Calls a customer's webhook for each new order, no faster than it allows, and again 10 s later.
//!
//! ```sh
//! cargo run --example webhooks   # takes about 12 s
//! ```

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, CaughtUp, Consumer, CreateTopic, Delivery, Error, Nack, Position, Publish,
    PublishBatch, Shutdown,
};
use tokio::time::Instant;

/// What the endpoint answers. A real one would be behind an HTTP client.
enum Status {
    Ok,
    TooManyRequests { retry_after: Duration },
}

/// `post` takes the kind of call and the order.
async fn start(
    broker: &Addr<Broker>,
    post: impl AsyncFn(&str, &str) -> Status + 'static,
) -> Result<(), Error> {
    let post = std::rc::Rc::new(post);
    let handler = |kind: &'static str| {
        let post = post.clone();
        move |order: Delivery| {
            let post = post.clone();
            async move {
                match post(kind, str::from_utf8(order.value())?).await {
                    Status::Ok => Ok(()),
                    Status::TooManyRequests { retry_after } => {
                        Err(Nack::unavailable("429 Too Many Requests").after(retry_after))
                    }
                }
            }
        }
    };
    let consumer = |group| {
        Consumer::builder(broker, "orders", group)
            .start_from(Position::Latest)
            .rate_limit(50, Duration::from_secs(1))
            .concurrency(8)
    };
    consumer("webhooks").start(handler("placed")).await?;
    consumer("reminders").delay(Duration::from_secs(10)).start(handler("reminder")).await?;
    Ok(())
}

/// One order from before the consumers' time, and 120 new ones.
async fn run(post: impl AsyncFn(&str, &str) -> Status + 'static) -> Result<(), Error> {
    let broker = Broker::builder().start()?;
    broker.send(CreateTopic::new("orders", 4)).await??;
    broker.send(Publish::new("orders", "old order")).await??;
    start(&broker, post).await?;
    broker.send(PublishBatch::new("orders", (1..=120).map(|n| format!("order {n}")))).await??;
    broker.send(CaughtUp).await??;
    broker.send(Shutdown::within(Duration::from_secs(5))).await?.map(drop)
}

#[actix::main]
async fn main() -> Result<(), Error> {
    let (began, calls) = (Instant::now(), Cell::new(0));
    run(async move |kind, order| {
        let (at, nth) = (began.elapsed().as_secs_f32(), calls.replace(calls.get() + 1));
        if nth == 70 {
            println!("{at:4.1} s  {kind}: {order} gets a 429, with Retry-After: 3");
            return Status::TooManyRequests { retry_after: Duration::from_secs(3) };
        }
        if nth % 25 == 0 {
            println!("{at:4.1} s  {kind}: {order}, call {}", nth + 1);
        }
        Status::Ok
    })
    .await
}
