//! What Kafka's own client reads with `read_committed`.

use std::env;
use std::process::Command;

use serde::de::DeserializeOwned;

use crate::Result;

pub struct Stored<T> {
    /// Milliseconds since 1970.
    pub timestamp: u64,
    pub key: String,
    /// The idempotency key of a request, or of the request that a reply answers.
    pub request: Option<String>,
    pub value: T,
}

/// Every record of a topic of JSON, with each partition's in their order.
pub fn read<T: DeserializeOwned>(topic: &str) -> Result<Vec<Stored<T>>> {
    let [classes, servers] = ["PARTIX_KAFKA_CLASSPATH", "PARTIX_KAFKA"].map(env::var);
    let output =
        Command::new("java").args(["-cp", &classes?, "Peer", &servers?, "dump", topic]).output()?;
    if !output.status.success() {
        return Err(format!("Java failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    let parse = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [timestamp, key, request, value] => Ok(Stored {
            timestamp: timestamp.parse()?,
            key: key.into(),
            request: (!request.is_empty()).then(|| request.into()),
            value: serde_json::from_str(value)?,
        }),
        _ => Err(format!("Java printed {line:?}").into()),
    };
    String::from_utf8(output.stdout)?.lines().map(parse).collect()
}
