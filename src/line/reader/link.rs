//! One connection from a reader's side: a request out, a line back, within a time and a size.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep_until};

use crate::line::codec::{
    ERR_REVOKED, ERR_UNAVAILABLE, LineReply, LineRequest, quote, without_ending,
};
use crate::model::error::Error;
use crate::model::time::from_now;

pub(crate) trait ByteStream: AsyncRead + AsyncWrite {}

impl<S: AsyncRead + AsyncWrite> ByteStream for S {}

/// Why a connection is of no more use for its partition.
#[derive(Debug, Clone)]
pub(super) enum LinkFault {
    /// Dialling again may cure it.
    Broken(String),
    /// The server says to try later.
    Unavailable(String),
    /// The server makes no sense. Dialling again may cure that too, but not for ever.
    Garbled(String),
    /// A partition count came in place of another reply.
    StrayCount(u32),
    Revoked,
}

impl LinkFault {
    /// The fault that a line shows, if it is not an answer to `request`.
    #[cold]
    pub fn from_line(request: LineRequest, line: &[u8]) -> Self {
        let answer = || {
            let mut asked = Vec::new();
            request.write(&mut asked);
            format!("the server answered {} with {}", quote(without_ending(&asked)), quote(line))
        };
        match LineReply::parse(line) {
            Some(LineReply::Revoked) => Self::Revoked,
            Some(LineReply::Err(reason)) if reason.starts_with(ERR_REVOKED) => Self::Revoked,
            Some(LineReply::Err(reason)) if reason.starts_with(ERR_UNAVAILABLE) => {
                Self::Unavailable(answer())
            }
            Some(LineReply::Partitions(count)) => Self::StrayCount(count),
            _ => Self::Garbled(answer()),
        }
    }

    pub fn into_error(self, partition: u32) -> Error {
        match self {
            Self::Garbled(reason) => Error::Protocol { partition, reason },
            Self::StrayCount(count) => {
                let reason = format!("the server sent \"PARTITIONS {count}\" out of turn");
                Error::Protocol { partition, reason }
            }
            Self::Broken(reason) | Self::Unavailable(reason) => {
                Error::Unavailable { reason: format!("partition {partition}: {reason}") }
            }
            Self::Revoked => Error::Closed,
        }
    }
}

impl From<io::Error> for LinkFault {
    fn from(error: io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct LinkLimits {
    pub reply_timeout: Duration,
    pub line_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ExchangeStage {
    Idle,
    /// This much of the request is out.
    Writing(usize),
    Reading,
}

pub(super) struct Link {
    stream: Pin<Box<dyn ByteStream>>,
    limits: LinkLimits,
    stage: ExchangeStage,
    output: Vec<u8>,
    /// `input[start..filled]` is unread, and has no line ending before `scanned`.
    input: Vec<u8>,
    start: usize,
    scanned: usize,
    filled: usize,
    /// Set only when the server keeps us waiting, so that an instant answer costs no timer.
    timer: Pin<Box<Sleep>>,
    is_timing: bool,
}

impl Link {
    pub fn new(stream: Pin<Box<dyn ByteStream>>, limits: LinkLimits) -> Self {
        Self {
            stream,
            limits,
            stage: ExchangeStage::Idle,
            output: Vec::new(),
            input: vec![0; 4096],
            start: 0,
            scanned: 0,
            filled: 0,
            timer: Box::pin(sleep_until(from_now(limits.reply_timeout))),
            is_timing: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.stage == ExchangeStage::Idle
    }

    /// Lets the next request go out. If the awaited line comes after all, it is read as that one's reply.
    pub fn stop_waiting(&mut self) {
        if self.stage == ExchangeStage::Reading {
            self.stage = ExchangeStage::Idle;
        }
    }

    /// Sends `request`, unless it is already under way, and waits for one whole line.
    #[inline(always)]
    pub fn poll_ask(
        &mut self,
        cx: &mut Context,
        request: LineRequest,
    ) -> Poll<Result<&[u8], LinkFault>> {
        if self.is_idle() {
            self.output.clear();
            request.write(&mut self.output);
            (self.stage, self.is_timing) = (ExchangeStage::Writing(0), false);
        }
        let Poll::Ready(end) = self.poll_exchange(cx)? else {
            return self.poll_timeout(cx).map(Err);
        };
        let line = &self.input[self.start..end];
        (self.stage, self.start, self.scanned) = (ExchangeStage::Idle, end, end);
        Poll::Ready(Ok(without_ending(line)))
    }

    /// For the requests that are not on the hot path. `accept` picks out the answer.
    pub async fn ask<T>(
        &mut self,
        request: LineRequest,
        accept: fn(LineReply) -> Option<T>,
    ) -> Result<T, LinkFault> {
        poll_fn(|cx| {
            let line = ready!(self.poll_ask(cx, request))?;
            Poll::Ready(
                LineReply::parse(line)
                    .and_then(accept)
                    .ok_or_else(|| LinkFault::from_line(request, line)),
            )
        })
        .await
    }

    /// Returns where the reply ends in `input`.
    #[inline(always)]
    fn poll_exchange(&mut self, cx: &mut Context) -> Poll<Result<usize, LinkFault>> {
        while let ExchangeStage::Writing(sent) = self.stage {
            if sent == self.output.len() {
                ready!(self.stream.as_mut().poll_flush(cx))?;
                self.stage = ExchangeStage::Reading;
                break;
            }
            match ready!(self.stream.as_mut().poll_write(cx, &self.output[sent..]))? {
                0 => return Poll::Ready(Err(io::Error::from(io::ErrorKind::WriteZero).into())),
                more => self.stage = ExchangeStage::Writing(sent + more),
            }
        }
        // The usual case, which saves a search of nothing.
        if self.scanned == self.filled {
            ready!(self.poll_fill(cx))?;
        }
        loop {
            let unscanned = &self.input[self.scanned..self.filled];
            let end = memchr::memchr(b'\n', unscanned).map(|at| self.scanned + at + 1);
            let so_far = &self.input[self.start..end.unwrap_or(self.filled)];
            if so_far.len() > self.limits.line_bytes {
                let (most, begins) = (self.limits.line_bytes, quote(so_far));
                return Poll::Ready(Err(LinkFault::Garbled(format!(
                    "a reply is over {most} bytes: {begins}"
                ))));
            }
            match end {
                Some(end) => return Poll::Ready(Ok(end)),
                None => ready!(self.poll_fill(cx))?,
            }
        }
    }

    #[inline(always)]
    fn poll_fill(&mut self, cx: &mut Context) -> Poll<Result<(), LinkFault>> {
        if 0 < self.start && self.start < self.filled {
            self.input.copy_within(self.start..self.filled, 0);
        }
        self.filled -= std::mem::take(&mut self.start);
        self.scanned = self.filled;
        if self.filled == self.input.len() {
            self.input.resize(2 * self.filled, 0);
        }
        let mut space = ReadBuf::new(&mut self.input[self.filled..]);
        ready!(self.stream.as_mut().poll_read(cx, &mut space))?;
        if space.filled().is_empty() {
            return Poll::Ready(Err(LinkFault::Broken("the server closed the connection".into())));
        }
        self.filled += space.filled().len();
        Poll::Ready(Ok(()))
    }

    fn poll_timeout(&mut self, cx: &mut Context) -> Poll<LinkFault> {
        let timeout = self.limits.reply_timeout;
        if !std::mem::replace(&mut self.is_timing, true) {
            self.timer.as_mut().reset(from_now(timeout));
        }
        self.timer
            .as_mut()
            .poll(cx)
            .map(|()| LinkFault::Broken(format!("no reply within {timeout:?}")))
    }
}
