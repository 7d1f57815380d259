//! Keeping a topic's messages in the order that they were sent, as in memory, although each is a
//! task of its own and its sender may not have waited for the one before.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::net::errors::CALL_TIME;
use crate::model::Name;
use crate::model::error::Error;

type Done = Shared<oneshot::Receiver<()>>;

/// For each topic, the last request under way that all later ones must wait for.
#[derive(Clone, Default)]
pub(crate) struct Barriers(Rc<RefCell<HashMap<Name, Done>>>);

/// Holds a topic's later messages back until it is dropped.
pub(crate) struct Barrier {
    barriers: Barriers,
    topic: Name,
    done: Done,
    _holding: oneshot::Sender<()>,
}

/// What was sent before a message, and must take effect before it.
#[derive(Default)]
pub(crate) struct Earlier(Vec<LocalBoxFuture<'static, ()>>);

impl Barriers {
    pub fn earlier(&self, topic: &str) -> Earlier {
        Earlier::default().and(self.0.borrow().get(topic).cloned())
    }

    /// Its holder must first wait for what is [earlier](Self::earlier).
    pub fn raise(&self, topic: &Name) -> Barrier {
        let (holding, done) = oneshot::channel();
        let done = done.shared();
        self.0.borrow_mut().insert(topic.clone(), done.clone());
        Barrier { barriers: self.clone(), topic: topic.clone(), done, _holding: holding }
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        let mut barriers = self.barriers.0.borrow_mut();
        if barriers.get(&self.topic).is_some_and(|last| last.ptr_eq(&self.done)) {
            barriers.remove(&self.topic);
        }
    }
}

impl Earlier {
    pub fn and(mut self, more: Option<impl Future + 'static>) -> Self {
        self.0.extend(more.map(|more| more.map(drop).boxed_local()));
        self
    }

    pub fn is_nothing(&self) -> bool {
        self.0.is_empty()
    }

    pub async fn over(self) -> Result<(), Error> {
        for each in self.0 {
            timeout(CALL_TIME, each).await.map_err(|_| Error::Unavailable {
                reason: format!("Kafka did not answer an earlier message within {CALL_TIME:?}"),
            })?;
        }
        Ok(())
    }
}
