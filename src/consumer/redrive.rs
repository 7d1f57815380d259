//! A consumer's pass over its group's dead letters. They come as leases, like any other records.

use actix::prelude::*;

use super::shared::{RunState, WorkerOutcome};
use super::{Consumer, WorkerId, WorkerSlot};
use crate::actor::{Deferred, Reply, Waiters};
use crate::lease::Grant;
use crate::model::error::Error;

pub(crate) struct StartRedrive {
    pub reply: Reply<u64>,
    /// The group's other members, the next last. A consumer that is stopping passes it on to them.
    pub others: Vec<Addr<Consumer>>,
}

/// Waits until no redrive is under way, and can cut one short.
pub(crate) struct AwaitRedrive {
    pub cancel: bool,
}

struct RedriveLeases(Result<Vec<Grant>, Error>);

notices!(StartRedrive, RedriveLeases);
replies!(AwaitRedrive => ());

pub(super) struct Redriving {
    request: StartRedrive,
    /// How many letters are done, or why not all will be.
    result: Result<u64, Error>,
    waiting_for_end: Waiters<(), ()>,
    is_cancelled: bool,
}

impl Consumer {
    pub(super) fn redrive_worker_ended(&mut self, outcome: WorkerOutcome) {
        let failure = outcome.broken.or_else(|| self.why_not_running());
        if let Some(Redriving { result, .. }) = &mut self.redriving
            && let Ok(count) = result
        {
            *result = failure
                .map_or(Ok(*count + outcome.finished.handled + outcome.finished.dead_letters), Err);
        }
        self.end_redrive_if_idle();
    }

    fn redrive_workers(&self) -> impl Iterator<Item = &WorkerSlot> {
        self.workers.range(WorkerId::DeadLetters(0)..).map(|(_, slot)| slot)
    }

    fn end_redrive_if_idle(&mut self) {
        let is_idle = self.redrive_workers().next().is_none();
        if let Some(Redriving { request, result, mut waiting_for_end, .. }) =
            self.redriving.take_if(|_| is_idle)
        {
            request.reply.send(result);
            waiting_for_end.answer_all(&Ok(()));
        }
    }

    /// Called as the consumer begins to end. A redrive that has no workers yet goes to another.
    pub(super) fn pass_on_unstarted_redrive(&mut self) {
        let is_unstarted = self.redrive_workers().next().is_none();
        if let Some(Redriving { request, is_cancelled, mut waiting_for_end, .. }) =
            self.redriving.take_if(|_| is_unstarted)
        {
            waiting_for_end.answer_all(&Ok(()));
            if is_cancelled { request.reply.send(Ok(0)) } else { self.pass_on(request) }
        }
    }

    fn pass_on(&mut self, mut request: StartRedrive) {
        let Some(next) = request.others.pop() else {
            return request.reply.fail(self.why_not_running().unwrap_or(Error::Closed));
        };
        // Its own redrive must end first, or two members would work on the same letters.
        let ended = self.redrive_ended();
        actix::spawn(async move {
            ended.await;
            next.do_send(request);
        });
    }

    /// Ready once no redrive is under way, also if the consumer ends first.
    fn redrive_ended(&mut self) -> impl Future<Output = ()> + use<> {
        let (reply, ended) = Reply::channel();
        match &mut self.redriving {
            Some(redriving) => redriving.waiting_for_end.push((), reply),
            None => reply.send(Ok(())),
        }
        async { _ = ended.await }
    }
}

impl Handler<StartRedrive> for Consumer {
    type Result = ();

    fn handle(&mut self, request: StartRedrive, ctx: &mut Context<Self>) {
        let (Some(broker), None) = (&self.broker, self.why_not_running()) else {
            return self.pass_on(request);
        };
        if self.redriving.is_some() {
            return request
                .reply
                .fail(Error::Busy { what: "redrives of this group under way", limit: 1 });
        }
        let (grants, consumer) = (broker.dead_letters.clone().redrive_leases(), ctx.address());
        actix::spawn(async move { consumer.do_send(RedriveLeases(grants.await)) });
        let waiting_for_end = Waiters::new("callers waiting for this redrive");
        self.redriving =
            Some(Redriving { request, result: Ok(0), waiting_for_end, is_cancelled: false });
    }
}

impl Handler<RedriveLeases> for Consumer {
    type Result = ();

    fn handle(&mut self, RedriveLeases(grants): RedriveLeases, ctx: &mut Context<Self>) {
        let Some(redriving) = &mut self.redriving else { return };
        match grants {
            Ok(_) if redriving.is_cancelled => {}
            Ok(grants) => {
                for grant in grants {
                    self.assign(WorkerId::DeadLetters(grant.partition), grant, ctx);
                }
            }
            Err(error) => redriving.result = Err(error),
        }
        self.end_redrive_if_idle();
    }
}

impl Handler<AwaitRedrive> for Consumer {
    type Result = Deferred<()>;

    fn handle(
        &mut self,
        AwaitRedrive { cancel }: AwaitRedrive,
        _: &mut Context<Self>,
    ) -> Deferred<()> {
        if let Some(redriving) = self.redriving.as_mut().filter(|_| cancel) {
            redriving.is_cancelled = true;
            let draining = RunState::Draining(self.handover_deadline());
            self.redrive_workers().for_each(|slot| slot.worker.escalate(draining));
        }
        let ended = self.redrive_ended();
        Deferred::wait(async {
            ended.await;
            Ok(())
        })
    }
}
