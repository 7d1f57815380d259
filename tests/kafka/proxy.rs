//! A proxy on loopback in front of one broker, which holds, changes and counts what passes.
//! It puts its own port wherever the broker names itself, so that clients keep coming through it.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};

use crate::common::{Gate, in_time};

pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const METADATA: i16 = 3;
pub const OFFSET_COMMIT: i16 = 8;
pub const OFFSET_FETCH: i16 = 9;
pub const FIND_COORDINATOR: i16 = 10;
pub const JOIN_GROUP: i16 = 11;
pub const HEARTBEAT: i16 = 12;
pub const DESCRIBE_GROUPS: i16 = 15;
pub const API_VERSIONS: i16 = 18;
pub const ADD_OFFSETS_TO_TRANSACTION: i16 = 25;
pub const END_TRANSACTION: i16 = 26;
pub const TRANSACTION_OFFSET_COMMIT: i16 = 28;

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Request,
    Reply,
}

/// Is given each frame, without its length, and may return a gate to hold it at.
type Rule = Box<dyn FnMut(Way, i16, &mut Vec<u8>) -> Option<Gate> + Send>;

#[derive(Default)]
struct Shared {
    rules: Mutex<Vec<Rule>>,
    is_cut: watch::Sender<bool>,
    connections: AtomicUsize,
}

pub struct Hold {
    reached: Gate,
    released: Gate,
}

impl Hold {
    pub async fn reached(&self) {
        in_time(self.reached.passed()).await;
    }

    pub fn release(&self) {
        self.released.open();
    }
}

pub fn find(frame: &[u8], bytes: &[u8]) -> Option<usize> {
    frame.windows(bytes.len()).position(|window| window == bytes)
}

impl Proxy {
    pub async fn start(broker: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (own, shared) = (listener.local_addr().unwrap(), Arc::<Shared>::default());
        let proxy = Self { address: own.to_string(), shared: shared.clone() };
        let (host, port) = broker.rsplit_once(':').unwrap();
        let name = |port: u16| [host.as_bytes(), &i32::from(port).to_be_bytes()].concat();
        let (theirs, ours) = (name(port.parse().unwrap()), name(own.port()));
        proxy.change_replies(move |key, reply| {
            if let (METADATA | FIND_COORDINATOR, Some(at)) = (key, find(reply, &theirs)) {
                reply[at..at + ours.len()].copy_from_slice(&ours);
            }
        });
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                shared.connections.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(shared.clone().relay(client, broker.clone()));
            }
        });
        proxy
    }

    /// Holds the first frame of this kind that has `bytes` in it, and all behind it on its connection.
    pub fn hold(&self, held_way: Way, held_key: i16, bytes: impl Into<Vec<u8>>) -> Hold {
        let (reached, released, bytes) = (Gate::default(), Gate::default(), bytes.into());
        let mut gates = Some((reached.clone(), released.clone()));
        self.add(move |way, key, frame| {
            let is_held = (way, key) == (held_way, held_key) && find(frame, &bytes).is_some();
            let (reached, released) = gates.take_if(|_| is_held)?;
            reached.open();
            Some(released)
        });
        Hold { reached, released }
    }

    pub fn change_replies(&self, mut change: impl FnMut(i16, &mut Vec<u8>) + Send + 'static) {
        self.add(move |way, key, frame| {
            if way == Way::Reply {
                change(key, frame);
            }
            None
        });
    }

    pub fn watch_requests(&self, mut watch: impl FnMut(i16, &[u8]) + Send + 'static) {
        self.add(move |way, key, frame| {
            if way == Way::Request {
                watch(key, frame);
            }
            None
        });
    }

    /// The bytes of the answers to fetches from now on.
    pub fn count_fetched_bytes(&self) -> watch::Receiver<usize> {
        let (bytes, counted) = watch::channel(0);
        self.change_replies(move |key, reply| {
            bytes.send_modify(|bytes| *bytes += if key == FETCH { reply.len() } else { 0 });
        });
        counted
    }

    /// The number of requests that have been answered from now on.
    pub fn count(&self) -> watch::Receiver<usize> {
        let (count, counted) = watch::channel(0);
        self.change_replies(move |_, _| count.send_modify(|count| *count += 1));
        counted
    }

    /// How many it has accepted so far, also while it was cut.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }

    /// While it is cut, it closes every connection.
    pub fn set_cut(&self, is_cut: bool) {
        self.shared.is_cut.send_replace(is_cut);
    }

    fn add(&self, rule: impl FnMut(Way, i16, &mut Vec<u8>) -> Option<Gate> + Send + 'static) {
        self.shared.rules.lock().unwrap().push(Box::new(rule));
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, client: TcpStream, broker: String) -> io::Result<()> {
        let broker = TcpStream::connect(broker).await?;
        client.set_nodelay(true).and(broker.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) =
            (client.into_split(), broker.into_split());
        let ((sent, mut awaited), mut is_cut) =
            (mpsc::unbounded_channel(), self.is_cut.subscribe());
        let requests = async {
            loop {
                let request = read(&mut from_client).await?;
                let key = i16::from_be_bytes([request[0], request[1]]);
                sent.send(key).unwrap();
                self.pass(Way::Request, key, request, &mut to_broker).await?;
            }
        };
        let replies = async {
            loop {
                let reply = read(&mut from_broker).await?;
                self.pass(Way::Reply, awaited.try_recv().unwrap(), reply, &mut to_client).await?;
            }
        };
        tokio::select! {
            biased;
            _ = is_cut.wait_for(|&is_cut| is_cut) => Ok(()),
            ended = requests => ended,
            ended = replies => ended,
        }
    }

    async fn pass(
        &self,
        way: Way,
        key: i16,
        mut frame: Vec<u8>,
        to: &mut OwnedWriteHalf,
    ) -> io::Result<()> {
        let apply = |rule: &mut Rule| rule(way, key, &mut frame);
        let gates: Vec<_> = self.rules.lock().unwrap().iter_mut().filter_map(apply).collect();
        for gate in gates {
            gate.passed().await;
        }
        to.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await
    }
}

async fn read(from: &mut OwnedReadHalf) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await.map(|_| frame)
}
