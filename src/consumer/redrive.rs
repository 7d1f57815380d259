//! A consumer's pass over its group's dead letters. They come as leases, like any other records.
//! Chosen letters that have others between them take several rounds of leases.

use actix::prelude::*;

use super::shared::{RunState, WorkerOutcome};
use super::{Consumer, WorkerId, WorkerSlot};
use crate::actor::{Deferred, Reply, Waiters};
use crate::lease::Grant;
use crate::message::dead_letter::{LetterChoice, RedriveReport};
use crate::model::error::Error;

pub(crate) struct StartRedrive {
    pub choice: LetterChoice,
    pub reply: Reply<RedriveReport>,
    /// The group's other members, the next last. A consumer that is stopping passes it on to them.
    pub others: Vec<Addr<Consumer>>,
}

/// Waits until no redrive is under way, and can cut one short.
pub(crate) struct AwaitRedrive {
    pub cancel: bool,
}

/// A round's leases, and what is left for later rounds.
struct RedriveLeases(Result<Vec<Grant>, Error>, LetterChoice);

notices!(StartRedrive, RedriveLeases);
replies!(AwaitRedrive => ());

pub(super) struct Redriving {
    request: StartRedrive,
    /// How the letters have fared so far, or why not all will be done.
    result: Result<RedriveReport, Error>,
    /// Fetching the leases for such a redrive moves letters, so no other consumer may take it over.
    has_gaps: bool,
    waiting_for_end: Waiters<(), ()>,
    is_cancelled: bool,
}

impl Consumer {
    pub(super) fn redrive_worker_ended(&mut self, outcome: WorkerOutcome, ctx: &Context<Self>) {
        let failure = outcome.broken.or_else(|| self.why_not_running());
        if let Some(Redriving { result, .. }) = &mut self.redriving
            && let Ok(report) = result
        {
            report.handled += outcome.finished.handled;
            report.failed_again += outcome.finished.dead_letters;
            *result = failure.map_or(Ok(*report), Err);
        }
        self.end_round_if_idle(ctx);
    }

    fn redrive_workers(&self) -> impl Iterator<Item = &WorkerSlot> {
        self.workers.range(WorkerId::DeadLetters(0)..).map(|(_, slot)| slot)
    }

    fn begin_round(&self, mut choice: LetterChoice, ctx: &Context<Self>) {
        let Some(broker) = &self.broker else { return };
        let (writer, consumer) = (broker.dead_letters.clone(), ctx.address());
        actix::spawn(async move {
            let grants = writer.redrive_leases(&mut choice).await;
            consumer.do_send(RedriveLeases(grants, choice));
        });
    }

    fn end_round_if_idle(&mut self, ctx: &Context<Self>) {
        let is_idle = self.redrive_workers().next().is_none();
        let Some(mut redriving) = self.redriving.take_if(|_| is_idle) else { return };
        let Redriving { request, result, is_cancelled, .. } = &redriving;
        if result.is_ok() && !is_cancelled && !request.choice.is_used_up() {
            self.begin_round(request.choice.clone(), ctx);
            self.redriving = Some(redriving);
            return;
        }
        redriving.request.reply.send(redriving.result);
        redriving.waiting_for_end.answer_all(&Ok(()));
    }

    /// Called as the consumer begins to end. A redrive that has no workers yet goes to another.
    pub(super) fn pass_on_unstarted_redrive(&mut self) {
        let is_unstarted = self.redrive_workers().next().is_none();
        if let Some(Redriving { request, is_cancelled, mut waiting_for_end, .. }) =
            self.redriving.take_if(|it| is_unstarted && !it.has_gaps)
        {
            waiting_for_end.answer_all(&Ok(()));
            if is_cancelled {
                request.reply.send(Ok(RedriveReport::default()))
            } else {
                self.pass_on(request)
            }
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
        if self.broker.is_none() || self.why_not_running().is_some() {
            return self.pass_on(request);
        }
        if self.redriving.is_some() {
            return request
                .reply
                .fail(Error::Busy { what: "redrives of this group under way", limit: 1 });
        }
        self.begin_round(request.choice.clone(), ctx);
        self.redriving = Some(Redriving {
            has_gaps: request.choice.has_gaps(),
            request,
            result: Ok(RedriveReport::default()),
            waiting_for_end: Waiters::new("callers waiting for this redrive"),
            is_cancelled: false,
        });
    }
}

impl Handler<RedriveLeases> for Consumer {
    type Result = ();

    fn handle(&mut self, RedriveLeases(grants, rest): RedriveLeases, ctx: &mut Context<Self>) {
        let grants = self.why_not_running().map_or(grants, Err);
        let Some(redriving) = &mut self.redriving else { return };
        redriving.request.choice = rest;
        match grants {
            Ok(_) if redriving.is_cancelled => {}
            Ok(grants) => {
                for grant in grants {
                    self.assign(WorkerId::DeadLetters(grant.partition), grant, ctx);
                }
            }
            Err(error) => redriving.result = Err(error),
        }
        self.end_round_if_idle(ctx);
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
