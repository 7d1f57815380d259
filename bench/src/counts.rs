//! A counter for each key, which is the work of the rows on keyed state: its keys, and how its
//! values are stored.

use std::error::Error;

use anyhow::{Context, Result};
use partix::{Codec, Topic};

type BoxError = Box<dyn Error + Send + Sync>;

/// Twelve bytes.
pub fn key_of(nth: u64) -> String {
    format!("key-{nth:08}")
}

pub fn number_of(key: &[u8]) -> Result<usize> {
    let digits = key.strip_prefix(b"key-").context("a key is not one of the benchmark's")?;
    Ok(str::from_utf8(digits)?.parse()?)
}

/// Its values have the eight bytes that Kafka's `Serdes.Long()` writes.
pub fn topic_of_counts(name: &str, partitions: u32) -> Topic<u64> {
    Topic::new(name, partitions, BigEndian)
}

/// A `Requester` needs a typed topic, also for plain bytes.
pub fn topic_of_bytes(name: &str, partitions: u32) -> Topic<Vec<u8>> {
    Topic::new(name, partitions, Unchanged)
}

struct BigEndian;

impl Codec<u64> for BigEndian {
    fn encode(&self, count: &u64, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend_from_slice(&count.to_be_bytes());
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<u64, BoxError> {
        Ok(u64::from_be_bytes(bytes.try_into()?))
    }
}

struct Unchanged;

impl Codec<Vec<u8>> for Unchanged {
    fn encode(&self, bytes: &Vec<u8>, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend_from_slice(bytes);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}
