//! Replies that take long. They come in parts, between lines that say how far the server is.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Api, REPLY_BYTES, Refusal, Route};
use crate::output::escape;

pub type Fields = Map<String, Value>;

#[derive(Deserialize)]
struct Line {
    progress: Option<Progress>,
    #[serde(default)]
    done: bool,
    error: Option<String>,
    status: Option<u16>,
    #[serde(flatten)]
    fields: Fields,
}

#[derive(Deserialize)]
struct Progress {
    stage: String,
    read: u64,
    all: u64,
}

impl Api {
    /// Shows the progress on a terminal, and gives `on_part` the reply so far each time it has grown.
    /// Ctrl-C needs no handler: the server gives up when the connection closes.
    pub fn get_in_parts(
        &self,
        route: Route,
        question: Option<&Value>,
        mut on_part: impl FnMut(&Fields) -> Result<()>,
    ) -> Result<Fields> {
        let response = self.get_when_not_busy(&route.with("progress", ""), question)?;
        let mut body = BufReader::new(response.into_body().into_reader());
        let (mut reply, mut room, mut text) = (Fields::new(), REPLY_BYTES, Vec::new());
        let mut bar = None;
        loop {
            text.clear();
            let read = (&mut body).take(room).read_until(b'\n', &mut text);
            let length = read.map_err(|error| self.unreachable(error.into()))? as u64;
            ensure!(length < room, "the reply of {} is too large", self.shown_url);
            ensure!(length > 0, "{} broke its reply off", self.shown_url);
            let line: Line = self.decode(&text)?;
            if let Some(reason) = line.error {
                bail!(Refusal { status: line.status.unwrap_or(500), reason, no_effect: true });
            }
            if let Some(progress) = line.progress {
                progress.show(bar.get_or_insert_with(progress_bar));
            }
            if !line.fields.is_empty() {
                room -= length;
                reply.extend(line.fields);
                // That clears it, since `on_part` may print.
                bar = None;
                on_part(&reply)?;
            }
            if line.done {
                return Ok(reply);
            }
        }
    }

    /// What a table needs of a reply, which `--json` prints whole.
    pub fn typed<T: DeserializeOwned>(&self, fields: &Fields) -> Result<T> {
        T::deserialize(fields).map_err(|error| self.not_understood(&error))
    }
}

impl Progress {
    fn show(&self, bar: &ProgressBar) {
        bar.set_message(escape::text(&self.stage));
        bar.update(|state| {
            state.set_len(self.all);
            state.set_pos(self.read);
        });
    }
}

/// It is drawn only if standard error is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("Reading {msg} {wide_bar} {percent}%, Ctrl-C cancels");
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
