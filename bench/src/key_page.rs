//! One key's page among a million keys and a million timers, and what it does to publishes meanwhile.

use std::cell::Cell;
use std::time::{Duration, Instant};

use actix::Addr;
use actix_web::{App, HttpServer};
use anyhow::{Context, Result, ensure};
use partix::{
    Access, Broker, CaughtUp, Consumer, CreateTopic, Event, Keyed, NewRecord, Producer, Stop,
    Topic, Web,
};
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::kafka::{PATIENCE, START};
use crate::measure::Bench;
use crate::report::Target;
use crate::server::Server;

type Row = (&'static str, Target);

const IN_MEMORY: [Row; 2] = [
    ("key_page_seconds", Target::AtMost(1.0)),
    ("key_page_publish_delay_ms", Target::AtMost(10.0)),
];
const ON_KAFKA: [Row; 2] = [
    ("kafka_key_page_seconds", Target::None),
    ("kafka_key_page_publish_delay_ms", Target::AtMost(10.0)),
];
const SILENCE: Row = ("kafka_key_page_silence_seconds", Target::AtMost(1.0));
const CANCEL: Row = ("kafka_key_page_cancel_seconds", Target::AtMost(1.0));

/// The oldest key, so that all of the input is searched too.
const PAGE: &str = "GET /topics/orders/groups/saga/state/key?key=order-0&progress";

const YEAR: Duration = Duration::from_secs(365 * 24 * 3_600);

pub fn in_memory(bench: &mut Bench) -> Result<()> {
    let system = actix::System::new();
    let site = system.block_on(Site::start("memory://", bench.size(1_000_000)))?;
    site.add_rows(bench, &system, IN_MEMORY).map(drop)
}

pub fn on_kafka(bench: &mut Bench) -> Result<()> {
    let server = match Server::start(START) {
        Ok(server) => server,
        Err(reason) => {
            for (key, target) in ON_KAFKA.into_iter().chain([SILENCE, CANCEL]) {
                bench.missing(key, target, &reason);
            }
            return Ok(());
        }
    };
    let (system, url) = (actix::System::new(), format!("kafka://{}", server.address));
    let site = system.block_on(Site::start(&url, bench.size(1_000_000)))?;
    let silence = site.add_rows(bench, &system, ON_KAFKA)?;
    bench.single(SILENCE.0, SILENCE.1, silence.named("longest", "s"));
    let [cancel] = bench.interleave([&|| system.block_on(site.cancel())])?;
    bench.single(CANCEL.0, CANCEL.1, cancel.named("until it has stopped", "s"));
    Ok(())
}

struct Site {
    address: String,
}

impl Site {
    /// One worker serves both the page and the publishes. The group does not run.
    async fn start(url: &str, keys: u64) -> Result<Self> {
        let broker = Broker::connect(url).await?;
        fill(&broker, keys).await?;
        broker.send(CreateTopic::new("meanwhile", 1)).await??;
        let web = Web::new(&broker, Access::loopback());
        let server = HttpServer::new(move || App::new().service(web.scope("")));
        let server = server.workers(1).disable_signals().bind("127.0.0.1:0")?;
        let address = server.addrs()[0].to_string();
        actix::spawn(server.run());
        Ok(Self { address })
    }

    /// Gives the longest times between two lines of progress.
    fn add_rows(
        &self,
        bench: &mut Bench,
        system: &actix::SystemRunner,
        [time, delay]: [Row; 2],
    ) -> Result<crate::measure::Samples> {
        let [[page, silence, during, at_rest]] =
            bench.interleave_several([&|| system.block_on(self.measure())])?;
        bench.single(time.0, time.1, page.named("one key", "s"));
        bench.single(delay.0, delay.1, during.named("slowest, over the usual", "ms"));
        bench.also_show(at_rest.named("the same with no page", "ms"));
        Ok(silence)
    }

    async fn measure(&self) -> Result<[f64; 4]> {
        let ((page, silence), during) = self.publishing_during(self.open_page()).await?;
        let rest = async {
            sleep(page).await;
            Ok(())
        };
        let ((), at_rest) = self.publishing_during(rest).await?;
        let usual = at_rest[at_rest.len() / 2];
        let delay = |all: &[Duration]| all[all.len() - 1].saturating_sub(usual).as_secs_f64() * 1e3;
        Ok([page.as_secs_f64(), silence.as_secs_f64(), delay(&during), delay(&at_rest)])
    }

    /// Also gives the time of each publish, the slowest last.
    async fn publishing_during<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Vec<Duration>)> {
        let is_done = Cell::new(false);
        let work = async {
            let result = work.await;
            is_done.set(true);
            result
        };
        let publish = async {
            let mut times = Vec::new();
            while times.is_empty() || !is_done.get() {
                let sent = Instant::now();
                drop(self.send("POST /topics/meanwhile/records").await?);
                times.push(sent.elapsed());
                sleep(Duration::from_millis(1)).await;
            }
            times.sort();
            Ok(times)
        };
        futures::try_join!(work, publish)
    }

    /// Gives its time, and the longest wait for a line.
    async fn open_page(&self) -> Result<(Duration, Duration)> {
        let (began, mut page, mut silence) = (Instant::now(), Map::new(), Duration::ZERO);
        let (mut lines, mut heard) = (self.send(PAGE).await?, began);
        while let Some(line) = lines.next_line().await? {
            page.extend(serde_json::from_str::<Map<_, _>>(&line)?);
            (silence, heard) = (silence.max(heard.elapsed()), Instant::now());
        }
        let page = Value::from(page);
        let (held, input) = (&page["held"][0], &page["inputs"][0]);
        let is_whole = held["timers"][0]["name"] == "unpaid" && input["all_searched"] == true;
        ensure!(is_whole && held["state"]["value"] == "0", "the page is {page}");
        Ok((began.elapsed(), silence))
    }

    /// It leaves after the first line.
    async fn cancel(&self) -> Result<f64> {
        self.send(PAGE).await?.next_line().await?;
        let began = Instant::now();
        loop {
            let mut metrics = self.send("GET /metrics").await?;
            while let Some(line) = metrics.next_line().await? {
                if line == "partix_state_readings 0" {
                    return Ok(began.elapsed().as_secs_f64());
                }
            }
            ensure!(began.elapsed() < PATIENCE, "the reading goes on");
        }
    }

    /// Gives the lines of the reply's body.
    async fn send(&self, request: &str) -> Result<Lines<BufReader<TcpStream>>> {
        let mut socket = TcpStream::connect(&self.address).await?;
        let head =
            format!("{request} HTTP/1.0\r\nHost: {}\r\nContent-Length: 0\r\n\r\n", self.address);
        socket.write_all(head.as_bytes()).await?;
        let mut lines = BufReader::new(socket).lines();
        let status = lines.next_line().await?.context("no reply")?;
        ensure!(status.contains(" 20"), "{request} gave {status}");
        while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
        Ok(lines)
    }
}

async fn fill(broker: &Addr<Broker>, keys: u64) -> Result<()> {
    let (orders, open) = (Topic::<u64>::json("orders", 8), Topic::<u64>::json("open-orders", 8));
    broker.send(CreateTopic::from(&orders)).await??;
    let handler = async |order: &mut Keyed<u64>, event: Event<u64>| {
        if let Event::Record(placed) = event {
            order.set(*placed.payload());
            order.set_timer("unpaid", order.time() + YEAR);
        }
        Ok(())
    };
    let saga = Consumer::builder(broker, &orders, "saga").start_stateful(&open, handler).await?;
    let producer = Producer::open(broker, &orders).await?;
    for number in 0..keys {
        producer.enqueue(NewRecord::new(number).key(format!("order-{number}"))).await?;
    }
    producer.flush().await?;
    broker.send(CaughtUp).await??;
    saga.send(Stop::within(PATIENCE)).await??;
    Ok(())
}
