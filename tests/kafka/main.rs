//! The conformance suite on a real Kafka cluster, and what only Kafka has. `./run` starts one.

#[path = "../web/client.rs"]
mod client;
#[path = "../common/mod.rs"]
mod common;
#[path = "../conformance/suite/mod.rs"]
mod suite;

mod added_partitions;
mod afterwards;
mod alone;
mod certificates;
mod changes;
mod command;
mod connections;
mod counting;
mod defaults;
mod differences;
mod disk;
mod fetches;
mod footprint;
mod foreign_records;
mod format_one;
mod formats;
mod groups;
mod holdups;
mod inputs;
mod interop;
mod killed_counter;
mod logins;
mod membership;
mod operating;
mod order;
mod others;
mod outage;
mod outcomes;
mod proxy;
mod races;
mod redrives;
mod repeats;
mod restores;
mod retry_storm;
mod serving;
mod shared_keys;
mod shutdown;
mod sizes;
mod staged_outputs;
mod state;
mod strict;
mod support;
mod tables;
mod timers;
mod tokens;
mod transactions;

mod backend {
    use actix::Addr;
    use partix::{Broker, CreateTopic};

    pub fn setting(name: &str) -> String {
        std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use tests/kafka/run"))
    }

    pub fn servers() -> String {
        setting("PARTIX_KAFKA")
    }

    pub async fn broker() -> Addr<Broker> {
        Broker::connect(format!("kafka://{}", servers())).await.unwrap()
    }

    /// A broker, and a new topic on it.
    pub async fn topic(partitions: u32) -> (Addr<Broker>, String) {
        let (broker, topic) = (broker().await, unique("topic"));
        assert_eq!(broker.send(CreateTopic::new(&topic, partitions)).await, Ok(Ok(true)));
        (broker, topic)
    }

    /// A topic or group name that no other test, in this run or an earlier one, uses.
    pub fn unique(name: &str) -> String {
        format!("{name}-{:012x}", fastrand::u64(..1 << 48))
    }
}
