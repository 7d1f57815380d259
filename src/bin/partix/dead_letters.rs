//! `partix dead-letters`

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::Method;

use crate::api::record::Record;
use crate::api::{Api, Refusal, Route, in_doubt};
use crate::confirm::Confirmation;
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, count, time};
use crate::{logging, values};

const PAGE_LETTERS: u64 = 1_000;
/// Of an error or a value in the table. JSON has them whole.
const SHOWN_CHARS: usize = 48;

#[derive(clap::Args)]
pub struct DeadLettersArguments {
    #[arg(value_parser = values::name)]
    topic: String,
    #[arg(value_parser = values::name)]
    group: String,
    /// What to do with the letters that are shown
    #[arg(value_enum, default_value_t = Action::List)]
    action: Action,
    /// Only these letters, by their ids in the list, such as p0:12 [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Only this many, the oldest
    #[arg(long, value_name = "N", conflicts_with = "ids")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    max: Option<u64>,
    /// Where the letters are [default: where the app's consumers put them, or else TOPIC.GROUP.dlq]
    #[arg(long, value_name = "TOPIC", value_parser = values::name)]
    dead_letter_topic: Option<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    /// Only show them
    List,
    /// Have a running consumer of the group handle them again
    Redrive,
    /// Discard them
    Purge,
}

#[derive(Deserialize)]
struct Page {
    dead_letters: Vec<Letter>,
    log: Option<String>,
    cursor: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Letter {
    id: String,
    origin: String,
    attempts: u32,
    error: String,
    #[serde(default)]
    cut: bool,
    #[serde(flatten)]
    record: Record,
}

/// The letters that were shown. Unless ids were chosen, they are all those up to `newest`.
#[derive(Default)]
struct Shown {
    letters: u64,
    log: Option<String>,
    /// The id of the last in each partition.
    newest: BTreeMap<Option<u32>, String>,
    has_more: bool,
    /// A chosen id that no letter has.
    missing: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Redriven {
    /// All are `None` if it is still going on.
    redriven: Option<u64>,
    handled: Option<u64>,
    failed_again: Option<u64>,
    /// What ended it early, such as "purge".
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped_by: Option<String>,
}

pub fn run(mut arguments: DeadLettersArguments, api: &Api, output: &mut Output) -> Result<()> {
    let (topic, group) = (&arguments.topic.clone(), &arguments.group.clone());
    ensure!(
        !(api.is_cluster && arguments.action == Action::Redrive),
        "a redrive needs a running consumer of group {group:?}, and kafka:// reaches none; \
         give the --url of the app that runs it"
    );
    let summaries = api.groups(Some(group))?.groups;
    let summary = summaries.into_iter().find(|summary| summary.topic == *topic);
    match (&arguments.dead_letter_topic, summary.and_then(|it| it.dead_letter_topic)) {
        (Some(given), Some(own)) if arguments.action == Action::Redrive && *given != own => {
            bail!("group {group:?} redrives only from its own dead-letter topic, {own:?}")
        }
        (Some(_), _) => {}
        (None, own) => arguments.dead_letter_topic = own,
    }

    let shown = show(&arguments, api, output)?;
    if let Some(id) = shown.missing {
        bail!(
            "group {group:?} has no dead letter {id:?}, so nothing was changed; \
             list them again, since one that was passed over has a new id"
        );
    }
    if shown.letters == 0 {
        return report_none(&arguments, api, output);
    }
    if shown.has_more {
        output.flush()?;
        logging::say(format_args!(
            "There may be more than these {}; leave out --max for all.",
            shown.letters
        ));
    }
    let asked = shown.letters;
    match arguments.action {
        Action::List => Ok(()),
        Action::Purge => {
            purge(&arguments, &confirm("purge", &arguments, shown, output)?, asked, api, output)
        }
        Action::Redrive => {
            let body = confirm("redrive", &arguments, shown, output)?;
            redrive(&arguments, &body, asked, api, output)
        }
    }
}

fn warn_of_untaken(asked: u64, taken: u64) {
    if taken < asked {
        let letters = count(asked - taken, "letter");
        logging::warn(format_args!("{letters} had already gone or moved, or could not be taken"));
    }
}

/// Prints the letters a page at a time, so that any number takes the same memory.
fn show(arguments: &DeadLettersArguments, api: &Api, output: &mut Output) -> Result<Shown> {
    let is_list = arguments.action == Action::List;
    let mut unseen = BTreeSet::from_iter(&arguments.ids);
    let (mut shown, mut cursor, mut table) = (Shown::default(), None, letter_table());
    loop {
        let room = arguments.max.map_or(PAGE_LETTERS, |max| max - shown.letters).min(PAGE_LETTERS);
        let route = letters_route(arguments).with("max", room).with_any("cursor", cursor);
        let page = match api.get::<Page>(&route) {
            Err(error) if Refusal::status_of(&error) == Some(404) => {
                api.topic(&arguments.topic)?;
                return Err(api.missing_group(Some(&arguments.topic), &arguments.group));
            }
            page => page?,
        };
        // The first page's, so that the server refuses if the log was replaced since.
        shown.log = shown.log.or(page.log);
        for letter in page.dead_letters {
            if !arguments.ids.is_empty() && !unseen.remove(&letter.id) {
                continue;
            }
            match output.is_json {
                true if is_list => output.json(&letter)?,
                true if arguments.confirmation.yes => {}
                _ => table.push(row(&letter)),
            }
            shown.letters += 1;
            shown.newest.insert(letter.record.partition, letter.id);
        }
        output.preview(&mut table)?;
        cursor = page.cursor;
        let is_at_max = arguments.max.is_some_and(|max| shown.letters >= max);
        shown.has_more = is_at_max && cursor.is_some();
        let has_all_chosen = !arguments.ids.is_empty() && unseen.is_empty();
        if is_list && output.is_closed() {
            return Ok(shown);
        }
        if cursor.is_none() || is_at_max || has_all_chosen {
            break;
        }
    }
    shown.missing = unseen.first().map(|id| id.to_string());
    Ok(shown)
}

fn letters_route(arguments: &DeadLettersArguments) -> Route {
    let route = Route::group(&arguments.topic, &arguments.group).join("dead-letters");
    route.with_any("dead_letter_topic", arguments.dead_letter_topic.as_ref())
}

fn letter_table() -> Table<7> {
    Table::new([
        Text("ID"),
        Text("TIME"),
        Text("ORIGIN"),
        Number("ATTEMPTS"),
        Text("KEY"),
        Text("ERROR"),
        Text("VALUE"),
    ])
}

fn row(letter: &Letter) -> [String; 7] {
    let short = |text: &str| match text.char_indices().nth(SHOWN_CHARS - 1) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    };
    [
        letter.id.clone(),
        time(letter.record.timestamp),
        letter.origin.clone(),
        letter.attempts.to_string(),
        short(&letter.record.shown_key()),
        short(&letter.error),
        short(&letter.record.shown_value()),
    ]
}

fn report_none(arguments: &DeadLettersArguments, api: &Api, output: &mut Output) -> Result<()> {
    let place = arguments.dead_letter_topic.as_ref().map(|topic| format!(" in {topic:?}"));
    let mut sentence =
        format!("Group {:?} has no dead letters{}.", arguments.group, place.unwrap_or_default());
    if api.is_cluster {
        sentence += " If its consumers put them elsewhere, pass --dead-letter-topic.";
    }
    match arguments.action {
        Action::List => output.sentence(sentence),
        Action::Purge => output.result(&json!({ "purged": 0 }), sentence),
        Action::Redrive => {
            output.result(&json!({ "redriven": 0, "handled": 0, "failed_again": 0 }), sentence)
        }
    }
}

/// Returns the body of a request for exactly the letters that were shown.
fn confirm(
    verb: &str,
    arguments: &DeadLettersArguments,
    shown: Shown,
    output: &mut Output,
) -> Result<Value> {
    let DeadLettersArguments { topic, group, ids, confirmation, .. } = arguments;
    let letters = count(shown.letters, "dead letter");
    confirmation.ask(output, &format!("{verb} {letters} of group {group:?} on topic {topic:?}"))?;
    Ok(match ids.is_empty() {
        true => json!({ "log": shown.log, "through": Vec::from_iter(shown.newest.into_values()) }),
        false => json!({ "log": shown.log, "only": BTreeSet::from_iter(ids) }),
    })
}

fn purge(
    arguments: &DeadLettersArguments,
    body: &Value,
    asked: u64,
    api: &Api,
    output: &mut Output,
) -> Result<()> {
    #[derive(Deserialize, Serialize)]
    struct Purged {
        purged: u64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stopped_redrive: bool,
    }
    let sent = api.send(Method::DELETE, &letters_route(arguments), body);
    let reply: Purged = sent.and_then(|it| api.parse(it)).map_err(|it| in_doubt("purge", it))?;
    warn_of_untaken(asked, reply.purged);
    if reply.stopped_redrive {
        logging::warn(
            "this has stopped a redrive; list the letters that are left, and redrive again",
        );
    }
    output.result(&reply, format_args!("Purged {}.", count(reply.purged, "dead letter")))
}

fn redrive(
    arguments: &DeadLettersArguments,
    body: &Value,
    asked: u64,
    api: &Api,
    output: &mut Output,
) -> Result<()> {
    let route = Route::group(&arguments.topic, &arguments.group).join("redrive");
    let sent = api.send(Method::POST, &route, body);
    let reply: Redriven =
        sent.and_then(|it| api.parse(it)).map_err(|it| in_doubt("redrive", it))?;
    let (Some(handled), Some(failed)) = (reply.handled, reply.failed_again) else {
        let sentence =
            "The redrive is still going on in the app. List the letters to see how far it is.";
        return output.result(&reply, sentence);
    };
    if reply.stopped_by.is_none() {
        warn_of_untaken(asked, handled + failed);
    }
    output.result(&reply, format_args!("{handled} handled, {failed} failed again."))?;
    if let Some(cause) = reply.stopped_by.filter(|_| handled + failed < asked) {
        let rest = count(asked - handled - failed, "letter");
        bail!(
            "a {cause} stopped the redrive before it came to {rest}; list them, and redrive again"
        );
    }
    ensure!(
        failed == 0,
        "{} failed again, and can be listed under new ids",
        count(failed, "letter")
    );
    Ok(())
}
