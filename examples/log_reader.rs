//! A line reader lives through a broken connection, and then hands over to a second reader.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use actix::Actor;
use partix::{
    Broker, CaughtUp, CreateTopic, Delivery, Ending, LineReader, LineServer, Nack, PublishBatch,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

type Handled = Rc<RefCell<Vec<(&'static str, u64)>>>;

#[actix::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("log", 1)).await??;
    let records =
        |range: std::ops::Range<u32>| PublishBatch::new("log", range.map(|n| format!("p0-m{n}")));
    broker.send(records(0..8)).await??;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let server = LineServer::open(&broker, "log", "readers").await?;
    actix::spawn(server.run_until(listener, std::future::pending()));

    let (handled, dials) = (Handled::default(), Rc::new(Cell::new(0)));
    let counter = dials.clone();
    let dial = move || {
        counter.set(counter.get() + 1);
        println!("first reader dials, attempt {}", counter.get());
        // 65 bytes end in the middle of the fifth record.
        connect(address, if counter.get() == 1 { 65 } else { u64::MAX })
    };
    let first = LineReader::builder(dial, 1).follow().start(handler("first", &handled)).await?;
    first.consumer().send(CaughtUp).await??;
    assert_eq!(dials.get(), 2);

    println!("a second reader takes the partition");
    let second = LineReader::tcp(address, 1).follow().start(handler("second", &handled)).await?;
    assert_eq!(first.ended().await?, Ending::Revoked);
    println!(
        "first reader was revoked: fetched={} committed={}",
        first.fetched(),
        first.committed()
    );

    broker.send(records(8..12)).await??;
    second.consumer().send(CaughtUp).await??;
    let expected: Vec<_> = (0..12).map(|n| (if n < 8 { "first" } else { "second" }, n)).collect();
    assert_eq!(handled.take(), expected);
    println!("every record was handled once");
    Ok(())
}

/// A connection that breaks once `bytes` have been read from it.
async fn connect(address: SocketAddr, bytes: u64) -> io::Result<impl AsyncRead + AsyncWrite> {
    let (input, output) = TcpStream::connect(address).await?.into_split();
    Ok(tokio::io::join(input.take(bytes), output))
}

fn handler(
    reader: &'static str,
    handled: &Handled,
) -> impl FnMut(Delivery) -> std::future::Ready<Result<(), Nack>> + use<> {
    let handled = handled.clone();
    move |delivery| {
        println!("  {reader} handles {}", String::from_utf8_lossy(delivery.value()));
        handled.borrow_mut().push((reader, delivery.offset()));
        std::future::ready(Ok(()))
    }
}
