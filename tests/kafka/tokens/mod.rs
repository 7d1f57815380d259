//! On the broker that takes signed tokens, and whose logins last 3 s.

mod issuer;
mod refusals;
mod relay;
mod renewal;
mod secrets;

use actix::Addr;
use partix::{Broker, CreateTopic, Error};

use crate::backend::{setting, unique};
use crate::support::connect;

/// The listener that wants a login.
fn servers() -> String {
    setting("PARTIX_TOKENS_LOGINS")
}

fn token_url(servers: &str) -> String {
    format!("kafka://{servers}?security.protocol=SASL_PLAINTEXT&sasl.mechanism=OAUTHBEARER")
}

/// A broker that needs no login, and a new topic.
async fn topic() -> Result<(Addr<Broker>, String), Error> {
    let (admin, topic) = (connect(setting("PARTIX_TOKENS")).await, unique("topic"));
    admin.send(CreateTopic::new(&topic, 1)).await??;
    Ok((admin, topic))
}
