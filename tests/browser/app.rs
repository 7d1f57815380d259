//! The app that the browser tests look at: the scope, a read-only one, and routes that start
//! consumers which fail as a test tells them to. `PARTIX_URL` names the back end.

use std::future::{pending, ready};
use std::time::Duration;

use actix::Addr;
use actix_web::web::{Data, Json, post};
use actix_web::{App, HttpResponse, HttpServer};
use partix::{Access, Broker, Consumer, Delivery, Error, Nack, Publish, Retry, Web};
use serde::Deserialize;

/// What a handler does with a record whose value starts with a given prefix.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    /// Makes a dead letter, which a redrive handles.
    Reject,
    /// Makes a dead letter, and another at each redrive.
    RejectAlways,
    FailOnce,
    FailAlways,
    Hang,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConsumerBody {
    topic: String,
    group: String,
    name: String,
    faults: Vec<(String, Fault)>,
    dead_letter_topic: Option<String>,
    /// Whether it ends in place of making a dead letter.
    #[serde(default)]
    then_stop: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CopyBody {
    from: String,
    to: String,
}

async fn handle(delivery: Delivery, value: String, fault: Option<Fault>) -> Result<(), Nack> {
    match fault {
        Some(Fault::Reject) if !delivery.is_redriven() => Err(Nack::reject("held for review")),
        Some(Fault::RejectAlways) => Err(Nack::reject("no such account")),
        Some(Fault::FailOnce) if delivery.attempt() == 1 => Err(Nack::retry("a passing hiccup")),
        Some(Fault::FailAlways) => Err(Nack::unavailable("the ledger is locked")),
        Some(Fault::Hang) => pending().await,
        _ => {
            println!("handled {value}");
            Ok(())
        }
    }
}

async fn consume(
    broker: Data<Addr<Broker>>,
    body: Json<ConsumerBody>,
) -> Result<HttpResponse, Error> {
    let ConsumerBody { topic, group, name, faults, dead_letter_topic, then_stop } = body.0;
    let retry = Retry::attempts(3).backoff(Duration::from_millis(50), Duration::from_secs(1));
    let mut consumer = Consumer::builder(&broker, &topic, &group)
        .name(name)
        .timeout(Duration::from_secs(600))
        .retry(if then_stop { retry.then_stop() } else { retry });
    if let Some(letters) = &dead_letter_topic {
        consumer = consumer.dead_letter_topic(letters);
    }
    let handler = move |delivery: Delivery| {
        let value = String::from_utf8_lossy(delivery.value()).into_owned();
        let fault = faults.iter().find(|(prefix, _)| value.starts_with(prefix)).map(|it| it.1);
        handle(delivery, value, fault)
    };
    consumer.start(handler).await?;
    Ok(HttpResponse::Created().finish())
}

/// On Kafka a transform commits in transactions, whose markers leave holes in the offsets of `to`.
async fn copy(broker: Data<Addr<Broker>>, body: Json<CopyBody>) -> Result<HttpResponse, Error> {
    let CopyBody { from, to } = body.0;
    Consumer::builder(&broker, &from, format!("{from}-copier"))
        .start_transform(move |it: Delivery| ready(Ok([Publish::new(&to, it.value())])))
        .await?;
    Ok(HttpResponse::Created().finish())
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Broker::connect(std::env::var("PARTIX_URL")?).await?;
    let web = Web::new(&broker, Access::loopback());
    let (mounted, read_only) = (web.clone(), Web::new(&broker, Access::loopback().read_only()));
    let server = HttpServer::new(move || {
        App::new()
            .app_data(Data::new(broker.clone()))
            .route("/consumers", post().to(consume))
            .route("/copiers", post().to(copy))
            .service(mounted.scope("/partix"))
            .service(read_only.scope("/view"))
    })
    .bind("127.0.0.1:0")?;
    println!("dashboard on http://{}/partix/", server.addrs()[0]);
    web.run(server, Duration::from_secs(1)).await?;
    Ok(())
}
