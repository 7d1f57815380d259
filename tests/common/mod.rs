//! Helpers that several test targets share. Each target uses only some of them.
#![allow(unused)]

pub mod forms;
pub mod outcome;

use std::time::Duration;

use partix::Records;
use tokio::sync::watch;

/// Long enough for any healthy step on a loaded machine, so that a hang fails instead of blocking.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn in_time<F: Future>(step: F) -> F::Output {
    tokio::time::timeout(PATIENCE, step).await.expect("the step hung")
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn values(records: &Records) -> Vec<String> {
    records.iter().map(|record| text(record.value())).collect()
}

pub fn offsets(records: &Records) -> Vec<u64> {
    records.iter().map(|record| record.offset()).collect()
}

/// What handlers have seen, for a test to wait on and to check.
pub struct Journal<T>(watch::Sender<Vec<T>>);

impl<T: Clone> Journal<T> {
    pub fn new() -> Self {
        Self(watch::Sender::new(Vec::new()))
    }

    pub fn push(&self, entry: T) {
        self.0.send_modify(|entries| entries.push(entry));
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    pub async fn until(&self, holds: impl Fn(&[T]) -> bool) -> Vec<T> {
        in_time(self.0.subscribe().wait_for(|entries| holds(entries))).await.unwrap().clone()
    }

    pub async fn until_len(&self, count: usize) -> Vec<T> {
        self.until(|entries| entries.len() >= count).await
    }
}

impl<T> Clone for Journal<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Holds handlers until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub async fn passed(&self) {
        self.0.subscribe().wait_for(|&is_open| is_open).await.unwrap();
    }
}
