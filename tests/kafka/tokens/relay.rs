//! A relay on loopback that notes each connection's requests, and whether the broker hung up.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::proxy::{API_VERSIONS, FIND_COORDINATOR, METADATA, Proxy, find};

const SASL_HANDSHAKE: i16 = 17;

pub struct Relay {
    /// It stands in front, since it can make the broker's answers name it.
    pub proxy: Proxy,
    connections: Arc<Mutex<Vec<Arc<Mutex<Connection>>>>>,
}

#[derive(Clone, Default)]
pub struct Connection {
    requests: Vec<i16>,
    /// Or else librdkafka's.
    pub is_partixs: bool,
    pub was_cut: bool,
}

impl Connection {
    fn note(&mut self, request: &[u8]) {
        let key = i16::from_be_bytes([request[0], request[1]]);
        // librdkafka opens with a newer version.
        self.is_partixs |= key == API_VERSIONS && request[2..4] == [0, 0];
        self.requests.push(key);
    }

    pub fn has_sent(&self, key: i16) -> bool {
        self.requests.contains(&key)
    }

    /// How often it had logged in by its last request of this kind.
    pub fn logins_before(&self, key: i16) -> usize {
        let since_last = self.requests.iter().rev().skip_while(|&&sent| sent != key);
        since_last.filter(|&&sent| sent == SASL_HANDSHAKE).count()
    }
}

impl Relay {
    pub async fn start(broker: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Proxy::start(listener.local_addr().unwrap().to_string()).await;
        let (theirs, ours) = (as_listed(&broker), as_listed(&proxy.address));
        proxy.change_replies(move |key, reply| {
            if let (METADATA | FIND_COORDINATOR, Some(at)) = (key, find(reply, &theirs)) {
                reply[at..at + ours.len()].copy_from_slice(&ours);
            }
        });
        let relay = Self { proxy, connections: Arc::default() };
        let connections = relay.connections.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let notes = Arc::<Mutex<Connection>>::default();
                connections.lock().unwrap().push(notes.clone());
                tokio::spawn(pass_on(client, broker.clone(), notes));
            }
        });
        relay
    }

    pub fn connections(&self) -> Vec<Connection> {
        self.connections.lock().unwrap().iter().map(|it| it.lock().unwrap().clone()).collect()
    }
}

fn as_listed(address: &str) -> Vec<u8> {
    let (host, port) = address.rsplit_once(':').unwrap();
    [host.as_bytes(), &port.parse::<i32>().unwrap().to_be_bytes()].concat()
}

async fn pass_on(
    mut client: TcpStream,
    broker: String,
    notes: Arc<Mutex<Connection>>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker).await?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_broker, mut to_broker) = broker.split();
    let requests = async {
        loop {
            let length = from_client.read_u32().await?;
            let mut request = vec![0; length as usize];
            from_client.read_exact(&mut request).await?;
            notes.lock().unwrap().note(&request);
            to_broker.write_all(&[&length.to_be_bytes(), &request[..]].concat()).await?;
        }
    };
    tokio::select! {
        biased;
        ended = requests => ended,
        _ = tokio::io::copy(&mut from_broker, &mut to_client) => {
            notes.lock().unwrap().was_cut = true;
            Ok(())
        }
    }
}
