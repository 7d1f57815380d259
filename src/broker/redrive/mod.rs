//! Redrives. A [`pass`] over the letters runs in the process that was asked, and in each other that
//! hears of its [`order`] and has consumers of the group.

mod order;
mod pass;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;

use actix::prelude::*;
use futures::future::{Either, join_all, select};
use tokio::sync::watch;
use tokio::time::sleep;

pub(super) use self::order::call_off;
use self::order::{BETWEEN_LOOKS, OwnOrder, find_live};
use self::pass::Pass;
use super::dead_letters::lock_name;
use super::{Broker, BrokerPhase, BrokerState};
use crate::actor::{Deferred, Reply};
use crate::backend::{RedriveOrder, RedriveOrdered};
use crate::message::dead_letter::{LetterChoice, Redrive, RedriveReport};
use crate::model::Name;
use crate::model::error::Error;

/// The passes that are under way, by the [`lock_name`] of their group.
#[derive(Default)]
pub(super) struct Redrives(RefCell<BTreeMap<Name, Running>>);

#[derive(Clone)]
struct Running {
    /// The pass holds a receiver until it has ended.
    stop: watch::Sender<bool>,
    is_for_another_process: bool,
    /// Set once a redrive of this process has ended before its last letter.
    is_cut_short: Rc<Cell<bool>>,
}

impl Running {
    async fn end(&self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }
}

impl Redrives {
    /// Ends the group's pass, if it has one. Letters that are in the handler's hands are finished.
    /// It is `true` if that has cut a redrive of this process short.
    pub async fn end(&self, name: &Name) -> bool {
        let Some(running) = self.get(name) else { return false };
        running.end().await;
        running.is_cut_short.get()
    }

    /// A broker that is closing owes another process's redrive nothing. The partitions' next owners go on with it.
    pub fn stop_following(&self) {
        let all = self.0.borrow();
        let following = all.values().filter(|running| running.is_for_another_process);
        following.for_each(|running| _ = running.stop.send_replace(true));
    }

    pub async fn all_ended(&self) {
        let all = Vec::from_iter(self.0.borrow().values().cloned());
        join_all(all.iter().map(|running| running.stop.closed())).await;
    }

    fn get(&self, name: &Name) -> Option<Running> {
        self.0.borrow().get(name).cloned().filter(|running| !running.stop.is_closed())
    }

    /// The pass counts as under way for as long as the receiver is kept.
    fn add(&self, name: Name, is_for_another_process: bool) -> (Running, watch::Receiver<bool>) {
        let (all, (stop, under_way)) = (&mut *self.0.borrow_mut(), watch::channel(false));
        all.retain(|_, running| !running.stop.is_closed());
        let running = Running { stop, is_for_another_process, is_cut_short: Rc::default() };
        all.insert(name, running.clone());
        (running, under_way)
    }
}

impl BrokerState {
    fn start_redrive(self: Rc<Self>, redrive: Redrive, reply: Reply<RedriveReport>) {
        let Redrive { topic, group, choice } = redrive;
        let members = self.registry.borrow().consumers_of(&topic, Some(&group));
        if members.is_empty() {
            return reply.fail(Error::NoConsumer { topic: topic.into(), group: group.into() });
        }
        let name = lock_name(&topic, &group);
        match self.redrives.get(&name) {
            None => {}
            // This process may not have seen yet that the other's redrive is over.
            Some(following) if following.is_for_another_process => {
                let letters = members[0].letters.letters.clone();
                actix::spawn(async move {
                    match find_live(&letters).await {
                        Ok(None) => following.end().await,
                        Ok(Some(_)) => return reply.fail(RedriveOrder::busy()),
                        Err(error) => return reply.fail(error),
                    }
                    self.start_redrive(Redrive { topic, group, choice }, reply);
                });
                return;
            }
            Some(_) => return reply.fail(RedriveOrder::busy()),
        }
        self.note_work_in(&topic);
        let (Running { stop, is_cut_short, .. }, under_way) = self.redrives.add(name, false);
        reply.later(async move {
            let _under_way = under_way;
            let mut pass = Pass::begin(self, members, stop.clone()).await?;
            let order = OwnOrder::claim(pass.writer.letters.clone()).await?;
            let done =
                stopping_at(order.until_gone(), &stop, take_chosen(&mut pass, &order, choice))
                    .await;
            is_cut_short.set(done != Ok(true));
            order.withdraw(pass.is_stopped()).await;
            let report = pass.into_report(done?).await?;
            if let Some(cause) = report.stopped_by {
                let (topic, group) = (topic.as_str(), group.as_str());
                tracing::warn!(topic, group, ?cause, "a redrive has ended before its last letter");
            }
            Ok(report)
        });
    }
}

/// It is `false` if it was stopped before the end.
async fn take_chosen(
    pass: &mut Pass,
    order: &OwnOrder,
    mut choice: LetterChoice,
) -> Result<bool, Error> {
    pass.finish_moves(&choice).await?;
    while !choice.is_used_up() && !pass.is_stopped() {
        for stretch in pass.writer.letters.next_stretches(&mut choice, false).await? {
            let may_go_on = !pass.is_stopped() && order.extend_to(&stretch).await?;
            if !may_go_on || !pass.work_through(stretch).await? {
                return Ok(false);
            }
        }
    }
    Ok(choice.is_used_up())
}

/// Does this process's part of another's redrive, until the order is withdrawn.
async fn follow_order(mut pass: Pass, stop: &watch::Sender<bool>) -> Result<(), Error> {
    let letters = pass.writer.letters.clone();
    let Some(first) = find_live(&letters).await? else { return Ok(()) };
    let find = async || find_live(&letters).await.map(|it| it.filter(|it| it.id == first.id));
    let withdrawn = async {
        while find().await?.is_some() {
            sleep(BETWEEN_LOOKS).await;
        }
        Ok(())
    };
    let work = async {
        while let Some(order) = find().await?.filter(|_| !pass.is_stopped()) {
            let stretch = pass.writer.waiting(order.partition, order.end).await?;
            pass.work_through(stretch).await?;
            sleep(BETWEEN_LOOKS).await;
        }
        Ok(())
    };
    stopping_at(withdrawn, stop, work).await
}

/// Runs `work`, and tells it to stop if `event` comes first. It is never cut off, since a worker may
/// still have its letters.
async fn stopping_at<T>(
    event: impl Future<Output = Result<(), Error>>,
    stop: &watch::Sender<bool>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    match select(pin!(work), pin!(event)).await {
        Either::Left((done, _)) => done,
        Either::Right((cause, work)) => {
            stop.send_replace(true);
            cause.and(work.await)
        }
    }
}

impl Handler<Redrive> for Broker {
    type Result = Deferred<RedriveReport>;

    fn handle(&mut self, redrive: Redrive, _: &mut Context<Self>) -> Self::Result {
        let (state, name) = (self.state.clone(), lock_name(&redrive.topic, &redrive.group));
        Deferred::new(move |reply| {
            if !state.purge_locks.is_held(&name) {
                return state.start_redrive(redrive, reply);
            }
            actix::spawn(async move {
                let start = async { state.clone().start_redrive(redrive, reply) };
                state.purge_locks.in_order(&name, start).await;
            });
        })
    }
}

/// It comes each second while the order counts, so one that is passed over here is not lost.
impl Handler<RedriveOrdered> for Broker {
    type Result = ();

    fn handle(&mut self, RedriveOrdered { topic, group }: RedriveOrdered, _: &mut Context<Self>) {
        let (state, name) = (self.state.clone(), lock_name(&topic, &group));
        let members = state.registry.borrow().consumers_of(&topic, Some(&group));
        let is_busy = state.redrives.get(&name).is_some() || state.purge_locks.is_held(&name);
        if is_busy || members.is_empty() || state.phase.get() != BrokerPhase::Open {
            return;
        }
        state.note_work_in(&topic);
        let (Running { stop, .. }, under_way) = state.redrives.add(name, true);
        actix::spawn(async move {
            let _under_way = under_way;
            let follow = async {
                follow_order(Pass::begin(state, members, stop.clone()).await?, &stop).await
            };
            if let Err(error) = follow.await {
                let (topic, group) = (topic.as_str(), group.as_str());
                tracing::warn!(topic, group, %error, "cannot take part in another process's redrive");
            }
        });
    }
}
