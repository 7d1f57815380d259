//! All that there is on one key of a stateful group.
//!
//! A key's state lies in the partition of its records, and publishers choose that in different ways. So
//! every partition is read.

use std::collections::BTreeSet;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Payload};
use serde::Deserialize;
use serde_json::{Value, json};

use super::findings::{self, Findings};
use super::group::KeyedGroup;
use super::held::Held;
use super::scan::Scan;
use crate::broker::SurveyConsumers;
use crate::dead_letter::format::DeadLetter;
use crate::message::dead_letter::ListDeadLetters;
use crate::message::group::DescribeGroup;
use crate::message::search::Search;
use crate::model::error::Error;
use crate::model::record::Record;
use crate::model::report::GroupInfo;
use crate::model::time::{Millis, to_millis, wall_clock};
use crate::serve::web::groups::GroupPath;
use crate::serve::web::json::{self, PAGE_BYTES};
use crate::serve::web::query::Query;
use crate::serve::web::refusal::{Refusal, RouteResult};
use crate::serve::web::state::{GroupLooks, quoted};
use crate::serve::web::transactions::WatchedTransaction;
use crate::serve::web::watch::WatchedGroup;
use crate::serve::web::{Web, body, bookmark, dead_letters};

const MOST_RECORDS: usize = 10;
const MOST_LETTERS: usize = 50;
const MOST_PARTITIONS: usize = 8;

/// How far back each input is searched, and how far each list of letters.
const SEARCH_STEPS: usize = 8;
const LETTER_PAGES: usize = 100;
const LETTERS_OF_A_PAGE: usize = 1_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"{"key": "…"} or {"key_base64": "…"}"#)]
struct KeyBody {
    key: Option<String>,
    key_base64: Option<String>,
}

pub(in crate::serve::web) async fn look_up(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
) -> RouteResult {
    let query = Query::of(&request, &["key", "key_base64", "progress"])?;
    let key = match (query.bytes("key"), query.bytes("key_base64")) {
        (Some(key), None) => key.to_vec(),
        (None, Some(base64)) => json::parse_base64("the key", base64)?,
        _ => return Err(Refusal::bad_request("give either ?key= or ?key_base64=")),
    };
    findings::reply(web, names, &request, &query, lookup_of(key)).await
}

/// For a key that is too long for a URL.
pub(in crate::serve::web) async fn look_up_from_body(
    web: Data<Web>,
    names: GroupPath,
    request: HttpRequest,
    body: Payload,
) -> RouteResult {
    let query = Query::of(&request, &["progress"])?;
    let key = match body::of_publish(&web, &request, body).await?.json()? {
        KeyBody { key: Some(text), key_base64: None } => text.into_bytes(),
        KeyBody { key: None, key_base64: Some(base64) } => {
            json::parse_base64("the key", base64.as_bytes())?
        }
        _ => return Err(Refusal::bad_request(r#"give either "key" or "key_base64""#)),
    };
    findings::reply(web, names, &request, &query, lookup_of(key)).await
}

fn lookup_of(
    key: Vec<u8>,
) -> impl AsyncFnOnce(&Web, &KeyedGroup, &Findings) -> Result<(), Refusal> {
    async move |web: &Web, group: &KeyedGroup, findings: &Findings| {
        let inputs = &group.inputs();
        Lookup { web, findings, group, inputs, key: &key, partitions: BTreeSet::new() }.run().await
    }
}

struct Lookup<'a> {
    web: &'a Web,
    findings: &'a Findings,
    group: &'a KeyedGroup,
    inputs: &'a [&'a WatchedGroup],
    key: &'a [u8],
    /// Those in which the key has been seen.
    partitions: BTreeSet<u32>,
}

/// Records of the key, from a look that may have stopped short.
#[derive(Default)]
struct Kept {
    records: Vec<Record>,
    searched: u64,
    is_whole: bool,
}

impl Lookup<'_> {
    async fn run(mut self) -> Result<(), Refusal> {
        let KeyedGroup { name, first_input, topics, .. } = self.group;
        let time = to_millis(wall_clock());
        let names = json!({ "topic": first_input, "group": name, "state_topic": &*topics.state, "time": time });
        self.findings.add(names);
        let incomplete = self.read_state(time).await?;

        let offsets = self.inputs.iter().flat_map(|it| &it.info.partitions).map(|it| it.end);
        self.findings.begin("records", offsets.sum());
        let (mut rows, mut is_whole, mut has_letters) = (Vec::new(), true, false);
        for input in self.inputs {
            let ((log, records), letters) = (self.search(input).await?, self.letters(input).await?);
            self.partitions.extend(records.records.iter().map(Record::partition));
            is_whole &= records.is_whole && letters.is_whole;
            has_letters |= !letters.records.is_empty();
            // The group has read on during the search.
            let place = self.web.broker.send(DescribeGroup::new(&input.info.topic, name)).await??;
            rows.push(input_row(&place, log, &records, &letters));
        }
        if self.partitions.is_empty() && !has_letters {
            return Err(self.unknown(is_whole, incomplete.or_else(|| self.hidden(|_| true))));
        }
        let is_in_the_way = |it: &WatchedTransaction| {
            it.is_worth_showing() && self.partitions.contains(&it.info.partition)
        };
        let incomplete = incomplete.or_else(|| self.hidden(is_in_the_way));
        let holdups = self.holdups().await?;
        self.findings.add(json!({ "inputs": rows, "holdups": holdups, "incomplete": incomplete }));
        Ok(())
    }

    /// A search of an input stops at an open transaction, as its consumers do.
    fn hidden(&self, counts: impl Fn(&WatchedTransaction) -> bool) -> Option<String> {
        let stored = &self.group.stored;
        let is_input = |topic: &str| self.inputs.iter().any(|it| it.info.topic == topic);
        let open = stored.transactions.iter().find(|it| is_input(&it.info.topic) && counts(it))?;
        Some(format!(
            "{}, and hides the records from offset {} on",
            open.reason(),
            open.info.offset
        ))
    }

    /// Gives why the latest changes may be missing.
    async fn read_state(&mut self, now: Millis) -> Result<Option<String>, Error> {
        let mut scan = Scan::open(self.web, &self.group.topics, self.findings).await?;
        scan.announce(|_| true);
        let (mut held, mut bytes) = (Vec::new(), 0);
        for partition in 0..scan.partitions() {
            let found = Held::read(&mut scan, partition, self.key).await?;
            if found.is_empty() {
                continue;
            }
            if held.len() == MOST_PARTITIONS || bytes >= PAGE_BYTES {
                scan.incomplete = Some("the key is in more partitions than are shown".into());
                break;
            }
            bytes += found.state.as_ref().map_or(0, |it| it.parts().stored_size());
            let timer = |(due, name)| json!({ "name": name, "due": due, "overdue": due < now });
            held.push(json!({
                "partition": partition,
                "state": found.state.as_ref().map(json::record_with_partition),
                "timers": Value::from_iter(found.timers().into_iter().map(timer)),
            }));
            self.partitions.insert(partition);
        }
        self.findings.add(json!({ "held": held, "incomplete": scan.incomplete }));
        Ok(scan.incomplete)
    }

    /// Also gives the input's incarnation.
    async fn search(&self, input: &WatchedGroup) -> Result<(u64, Kept), Error> {
        let (mut next, mut log) = (Some(Search::new(&input.info.topic).key(self.key)), 0);
        let (mut kept, mut room) = (Kept::default(), self.room());
        for _ in 0..SEARCH_STEPS {
            let Some(search) = next.take_if(|_| kept.records.len() < MOST_RECORDS) else { break };
            let found =
                self.web.broker.send(search.max(MOST_RECORDS - kept.records.len())).await??;
            self.findings.advance(found.searched);
            (kept.searched, next, log) =
                (kept.searched + found.searched, found.next, found.incarnation);
            if !found.records.into_iter().all(|record| kept.keep(record, &mut room)) {
                return Ok((log, kept));
            }
        }
        Ok((log, Kept { is_whole: next.is_none(), ..kept }))
    }

    async fn letters(&self, input: &WatchedGroup) -> Result<Kept, Error> {
        let mut next = Some(ListDeadLetters {
            max: LETTERS_OF_A_PAGE,
            dead_letter_topic: input.letters.topic.clone(),
            ..ListDeadLetters::new(&input.info.topic, &self.group.name)
        });
        let (mut kept, mut room) = (Kept::default(), self.room());
        for _ in 0..LETTER_PAGES {
            let Some(list) = next.take() else { break };
            let page = self.web.broker.send(list).await??;
            next = page.next;
            let mut own = page.letters.into_iter().filter(|it| it.key() == Some(self.key));
            if !own.all(|letter| kept.records.len() < MOST_LETTERS && kept.keep(letter, &mut room))
            {
                return Ok(kept);
            }
        }
        Ok(Kept { is_whole: next.is_none(), ..kept })
    }

    /// The bytes for one input's records, and again for its letters.
    fn room(&self) -> usize {
        PAGE_BYTES / 2 / self.inputs.len().max(1)
    }

    async fn holdups(&self) -> Result<Vec<Value>, Error> {
        let consumers = self.web.broker.send(SurveyConsumers).await??;
        let looks = GroupLooks::of(&self.group.stored, &consumers, wall_clock());
        let mut holdups = Vec::new();
        for look in self.inputs.iter().map(|it| looks.at(it)) {
            for &partition in &self.partitions {
                let state = look.state_in(partition);
                holdups.extend(state.is_holdup().then(|| {
                    let topic = &look.group.info.topic;
                    json!({ "topic": topic, "partition": partition, "state": state.name(), "reason": state.reason })
                }));
            }
        }
        Ok(holdups)
    }

    fn unknown(&self, is_whole: bool, incomplete: Option<String>) -> Refusal {
        let (key, group) = (quoted(self.key), &self.group.name);
        let records = match is_whole {
            true => "no record or dead letter",
            false => "no record or dead letter among those that were searched",
        };
        let mut reason = format!(
            "key {key} is unknown to group {group:?}: it has no state, no timer, and {records}"
        );
        reason.extend(incomplete.map(|why| format!("; but {why}")));
        Refusal::new(StatusCode::NOT_FOUND, reason)
    }
}

impl Kept {
    /// `false` once there is no room. The first always fits.
    fn keep(&mut self, record: Record, room: &mut usize) -> bool {
        let fits = *room > 0;
        *room = room.saturating_sub(record.parts().stored_size());
        self.records.extend(fits.then_some(record));
        fits
    }
}

fn input_row(input: &GroupInfo, log: u64, records: &Kept, letters: &Kept) -> Value {
    let given_up =
        letters.records.iter().filter_map(DeadLetter::of).filter(|it| it.timer.is_none());
    let given_up = BTreeSet::from_iter(given_up.map(|it| it.origin));
    let record = |record: &Record| {
        let mut row = json::record_with_partition(record);
        let cursor = input.partitions.get(record.partition() as usize);
        row["committed"] = cursor.is_some_and(|it| record.offset() < it.committed).into();
        if given_up.contains(&record.id()) {
            row["dead_letter"] = true.into();
        }
        row
    };
    json!({
        "topic": input.topic,
        "log": bookmark::log(log),
        "records": Value::from_iter(records.records.iter().map(record)),
        "searched": records.searched,
        "all_searched": records.is_whole,
        "dead_letters": Value::from_iter(letters.records.iter().filter_map(dead_letters::letter)),
        "all_letters_searched": letters.is_whole,
    })
}
