//! What several of these tests share.

use std::future::ready;
use std::time::Duration;

use actix::Addr;
use partix::{
    Broker, CaughtUp, Consumer, ConsumerBuilder, Delivery, Error, Nack, RecordStream, StreamItem,
    WhenEnded,
};

use crate::common::{Journal, PATIENCE, in_time, text};

/// The value of each delivery.
pub type Seen = Journal<String>;

pub async fn connect(servers: impl AsRef<str>) -> Addr<Broker> {
    Broker::connect(format!("kafka://{}", servers.as_ref())).await.unwrap()
}

/// Starts a consumer that notes each value, and rejects those that begin with "bad".
pub async fn record(builder: ConsumerBuilder) -> Result<(Addr<Consumer>, Seen), Error> {
    let seen = Seen::new();
    let journal = seen.clone();
    let handler = move |delivery: Delivery| {
        journal.push(text(delivery.value()));
        ready(if delivery.value().starts_with(b"bad") { Err(Nack::reject("no")) } else { Ok(()) })
    };
    Ok((in_time(builder.start(handler)).await?, seen))
}

pub async fn caught_up(consumer: &Addr<Consumer>) -> Result<(), Error> {
    in_time(consumer.send(CaughtUp)).await?
}

pub async fn failure_of(consumer: &Addr<Consumer>) -> Error {
    in_time(consumer.send(WhenEnded)).await.unwrap().unwrap_err()
}

pub async fn next_value(stream: &mut RecordStream) -> Result<String, Error> {
    match in_time(futures::StreamExt::next(stream)).await.unwrap()? {
        StreamItem::Record(record) => Ok(text(record.value())),
        other => Ok(format!("{other:?}")),
    }
}

/// For what Kafka does in its own time and announces to nobody. Offsets take over a minute to expire.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let mut looks = tokio::time::interval(Duration::from_millis(100));
    let look = async {
        while !holds().await {
            // A look may block for longer than the interval, and others on its thread must get a turn.
            looks.reset();
            looks.tick().await;
        }
    };
    tokio::time::timeout(2 * PATIENCE, look).await.expect("it never came to hold");
}

/// Serves the web scope on `broker` until the test ends.
pub fn serve(broker: &Addr<Broker>) -> crate::client::Client {
    let (listener, web) = (
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        partix::Web::new(broker, partix::Access::loopback()),
    );
    let address = listener.local_addr().unwrap();
    let app = move || actix_web::App::new().service(web.scope(""));
    actix::spawn(
        actix_web::HttpServer::new(app)
            .workers(1)
            .disable_signals()
            .listen(listener)
            .unwrap()
            .run(),
    );
    crate::client::Client::new(address, "")
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let error = result.unwrap_err();
    assert!(
        matches!(error, Error::Refused { .. }) && error.to_string().contains(words),
        "{error:?}"
    );
}
