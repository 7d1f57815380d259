//! The user's own actor as a handler.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler};
use tokio::sync::RwLock;
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::timeout_at;

use super::delivery::{Attempt, Delivery};
use super::handler::{Call, deliver};
use super::nack::Nack;
use crate::actor::context;
use crate::model::chunk::Run;
use crate::model::codec::Format;
use crate::model::position::MessageId;
use crate::model::record::Record;
use crate::model::time::from_now;

/// One actor serves all of a consumer's partitions, so its death or hang fails every delivery it had.
/// None of them is blamed for that: each is tried again alone, and only a death then counts.
pub(crate) struct ActorHandler<T, A: Actor, F> {
    format: Format<T>,
    /// Runs from the send, so that waiting for a suspect's turn to end costs no attempt.
    timeout: Duration,
    factory: RefCell<F>,
    current: RefCell<Option<Rc<Instance<A>>>>,
    suspects: RefCell<BTreeSet<MessageId>>,
    /// Held for writing by a suspect, so that it has the actor to itself.
    floor: RwLock<()>,
}

struct Instance<A: Actor> {
    address: Addr<A>,
    task: JoinHandle<()>,
    /// Deliveries sent and not answered. A death leaves it as it was.
    unanswered: Cell<usize>,
    sent: Cell<u64>,
    is_killed: Cell<bool>,
}

/// Its own timers would keep the actor alive for ever. It still gets its `stopped` call.
impl<A: Actor> Drop for Instance<A> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Kills the actor if a delivery is abandoned, by timeout or cancellation. It would otherwise go
/// on with that record while the retry, or the next owner, has already begun.
struct KillOnDrop<'a, A: Actor>(Option<&'a Instance<A>>);

impl<A: Actor> Drop for KillOnDrop<'_, A> {
    fn drop(&mut self) {
        if let Some(instance) = self.0 {
            instance.is_killed.set(true);
            instance.task.abort();
        }
    }
}

impl<T, A, F> ActorHandler<T, A, F>
where
    A: Actor<Context = Context<A>>,
    F: FnMut() -> A,
{
    pub fn new(format: Format<T>, timeout: Duration, factory: F) -> Self {
        let (current, suspects, floor) = Default::default();
        Self { format, timeout, factory: RefCell::new(factory), current, suspects, floor }
    }

    fn instance(&self) -> Rc<Instance<A>> {
        let mut current = self.current.borrow_mut();
        current.take_if(|old| old.is_killed.get() || !old.address.connected());
        let build = || {
            let running = context().into_future(self.factory.borrow_mut()());
            // actix runs a `ResponseFuture` as a task apart. In a set of their own, all end together.
            let (address, tasks) = (running.address(), LocalSet::new());
            tasks.spawn_local(running);
            let task = actix::spawn(tasks);
            Rc::new(Instance {
                address,
                task,
                unanswered: Cell::new(0),
                sent: Cell::new(0),
                is_killed: Cell::new(false),
            })
        };
        current.get_or_insert_with(build).clone()
    }
}

impl<T, A, F> Call for ActorHandler<T, A, F>
where
    T: Send + 'static,
    A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
    F: FnMut() -> A + 'static,
{
    fn call<'a>(
        &'a self,
        first: Record,
        _: &[Run],
        attempt: Attempt,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, T, A, F> {
        let delivery = deliver(&self.format, first, attempt);
        async { self.hand(delivery?).await }
    }
}

impl<T, A, F> ActorHandler<T, A, F>
where
    T: Send + 'static,
    A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
    F: FnMut() -> A,
{
    async fn hand(&self, delivery: Delivery<T>) -> Result<(), Nack> {
        let id = delivery.id();
        let is_suspect = self.suspects.borrow_mut().remove(&id);
        let _turn = match is_suspect {
            true => (Some(self.floor.write().await), None),
            false => (None, Some(self.floor.read().await)),
        };

        let instance = self.instance();
        instance.unanswered.update(|count| count + 1);
        instance.sent.update(|count| count + 1);
        let (was_idle, number) = (instance.unanswered.get() == 1, instance.sent.get());
        let mut guard = KillOnDrop(Some(&*instance));
        let fate = match timeout_at(from_now(self.timeout), instance.address.send(delivery)).await {
            Ok(Ok(answer)) => {
                guard.0 = None;
                instance.unanswered.update(|count| count - 1);
                return answer;
            }
            Ok(Err(_)) => "the handler actor died".into(),
            Err(_) => format!("the handler timed out after {:?}", self.timeout),
        };
        // Being the only one left is not enough: the actor may have stopped on answering another.
        if was_idle && instance.sent.get() == number {
            return Err(Nack::retry(fate));
        }
        self.suspects.borrow_mut().insert(id);
        Err(Nack::unavailable(format!("{fate} with several deliveries in hand")))
    }
}
