//! The replies that several subcommands read. Those that serialize are also the JSON output.

use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct Topic {
    pub name: String,
    pub log: String,
    pub partitions: u32,
    pub offsets: Vec<Bounds>,
    pub storage: Option<String>,
    pub bytes: Option<u64>,
    pub why_no_bytes: Option<String>,
    pub budget: Option<u64>,
    pub drop_oldest: Option<bool>,
    pub max_age_ms: Option<u64>,
    pub compact: Option<bool>,
    pub replication: Option<u32>,
}

impl Topic {
    /// Too high where offsets have holes.
    pub fn records(&self) -> u64 {
        self.offsets.iter().map(Bounds::records).sum()
    }
}

#[derive(Deserialize, Serialize)]
pub struct Bounds {
    pub partition: u32,
    pub earliest: u64,
    pub end: u64,
}

impl Bounds {
    pub fn records(&self) -> u64 {
        self.end.saturating_sub(self.earliest)
    }
}

#[derive(Deserialize)]
pub struct Groups {
    pub groups: Vec<GroupSummary>,
    /// Why some may be missing.
    pub trouble: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct GroupSummary {
    pub topic: String,
    pub group: String,
    pub lag: Option<u64>,
    pub dead_letters: Option<u64>,
    pub dead_letter_topic: Option<String>,
    #[serde(flatten)]
    pub standing: Standing,
}

/// What the server's survey adds to a group's offsets in one topic.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Standing {
    pub state: Option<String>,
    pub reason: Option<String>,
    pub first_input: Option<String>,
    pub state_topic: Option<String>,
}
