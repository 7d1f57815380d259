//! What all of a consumer's calls must pass: its rate limit, and a hold that a handler asked for.
//! Workers that find it shut form a line, so that a busy partition cannot starve the others.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Context, Waker};

use tokio::time::Instant;

use super::rate::{Rate, RecentCalls};

pub(in crate::consumer) struct Gate {
    recent: Option<RefCell<RecentCalls>>,
    held_until: Cell<Option<Instant>>,
    line: RefCell<BTreeMap<u64, Waker>>,
    last_ticket: Cell<u64>,
}

impl Gate {
    pub fn new(rate: Option<Rate>) -> Self {
        Self {
            recent: rate.map(RecentCalls::new).map(RefCell::new),
            held_until: Cell::new(None),
            line: RefCell::default(),
            last_ticket: Cell::new(0),
        }
    }

    /// The end of the hold, if one is on.
    pub fn held_until(&self) -> Option<Instant> {
        self.held_until.update(|until| until.filter(|&until| until > Instant::now()));
        self.held_until.get()
    }

    /// Takes the place of the hold that was on.
    pub fn set_hold(&self, until: Option<Instant>) {
        self.held_until.set(until);
        // All of them, since in a shutdown this may decide whether they are waited for.
        self.line.borrow().values().for_each(Waker::wake_by_ref);
    }

    fn wake_first(&self) {
        self.line.borrow().first_key_value().inspect(|(_, waker)| waker.wake_by_ref());
    }
}

/// Room under the rate limit for one call. It is given back unless the call begins.
pub(in crate::consumer) struct Permit {
    gate: Rc<Gate>,
    has_begun: bool,
}

impl Permit {
    /// The call counts from when this is dropped. That must be after the handler's first step, so
    /// that no time which it reads there is later than ours.
    pub fn begin(mut self) -> Self {
        self.has_begun = true;
        self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        match &self.gate.recent {
            Some(recent) if self.has_begun => recent.borrow_mut().begin(Instant::now()),
            Some(recent) => recent.borrow_mut().cancel(),
            None => {}
        }
        self.gate.wake_first();
    }
}

/// One worker's way through the gate.
pub(in crate::consumer) struct Entrance {
    gate: Rc<Gate>,
    ticket: Option<u64>,
    /// When to try again. Only the first in line has a time; the others are woken in turn.
    due: Option<Instant>,
}

impl Entrance {
    pub fn new(gate: Rc<Gate>) -> Self {
        Self { gate, ticket: None, due: None }
    }

    /// Whether a call may begin without asking.
    #[inline]
    pub fn is_free(&self) -> bool {
        self.gate.recent.is_none() && self.gate.held_until.get().is_none() && !self.is_in_line()
    }

    pub fn is_in_line(&self) -> bool {
        self.ticket.is_some()
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// With `None`, the worker is in line until it passes or leaves.
    pub fn try_pass(&mut self, cx: &mut Context) -> Option<Permit> {
        let gate = &*self.gate;
        self.due = None;
        if gate.line.borrow().first_key_value().is_none_or(|(it, _)| Some(*it) == self.ticket) {
            let mut recent = gate.recent.as_ref().map(RefCell::borrow_mut);
            self.due = gate.held_until();
            if self.due.is_none() && recent.as_mut().is_none_or(|it| it.reserve(Instant::now())) {
                drop(recent);
                self.leave();
                return Some(Permit { gate: self.gate.clone(), has_begun: false });
            }
            self.due = self.due.or_else(|| recent?.next_room());
        }
        let ticket = *self.ticket.get_or_insert_with(|| {
            gate.last_ticket.update(|ticket| ticket + 1);
            gate.last_ticket.get()
        });
        gate.line.borrow_mut().insert(ticket, cx.waker().clone());
        None
    }

    pub fn leave(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.due = None;
            self.gate.line.borrow_mut().remove(&ticket);
            self.gate.wake_first();
        }
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        self.leave();
    }
}
