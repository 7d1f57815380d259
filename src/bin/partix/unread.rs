//! Telling the user of `partix read` about records in partitions that it does not read.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::logging;

const CHECK_TIME: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MOST_PARTITIONS: u32 = 10_000;
const REPLY_BYTES: u64 = 2 << 20;

/// The protocol has no request for the partition count, so this fetches from one partition after
/// another until it is refused. A fetch alone takes no partition from its reader.
pub struct UnreadPartitions {
    address: String,
    read: u32,
    /// How many partitions are known to exist.
    found: u32,
    has_records: bool,
}

impl UnreadPartitions {
    pub fn new(address: &str, read: u32) -> Self {
        Self { address: address.into(), read, found: read, has_records: false }
    }

    /// For a long read, during which the other partitions may get their first records.
    pub async fn watch(&mut self) -> Infallible {
        let mut pause = Duration::from_secs(1);
        loop {
            sleep(pause).await;
            self.check().await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Warns at most once. A server that cannot be asked is the reader's to report.
    pub async fn check(&mut self) {
        if self.has_records {
            return;
        }
        // Apart from `self`, so that a check that is cancelled counts for nothing.
        let mut scan = Self::new(&self.address, self.read);
        let is_whole = matches!(timeout(CHECK_TIME, scan.scan()).await, Ok(Ok(())));
        *self = scan;
        if self.has_records {
            let Self { read, found, .. } = self;
            logging::warn(format_args!(
                "the topic has {}{found} partitions, and there are records beyond the first {read}; \
                 pass --partitions {found} to read them",
                if is_whole { "" } else { "at least " }
            ));
        }
    }

    async fn scan(&mut self) -> io::Result<()> {
        let mut stream = BufReader::new(TcpStream::connect(&self.address).await?);
        while self.found < MOST_PARTITIONS {
            // Once a record is found, only the count matters, and past the end no payload is sent.
            let offset = if self.has_records { i64::MAX } else { 0 };
            stream.write_all(format!("FETCH {} {offset}\n", self.found).as_bytes()).await?;
            let mut reply = Vec::new();
            (&mut stream).take(REPLY_BYTES).read_until(b'\n', &mut reply).await?;
            match &reply {
                reply if reply.starts_with(b"MSG") => self.has_records = true,
                reply if reply.starts_with(b"EMPTY") => {}
                reply if reply.starts_with(b"ERR") && !reply.starts_with(b"ERR unavailable") => {
                    break;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
            self.found += 1;
        }
        Ok(())
    }
}
