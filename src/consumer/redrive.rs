//! A consumer's pass over its group's dead letters. They are leases like any others.

use actix::prelude::*;

use super::shared::{RunState, WorkerOutcome};
use super::{Consumer, WorkerId};
use crate::actor::{Deferred, Reply};
use crate::lease::Grant;
use crate::model::error::Error;

pub(crate) struct StartRedrive(pub Reply<u64>);

/// Waits until no redrive is under way, and can cut one short.
pub(crate) struct AwaitRedrive {
    pub cancel: bool,
}

struct RedriveLeases(Result<Vec<Grant>, Error>);

notices!(StartRedrive, RedriveLeases);
replies!(AwaitRedrive => ());

pub(super) struct Redriving {
    reply: Reply<u64>,
    /// How many letters are done, or why not all will be.
    result: Result<u64, Error>,
    /// Dropped with the redrive, which is what their receivers wait for.
    watchers: Vec<Reply<()>>,
    is_cancelled: bool,
}

impl Consumer {
    pub(super) fn redrive_worker_ended(&mut self, outcome: WorkerOutcome) {
        let trouble = outcome.broken.or_else(|| self.why_not_running());
        if let Some(Redriving { result, .. }) = &mut self.redriving
            && let Ok(count) = result
        {
            *result = trouble.map_or(Ok(*count + outcome.finished), Err);
        }
        self.end_redrive_if_idle();
    }

    fn end_redrive_if_idle(&mut self) {
        let is_idle = self.workers.values().all(|slot| !slot.worker.is_redrive);
        if let Some(Redriving { reply, result, .. }) = self.redriving.take_if(|_| is_idle) {
            reply.send(result);
        }
    }
}

impl Handler<StartRedrive> for Consumer {
    type Result = ();

    fn handle(&mut self, StartRedrive(reply): StartRedrive, ctx: &mut Context<Self>) {
        let (Some(host), None) = (&self.host, self.why_not_running()) else {
            return reply.fail(self.why_not_running().unwrap_or(Error::Closed));
        };
        if self.redriving.is_some() {
            return reply.fail(Error::Busy { what: "redrives of this group under way", limit: 1 });
        }
        let (grants, consumer) = (host.redrive_leases(), ctx.address());
        actix::spawn(async move { consumer.do_send(RedriveLeases(grants.await)) });
        self.redriving =
            Some(Redriving { reply, result: Ok(0), watchers: Vec::new(), is_cancelled: false });
    }
}

impl Handler<RedriveLeases> for Consumer {
    type Result = ();

    fn handle(&mut self, RedriveLeases(grants): RedriveLeases, ctx: &mut Context<Self>) {
        let grants = self.why_not_running().map_or(grants, Err);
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
        let (reply, over) = Reply::channel();
        if let Some(redriving) = &mut self.redriving {
            redriving.watchers.retain(|earlier| !earlier.is_abandoned());
            redriving.watchers.push(reply);
            redriving.is_cancelled |= cancel;
        }
        if cancel {
            let run_state = RunState::Draining(self.handover_deadline());
            let redrives = self.workers.values().filter(|slot| slot.worker.is_redrive);
            redrives.for_each(|slot| slot.worker.command(run_state));
        }
        Deferred::wait(async { over.await.or(Ok(())) })
    }
}
