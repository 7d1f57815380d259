//! The names of topics, for requests that give only their ids.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::requests::metadata::{all_topics, topic_id};
use super::service::Service;
use crate::model::Name;

/// A name here may since have gone to a new topic, so whoever uses one checks that topic's id.
#[derive(Default)]
pub(super) struct TopicIds(Mutex<HashMap<u128, Name>>);

impl TopicIds {
    /// One for each id. It looks through all topics only if an id is new to it.
    pub async fn names(&self, service: &Service, ids: &[u128]) -> Vec<Option<Name>> {
        if !ids.iter().all(|id| self.0.lock().contains_key(id)) {
            let _turn = service.surveys.acquire().await;
            let all = all_topics(service).await;
            *self.0.lock() = all.iter().map(|it| (topic_id(it), Name::new(&it.name))).collect();
        }
        let known = self.0.lock();
        ids.iter().map(|id| known.get(id).cloned()).collect()
    }
}
