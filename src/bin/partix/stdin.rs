//! Publishing the lines of standard input.

use std::time::Duration;

use actix::Addr;
use anyhow::{Context, Result, bail};
use partix::{Broker, Error, PublishBatch};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

/// The largest value that the default limits accept.
const LINE_BYTES: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Publishes each line without its ending, until the input ends or a line cannot be published.
pub async fn publish_lines(broker: &Addr<Broker>, topic: &str) -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, tokio::io::stdin());
    let mut lines = Vec::new();
    for number in 1u64.. {
        let mut line = Vec::new();
        let most = LINE_BYTES + BYTE_ORDER_MARK.len() + b"\r\n".len();
        if (&mut input).take(most as u64).read_until(b'\n', &mut line).await? == 0 {
            break;
        }
        let mut value = &line[..];
        if number == 1 {
            if value.starts_with(b"\xff\xfe") || value.starts_with(b"\xfe\xff") {
                bail!("standard input is UTF-16; convert it to UTF-8");
            }
            value = value.strip_prefix(BYTE_ORDER_MARK).unwrap_or(value);
        }
        let value =
            value.strip_suffix(b"\n").map_or(value, |it| it.strip_suffix(b"\r").unwrap_or(it));
        if value.len() > LINE_BYTES {
            bail!(
                "line {number} is over {LINE_BYTES} bytes; it and those after it are not published"
            );
        }
        lines.push(value.to_vec());
        // The next line may be long in coming, so none waits for it.
        if !input.buffer().contains(&b'\n') {
            let first = number + 1 - lines.len() as u64;
            publish(broker, topic, &lines, first).await?;
            lines.clear();
        }
    }
    Ok(())
}

/// A full topic holds the input up, as a full pipe would. Lines that are too large together for
/// the memory there is go in smaller batches.
async fn publish(
    broker: &Addr<Broker>,
    topic: &str,
    mut lines: &[Vec<u8>],
    mut number: u64,
) -> Result<()> {
    let mut most = lines.len();
    while !lines.is_empty() {
        let (batch, rest) = lines.split_at(most.min(lines.len()));
        match broker.send(PublishBatch::new(topic, batch)).await.unwrap_or(Err(Error::Closed)) {
            Ok(_) => (lines, number) = (rest, number + batch.len() as u64),
            Err(Error::Full { .. }) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(Error::TooLarge { .. }) if batch.len() > 1 => most = batch.len() / 2,
            Err(error) => {
                return Err(error).context(format!("cannot publish from line {number} on"));
            }
        }
    }
    Ok(())
}
