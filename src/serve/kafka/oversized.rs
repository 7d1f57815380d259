//! A produce that is over the limit on a request. Clients send it again for minutes if their connection
//! is merely closed, so its records are read past, and each of its partitions gets an error.

use tokio::io::{AsyncReadExt, Take, copy_buf, sink};

use super::code::Code;
use super::connection::{ALLOWANCE, Cut, Peer, Stream};
use super::dispatch::SERVED;
use crate::model::Name;
use crate::wire::Request;
use crate::wire::messages::*;

/// Kafka's default `socket.request.max.bytes`, beyond which it closes the connection too.
pub(super) const MOST_BYTES: usize = 100 << 20;

/// The response's frame. `length` bytes of the request are still to be read.
pub(super) async fn refuse(
    stream: &mut Stream,
    peer: &Peer,
    length: usize,
    limit: usize,
) -> Result<Vec<u8>, Cut> {
    let reason = format!("its request of {length} bytes is over the limit of {limit}");
    let mut skimmer =
        Skimmer { rest: stream.take(length as u64), is_flexible: false, bytes_left: ALLOWANCE };
    let Some((version, correlation, topics)) = skimmer.read_produce().await else {
        return Err(Cut::Because(reason));
    };
    let code = Code::MessageTooLarge;
    tracing::warn!(peer = %peer.address, ?code, reason, "a batch is refused");
    let refused = |partition| ProducedPartition {
        partition,
        error: code as i16,
        error_text: Some(Name::new_static("the request is over the limit of partix's listener")),
        ..Default::default()
    };
    let topic = |TopicPartitions { name, partitions }| ProducedTopic {
        name,
        partitions: partitions.into_iter().map(refused).collect(),
    };
    let response =
        ProduceResponse { topics: topics.into_iter().map(topic).collect(), throttle_ms: 0 };
    ProduceRequest::response_frame(&response, version, correlation)
        .map_err(|_| Cut::Because(reason))
}

/// Its methods give `None` where the request is anything but a whole produce that wants a response.
struct Skimmer<'a> {
    rest: Take<&'a mut Stream>,
    is_flexible: bool,
    /// What the response may still take.
    bytes_left: usize,
}

impl Skimmer<'_> {
    /// About what a topic or a partition takes in the response, beside a name.
    const ITEM_BYTES: usize = 96;

    /// With its version and its correlation id.
    async fn read_produce(&mut self) -> Option<(i16, i32, Vec<TopicPartitions>)> {
        let (key, version) = (self.rest.read_i16().await.ok()?, self.rest.read_i16().await.ok()?);
        let served = SERVED.iter().find(|it| it.key == key && key == ProduceRequest::KEY)?;
        (served.min..=served.max).contains(&version).then_some(())?;
        let (correlation, _client) = (self.rest.read_i32().await.ok()?, self.text().await?);
        self.is_flexible = version >= ProduceRequest::FLEXIBLE_FROM;
        self.end_struct().await?;
        let _transaction = self.text().await?;
        let _acks = self.rest.read_i16().await.ok().filter(|&acks| acks != 0)?;
        let (_timeout, mut topics) = (self.rest.read_i32().await.ok()?, Vec::new());
        for _ in 0..self.length().await? {
            topics.push(self.topic().await?);
        }
        self.end_struct().await?;
        (self.rest.limit() == 0).then_some((version, correlation, topics))
    }

    async fn topic(&mut self) -> Option<TopicPartitions> {
        let (name, mut partitions) = (self.text().await?, Vec::new());
        for _ in 0..self.length().await? {
            self.bytes_left = self.bytes_left.checked_sub(Self::ITEM_BYTES)?;
            partitions.push(self.rest.read_u32().await.ok()?);
            let records = self.length().await?;
            self.skip(records).await?;
            self.end_struct().await?;
        }
        self.end_struct().await?;
        Some(TopicPartitions { name, partitions })
    }

    async fn text(&mut self) -> Option<Name> {
        let length = match self.is_flexible {
            true => self.length().await?,
            false => self.rest.read_i16().await.ok()?.max(0) as usize,
        };
        self.bytes_left = self.bytes_left.checked_sub(length)?.checked_sub(Self::ITEM_BYTES)?;
        let mut text = vec![0; length];
        self.rest.read_exact(&mut text).await.ok()?;
        str::from_utf8(&text).ok().map(Name::new)
    }

    /// Of a list or of bytes. Null counts as empty.
    async fn length(&mut self) -> Option<usize> {
        Some(match self.is_flexible {
            true => self.varint().await?.saturating_sub(1),
            false => self.rest.read_i32().await.ok()?.max(0) as usize,
        })
    }

    async fn varint(&mut self) -> Option<usize> {
        let mut number = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.rest.read_u8().await.ok()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    /// A produce has no tagged fields.
    async fn end_struct(&mut self) -> Option<()> {
        (!self.is_flexible || self.varint().await? == 0).then_some(())
    }

    async fn skip(&mut self, bytes: usize) -> Option<()> {
        let skipped = copy_buf(&mut (&mut self.rest).take(bytes as u64), &mut sink()).await;
        (skipped.ok()? == bytes as u64).then_some(())
    }
}
