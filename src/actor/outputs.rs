//! Which topics a consumer's handler publishes to. A broker that is catching up needs to know if
//! its consumers feed one another in a loop.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::model::Name;

const MOST_TOPICS: usize = 1024;

thread_local! {
    /// The outputs of the handler that is running on this thread, if one is.
    static RUNNING: RefCell<Option<Rc<Outputs>>> = const { RefCell::new(None) };
    /// Whether one is. Having no destructor, this is much quicker to read for each publish.
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) struct Outputs(RefCell<BTreeMap<Name, u64>>);

impl Outputs {
    /// Counts `topic` among the running handler's outputs. Outside a handler it does nothing.
    #[inline]
    pub fn note(topic: &Name) {
        if IS_RUNNING.get() {
            Self::insert(topic);
        }
    }

    /// Runs handler code, whose publishes are noted here.
    pub fn record<R>(self: &Rc<Self>, run: impl FnOnce() -> R) -> R {
        struct RestoreOnDrop(Option<Rc<Outputs>>);

        impl Drop for RestoreOnDrop {
            fn drop(&mut self) {
                IS_RUNNING.set(self.0.is_some());
                RUNNING.set(self.0.take());
            }
        }

        let _outer = RestoreOnDrop(RUNNING.replace(Some(self.clone())));
        IS_RUNNING.set(true);
        run()
    }

    /// How many publishes each topic has had.
    pub fn counts(&self) -> BTreeMap<Name, u64> {
        self.0.borrow().clone()
    }

    fn insert(topic: &Name) {
        RUNNING.with_borrow(|running| running.iter().for_each(|running| running.count(topic)));
    }

    fn count(&self, topic: &Name) {
        let mut topics = self.0.borrow_mut();
        if let Some(count) = topics.get_mut(topic) {
            *count += 1;
        } else if topics.len() < MOST_TOPICS {
            topics.insert(topic.clone(), 1);
        }
    }
}
