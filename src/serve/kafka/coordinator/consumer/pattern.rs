//! Subscriptions by a regular expression, which must match a topic's whole name.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use regex_lite::{Regex, RegexBuilder};

use crate::model::Name;
use crate::serve::kafka::code::{Code, Refusal};

/// A match costs at most this times the length of the name.
const MOST_COMPILED_BYTES: usize = 256 << 10;

/// How long matching may keep its thread from other tasks at a stretch, and in all.
const TURN: Duration = Duration::from_millis(2);
const LONGEST_SEARCH: Duration = Duration::from_secs(5);

pub(in crate::serve::kafka) struct Pattern(Regex);

/// The topics that a pattern matched.
#[derive(Clone)]
pub(in crate::serve::kafka) struct Matches {
    pub names: Arc<[Name]>,
    /// The hash of all the names that it was tried on.
    among: u64,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Refusal> {
        let compile = |text: &str| RegexBuilder::new(text).size_limit(MOST_COMPILED_BYTES).build();
        // By itself first, since the brackets around it would mend `a)(b`.
        let whole = compile(text).and_then(|_| compile(&format!("^(?:{text})$")));
        whole.map(Self).map_err(|error| refusal(text, error))
    }

    /// Tries it on `all` names, unless they are those that gave the `known` matches.
    pub async fn find(
        text: &str,
        all: &[String],
        known: Option<Matches>,
    ) -> Result<Matches, Refusal> {
        let mut hasher = DefaultHasher::new();
        all.hash(&mut hasher);
        let among = hasher.finish();
        if let Some(known) = known.filter(|known| known.among == among) {
            return Ok(known);
        }
        let names = Self::new(text)?.search(all, LONGEST_SEARCH).await;
        let too_slow = || refusal(text, "matching it against all topics takes too long");
        Ok(Matches { names: names.ok_or_else(too_slow)?, among })
    }

    /// `None` if its turns add up to more than this.
    pub(super) async fn search(&self, all: &[String], longest: Duration) -> Option<Arc<[Name]>> {
        let (mut names, mut time_left, mut turn_began) = (Vec::new(), longest, Instant::now());
        for name in all {
            names.extend(self.0.is_match(name).then(|| Name::new(name)));
            let turn = turn_began.elapsed();
            if turn >= TURN {
                time_left = time_left.checked_sub(turn)?;
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
        }
        Some(names.into())
    }
}

fn refusal(text: &str, why: impl std::fmt::Display) -> Refusal {
    Code::InvalidRegularExpression
        .because(format!("partix's Kafka listener refuses this pattern ({why}): {text}"))
}
