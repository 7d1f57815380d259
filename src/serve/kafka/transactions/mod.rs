//! Producers' ids.

use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, Ordering};

use super::service::random_id;
use crate::backend::BackendClient;

pub(super) struct Transactions(AtomicI64);

impl Transactions {
    pub fn new(_: BackendClient, _: usize) -> Self {
        // A producer may outlive this listener, and must not share its id with one of the next.
        Self(AtomicI64::new((random_id() >> 66) as i64))
    }

    pub fn new_producer_id(&self) -> i64 {
        self.0.fetch_add(1, Ordering::Relaxed)
    }

    pub async fn run_clock(&self) -> Infallible {
        std::future::pending().await
    }
}
