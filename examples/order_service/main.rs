//! An order service: HTTP intake, billing in each customer's order, analytics in batches, live
//! events and a dashboard. It ends at SIGINT or SIGTERM, once every accepted order is billed.
//!
//! ```sh
//! cargo run --features web --example order_service -- --demo
//! curl localhost:8080/orders --json '{"customer": "ada", "cents": 950}'
//! curl -N localhost:8080/partix/topics/orders/events
//! ```
//!
//! `PARTIX_URL` names the back end, and `PORT` the port.

mod demo;
mod gateway;

use std::env;
use std::rc::Rc;
use std::time::Duration;

use actix_web::web::{Data, Json, post};
use actix_web::{App, HttpResponse, HttpServer};
use partix::{Access, Batch, Broker, Consumer, CreateTopic, Delivery, Producer, Topic, Web};

use crate::gateway::Gateway;

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    customer: String,
    cents: u32,
}

async fn accept(
    orders: Data<Producer<Order>>,
    order: Json<Order>,
) -> Result<HttpResponse, partix::Error> {
    let id = orders.send(order.into_inner()).await?;
    Ok(HttpResponse::Accepted().json(serde_json::json!({ "id": id.to_string() })))
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Broker::connect(env::var("PARTIX_URL").unwrap_or("memory://".into())).await?;
    let orders = Topic::<Order>::json("orders", 4).key(|order| order.customer.clone());
    broker.send(CreateTopic::from(&orders)).await??;

    let gateway = Rc::new(Gateway::default());
    Consumer::builder(&broker, &orders, "billing")
        .concurrency(16)
        .start(move |order: Delivery<Order>| {
            gateway.clone().charge(order.id(), order.into_payload())
        })
        .await?;
    Consumer::builder(&broker, &orders, "analytics")
        .start_batched(500, |batch: Batch<Order>| async move {
            let cents: u64 = batch.payloads().iter().map(|order| u64::from(order.cents)).sum();
            println!("analytics: {} orders worth {cents} cents", batch.len());
            Ok(())
        })
        .await?;

    let producer = Data::new(Producer::open(&broker, &orders).await?);
    let web = Web::new(&broker, Access::loopback());
    let mounted = web.clone();
    let server = HttpServer::new(move || {
        App::new()
            .app_data(producer.clone())
            .route("/orders", post().to(accept))
            .service(mounted.scope("/partix"))
    })
    .bind(("127.0.0.1", env::var("PORT").map_or(Ok(8080), |port| port.parse())?))?;
    if env::args().any(|argument| argument == "--demo") {
        actix::spawn(demo::place_orders(server.addrs()[0]));
    }
    println!("dashboard on http://{}/partix/", server.addrs()[0]);
    web.run(server, Duration::from_secs(20)).await?;
    Ok(())
}
