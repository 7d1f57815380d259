//! Locks by name, for work that takes several requests and must not overlap with its like.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Mutex;

use crate::model::Name;

#[derive(Default)]
pub(super) struct NamedLocks(RefCell<BTreeMap<Name, Rc<Mutex<()>>>>);

impl NamedLocks {
    /// Runs `work` after all that was begun earlier for this name.
    pub async fn in_order<T>(&self, name: &Name, work: impl Future<Output = T>) -> T {
        let lock = self.0.borrow_mut().entry(name.clone()).or_default().clone();
        let guard = lock.lock().await;
        let result = work.await;
        drop(guard);
        // The map holds one reference and this call another.
        if Rc::strong_count(&lock) == 2 {
            self.0.borrow_mut().remove(name);
        }
        result
    }

    pub fn is_held(&self, name: &Name) -> bool {
        self.0.borrow().contains_key(name)
    }
}
