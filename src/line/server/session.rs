//! One client's connection. It reads the next request only when the last reply is written, so a
//! client that never reads costs one reply's worth of memory.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout_at;

use super::LineServer;
use super::owner::{ClaimId, PartitionOwner};
use crate::broker::Broker;
use crate::line::codec::{ERR_REVOKED, ERR_UNAVAILABLE, LineReply, LineRequest};
use crate::message::group::{Commit, Committed};
use crate::model::chunk::ReadSize;
use crate::model::error::Error;
use crate::model::record::Record;
use crate::model::time::from_now;
use crate::reader::PartitionReader;

const REQUEST_BYTES: u64 = 256;

/// Records are fetched several at a time, since on Kafka each fetch is a round trip.
const READ_AHEAD: ReadSize = ReadSize { records: 32, bytes: 64 << 10 };

pub(super) struct Session {
    server: Arc<LineServer>,
    /// As a member of the group. A reader has a connection for each partition, so the port is left out.
    name: String,
    claims: BTreeMap<u32, SessionClaim>,
    readers: BTreeMap<u32, PartitionReader>,
    ahead: std::vec::IntoIter<Record>,
    reply: Vec<u8>,
}

struct SessionClaim {
    claim_id: ClaimId,
    /// Once it has been told `REVOKED`, its next commit is its last.
    was_told: bool,
    /// Where it believes the group stands. A `Seek` makes that wrong.
    position: Option<u64>,
}

impl Session {
    pub fn new(server: Arc<LineServer>, peer: SocketAddr) -> Self {
        Self {
            server,
            name: format!("line reader at {}", peer.ip()),
            claims: BTreeMap::new(),
            readers: BTreeMap::new(),
            ahead: Vec::new().into_iter(),
            reply: Vec::new(),
        }
    }

    pub async fn run(mut self, stream: TcpStream) {
        let peer = stream.peer_addr().ok();
        let ended = self.converse(stream).await;
        tracing::debug!(?peer, ?ended, "line connection closed");
    }

    async fn converse(&mut self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let (mut stream, mut line) = (BufReader::with_capacity(1024, stream), Vec::new());
        let idle_timeout = self.server.idle_timeout;
        loop {
            let is_whole =
                timeout_at(from_now(idle_timeout), read_line(&mut stream, &mut line)).await??;
            self.reply.clear();
            match LineRequest::parse(&line) {
                _ if !is_whole => {
                    self.refuse(format!("a request may have {REQUEST_BYTES} bytes at most"))
                }
                Ok(request) => self.answer(request).await,
                Err(reason) => self.refuse(reason),
            }
            let deadline = from_now(idle_timeout);
            timeout_at(deadline, stream.write_all(&self.reply)).await??;
            if !is_whole {
                while !timeout_at(deadline, read_line(&mut stream, &mut line)).await?? {}
            }
        }
    }

    async fn answer(&mut self, request: LineRequest) {
        let server = self.server.clone();
        let answered = async {
            match request {
                LineRequest::Committed { partition } => {
                    self.committed(&*server.owner(partition).await?, partition).await
                }
                LineRequest::Fetch { partition, offset } => {
                    self.fetch(&*server.owner(partition).await?, partition, offset).await
                }
                LineRequest::Commit { partition, offset } => {
                    self.commit(&*server.owner(partition).await?, partition, offset).await
                }
                LineRequest::Partitions => {
                    LineReply::Partitions(server.count_partitions().await?).write(&mut self.reply);
                    Ok(())
                }
            }
        };
        match answered.await {
            Ok(()) => {}
            // The reader then dials again, and asks where the group is now.
            Err(error) if error.is_transient() || has_lost_its_place(&error) => {
                self.refuse(format!("{ERR_UNAVAILABLE}: {error}"))
            }
            Err(error) => self.refuse(error.for_operators()),
        }
    }

    async fn committed(&mut self, owner: &PartitionOwner, partition: u32) -> Result<(), Error> {
        let LineServer { broker, topic, group, handover, .. } = &*self.server;
        let claim_id = owner.claim();
        if let Some(earlier) = self
            .claims
            .insert(partition, SessionClaim { claim_id, was_told: false, position: None })
        {
            owner.release(earlier.claim_id);
        }
        owner.take(claim_id, &self.name, *handover).await;
        self.readers.remove(&partition);
        let saved = broker.send(Committed::new(topic, group, partition)).await??;
        self.claims.entry(partition).and_modify(|claim| claim.position = Some(saved));
        LineReply::Position(saved).write(&mut self.reply);
        Ok(())
    }

    async fn fetch(
        &mut self,
        owner: &PartitionOwner,
        partition: u32,
        offset: u64,
    ) -> Result<(), Error> {
        let reply = match self.claims.get_mut(&partition) {
            Some(claim) if owner.is_revoked(claim.claim_id) => {
                claim.was_told = true;
                LineReply::Revoked
            }
            _ => match self.record_from(partition, offset).await? {
                Next::Record(record) => LineReply::Msg {
                    offset: record.offset(),
                    payload: record.parts().value.map(|value| value.to_vec().into()),
                },
                Next::NothingBefore(end) => {
                    self.check_position(partition).await?;
                    self.pass_over(owner, partition, offset..end).await?;
                    LineReply::Empty
                }
            },
        };
        reply.write(&mut self.reply);
        Ok(())
    }

    /// A reader at the end makes no commit that would tell it of a `Seek`.
    async fn check_position(&self, partition: u32) -> Result<(), Error> {
        let LineServer { broker, topic, group, .. } = &*self.server;
        let Some(believed) = self.claims.get(&partition).and_then(|claim| claim.position) else {
            return Ok(());
        };
        let saved = broker.send(Committed::new(topic, group, partition)).await??;
        if saved == believed { Ok(()) } else { Err(Error::moved(topic, group, partition, saved)) }
    }

    /// A client commits only past what it was given, which leaves the repeats and markers at the end.
    async fn pass_over(
        &mut self,
        owner: &PartitionOwner,
        partition: u32,
        offsets: Range<u64>,
    ) -> Result<(), Error> {
        let is_before_them =
            |claim: &&mut SessionClaim| claim.position.is_some_and(|it| offsets.contains(&it));
        let Some(claim) = self.claims.get_mut(&partition).filter(is_before_them) else {
            return Ok(());
        };
        let Some(_permit) = owner.permit_commit(Some(claim.claim_id)).await else { return Ok(()) };
        let LineServer { broker, topic, group, .. } = &*self.server;
        let commit = Commit::new(topic, group, partition, offsets.end);
        broker.send(claim.position.into_iter().fold(commit, Commit::only_from)).await??;
        claim.position = Some(offsets.end);
        Ok(())
    }

    /// The first record at `offset` or after it.
    async fn record_from(&mut self, partition: u32, offset: u64) -> Result<Next, Error> {
        let is_wanted =
            |record: &Record| (record.partition(), record.offset()) == (partition, offset);
        if let Some(record) = self.ahead.next().filter(is_wanted) {
            return Ok(Next::Record(record));
        }
        let LineServer { broker, topic, .. } = &*self.server;
        let new = || PartitionReader::new(Broker::client(broker), topic.into(), partition);
        match self.readers.entry(partition).or_insert_with(new).read_on(offset, READ_AHEAD).await {
            // Past the end there is nothing yet.
            Err(Error::OffsetOutOfRange { .. }) => Ok(Next::NothingBefore(offset)),
            records => {
                let records = records?;
                // A client learns of a gap from the record after it, so none may be passed for it.
                // What the group has been moved past already was no loss.
                let saved = self.claims.get(&partition).and_then(|claim| claim.position);
                let loss = records.gap().filter(|gap| saved < Some(gap.end));
                let end = loss.map_or(records.next_offset(), |_| offset);
                self.ahead = records.into_iter();
                Ok(self.ahead.next().map_or(Next::NothingBefore(end), Next::Record))
            }
        }
    }

    async fn commit(
        &mut self,
        owner: &PartitionOwner,
        partition: u32,
        offset: u64,
    ) -> Result<(), Error> {
        let claim = self.claims.get(&partition);
        let Some(_permit) = owner.permit_commit(claim.map(|claim| claim.claim_id)).await else {
            self.refuse(format!("{ERR_REVOKED}: another reader has taken partition {partition}"));
            return Ok(());
        };
        let LineServer { broker, topic, group, .. } = &*self.server;
        let commit = Commit::new(topic, group, partition, offset);
        broker
            .send(
                claim.and_then(|claim| claim.position).into_iter().fold(commit, Commit::only_from),
            )
            .await??;
        if let Some(claim) = self.claims.get_mut(&partition) {
            claim.position = Some(offset);
            if claim.was_told {
                owner.release(claim.claim_id);
            }
        }
        LineReply::Ok.write(&mut self.reply);
        Ok(())
    }

    fn refuse(&mut self, reason: String) {
        LineReply::Err(reason.into()).write(&mut self.reply);
    }
}

enum Next {
    Record(Record),
    NothingBefore(u64),
}

impl Drop for Session {
    fn drop(&mut self) {
        for (&partition, claim) in &self.claims {
            self.server.owners.lock()[partition as usize].release(claim.claim_id);
        }
    }
}

fn has_lost_its_place(error: &Error) -> bool {
    use Error::{Moved, Truncated, UnknownTopic};
    matches!(error, Moved { .. } | Truncated { .. } | UnknownTopic { is_replaced: true, .. })
}

/// `false` if the line goes on past the limit. One that a close cuts off is an error, since
/// `COMMIT 0 12` may be the start of `COMMIT 0 123`.
async fn read_line(
    stream: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
) -> io::Result<bool> {
    line.clear();
    let length = stream.take(REQUEST_BYTES).read_until(b'\n', line).await?;
    match line.last() {
        Some(b'\n') => Ok(true),
        _ if length as u64 == REQUEST_BYTES => Ok(false),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
