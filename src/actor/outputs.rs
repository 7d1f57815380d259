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
pub(crate) struct Outputs(RefCell<Counts>);

#[derive(Default)]
struct Counts {
    /// The latest publishes, which went to one topic. Most handlers have only one, and need no search.
    latest: Option<(Name, u64)>,
    earlier: BTreeMap<Name, u64>,
}

impl Counts {
    fn add(&mut self, topic: &Name) {
        match &mut self.latest {
            Some((latest, count)) if latest == topic => *count += 1,
            _ => {
                self.settle_latest();
                self.latest = Some((topic.clone(), 1));
            }
        }
    }

    fn settle_latest(&mut self) {
        let Some((topic, count)) = self.latest.take() else { return };
        if self.earlier.len() < MOST_TOPICS || self.earlier.contains_key(&topic) {
            *self.earlier.entry(topic).or_default() += count;
        }
    }
}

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
        let counts = &mut *self.0.borrow_mut();
        counts.settle_latest();
        counts.earlier.clone()
    }

    fn insert(topic: &Name) {
        RUNNING.with_borrow(|running| running.iter().for_each(|it| it.0.borrow_mut().add(topic)));
    }
}
