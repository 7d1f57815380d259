//! An HTTP/1.0 client, whose replies are never chunked and end with the connection.
#![allow(unused, reason = "the tests of the binary share it, and use less of it")]

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::common::in_time;

#[derive(Clone)]
pub struct Client {
    pub address: String,
    prefix: &'static str,
    headers: Vec<(&'static str, String)>,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    body: BufReader<TcpStream>,
}

#[derive(Debug, Default)]
pub struct Event {
    pub name: String,
    pub id: String,
    pub data: Value,
    pub is_comment: bool,
}

impl Client {
    pub fn new(address: impl ToString, prefix: &'static str) -> Self {
        let address = address.to_string();
        Self { headers: vec![("host", address.clone())], address, prefix }
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|header| header.0 != name);
        client.headers.push((name, value.into()));
        client
    }

    /// `request` is a method and a path.
    pub async fn send(&self, request: &str, body: impl AsRef<[u8]>) -> Reply {
        let (method, path) = request.split_once(' ').unwrap();
        let mut head = format!("{method} {}{path} HTTP/1.0\r\n", self.prefix);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        if !head.contains("content-length") {
            head += &format!("content-length: {}\r\n", body.as_ref().len());
        }
        let mut stream = BufReader::new(TcpStream::connect(&self.address).await.unwrap());
        stream.write_all(&[head.as_bytes(), b"\r\n", body.as_ref()].concat()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(in_time(stream.read_line(&mut head)).await.unwrap() > 0, "cut off: {head:?}");
        }
        Reply { status: head[9..12].parse().unwrap(), head, body: stream }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), "").await
    }
}

impl Reply {
    pub async fn text(mut self, status: u16) -> String {
        let mut text = String::new();
        in_time(self.body.read_to_string(&mut text)).await.unwrap();
        assert_eq!(self.status, status, "{text}");
        text
    }

    pub async fn json(self, status: u16) -> Value {
        serde_json::from_str(&self.text(status).await).unwrap()
    }

    pub async fn assert_refused(self, status: u16, words: &str) {
        let body = self.json(status).await;
        assert!(body["error"].as_str().unwrap().contains(words), "{body}");
    }

    /// The next line of NDJSON.
    pub async fn line(&mut self) -> Value {
        let mut line = String::new();
        in_time(self.body.read_line(&mut line)).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// The next block of an event stream, or `None` at its end.
    pub async fn event(&mut self) -> Option<Event> {
        assert_eq!(self.status, 200);
        let mut event = Event::default();
        loop {
            let mut line = String::new();
            if in_time(self.body.read_line(&mut line)).await.unwrap() == 0 {
                return None;
            }
            match line.trim_end().split_once(": ") {
                None => return Some(event),
                Some(("", _)) => event.is_comment = true,
                Some(("event", name)) => event.name = name.into(),
                Some(("id", id)) => event.id = id.into(),
                Some(("data", data)) => event.data = serde_json::from_str(data).unwrap(),
                Some(_) => panic!("unknown field in {line:?}"),
            }
        }
    }

    /// The next event that a browser would dispatch.
    pub async fn message(&mut self) -> Event {
        loop {
            let event = self.event().await.expect("the stream ended");
            if !event.data.is_null() {
                return event;
            }
        }
    }
}
