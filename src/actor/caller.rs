//! Telling apart those who use one shared handle.

use std::cell::Cell;

thread_local! {
    /// The number of the job whose handler is running on this thread, if one is.
    static RUNNING_CALL: Cell<u64> = const { Cell::new(NO_CALL) };
}

/// In place of an `Option`, since each enqueue compares two callers.
const NO_CALL: u64 = u64::MAX;

/// A task, or one of the handler calls that overlap in a worker's task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    task: Option<tokio::task::Id>,
    /// Code outside any task is known by its thread.
    thread: usize,
    call: u64,
}

/// The call's step ends when this is dropped.
pub(crate) struct InCall;

impl Caller {
    #[inline]
    pub fn current() -> Self {
        let task = tokio::task::try_id();
        RUNNING_CALL.with(|call| Self {
            task,
            thread: if task.is_none() { std::ptr::from_ref(call).addr() } else { 0 },
            call: call.get(),
        })
    }

    pub fn is_handler_call(&self) -> bool {
        self.call != NO_CALL
    }

    /// The number of its job among those of its worker.
    pub fn call(&self) -> Option<u64> {
        self.is_handler_call().then_some(self.call)
    }

    /// Begins a step of the call of this job.
    #[inline]
    pub fn enter_call(job: u64) -> InCall {
        RUNNING_CALL.set(job);
        InCall
    }
}

impl Drop for InCall {
    #[inline]
    fn drop(&mut self) {
        RUNNING_CALL.set(NO_CALL);
    }
}
