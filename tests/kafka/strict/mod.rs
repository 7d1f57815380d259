//! On the broker with access rules, offsets that expire, and quick retention.

mod expiry;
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

/// One of the users in Rights.java.
async fn log_in(user: &str) -> Addr<Broker> {
    let (servers, password) = (setting("PARTIX_STRICT_LOGINS"), setting("PARTIX_KAFKA_PASSWORD"));
    let login = format!("sasl.mechanism=PLAIN&sasl.username={user}&sasl.password={password}");
    connect(format!("{servers}?security.protocol=SASL_PLAINTEXT&{login}")).await
}

/// A broker that may do anything, and a new topic and group that the `app` user may use.
async fn app_topic() -> Result<(Addr<Broker>, String, String), Error> {
    let (admin, topic) = (connect(servers()).await, unique("app-topic"));
    admin.send(CreateTopic::new(&topic, 1)).await??;
    Ok((admin, topic, unique("app-group")))
}
