//! Waiting for a group's commit. Kafka announces none, so this looks again and again. All who wait
//! on one topic and group share their looks, or a busy service would flood the coordinator.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::offsets::SavedOffset;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::Right;
use crate::model::Name;
use crate::model::error::Error;

const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

/// By topic, its incarnation, and group.
#[derive(Default)]
pub(crate) struct CommitWatches(RefCell<HashMap<(Name, u64, Name), Weak<CommitWatch>>>);

pub(crate) struct CommitWatch {
    group: Name,
    last: Mutex<Option<Look>>,
}

struct Look {
    began: Instant,
    found: Result<Vec<Option<SavedOffset>>, Error>,
}

impl CommitWatches {
    pub fn watch(&self, layout: &TopicLayout, group: &Name) -> Rc<CommitWatch> {
        let (watches, key) =
            (&mut *self.0.borrow_mut(), (layout.name.clone(), layout.incarnation(), group.clone()));
        watches.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Rc::new(CommitWatch { group: group.clone(), last: Mutex::default() });
            watches.retain(|_, other| other.strong_count() > 0);
            watches.insert(key, Rc::downgrade(&watch));
            watch
        })
    }
}

impl CommitWatch {
    /// The commit as it was at some moment after this call.
    pub async fn look(
        &self,
        cluster: &Cluster,
        layout: &TopicLayout,
        partition: u32,
    ) -> Result<Option<SavedOffset>, Error> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if last.as_ref().is_none_or(|look| look.began < asked) {
            if let Some(look) = &*last {
                sleep_until(look.began + BETWEEN_LOOKS).await;
            }
            let began = Instant::now();
            let found = cluster.finished_commits(layout, &self.group, Right::Describe).await;
            *last = Some(Look { began, found });
        }
        let Some(Look { found, .. }) = &*last else { return Ok(None) };
        let saved = found.as_ref().map_err(Error::clone)?.get(partition as usize);
        Ok(saved.cloned().flatten())
    }
}
