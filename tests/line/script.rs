//! A server that follows a script and keeps its own record. It uses nothing of the crate's, so a
//! mistake in the codec cannot cancel itself out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream,
};
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::common::{Journal, text};

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Opened(Instant),
    Asked(String),
    Sent(u64),
    Saved(u32, u64),
    /// Handlers write here too, which puts their work in order with the commits.
    Finished(u32, u64, Vec<u8>),
    Closed,
}

pub enum Act {
    Serve,
    ServeAndClose,
    Say(Vec<u8>),
    SayAndClose(Vec<u8>),
    Ignore,
}

pub fn say(bytes: impl AsRef<[u8]>) -> Act {
    Act::Say(bytes.as_ref().into())
}

pub fn close() -> Act {
    Act::SayAndClose(Vec::new())
}

/// How many bytes a connection carries each way before it breaks.
#[derive(Debug, Clone, Copy)]
pub struct Wire {
    pub requests: usize,
    pub replies: usize,
}

pub const SOUND: Wire = Wire { requests: usize::MAX, replies: usize::MAX };

/// Given the connection's number, from 1, and the request.
type Script = Box<dyn FnMut(usize, &str) -> Act>;

struct State {
    log: BTreeMap<(u32, u64), Vec<u8>>,
    script: Script,
    wires: BTreeMap<usize, Wire>,
    ending: &'static str,
    pipe_bytes: usize,
}

#[derive(Clone)]
pub struct Server {
    state: Rc<RefCell<State>>,
    pub record: Journal<Entry>,
}

impl Server {
    pub fn new(partitions: u32, records: u64) -> Self {
        let places = (0..partitions).flat_map(|p| (0..records).map(move |n| (p, n)));
        let state = State {
            log: places.map(|(p, n)| ((p, n), format!("p{p}-m{n}").into())).collect(),
            script: Box::new(|_, _| Act::Serve),
            wires: BTreeMap::new(),
            ending: "\n",
            pipe_bytes: 1 << 16,
        };
        Self { state: Rc::new(state.into()), record: Journal::new() }
    }

    pub fn script(self, script: impl FnMut(usize, &str) -> Act + 'static) -> Self {
        self.state.borrow_mut().script = Box::new(script);
        self
    }

    /// Serves every request but this one.
    pub fn on(self, request: &'static str, act: impl Fn() -> Act + 'static) -> Self {
        self.script(move |_, asked| if asked == request { act() } else { Act::Serve })
    }

    pub fn wire(self, connection: usize, wire: Wire) -> Self {
        self.state.borrow_mut().wires.insert(connection, wire);
        self
    }

    pub fn framing(self, ending: &'static str, pipe_bytes: usize) -> Self {
        self.state.borrow_mut().ending = ending;
        self.state.borrow_mut().pipe_bytes = pipe_bytes;
        self
    }

    pub fn put(&self, partition: u32, offset: u64, payload: impl AsRef<[u8]>) {
        self.state.borrow_mut().log.insert((partition, offset), payload.as_ref().into());
    }

    pub fn connect(&self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(self.state.borrow().pipe_bytes);
        self.accept(ours);
        theirs
    }

    pub async fn listen(&self) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, server) = (listener.local_addr().unwrap(), self.clone());
        actix::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                server.accept(stream);
            }
        });
        address
    }

    fn accept(&self, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        self.record.push(Entry::Opened(Instant::now()));
        let (server, number) = (self.clone(), self.opened().len());
        actix::spawn(async move {
            let _ = server.converse(number, stream).await;
            server.record.push(Entry::Closed);
        });
    }

    async fn converse(
        &self,
        number: usize,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut wire = self.state.borrow().wires.get(&number).copied().unwrap_or(SOUND);
        let mut stream = BufReader::new(stream);
        while wire.replies > 0 {
            let mut line = String::new();
            wire.requests -= (&mut stream).take(wire.requests as u64).read_line(&mut line).await?;
            let Some(request) = line.strip_suffix('\n') else { break };
            self.record.push(Entry::Asked(request.into()));
            let act = (self.state.borrow_mut().script)(number, request);
            let (reply, closes) = match act {
                Act::Serve => (self.answer(request), false),
                Act::ServeAndClose => (self.answer(request), true),
                Act::Say(reply) => (reply, false),
                Act::SayAndClose(reply) => (reply, true),
                Act::Ignore => continue,
            };
            let carried = reply.len().min(wire.replies);
            wire.replies -= carried;
            stream.write_all(&reply[..carried]).await?;
            if closes {
                break;
            }
        }
        Ok(())
    }

    fn answer(&self, request: &str) -> Vec<u8> {
        let state = self.state.borrow();
        let words: Vec<_> = request.split(' ').collect();
        let partition = words[1].parse().unwrap();
        let reply = match words[..] {
            ["COMMITTED", _] => self.saved(partition).last().unwrap_or(&0).to_string().into(),
            ["FETCH", _, offset] => {
                let rest = (partition, offset.parse().unwrap())..(partition + 1, 0);
                state.log.range(rest).next().map_or(b"EMPTY".into(), |(&(_, offset), payload)| {
                    self.record.push(Entry::Sent(offset));
                    [format!("MSG {offset} ").as_bytes(), payload].concat()
                })
            }
            ["COMMIT", _, offset] => {
                self.record.push(Entry::Saved(partition, offset.parse().unwrap()));
                b"OK".into()
            }
            _ => panic!("{request:?} is not in the protocol"),
        };
        [&reply[..], state.ending.as_bytes()].concat()
    }

    fn pick<T>(&self, pick: impl FnMut(Entry) -> Option<T>) -> Vec<T> {
        self.record.entries().into_iter().filter_map(pick).collect()
    }

    pub fn opened(&self) -> Vec<Instant> {
        self.pick(|entry| if let Entry::Opened(at) = entry { Some(at) } else { None })
    }

    pub fn asked(&self) -> Vec<String> {
        self.pick(|entry| if let Entry::Asked(request) = entry { Some(request) } else { None })
    }

    pub fn sent(&self) -> Vec<u64> {
        self.pick(|entry| if let Entry::Sent(offset) = entry { Some(offset) } else { None })
    }

    pub fn saved(&self, partition: u32) -> Vec<u64> {
        self.pick(|entry| match entry {
            Entry::Saved(p, offset) if p == partition => Some(offset),
            _ => None,
        })
    }

    pub fn finished(&self, partition: u32) -> Vec<u64> {
        self.pick(|entry| match entry {
            Entry::Finished(p, offset, _) if p == partition => Some(offset),
            _ => None,
        })
    }

    pub fn payloads(&self) -> Vec<Vec<u8>> {
        self.pick(|entry| if let Entry::Finished(.., bytes) = entry { Some(bytes) } else { None })
    }

    pub fn texts(&self) -> Vec<String> {
        self.payloads().iter().map(|payload| text(payload)).collect()
    }

    pub async fn until(&self, entry: Entry) {
        self.record.until(|entries| entries.contains(&entry)).await;
    }

    pub async fn until_asked(&self, request: &str) {
        self.until(Entry::Asked(request.into())).await;
    }

    /// No commit is ahead of finished work, and no saved position falls.
    #[track_caller]
    pub fn assert_commits_follow_work(&self) {
        let (mut done, mut saved) = (BTreeMap::new(), BTreeMap::new());
        let record = self.record.entries();
        for entry in &record {
            match *entry {
                Entry::Finished(partition, offset, _) => _ = done.insert(partition, offset + 1),
                Entry::Saved(partition, offset) => {
                    assert!(offset <= *done.get(&partition).unwrap_or(&0), "ahead: {record:?}");
                    assert!(saved.insert(partition, offset) <= Some(offset), "fell: {record:?}");
                }
                _ => {}
            }
        }
    }
}
