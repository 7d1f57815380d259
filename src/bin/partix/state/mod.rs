//! `partix state`

mod key;
mod reset;
mod summary;

use std::ffi::OsString;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::api::progress::Fields;
use crate::api::{Api, Refusal, Route};
use crate::confirm::Confirmation;
use crate::output::Output;
use crate::{usage_error, values};

#[derive(clap::Args)]
pub struct StateArguments {
    /// Any of the group's inputs
    #[arg(value_parser = values::name)]
    topic: String,
    #[arg(value_parser = values::name)]
    group: String,
    /// What to show or do
    #[arg(value_enum, default_value_t = Action::Show)]
    action: Action,
    /// After `key`, the key
    #[arg(required_if_eq("action", "key"), allow_negative_numbers = true)]
    key: Option<OsString>,
    /// The key is given in base64, as --json prints one that is not text
    #[arg(long, requires = "key")]
    base64: bool,
    /// Show what a reset would delete, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

// Not subcommands, since a topic or a group may have one of these names.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Count the keys, bytes and timers of each partition
    Show,
    /// Show one key's state, timers, latest records and dead letters, and what holds it up
    Key,
    /// Delete the group's state, timers, commits and dead letters, so that it starts from nothing
    Reset,
}

/// The group that is asked about.
struct Subject<'a> {
    api: &'a Api,
    topic: String,
    group: String,
}

pub fn run(arguments: StateArguments, api: &Api, output: &mut Output) -> Result<()> {
    let StateArguments { topic, group, action, key, base64, dry_run, confirmation } = arguments;
    let subject = Subject { api, topic, group };
    match (action, key) {
        (Action::Show, None) => summary::run(&subject, output),
        (Action::Reset, None) => reset::run(&subject, dry_run, &confirmation, output),
        (Action::Key, Some(key)) => key::run(&subject, &key_bytes(key, base64), output),
        _ => usage_error("only `key` takes a key; `show` and `reset` are for the whole group"),
    }
}

fn key_bytes(given: OsString, is_base64: bool) -> Vec<u8> {
    let bytes = given.into_encoded_bytes();
    if !is_base64 {
        return bytes;
    }
    BASE64_STANDARD.decode(bytes).unwrap_or_else(|_| usage_error("the key is not base64"))
}

impl Subject<'_> {
    fn route(&self, segment: &str) -> Route {
        Route::group(&self.topic, &self.group).join(segment)
    }

    fn get(
        &self,
        route: Route,
        question: Option<&Value>,
        on_part: impl FnMut(&Fields) -> Result<()>,
    ) -> Result<Fields> {
        self.api.get_in_parts(route, question, on_part).map_err(|error| self.explain(error))
    }

    /// A 404 may also be for a key, or for a group with no state. Then the server's words are right.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let Self { api, topic, group } = self;
        let find_group = || api.get_if_any::<serde::de::IgnoredAny>(&Route::group(topic, group));
        match Refusal::status_of(&error) == Some(404) && matches!(find_group(), Ok(None)) {
            true => api.missing_group(Some(topic), group),
            false => error,
        }
    }
}
