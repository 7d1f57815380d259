//! A broker with the topic `t` of two partitions, served under `/partix`.

use actix::Addr;
use actix_web::{App, HttpServer};
use partix::{Access, Broker, CreateTopic, Error, Publish, ShutdownReport, Web};
use tokio::task::JoinHandle;

use crate::client::Client;
use crate::common::{Gate, PATIENCE, in_time};

pub struct Site {
    pub broker: Addr<Broker>,
    pub http: Client,
    pub stop: Gate,
    pub running: JoinHandle<Result<ShutdownReport, Error>>,
}

impl Site {
    pub async fn start() -> Self {
        Self::with(Access::loopback(), |web| web).await
    }

    pub async fn with(access: Access, configure: impl FnOnce(Web) -> Web) -> Self {
        let broker = Broker::builder().start().unwrap();
        broker.send(CreateTopic::new("t", 2)).await.unwrap().unwrap();
        let web = configure(Web::new(&broker, access));
        let mounted = web.clone();
        let server = HttpServer::new(move || App::new().service(mounted.scope("/partix")));
        let server = server.workers(2).bind("127.0.0.1:0").unwrap();
        let (http, stop) = (Client::new(server.addrs()[0], "/partix"), Gate::default());
        let gate = stop.clone();
        let running =
            actix::spawn(async move { web.run_until(server, gate.passed(), PATIENCE).await });
        Self { broker, http, stop, running }
    }

    pub async fn create(&self, topic: CreateTopic) {
        self.broker.send(topic).await.unwrap().unwrap();
    }

    pub async fn publish(&self, partition: u32, value: &str) {
        self.broker.send(Publish::new("t", value).partition(partition)).await.unwrap().unwrap();
    }

    /// Nothing announces that a request has arrived or a client has left, so this asks until then.
    pub async fn until_streams(&self, open: usize) {
        let line = format!("partix_open_streams {open}\n");
        in_time(async {
            while !self.http.get("/metrics").await.text(200).await.contains(&line) {}
        })
        .await;
    }
}
