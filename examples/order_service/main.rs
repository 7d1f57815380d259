//! An order service: HTTP intake, billing in each customer's order, a checkout that waits for each
//! payment with keyed state and a timer, analytics in batches, live events and a dashboard. It ends
//! at SIGINT or SIGTERM, once every accepted order is billed.
//!
//! ```sh
//! cargo run --features web --example order_service -- --demo
//! curl localhost:8080/orders --json '{"customer": "ada", "cents": 950}'   # {"id":"p1:0"}
//! curl localhost:8080/payments --json '{"customer": "ada", "order": "p1:0"}'
//! curl -N localhost:8080/partix/topics/outcomes/events
//! ```
//!
//! `--help` lists the options. The service is this file, `checkout` and `gateway`. `demo` and
//! `states` only give the dashboard something to show.

mod checkout;
mod demo;
mod gateway;
mod options;
mod states;

use std::env;
use std::rc::Rc;
use std::time::Duration;

use actix_web::web::{Data, Json, post};
use actix_web::{App, HttpResponse, HttpServer};
use partix::{Access, Batch, Broker, Consumer, CreateTopic, Delivery, Producer, Topic, Web};

use crate::gateway::Gateway;
use crate::options::Options;
use crate::states::States;

const PARTITIONS: u32 = 4;
const TIME_TO_STOP: Duration = Duration::from_secs(20);

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    customer: String,
    cents: u32,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Payment {
    customer: String,
    /// The id that the order was accepted under.
    order: String,
}

async fn accept<T: 'static>(
    producer: Data<Producer<T>>,
    body: Json<T>,
) -> Result<HttpResponse, partix::Error> {
    let id = producer.send(body.into_inner()).await?;
    Ok(HttpResponse::Accepted().json(serde_json::json!({ "id": id.to_string() })))
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::read();
    let url = env::var("PARTIX_URL").unwrap_or("memory://".into());
    let broker = Broker::connect(&url).await?;
    let orders = Topic::<Order>::json("orders", PARTITIONS).key(|it| it.customer.clone());
    let payments = Topic::<Payment>::json("payments", PARTITIONS).key(|it| it.customer.clone());
    broker.send(CreateTopic::from(&orders)).await??;
    broker.send(CreateTopic::from(&payments)).await??;

    let gateway = Rc::new(Gateway::default());
    Consumer::builder(&broker, &orders, "billing")
        .concurrency(16)
        .start(move |order: Delivery<Order>| gateway.clone().bill(order.id(), order.into_payload()))
        .await?;
    checkout::start(&broker, &orders, &payments, options.time_to_pay).await?;
    Consumer::builder(&broker, &orders, "analytics")
        .start_batched(500, |batch: Batch<Order>| async move {
            let cents: u64 = batch.payloads().iter().map(|order| u64::from(order.cents)).sum();
            println!("analytics: {} orders worth {cents} cents", batch.len());
            Ok(())
        })
        .await?;

    let orders = Data::new(Producer::open(&broker, &orders).await?);
    let payments = Data::new(Producer::open(&broker, &payments).await?);
    let web = Web::new(&broker, Access::loopback());
    let mounted = web.clone();
    let server = HttpServer::new(move || {
        App::new()
            .app_data(orders.clone())
            .app_data(payments.clone())
            .route("/orders", post().to(accept::<Order>))
            .route("/payments", post().to(accept::<Payment>))
            .service(mounted.scope("/partix"))
    })
    .bind(("127.0.0.1", env::var("PORT").map_or(Ok(8080), |port| port.parse())?))?;

    let states =
        if options.shows_states { Some(States::start(&broker, &url).await?) } else { None };
    if options.has_customers {
        actix::spawn(demo::shop(server.addrs()[0]));
    }
    println!("dashboard on http://{}/partix/", server.addrs()[0]);
    match states {
        Some(states) => web.run_until(server, states.stop_at_signal(), TIME_TO_STOP).await?,
        None => web.run(server, TIME_TO_STOP).await?,
    };
    Ok(())
}
