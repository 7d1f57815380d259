//! `partix state TOPIC GROUP reset`

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde_json::json;
use ureq::http::Method;

use super::Subject;
use super::summary::{Summary, quoted};
use crate::api::{Refusal, in_doubt};
use crate::confirm::Confirmation;
use crate::logging;
use crate::output::Column::{Number, Text};
use crate::output::{Output, Table, count};

#[derive(Deserialize)]
struct Preview {
    #[serde(flatten)]
    state: Summary,
    /// The first input. A reset that has stopped half-way may have left the group in no other.
    topic: String,
    members: Vec<String>,
    commits: Vec<Input>,
}

#[derive(Deserialize)]
struct Input {
    topic: String,
    replayed: u64,
    /// Offsets that the group has handled, and that are no longer held.
    gone: u64,
    /// Offsets that the server had no time to read count as letters.
    dead_letters: u64,
}

pub fn run(
    subject: &Subject,
    is_dry_run: bool,
    confirmation: &Confirmation,
    output: &mut Output,
) -> Result<()> {
    let Subject { api, group, .. } = subject;
    let mut reply = subject.get(subject.route("reset"), None, |_| Ok(()))?;
    let preview: Preview = api.typed(&reply)?;
    if !output.is_json || !(is_dry_run || confirmation.yes) {
        output.preview(&mut preview.state.table())?;
        output.sentence("")?;
        output.preview(&mut preview.input_table())?;
    }
    output.flush()?;
    preview.warn();
    if !preview.members.is_empty() {
        let members = quoted(&preview.members);
        let obstacle =
            format!("group {group:?} has running consumers ({members}); stop them first");
        if !is_dry_run {
            bail!("{obstacle}");
        }
        logging::warn(obstacle);
    }

    let mut loss = format!("its commits, {}", preview.state.contents());
    if let letters @ 1.. = preview.total(|it| it.dead_letters) {
        loss += &format!(", and up to {}", count(letters, "dead letter"));
    }
    let replayed = count(preview.total(|it| it.replayed), "record");
    let sentence = if is_dry_run {
        format!(
            "Group {group:?} would lose {loss}. It would replay {replayed}. Nothing was changed."
        )
    } else {
        confirmation.ask(output, &format!("delete all that group {group:?} has: {loss}"))?;
        let shown = json!({ "log": preview.state.log });
        let sent = api.send(Method::POST, &subject.route("reset"), &shown);
        sent.map_err(|error| advise(error, &preview.topic))?;
        format!("Reset group {group:?}. Its next consumer starts from nothing.")
    };
    reply.insert("applied".into(), (!is_dry_run).into());
    output.result(&reply, sentence)
}

/// A reset has several steps, so it can stop half-way.
fn advise(error: anyhow::Error, first_input: &str) -> anyhow::Error {
    match in_doubt("reset", error) {
        refusal if refusal.is::<Refusal>() => refusal,
        doubt => {
            anyhow!("{doubt}; run it again with topic {first_input:?} before you start the group")
        }
    }
}

impl Preview {
    fn total(&self, figure: impl Fn(&Input) -> u64) -> u64 {
        self.commits.iter().map(figure).fold(0, u64::saturating_add)
    }

    fn input_table(&self) -> Table<4> {
        let mut table =
            Table::new([Text("INPUT"), Number("REPLAYED"), Number("GONE"), Number("DEAD LETTERS")]);
        for it in &self.commits {
            let [replayed, gone, letters] =
                [it.replayed, it.gone, it.dead_letters].map(|it| it.to_string());
            table.push([it.topic.clone(), replayed, gone, letters]);
        }
        table
    }

    fn warn(&self) {
        if let Some(why) = &self.state.incomplete {
            logging::warn(format_args!("there may be more state than is shown: {why}"));
        }
        for it in self.commits.iter().filter(|it| it.gone > 0) {
            logging::warn(format_args!(
                "topic {:?} no longer holds {} that the group has read, \
                 so a replay may not give the same state",
                it.topic,
                count(it.gone, "record"),
            ));
        }
    }
}
