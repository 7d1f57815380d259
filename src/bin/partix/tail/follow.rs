//! The records that arrive, from the topic's event stream.

use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::Printer;
use crate::api::events::Event;
use crate::api::record::Record;
use crate::api::{Api, RETRY_PAUSE, Refusal};
use crate::logging;

/// The longest that a record waits to be printed, and that a closed pipe goes unnoticed.
const FLUSH_TIME: Duration = Duration::from_millis(50);
const QUEUED_EVENTS: usize = 32;

enum Update {
    Event(Event),
    Lost(anyhow::Error),
    Resumed,
    Failed(anyhow::Error),
}

#[derive(Deserialize)]
struct Gap {
    partition: u32,
    from: u64,
    to: u64,
}

/// The id from which a stream gives all that is published from now on.
pub fn present_id(api: &Api, topic: &str) -> Result<String> {
    let mut events =
        api.events(topic, None).map_err(|error| api.topic(topic).err().unwrap_or(error))?;
    events.next()?.id.context("the event stream did not begin with an id")
}

/// Prints what comes after the event `id`, from the offset in `next` on in each partition.
pub fn print(
    api: &Api,
    topic: &str,
    id: String,
    mut next: Vec<u64>,
    printer: &mut Printer,
) -> Result<()> {
    let (sender, updates) = sync_channel(QUEUED_EVENTS);
    let (api, topic_name) = (api.clone(), topic.to_owned());
    std::thread::spawn(move || receive(&api, &topic_name, id, &sender));
    tracing::debug!("following");
    let mut flushed = Instant::now();
    while !printer.is_done() {
        match updates.recv_timeout(FLUSH_TIME.saturating_sub(flushed.elapsed())) {
            Ok(Update::Event(event)) => print_event(&event, &mut next, printer)?,
            Ok(Update::Lost(error)) => printer.warn(&format!("{error}; trying again"))?,
            Ok(Update::Resumed) => logging::say("Connected again."),
            Ok(Update::Failed(error)) => return Err(error),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => bail!("the stream of topic {topic:?} stopped"),
        }
        if flushed.elapsed() >= FLUSH_TIME {
            printer.flush()?;
            flushed = Instant::now();
        }
    }
    Ok(())
}

fn print_event(event: &Event, next: &mut Vec<u64>, printer: &mut Printer) -> Result<()> {
    let first_wanted = |partition: u32| next.get(partition as usize).copied().unwrap_or(0);
    match &*event.name {
        "" | "message" if !event.data.is_empty() => {
            let record: Record = serde_json::from_str(&event.data)?;
            let partition = record.partition.unwrap_or_default();
            if printer.wants(partition) && record.offset >= Some(first_wanted(partition)) {
                printer.record(&record)?;
            }
        }
        "gap" => {
            let Gap { partition, from, to } = serde_json::from_str(&event.data)?;
            let missed = from.max(first_wanted(partition))..to;
            if printer.wants(partition) && !missed.is_empty() {
                printer.gap(partition, missed)?;
            }
        }
        "reset" => {
            next.clear();
            printer.warn(
                "the topic was replaced, so this goes on from the new one's earliest record",
            )?;
        }
        "end" => {
            let end: Refusal = serde_json::from_str(&event.data)?;
            bail!(
                "the topic can no longer be followed: {}",
                end.reason.split(';').next().unwrap_or_default()
            );
        }
        _ => {}
    }
    Ok(())
}

/// Connects again after any failure that may pass. Returns `None` once nobody listens.
fn receive(api: &Api, topic: &str, mut id: String, updates: &SyncSender<Update>) -> Option<()> {
    let mut is_lost = false;
    loop {
        match api.events(topic, Some(&id)) {
            Ok(mut events) => {
                if std::mem::take(&mut is_lost) {
                    updates.send(Update::Resumed).ok()?;
                }
                // A break loses nothing, so it is reported only if the next attempt fails too.
                while let Ok(mut event) = events.next() {
                    id = event.id.take().unwrap_or(id);
                    updates.send(Update::Event(event)).ok()?;
                }
            }
            Err(error) if matches!(Refusal::status_of(&error), Some(..500)) => {
                return updates.send(Update::Failed(api.topic(topic).err().unwrap_or(error))).ok();
            }
            Err(error) if !std::mem::replace(&mut is_lost, true) => {
                updates.send(Update::Lost(error)).ok()?;
            }
            Err(_) => {}
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}
