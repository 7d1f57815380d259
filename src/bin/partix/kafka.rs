//! The Kafka side of `partix serve`.

use std::future::pending;

use actix::Addr;
use anyhow::Result;
use partix::{Broker, Error, KafkaServer, Limits};

use crate::kafka_access::AccessArguments;
use crate::{listen, logging};

const MOST_PARTITIONS: u32 = 10_000;

#[derive(clap::Args)]
pub struct KafkaArguments {
    /// Serve Kafka clients here, such as 127.0.0.1:9092
    #[arg(long, value_name = "ADDR", group = "work")]
    kafka: Option<String>,
    /// The address that Kafka clients are told to use [default: the one that each has reached]
    #[arg(long, value_name = "HOST:PORT", requires = "kafka", value_parser = host_and_port)]
    kafka_advertise: Option<(String, u16)>,
    /// Create a topic with this many partitions when a Kafka client asks for one that is missing
    #[arg(long, value_name = "PARTITIONS", requires = "kafka")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_PARTITIONS)))]
    kafka_auto_create: Option<u32>,
    #[command(flatten)]
    access: AccessArguments,
}

fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let parse = |(host, port): (&str, &str)| {
        let host =
            Some(host.trim_matches(['[', ']'])).filter(|host| (1..=255).contains(&host.len()))?;
        Some((host.into(), port.parse().ok().filter(|&port| port > 0)?))
    };
    text.rsplit_once(':').and_then(parse).ok_or("it must be HOST:PORT, such as kafka.local:9092")
}

impl KafkaArguments {
    pub fn is_on(&self) -> bool {
        self.kafka.is_some()
    }

    /// Kafka limits only a record as a whole, to about 1 MiB.
    pub fn limits(&self) -> Limits {
        let (usual, record) = (Limits::default(), 1 << 20);
        match self.is_on() {
            true => usual
                .name_chars(249)
                .partitions(MOST_PARTITIONS)
                .key_bytes(record)
                .header_bytes(record),
            false => usual,
        }
    }

    /// The server runs apart, until the broker has shut down. The future is ready if it ends before.
    pub async fn start(
        &self,
        broker: &Addr<Broker>,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>> {
        let mut running = None;
        if let Some(address) = &self.kafka {
            let addresses = listen::resolve(address).await?;
            let server = self.access.apply(KafkaServer::new(broker), &addresses)?;
            let server = self.kafka_auto_create.into_iter().fold(server, KafkaServer::auto_create);
            let server = self
                .kafka_advertise
                .iter()
                .fold(server, |it, (host, port)| it.advertise(host, *port));
            let listener = listen::bind(address, &addresses).await?;
            logging::say(format_args!("Kafka protocol on {}", listener.local_addr()?));
            running = Some(actix::spawn(server.run_until(listener, pending())));
        }
        Ok(async {
            let Some(running) = running else { return pending().await };
            running.await.unwrap_or(Err(Error::Closed))
        })
    }
}
