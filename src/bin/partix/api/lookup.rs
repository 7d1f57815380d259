//! Finding topics and groups, and saying what was perhaps meant by one that is missing.

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::replies::{Groups, Topic};
use super::{Api, Refusal, Route};

pub const PARALLEL_REQUESTS: usize = 8;

#[derive(Deserialize)]
struct Names {
    #[serde(alias = "topics", alias = "groups")]
    names: Vec<String>,
}

impl Api {
    /// For a route that every scope has, so that a 404 means a wrong URL.
    pub fn get_at_root<T: DeserializeOwned>(&self, route: &Route) -> Result<T> {
        match self.get(route) {
            Err(error) if Refusal::status_of(&error) == Some(404) => {
                Err(self.not_partix("404 Not Found"))
            }
            reply => reply,
        }
    }

    pub fn topic_names(&self) -> Result<Vec<String>> {
        Ok(self.get_at_root::<Names>(&Route::new("/topics"))?.names)
    }

    pub fn topic(&self, topic: &str) -> Result<Topic> {
        if let Some(found) = self.get_if_any(&Route::topic(topic))? {
            return Ok(found);
        }
        // This also tells a missing topic from a URL with the wrong path.
        let hint = suggestion(topic, &self.topic_names()?);
        let hint = hint.unwrap_or_else(|| "; `partix topics create` makes one".into());
        Err(anyhow!("there is no topic {topic:?}{hint}"))
    }

    pub fn group_names(&self, topic: &str) -> Result<Vec<String>> {
        Ok(self.get::<Names>(&Route::topic(topic).join("groups"))?.names)
    }

    pub fn groups(&self, group: Option<&str>) -> Result<Groups> {
        self.get_at_root(&Route::new("/groups").with_any("group", group))
    }

    /// The error for a group that was not found, on `topic` or on any.
    pub fn missing_group(&self, topic: Option<&str>, group: &str) -> anyhow::Error {
        let Some(topic) = topic else {
            let all = self.groups(None).map(|all| all.groups).unwrap_or_default();
            let names = Vec::from_iter(all.into_iter().map(|summary| summary.group));
            return anyhow!(
                "there is no group {group:?}{}",
                suggestion(group, &names).unwrap_or_default()
            );
        };
        if let Err(error) = self.topic(topic) {
            return error;
        }
        let hint = suggestion(group, &self.group_names(topic).unwrap_or_default());
        anyhow!("topic {topic:?} has no group {group:?}{}", hint.unwrap_or_default())
    }

    /// `None` is a 404.
    pub fn get_if_any<T: DeserializeOwned>(&self, route: &Route) -> Result<Option<T>> {
        match self.get(route) {
            Err(error) if Refusal::status_of(&error) == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// In order, and without what has been deleted since it was listed.
    pub fn get_all<T: DeserializeOwned + Send>(&self, routes: &[Route]) -> Result<Vec<T>> {
        let get_share = |share: &[Route]| -> Result<Vec<T>> {
            share.iter().filter_map(|route| self.get_if_any(route).transpose()).collect()
        };
        std::thread::scope(|scope| {
            let shares = routes.chunks(routes.len().div_ceil(PARALLEL_REQUESTS).max(1));
            let threads = Vec::from_iter(shares.map(|share| scope.spawn(|| get_share(share))));
            threads.into_iter().try_fold(Vec::new(), |mut all, thread| {
                all.extend(thread.join().map_err(|_| anyhow!("a request panicked"))??);
                Ok(all)
            })
        })
    }
}

fn suggestion(given: &str, names: &[String]) -> Option<String> {
    let scored = names.iter().filter(|name| *name != given).map(|name| {
        (strsim::normalized_damerau_levenshtein(&given.to_lowercase(), &name.to_lowercase()), name)
    });
    let (_, name) = scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!("; did you mean {name:?}?"))
}
