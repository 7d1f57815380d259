//! Kafka clients that are not partix's. In memory they come in through the Kafka listener.

use std::collections::HashMap;
use std::future::pending;
use std::time::Duration;

use actix::Addr;
use actix_web::HttpResponse;
use actix_web::error::{ErrorInternalServerError, ErrorNotFound};
use actix_web::web::{Data, Json, block};
use parking_lot::Mutex;
use partix::{Broker, KafkaServer};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde::Deserialize;
use tokio::net::TcpListener;

const PATIENCE: Duration = Duration::from_secs(45);

pub struct Clients {
    servers: String,
    /// The producers whose transaction is open, by transactional id.
    open: Mutex<HashMap<String, BaseProducer>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TransactionBody {
    topic: String,
    partition: i32,
    id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MemberBody {
    topic: String,
    group: String,
}

impl Clients {
    pub async fn new(broker: &Addr<Broker>, url: &str) -> std::io::Result<Self> {
        let servers = match url.strip_prefix("kafka://") {
            Some(servers) => servers.into(),
            None => {
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                let address = listener.local_addr()?;
                actix::spawn(KafkaServer::new(broker).run_until(listener, pending()));
                address.to_string()
            }
        };
        Ok(Self { servers, open: Mutex::default() })
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers);
        config
    }

    fn begin(&self, TransactionBody { topic, partition, id }: TransactionBody) -> KafkaResult<()> {
        let producer: BaseProducer = self
            .config()
            .set("transactional.id", &id)
            .set("transaction.timeout.ms", "600000")
            .create()?;
        producer.init_transactions(PATIENCE)?;
        producer.begin_transaction()?;
        let record = BaseRecord::to(&topic).partition(partition).key("draft").payload("draft");
        producer.send(record).map_err(|(error, _)| error)?;
        producer.flush(PATIENCE)?;
        self.open.lock().insert(id, producer);
        Ok(())
    }
}

pub async fn open_transaction(
    clients: Data<Clients>,
    Json(body): Json<TransactionBody>,
) -> actix_web::Result<HttpResponse> {
    block(move || clients.begin(body)).await?.map_err(ErrorInternalServerError)?;
    Ok(HttpResponse::Created().finish())
}

pub async fn abort_transaction(
    clients: Data<Clients>,
    Json(id): Json<String>,
) -> actix_web::Result<HttpResponse> {
    let producer = clients.open.lock().remove(&id).ok_or_else(|| ErrorNotFound(id))?;
    block(move || producer.abort_transaction(PATIENCE)).await?.map_err(ErrorInternalServerError)?;
    Ok(HttpResponse::NoContent().finish())
}

/// The member reads until the app ends, and never commits.
pub async fn join(
    clients: Data<Clients>,
    Json(body): Json<MemberBody>,
) -> actix_web::Result<HttpResponse> {
    let member: BaseConsumer = clients
        .config()
        .set("group.id", &body.group)
        .set("enable.auto.commit", "false")
        .create()
        .map_err(ErrorInternalServerError)?;
    member.subscribe(&[&body.topic]).map_err(ErrorInternalServerError)?;
    std::thread::spawn(move || member.iter().for_each(drop));
    Ok(HttpResponse::Created().finish())
}
