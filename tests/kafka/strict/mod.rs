//! On the broker with access rules, offsets that expire, and quick retention.

mod documented;
mod expiry;
mod forgotten;
mod holdups;
mod own_topics;
mod quota;
mod restores;
mod retention;
mod rights;
mod tombstones;

use actix::Addr;
use partix::{Broker, CreateTopic, Error};

use crate::backend::{setting, unique};
use crate::others::Other;
use crate::support::connect;

/// The listener whose user may do anything.
pub fn servers() -> String {
    setting("PARTIX_STRICT")
}

fn operator() -> Other {
    Other::at(servers())
}

/// For one of the users in Rights.java.
fn url_of(user: &str) -> String {
    let (servers, password) = (setting("PARTIX_STRICT_LOGINS"), setting("PARTIX_KAFKA_PASSWORD"));
    let login = format!("sasl.mechanism=PLAIN&sasl.username={user}&sasl.password={password}");
    format!("kafka://{servers}?security.protocol=SASL_PLAINTEXT&{login}")
}

async fn log_in(user: &str) -> Addr<Broker> {
    Broker::connect(url_of(user)).await.unwrap()
}

/// A broker that may do anything, and a new topic and group that the `app` user may use.
async fn app_topic() -> Result<(Addr<Broker>, String, String), Error> {
    let (admin, topic) = (connect(servers()).await, unique("app-topic"));
    admin.send(CreateTopic::new(&topic, 1)).await??;
    Ok((admin, topic, unique("app-group")))
}
