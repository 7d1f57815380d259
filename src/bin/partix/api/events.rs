//! Reading a topic's server-sent events.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, anyhow};
use ureq::BodyReader;
use ureq::http::Method;

use super::{Api, REPLY_BYTES, Route};

/// The first event of a stream has only an id.
#[derive(Default)]
pub struct Event {
    pub name: String,
    pub id: Option<String>,
    pub data: String,
}

pub struct Events<'a> {
    api: &'a Api,
    body: BufReader<BodyReader<'static>>,
}

impl Api {
    /// From the end of the topic, or else after the event `last_id`.
    pub fn events(&self, topic: &str, last_id: Option<&str>) -> Result<Events<'_>> {
        let request = self.request(Method::GET, &Route::topic(topic).join("events"));
        let request = last_id.into_iter().fold(request, |it, id| it.header("last-event-id", id));
        let body = self.run(request, ())?.into_body().into_reader();
        Ok(Events { api: self, body: BufReader::new(body) })
    }
}

impl Events<'_> {
    /// A stream has no proper end, so its end is an error too. An event that is cut off is dropped.
    pub fn next(&mut self) -> Result<Event> {
        let (mut event, mut line) = (Event::default(), String::new());
        loop {
            line.clear();
            let read = (&mut self.body).take(REPLY_BYTES).read_line(&mut line);
            read.map_err(|error| self.api.unreachable(error.into()))?;
            let Some(line) = line.strip_suffix('\n') else {
                return Err(anyhow!("{} closed the stream", self.api.shown_url));
            };
            match line.split_once(": ") {
                Some(("event", name)) => event.name = name.into(),
                Some(("id", id)) => event.id = Some(id.into()),
                Some(("data", data)) => event.data = data.into(),
                None if event.id.is_some() || !event.data.is_empty() => return Ok(event),
                _ => {}
            }
        }
    }
}
