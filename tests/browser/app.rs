//! The app that the browser tests look at: the scope, a read-only one, and routes that start
//! consumers which fail as a test tells them to. `PARTIX_URL` names the back end.

mod clients;

use std::collections::HashMap;
use std::future::{pending, ready};
use std::time::Duration;

use actix::Addr;
use actix_web::web::{Data, Json, post};
use actix_web::{App, HttpResponse, HttpServer};
use parking_lot::Mutex;
use partix::{
    Access, Broker, Codec, Consumer, Delivery, Error, Event, Keyed, Nack, Pause, Publish, Resume,
    Retry, Stop, Topic, Web,
};
use serde::Deserialize;

use clients::Clients;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The consumers that tests have started, by name.
type Consumers = Mutex<HashMap<String, Addr<Consumer>>>;

/// What a handler does with a record whose value, or a timer whose name, starts with a given prefix.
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
    /// Takes a fifth of a second.
    Dawdle,
}

#[derive(Deserialize)]
struct Faults(Vec<(String, Fault)>);

impl Faults {
    fn of(&self, text: &str) -> Option<Fault> {
        self.0.iter().find(|(prefix, _)| text.starts_with(prefix)).map(|it| it.1)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConsumerBody {
    topic: String,
    group: String,
    name: String,
    faults: Faults,
    dead_letter_topic: Option<String>,
    /// Whether it ends in place of making a dead letter.
    #[serde(default)]
    then_stop: bool,
    /// Its further inputs.
    #[serde(default)]
    also: Vec<String>,
    #[serde(default)]
    delay_ms: u64,
    /// The topic of its keyed state, and that topic's partition count.
    state: Option<(String, u32)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Pause,
    Resume,
    Stop,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OrderBody {
    name: String,
    order: Order,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CopyBody {
    from: String,
    to: String,
}

/// Stores state as it is, so that a test can make it any bytes.
struct Verbatim;

impl Codec<Vec<u8>> for Verbatim {
    fn encode(&self, value: &Vec<u8>, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend(value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}

/// `delivery` is `None` for a timer.
async fn suffer(fault: Option<Fault>, delivery: Option<&Delivery>) -> Result<(), Nack> {
    match fault {
        Some(Fault::Reject) if !delivery.is_some_and(Delivery::is_redriven) => {
            Err(Nack::reject("held for review"))
        }
        Some(Fault::RejectAlways) => Err(Nack::reject("no such account")),
        Some(Fault::FailOnce) if delivery.is_some_and(|it| it.attempt() == 1) => {
            Err(Nack::retry("a passing hiccup"))
        }
        Some(Fault::FailAlways) => Err(Nack::unavailable("the ledger is locked")),
        Some(Fault::Hang) => pending().await,
        Some(Fault::Dawdle) => {
            tokio::time::sleep(Duration::from_millis(200)).await;
            Ok(())
        }
        _ => Ok(()),
    }
}

async fn handle(delivery: Delivery, value: String, fault: Option<Fault>) -> Result<(), Nack> {
    suffer(fault, Some(&delivery)).await?;
    println!("handled {value}");
    Ok(())
}

/// The value `timer SECONDS NAME` sets a timer, and `forget` removes the state. Any other becomes the state.
async fn keep(keyed: &mut Keyed<Vec<u8>>, event: Event, faults: &Faults) -> Result<(), Nack> {
    let delivery = match event {
        Event::Record(delivery) => delivery,
        Event::Timer(name) => return suffer(faults.of(&name), None).await,
    };
    let value = String::from_utf8_lossy(delivery.value());
    suffer(faults.of(&value), Some(&delivery)).await?;
    match value.strip_prefix("timer ").and_then(|it| it.split_once(' ')) {
        Some((seconds, name)) => {
            keyed.set_timer(name, keyed.time() + Duration::from_secs(seconds.parse()?));
        }
        None if value == "forget" => drop(keyed.remove()),
        None => keyed.set(delivery.value().to_vec()),
    }
    Ok(())
}

async fn consume(
    broker: Data<Addr<Broker>>,
    consumers: Data<Consumers>,
    Json(body): Json<ConsumerBody>,
) -> Result<HttpResponse, Error> {
    let retry = Retry::attempts(3).backoff(Duration::from_millis(50), Duration::from_secs(1));
    let mut builder = Consumer::builder(&broker, &body.topic, &body.group)
        .name(&body.name)
        .timeout(Duration::from_secs(600))
        .delay(Duration::from_millis(body.delay_ms))
        .retry(if body.then_stop { retry.then_stop() } else { retry });
    for input in &body.also {
        builder = builder.also(input, |raw| raw);
    }
    if let Some(letters) = &body.dead_letter_topic {
        builder = builder.dead_letter_topic(letters);
    }
    let faults = body.faults;
    let consumer = if let Some((state, partitions)) = body.state {
        let handler =
            async move |keyed: &mut Keyed<Vec<u8>>, event: Event| keep(keyed, event, &faults).await;
        builder.start_stateful(&Topic::new(state, partitions, Verbatim), handler).await?
    } else {
        let handler = move |delivery: Delivery| {
            let value = String::from_utf8_lossy(delivery.value()).into_owned();
            let fault = faults.of(&value);
            handle(delivery, value, fault)
        };
        builder.start(handler).await?
    };
    consumers.lock().insert(body.name, consumer);
    Ok(HttpResponse::Created().finish())
}

async fn tell(
    consumers: Data<Consumers>,
    Json(body): Json<OrderBody>,
) -> Result<HttpResponse, Error> {
    let Some(consumer) = consumers.lock().get(&body.name).cloned() else {
        return Ok(HttpResponse::NotFound().body("no consumer has that name"));
    };
    match body.order {
        Order::Pause => consumer.send(Pause).await??,
        Order::Resume => consumer.send(Resume).await??,
        Order::Stop => consumer.send(Stop::within(Duration::from_secs(30))).await??,
    }
    Ok(HttpResponse::NoContent().finish())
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
    let url = std::env::var("PARTIX_URL")?;
    let broker = Broker::connect(&url).await?;
    let consumers = Data::new(Consumers::default());
    let clients = Data::new(Clients::new(&broker, &url).await?);
    let web = Web::new(&broker, Access::loopback());
    let (mounted, read_only) = (web.clone(), Web::new(&broker, Access::loopback().read_only()));
    let server = HttpServer::new(move || {
        App::new()
            .app_data(Data::new(broker.clone()))
            .app_data(consumers.clone())
            .app_data(clients.clone())
            .route("/consumers", post().to(consume))
            .route("/consumers/orders", post().to(tell))
            .route("/members", post().to(clients::join))
            .route("/transactions", post().to(clients::open_transaction))
            .route("/transactions/abort", post().to(clients::abort_transaction))
            .route("/copiers", post().to(copy))
            .service(mounted.scope("/partix"))
            .service(read_only.scope("/view"))
    })
    .bind("127.0.0.1:0")?;
    println!("dashboard on http://{}/partix/", server.addrs()[0]);
    web.run(server, Duration::from_secs(1)).await?;
    Ok(())
}
