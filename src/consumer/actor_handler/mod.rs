//! The user's own actor as a handler.
//!
//! One actor serves all of a consumer's partitions. Deliveries wait in a queue of ours and not in
//! its mailbox, so we know when it takes each one up: only then does a call begin, for its timeout,
//! for a pause or a seek, and for the blame if the actor dies.

mod instance;
mod scoping;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;

use actix::{Actor, Context, Handler};
use futures::future::{Either, select};
use tokio::sync::RwLock;
use tokio::time::timeout_at;

use self::instance::{Instance, Offer, TakenCall};
use super::delivery::Delivery;
use super::handler::{Call, CallHandler, HandlerInput};
use super::nack::Nack;
use super::shared::WorkerShared;
use crate::consumer::decoder::Decoder;
use crate::model::position::MessageId;
use crate::model::time::{from_now, later};

const DIED: &str = "the handler actor died";

pub(crate) struct ActorHandler<T, F> {
    decoder: Decoder<T>,
    factory: RefCell<F>,
    current: RefCell<Option<Rc<Instance<T>>>>,
    /// Deliveries that the actor had in hand, with others, when it died or hung. None of them is
    /// blamed for that: each is tried again alone, and only a failure then counts.
    to_try_alone: RefCell<BTreeSet<MessageId>>,
    /// Held for writing by a delivery that is tried alone, and for reading by the others.
    exclusive: RwLock<()>,
}

impl<T, A, F> CallHandler for ActorHandler<T, F>
where
    T: 'static,
    A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
    F: FnMut() -> A + 'static,
{
    const HAS_QUEUE: bool = true;

    fn call<'a>(
        &'a self,
        call: Call<'_>,
        worker: &'a Rc<WorkerShared>,
    ) -> impl Future<Output = Result<(), Nack>> + use<'a, T, A, F> {
        let delivery = Delivery::decode(&self.decoder, call);
        async { self.hand_over(delivery?, worker).await }
    }
}

impl<T, A, F> ActorHandler<T, F>
where
    T: 'static,
    A: Actor<Context = Context<A>> + Handler<Delivery<T>>,
    F: FnMut() -> A,
{
    pub fn new(decoder: Decoder<T>, factory: F) -> Self {
        Self {
            decoder,
            factory: RefCell::new(factory),
            current: Default::default(),
            to_try_alone: Default::default(),
            exclusive: Default::default(),
        }
    }

    async fn hand_over(
        &self,
        delivery: Delivery<T>,
        worker: &Rc<WorkerShared>,
    ) -> Result<(), Nack> {
        let (id, offer) = (delivery.id(), Offer::new(delivery, worker.clone()));
        let waiting = async {
            let is_alone = self.to_try_alone.borrow().contains(&id);
            let lock = match is_alone {
                true => Either::Left(self.exclusive.write().await),
                false => Either::Right(self.exclusive.read().await),
            };
            self.wait_until_taken(&offer, worker).await.map(|call| (call, lock))
        };
        let (mut call, _lock) = match select(pin!(waiting), pin!(worker.stops_starting())).await {
            Either::Left((taken, _)) => taken?,
            Either::Right(_) => return Err(Nack::not_started()),
        };
        self.to_try_alone.borrow_mut().remove(&id);

        let timeout = worker.consumer.settings.timeout;
        let answer = timeout_at(later(call.began, timeout), call.answer()).await;
        worker.consumer.add_handler_time(call.began.elapsed());
        let failure = match answer {
            Ok(Some(answer)) => return answer,
            Ok(None) => DIED.into(),
            Err(_) => format!("the handler timed out after {timeout:?}"),
        };
        if call.was_alone() {
            return Err(Nack::retry(failure));
        }
        self.to_try_alone.borrow_mut().insert(id);
        Err(Nack::unavailable(format!("{failure} with several deliveries in hand")))
    }

    /// Waits for as long as the actor works on other deliveries, and through its deaths over them.
    async fn wait_until_taken(
        &self,
        offer: &Rc<Offer<T>>,
        worker: &WorkerShared,
    ) -> Result<TakenCall<T>, Nack> {
        let timeout = worker.consumer.settings.timeout;
        loop {
            let instance = self.instance(worker);
            let mut taken = instance.offer(offer);
            loop {
                let progress = instance.progress();
                match timeout_at(from_now(timeout), &mut taken).await {
                    Ok(Ok(call)) => return Ok(call),
                    Ok(Err(_)) if !worker.may_start_queued() => return Err(Nack::not_started()),
                    Ok(Err(_)) if instance.died_unused() => return Err(Nack::retry(DIED)),
                    Ok(Err(_)) => break,
                    Err(_) if instance.is_idle_since(progress) => {
                        instance.kill();
                        return Err(Nack::retry(format!(
                            "the handler actor took no delivery in {timeout:?}"
                        )));
                    }
                    Err(_) => {}
                }
            }
        }
    }

    fn instance(&self, worker: &WorkerShared) -> Rc<Instance<T>> {
        let mut current = self.current.borrow_mut();
        current.take_if(|old| old.is_dead());
        let start = || Instance::start(self.factory.borrow_mut()(), worker.consumer.clone());
        current.get_or_insert_with(start).clone()
    }
}
