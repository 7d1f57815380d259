//! Readers of the scripted server.

use std::future::ready;
use std::time::Duration;

use partix::{Delivery, Ending, Error, LineReader, LineReaderBuilder, Stop};
use tokio::time::sleep;

use crate::common::in_time;
use crate::script::{Entry, Server};

pub const SECOND: Duration = Duration::from_secs(1);

pub fn dialling(server: &Server, partitions: u32) -> LineReaderBuilder {
    let server = server.clone();
    LineReader::builder(move || ready(Ok(server.connect())), partitions)
}

pub async fn start(server: &Server, builder: LineReaderBuilder) -> LineReader {
    start_slow(server, builder, 0, Duration::ZERO).await
}

/// Its handler takes `time` over `offset`.
pub async fn start_slow(
    server: &Server,
    builder: LineReaderBuilder,
    offset: u64,
    time: Duration,
) -> LineReader {
    let record = server.record.clone();
    let handler = move |it: Delivery| {
        let record = record.clone();
        async move {
            if it.offset() == offset && !time.is_zero() {
                sleep(time).await;
            }
            record.push(Entry::Finished(it.partition(), it.offset(), it.value().into()));
            Ok(())
        }
    };
    builder.start(handler).await.unwrap()
}

/// Reads partition 0 to the end.
pub async fn read(server: &Server) -> Result<Ending, Error> {
    ended(&start(server, dialling(server, 1)).await).await
}

pub async fn ended(reader: &LineReader) -> Result<Ending, Error> {
    in_time(reader.ended()).await
}

pub async fn stop(reader: &LineReader) -> Result<(), Error> {
    in_time(reader.consumer().send(Stop::within(2 * SECOND))).await.unwrap()
}

pub fn metrics(reader: &LineReader) -> (u64, u64) {
    (reader.fetched(), reader.committed())
}
