//! The line reader against a tight Go reader, each over an in-memory connection.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::Command;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use partix::{Delivery, LineReader};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::allocations;
use crate::measure::{Bench, on_new_system};
use crate::report::Target;

const RECORDS: u64 = 20_000;

struct Cost {
    millis: f64,
    allocations: f64,
}

pub fn suite(bench: &mut Bench) -> Result<()> {
    let (time, allocs) =
        (("line_time_vs_go", Target::AtMost(0.9)), ("line_allocs_vs_go", Target::AtMost(1.0)));
    let program = match build_go() {
        Ok(program) => program,
        Err(reason) => {
            [time, allocs]
                .into_iter()
                .for_each(|(key, target)| bench.missing(key, target, &reason));
            return Ok(());
        }
    };
    let [our_time, go_time, our_allocs, go_allocs] = bench.interleave([
        &|| Ok(ours()?.millis),
        &|| Ok(go(&program)?.millis),
        &|| Ok(ours()?.allocations),
        &|| Ok(go(&program)?.allocations),
    ])?;
    bench.ratio(time.0, time.1, our_time.named("partix", "ms"), go_time.named("Go", "ms"));
    bench.ratio(
        allocs.0,
        allocs.1,
        our_allocs.named("partix", "in all"),
        go_allocs.named("Go", "in all"),
    );
    Ok(())
}

fn build_go() -> Result<PathBuf> {
    let program = std::env::current_exe()?.with_file_name("go-line-reader");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("go");
    let mut build = Command::new("go");
    build.args(["build", "-buildvcs=false", "-o"]).arg(&program).current_dir(source);
    ensure!(build.status().context("cannot run go")?.success(), "go build failed");
    Ok(program)
}

fn go(program: &Path) -> Result<Cost> {
    let output = Command::new(program).arg(RECORDS.to_string()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    let (seconds, allocations) = text.trim().split_once(' ').context("unexpected output")?;
    Ok(Cost { millis: seconds.parse::<f64>()? * 1e3, allocations: allocations.parse()? })
}

fn ours() -> Result<Cost> {
    on_new_system(async {
        let (saved, seen) = (Rc::new(Cell::new(0)), Rc::new(Cell::new((0, 0))));
        let (server_saved, handler_seen) = (saved.clone(), seen.clone());
        let dial = move || {
            std::future::ready(Ok(Server {
                saved: server_saved.clone(),
                reply: Vec::new(),
                sent: 0,
            }))
        };
        let handler = move |delivery: Delivery| {
            let seen = handler_seen.clone();
            async move {
                let digit = delivery.value().last().map_or(0, |digit| u64::from(digit - b'0'));
                seen.update(|(count, sum)| (count + 1, sum + digit));
                Ok(())
            }
        };
        let (before, began) = (allocations::so_far(), Instant::now());
        LineReader::builder(dial, 1).start(handler).await?.ended().await?;
        let millis = began.elapsed().as_secs_f64() * 1e3;
        let allocations = (allocations::so_far() - before) as f64;
        ensure!(
            (saved.get(), seen.get()) == (RECORDS, (RECORDS, RECORDS / 10 * 45)),
            "records were missed"
        );
        Ok(Cost { millis, allocations })
    })
}

/// Does what `connection` in go/main.go does: parses each request, and has the reply ready.
struct Server {
    saved: Rc<Cell<u64>>,
    reply: Vec<u8>,
    sent: usize,
}

impl AsyncWrite for Server {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, line: &[u8]) -> Poll<io::Result<usize>> {
        let Self { saved, reply, sent } = self.get_mut();
        reply.clear();
        *sent = 0;
        let digits = line[..line.len() - 1].rsplit(|&byte| byte == b' ').next().unwrap_or_default();
        let last = digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
        let mut append = |text: &str, number: Option<u64>| {
            reply.extend_from_slice(text.as_bytes());
            number.inspect(|&number| {
                reply.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
            });
        };
        if line.starts_with(b"COMMITTED") {
            append("", Some(saved.get()));
        } else if line.starts_with(b"COMMIT") {
            saved.set(last);
            append("OK", None);
        } else if last >= RECORDS {
            append("EMPTY", None);
        } else {
            append("MSG ", Some(last));
            append(" p0-m", Some(last));
        }
        append("\n", None);
        Poll::Ready(Ok(line.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Server {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        into.put_slice(&self.reply[self.sent..]);
        self.sent = self.reply.len();
        Poll::Ready(Ok(()))
    }
}
