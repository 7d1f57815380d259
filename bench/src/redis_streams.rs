//! Redis Streams on loopback, with no persistence: pipelined adds, group reads and acknowledgements.

use std::time::Instant;

use anyhow::{Context, Result};
use redis::streams::StreamReadReply;
use redis::{Client, cmd, pipe};

use crate::measure::Bench;
use crate::report::Target;
use crate::server::Server;
use crate::throughput::{RATE, batched};
use crate::work::{BATCH, Tally, Work};

const KEY: &str = "batch_vs_redis_streams";

const START: &str = r#"
    source tests/kafka/cluster
    have redis-server || { echo "redis-server is not installed" >&2; exit 1; }
    port=$(free_ports 1)
    redis-server --bind 127.0.0.1 --port "$port" --save '' --dir "$scratch" >"$scratch/1.log" &
    echo $! >"$scratch/1.pid"
    await_broker 1 "$port"
    echo "127.0.0.1:$port"
"#;

pub fn suite(bench: &mut Bench) -> Result<()> {
    let server = match Server::start(START) {
        Ok(server) => server,
        Err(reason) => {
            bench.missing(KEY, Target::None, &reason);
            return Ok(());
        }
    };
    let work = Work { count: bench.size(10_000_000), size: 100 };
    let fewer = Work { count: work.count / 100, ..work };
    let [ours, theirs] =
        bench.interleave([&|| batched(work, 1), &|| streams(&server.address, fewer)])?;
    bench.ratio(KEY, Target::None, ours.named("partix", RATE), theirs.named("Redis", RATE));
    Ok(())
}

fn streams(address: &str, work: Work) -> Result<f64> {
    let redis = &mut Client::open(format!("redis://{address}"))?.get_connection()?;
    cmd("DEL").arg("bench").exec(redis)?;
    cmd("XGROUP").arg(&["CREATE", "bench", "group", "0", "MKSTREAM"]).exec(redis)?;
    let (tally, mut buffer, began) = (Tally::default(), work.buffer(), Instant::now());
    for first in work.batches() {
        let mut adds = pipe();
        for record in work.fill(&mut buffer, first) {
            adds.cmd("XADD").arg(&["bench", "*", "value"]).arg(record).ignore();
        }
        adds.exec(redis)?;
        let mut read = cmd("XREADGROUP");
        read.arg(&["GROUP", "group", "reader", "COUNT"]).arg(BATCH).arg(&["STREAMS", "bench", ">"]);
        let mut acknowledge = cmd("XACK");
        acknowledge.arg(&["bench", "group"]);
        let reply: StreamReadReply = read.query(redis)?;
        for entry in reply.keys.into_iter().flat_map(|stream| stream.ids) {
            tally.add(&entry.get::<Vec<u8>>("value").context("an entry has no value")?);
            acknowledge.arg(entry.id);
        }
        acknowledge.exec(redis)?;
    }
    work.rate(began, &[tally])
}
