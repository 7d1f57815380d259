//! Subscriptions by a regular expression, which must match a topic's whole name.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use regex_lite::{Regex, RegexBuilder};

use crate::model::Name;
use crate::serve::kafka::code::{Code, Refusal};

/// A match costs at most this times the length of the name.
const MOST_COMPILED_BYTES: usize = 256 << 10;

/// How long matching may keep its thread from other tasks at a stretch, and how many stretches it has.
const TURN: Duration = Duration::from_millis(2);
const MOST_TURNS: usize = 500;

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
        let (Self(regex), mut names) = (Self::new(text)?, Vec::new());
        let (mut turns, mut turn_began) = (0, Instant::now());
        for name in all {
            names.extend(regex.is_match(name).then(|| Name::new(name)));
            if turn_began.elapsed() >= TURN {
                turns += 1;
                if turns > MOST_TURNS {
                    return Err(refusal(text, "matching it against all topics takes too long"));
                }
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
        }
        Ok(Matches { names: names.into(), among })
    }
}

fn refusal(text: &str, why: impl std::fmt::Display) -> Refusal {
    Code::InvalidRegularExpression
        .because(format!("partix's Kafka listener refuses this pattern ({why}): {text}"))
}
