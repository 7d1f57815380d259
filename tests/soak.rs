//! Ten minutes of churn, after which memory, threads and file descriptors must have levelled off
//! and every accepted record must be accounted for. It reads `/proc`, so it needs Linux.
//!
//! ```sh
//! cargo test --features web --test soak   # PARTIX_SOAK_SECONDS sets another length
//! ```

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::error::Error;
use std::fs;
use std::future::ready;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr};
use actix_web::{App, HttpServer};
use futures::future::try_join_all;
use partix::{
    Access, Broker, CaughtUp, Consumer, CreateTopic, Delivery, DescribeBroker, LineReader,
    LineServer, Nack, Redrive, RegisterGroup, Retry, Stop, Web,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// What became of a record, as bits.
const ACCEPTED: u8 = 1;
const BILLED: u8 = 2;
const READ_BY_LINE: u8 = 4;

const MOST_RECORDS: usize = 8 << 20;
const PER_REQUEST: usize = 25;

/// One short of the number at which a broker first forgets some.
const ENDED_CONSUMERS: usize = 2_999;

struct Soak {
    broker: Addr<Broker>,
    http: SocketAddr,
    line: SocketAddr,
    ends: Instant,
    /// Filled from the start, so that the bookkeeping does not show as growth.
    fates: RefCell<Vec<u8>>,
    issued: Cell<usize>,
}

async fn pause(most_millis: u64) {
    sleep(Duration::from_millis(fastrand::u64(..=most_millis))).await;
}

fn number(delivery: &Delivery) -> usize {
    String::from_utf8_lossy(delivery.value()).trim().parse().expect("every record is a number")
}

impl Soak {
    fn goes_on(&self) -> bool {
        Instant::now() < self.ends
    }

    fn note(&self, number: usize, fate: u8) {
        self.fates.borrow_mut()[number] |= fate;
    }

    async fn send(&self, request: &str, kind: &str, body: &str) -> Result<TcpStream> {
        let mut stream = TcpStream::connect(self.http).await?;
        let head =
            format!("Host: localhost\r\nConnection: close\r\nContent-Type: application/{kind}");
        let text =
            format!("{request} HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(text.as_bytes()).await?;
        Ok(stream)
    }

    async fn status(&self, request: &str, kind: &str, body: &str) -> Result<u16> {
        let mut reply = String::new();
        self.send(request, kind, body).await?.read_to_string(&mut reply).await?;
        Ok(reply.split(' ').nth(1).ok_or("no status")?.parse()?)
    }

    /// A broker remembers ended consumers up to a limit. A slow run would reach that so late that it
    /// looked like a leak.
    async fn fill_ended_consumers(&self) -> Result {
        self.broker.send(CreateTopic::new("early", 1)).await??;
        for nth in 0..ENDED_CONSUMERS {
            let builder =
                Consumer::builder(&self.broker, "early", "g").name(format!("early-{nth}"));
            let consumer = builder.start(|_: Delivery| ready(Ok(()))).await?;
            consumer.send(Stop::within(Duration::from_secs(5))).await??;
        }
        assert_eq!(self.status("GET /metrics", "json", "").await?, 200);
        Ok(())
    }

    async fn publish(&self) -> Result {
        while self.goes_on() {
            let first = self.issued.replace(self.issued.get() + PER_REQUEST);
            let body: String =
                (first..first + PER_REQUEST).map(|n| format!("{n:<100}\n")).collect();
            let request = format!("POST /topics/orders/records?key={}", fastrand::u8(..));
            match self.status(&request, "x-ndjson", &body).await? {
                201 => (first..first + PER_REQUEST).for_each(|n| self.note(n, ACCEPTED)),
                503 => {}
                other => return Err(format!("a publish got {other}").into()),
            }
            pause(100).await;
        }
        Ok(())
    }

    async fn bill(self: Rc<Self>, delivery: Delivery) -> std::result::Result<(), Nack> {
        let (number, is_first) = (number(&delivery), delivery.attempt() == 1);
        match number % 200 {
            _ if delivery.is_redriven() => {}
            0 => return Err(Nack::reject("poison")),
            1 if is_first => std::panic::resume_unwind(Box::new("on purpose")),
            2 if is_first && number.is_multiple_of(7) => std::future::pending().await,
            3..6 if is_first => return Err(Nack::retry("flaky")),
            6..20 => pause(2).await,
            _ => {}
        }
        self.note(number, BILLED);
        Ok(())
    }

    async fn start_billing(self: &Rc<Self>) -> Result<Addr<Consumer>> {
        let retry = Retry::attempts(3).backoff(Duration::from_millis(1), Duration::from_millis(10));
        let builder =
            Consumer::builder(&self.broker, "orders", "billing").concurrency(8).retry(retry);
        let soak = self.clone();
        Ok(builder
            .timeout(Duration::from_millis(100))
            .start(move |it| soak.clone().bill(it))
            .await?)
    }

    /// Members come and go, some with no time to finish, and redrives are cut short with them.
    async fn churn_consumers(self: &Rc<Self>) -> Result {
        let mut members = VecDeque::new();
        while self.goes_on() {
            members.push_back(self.start_billing().await?);
            let _redrive = self.broker.send(Redrive::new("orders", "billing"));
            pause(600).await;
            while members.len() > fastrand::usize(..4)
                && let Some(member) = members.pop_front()
            {
                let _ =
                    member.send(Stop::within(Duration::from_millis(fastrand::u64(..200)))).await?;
            }
        }
        try_join_all(members.iter().map(|it| it.send(Stop::within(Duration::from_secs(5)))))
            .await?;
        Ok(())
    }

    /// Each connection breaks after `most_bytes` at the latest.
    async fn start_line_reader(self: &Rc<Self>, most_bytes: u64) -> Result<LineReader> {
        let (address, soak) = (self.line, self.clone());
        let dial = move || async move {
            let (input, output) = TcpStream::connect(address).await?.into_split();
            Ok(tokio::io::join(input.take(fastrand::u64(..most_bytes)), output))
        };
        let handler = move |delivery| {
            soak.note(number(&delivery), READ_BY_LINE);
            ready(Ok(()))
        };
        Ok(LineReader::builder(dial, 4).follow().start(handler).await?)
    }

    /// Each reader takes the partitions from the one before.
    async fn churn_line_readers(self: &Rc<Self>) -> Result {
        let mut reader = self.start_line_reader(50_000).await?;
        while self.goes_on() {
            pause(2000).await;
            let next = self.start_line_reader(50_000).await?;
            pause(300).await;
            let _ = std::mem::replace(&mut reader, next)
                .consumer()
                .send(Stop::within(Duration::ZERO))
                .await?;
        }
        let _ = reader.consumer().send(Stop::within(Duration::from_secs(5))).await?;
        Ok(())
    }

    /// Some clients read for a while and some never do; all vanish without a word.
    async fn drop_event_streams(&self) -> Result {
        while self.goes_on() {
            let mut stream = self.send("GET /topics/orders/events", "json", "").await?;
            match fastrand::bool() {
                true => {
                    _ = timeout(
                        Duration::from_millis(300),
                        tokio::io::copy(&mut stream, &mut tokio::io::sink()),
                    )
                    .await
                }
                false => pause(500).await,
            }
        }
        Ok(())
    }

    async fn churn_topics(&self) -> Result {
        while self.goes_on() {
            let name = format!("brief-{}", fastrand::u64(..));
            assert_eq!(
                self.status(&format!("PUT /topics/{name}"), "json", r#"{"partitions": 8}"#).await?,
                201
            );
            let consumer = Consumer::builder(&self.broker, &name, "g")
                .start(|_: Delivery| ready(Ok(())))
                .await?;
            let _events = self.send(&format!("GET /topics/{name}/events"), "json", "").await?;
            assert_eq!(
                self.status(&format!("POST /topics/{name}/records"), "x-ndjson", &"1\n".repeat(50))
                    .await?,
                201
            );
            assert_eq!(self.status("GET /metrics", "json", "").await?, 200);
            consumer.send(CaughtUp).await??;
            assert_eq!(self.status(&format!("DELETE /topics/{name}"), "json", "").await?, 204);
            pause(200).await;
        }
        Ok(())
    }

    /// The highest resident KiB, thread count and descriptor count in each fifth of the run.
    async fn watch(&self) -> Result<Vec<[usize; 3]>> {
        let (fifth, mut peaks) = ((self.ends - Instant::now()) / 5, Vec::new());
        for _ in 0..5 {
            let (until, mut peak) = (Instant::now() + fifth, [0; 3]);
            while Instant::now() < until {
                let status = fs::read_to_string("/proc/self/status")?;
                let field =
                    |name| status.split(name).nth(1)?.split_whitespace().next()?.parse().ok();
                let now = [
                    field("VmRSS:"),
                    field("Threads:"),
                    Some(fs::read_dir("/proc/self/fd")?.count()),
                ];
                peak = [0, 1, 2].map(|nth| peak[nth].max(now[nth].expect("/proc has the field")));
                sleep(Duration::from_millis(250)).await;
            }
            println!("resident_kib={} threads={} descriptors={}", peak[0], peak[1], peak[2]);
            peaks.push(peak);
        }
        Ok(peaks)
    }
}

#[actix::main]
async fn main() -> Result {
    let seconds = std::env::var("PARTIX_SOAK_SECONDS").map_or(Ok(600), |text| text.parse())?;
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("orders", 4).budget(1 << 20)).await??;
    broker.send(RegisterGroup::new("orders", "billing")).await??;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let line = listener.local_addr()?;
    actix::spawn(
        LineServer::open(&broker, "orders", "line")
            .await?
            .run_until(listener, std::future::pending()),
    );
    let web = Web::new(&broker, Access::loopback());
    let server = HttpServer::new(move || App::new().service(web.scope("")))
        .workers(2)
        .bind("127.0.0.1:0")?;
    let http = server.addrs()[0];
    actix::spawn(server.disable_signals().run());

    let mut fates = vec![u8::MAX; MOST_RECORDS];
    std::hint::black_box(&mut fates).fill(0);
    let ends = Instant::now() + Duration::from_secs(seconds);
    let soak =
        Rc::new(Soak { broker, http, line, ends, fates: fates.into(), issued: Cell::new(0) });
    soak.fill_ended_consumers().await?;
    let (peaks, ..) = futures::try_join!(
        soak.watch(),
        try_join_all((0..4).map(|_| soak.publish())),
        try_join_all((0..3).map(|_| soak.drop_event_streams())),
        soak.churn_consumers(),
        soak.churn_line_readers(),
        soak.churn_topics(),
    )?;

    soak.start_billing().await?.send(CaughtUp).await??;
    soak.broker.send(Redrive::new("orders", "billing")).await??;
    soak.start_line_reader(u64::MAX).await?.consumer().send(CaughtUp).await??;
    let count = |fate| soak.fates.borrow().iter().filter(|&&it| it == fate).count();
    let whole = count(ACCEPTED | BILLED | READ_BY_LINE);
    let astray = MOST_RECORDS - whole - count(0);
    println!(
        "accounted_for={whole} astray={astray} refused={}",
        soak.issued.get() - whole - astray
    );
    assert!(whole > 0 && astray == 0);
    assert_eq!(soak.broker.send(DescribeBroker).await??.restarts, 0);

    let ([memory, threads, descriptors], last) = (peaks[2], peaks[4]);
    assert!(last[0] <= memory + memory / 20, "memory is still growing");
    assert!(
        last[1] <= threads && last[2] <= descriptors + 16,
        "threads or descriptors are still growing"
    );
    Ok(())
}
