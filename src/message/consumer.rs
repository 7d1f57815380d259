//! Steering and watching consumers.

use crate::model::report::{ConsumerInfo, Ending};

replies! {
    Pause => (),
    Resume => (),
    DescribeConsumer => ConsumerInfo,
    WhenEnded => Ending,
    ListConsumers => Vec<ConsumerInfo>,
}

/// Tells a consumer to start no more handlers. Those that are running finish and are committed,
/// and it keeps its partitions.
#[derive(Debug, Clone, Copy)]
pub struct Pause;

/// Undoes a [`Pause`].
#[derive(Debug, Clone, Copy)]
pub struct Resume;

/// Asks a consumer for a snapshot. It answers after it has ended, too.
#[derive(Debug, Clone, Copy)]
pub struct DescribeConsumer;

/// Waits for a consumer to end. The reply is why it did, or the error it failed with.
#[derive(Debug, Clone, Copy)]
pub struct WhenEnded;

/// Asks a broker for a snapshot of each consumer that runs on it in this process.
#[derive(Debug, Clone, Copy)]
pub struct ListConsumers;
