//! The listener over real sockets, with partix's own encoder. `tests/clients` has the stock clients.

mod bad_input;
mod consumer_groups;
mod fuzz;
mod groups;
mod holdups;
mod logins;
mod records;
mod settings;
mod topics;
mod transactions;
mod transactions_in_the_log;
mod writer;

use std::net::SocketAddr;
use std::time::Duration;

use actix::{Actor, Addr};
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::KafkaServer;
use super::code::Code;
use crate::model::chunk::RecordParts;
use crate::wire::Request;
use crate::wire::batch::RecordBatch;
use crate::wire::batch_writer::BatchWriter;
use crate::wire::messages::*;
use crate::{Broker, CreateTopic, DescribeTopic, Error};

const PATIENCE: Duration = Duration::from_secs(60);

/// A broker with the topic `t` of two partitions, and its listener.
struct Site {
    broker: Addr<Broker>,
    address: SocketAddr,
    running: JoinHandle<Result<(), Error>>,
}

impl Site {
    async fn start() -> Self {
        Self::with(Broker::default().start(), |server| server).await
    }

    async fn with(
        broker: Addr<Broker>,
        configure: impl FnOnce(KafkaServer) -> KafkaServer,
    ) -> Self {
        broker.send(CreateTopic::new("t", 2)).await.unwrap().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, server) =
            (listener.local_addr().unwrap(), configure(KafkaServer::new(&broker)));
        Self {
            broker,
            address,
            running: tokio::spawn(server.run_until(listener, std::future::pending())),
        }
    }

    async fn connect(&self) -> Client {
        Client(TcpStream::connect(self.address).await.unwrap())
    }

    async fn ends(&self) -> Vec<u64> {
        let topic = self.broker.send(DescribeTopic::new("t")).await.unwrap().unwrap();
        topic.partitions.iter().map(|it| it.end).collect()
    }
}

struct Client(TcpStream);

impl Client {
    async fn send<R: Request>(&mut self, request: &R) {
        self.0
            .write_all(&request.to_frame(*R::VERSIONS.end().min(&12), 7, "tester").unwrap())
            .await
            .unwrap();
    }

    async fn frame(&mut self) -> Bytes {
        let mut frame =
            vec![0; timeout(PATIENCE, self.0.read_u32()).await.unwrap().unwrap() as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        frame.into()
    }

    async fn receive<R: Request>(&mut self) -> R::Response {
        R::response(self.frame().await, *R::VERSIONS.end().min(&12), 7).unwrap()
    }

    async fn ask<R: Request>(&mut self, request: R) -> R::Response {
        self.send(&request).await;
        self.receive::<R>().await
    }

    /// In a version other than the one that partix would send.
    async fn ask_in<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.0.write_all(&request.to_frame(version, 7, "tester").unwrap()).await.unwrap();
        R::response(self.frame().await, version, 7).unwrap()
    }

    async fn assert_closed(mut self) {
        let read = timeout(PATIENCE, self.0.read(&mut [0])).await.expect("it is still open");
        assert!(!matches!(read, Ok(1)), "it was answered");
    }

    /// Its first offset, or the error code.
    async fn produce(&mut self, topic: &str, batch: Vec<u8>) -> Result<i64, i16> {
        let produced =
            self.ask(producing(topic, [batch])).await.topics.remove(0).partitions.remove(0);
        if produced.error == 0 { Ok(produced.first_offset) } else { Err(produced.error) }
    }

    async fn fetch(&mut self, request: FetchRequest) -> Vec<FetchedPartition> {
        self.ask(request).await.topics.remove(0).partitions
    }
}

fn refused<T>(code: Code) -> Result<T, i16> {
    Err(code as i16)
}

/// A batch for each partition from 0 on.
fn producing(topic: &str, batches: impl IntoIterator<Item = Vec<u8>>) -> ProduceRequest {
    let partition =
        |(partition, batch): (u32, Vec<u8>)| ProducePartition { partition, records: batch.into() };
    let topic = ProduceTopic {
        name: topic.into(),
        partitions: (0..).zip(batches).map(partition).collect(),
    };
    ProduceRequest { acks: -1, topics: vec![topic], ..Default::default() }
}

/// An offset for each partition from 0 on. It does not wait.
fn fetching(topic: &str, offsets: &[i64]) -> FetchRequest {
    let partition = |(partition, &offset)| FetchPartition {
        partition,
        offset,
        max_bytes: 1 << 20,
        ..Default::default()
    };
    let topic = FetchTopic {
        name: topic.into(),
        id: 0,
        partitions: (0..).zip(offsets).map(partition).collect(),
    };
    FetchRequest { max_bytes: i32::MAX, min_bytes: 1, topics: vec![topic], ..Default::default() }
}

fn record(value: &[u8]) -> RecordParts<'_> {
    RecordParts { value: Some(value), timestamp: Some(1), ..Default::default() }
}

fn batch_of(records: &[RecordParts<'_>]) -> Vec<u8> {
    let mut writer = BatchWriter::new(0, 0);
    (0..)
        .zip(records)
        .for_each(|(offset, record)| assert!(writer.try_push(offset, *record, usize::MAX)));
    writer.finish(records.len() as u64)
}

fn batch(values: &[&str]) -> Vec<u8> {
    batch_of(&Vec::from_iter(values.iter().map(|value| record(value.as_bytes()))))
}

/// Makes a batch's length and checksum right again.
fn sealed(mut batch: Vec<u8>) -> Vec<u8> {
    let (length, checksum) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

fn in_sequence(mut batch: Vec<u8>, first: i32) -> Vec<u8> {
    batch[43..57]
        .copy_from_slice(&[&9i64.to_be_bytes()[..], &[0, 0], &first.to_be_bytes()].concat());
    sealed(batch)
}

/// `codec` is the number in the batch's attributes.
fn compressed(mut batch: Vec<u8>, codec: u8) -> Vec<u8> {
    use std::io::Write;
    let plain = batch.split_off(crate::wire::batch_writer::HEADER_BYTES);
    batch[22] = codec;
    batch.extend(match codec {
        1 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&plain).and_then(|()| gzip.finish()).unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(&plain).unwrap(),
        3 => {
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(&plain).map(|()| lz4.finish().unwrap()).unwrap()
        }
        _ => ruzstd::encoding::compress_to_vec(
            &plain[..],
            ruzstd::encoding::CompressionLevel::Fastest,
        ),
    });
    sealed(batch)
}

/// The offsets of the records, and where the reader goes on.
fn offsets_in(fetched: &FetchedPartition) -> (Vec<u64>, Option<u64>) {
    let (batch, mut offsets) =
        (RecordBatch::take(&mut &**fetched.records.as_ref().unwrap()).unwrap(), Vec::new());
    batch.iter().for_each(|batch| _ = batch.read(0, |offset, _| offsets.push(offset)).unwrap());
    (offsets, batch.map(|batch| batch.end))
}
