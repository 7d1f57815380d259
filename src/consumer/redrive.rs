//! A consumer's pass over its group's dead letters. They are leases like any others.

use actix::prelude::*;

use super::shift::{Order, Outcome};
use super::{Consumer, DeskId};
use crate::actor::{Deferred, Reply};
use crate::model::error::Error;
use crate::source::Grant;

pub(crate) struct StartRedrive(pub Reply<u64>);

/// Waits until no redrive is under way, and can cut one short.
pub(crate) struct AwaitRedrive {
    pub cancel: bool,
}

struct Exhumed(Result<Vec<Grant>, Error>);

notices!(StartRedrive, Exhumed);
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
    pub(super) fn redrive_shift_ended(&mut self, outcome: Outcome) {
        let trouble = outcome.broken.or_else(|| self.refusal());
        if let Some(Redriving { result, .. }) = &mut self.redriving
            && let Ok(count) = result
        {
            *result = trouble.map_or(Ok(*count + outcome.finished), Err);
        }
        self.end_redrive_if_idle();
    }

    fn end_redrive_if_idle(&mut self) {
        let is_idle = self.desks.values().all(|desk| !desk.shift.is_redrive);
        if let Some(Redriving { reply, result, .. }) = self.redriving.take_if(|_| is_idle) {
            reply.send(result);
        }
    }
}

impl Handler<StartRedrive> for Consumer {
    type Result = ();

    fn handle(&mut self, StartRedrive(reply): StartRedrive, ctx: &mut Context<Self>) {
        let (Some(host), None) = (&self.host, self.refusal()) else {
            return reply.fail(self.refusal().unwrap_or(Error::Closed));
        };
        if self.redriving.is_some() {
            return reply.fail(Error::Busy { what: "redrives of this group under way", limit: 1 });
        }
        let (grants, consumer) = (host.exhume(), ctx.address());
        actix::spawn(async move { consumer.do_send(Exhumed(grants.await)) });
        self.redriving =
            Some(Redriving { reply, result: Ok(0), watchers: Vec::new(), is_cancelled: false });
    }
}

impl Handler<Exhumed> for Consumer {
    type Result = ();

    fn handle(&mut self, Exhumed(grants): Exhumed, ctx: &mut Context<Self>) {
        let grants = self.refusal().map_or(grants, Err);
        let Some(redriving) = &mut self.redriving else { return };
        match grants {
            Ok(_) if redriving.is_cancelled => {}
            Ok(grants) => {
                for grant in grants {
                    self.assign(DeskId::DeadLetters(grant.partition), grant, ctx);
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
            let order = Order::Drain(self.handover_deadline());
            let redrives = self.desks.values().filter(|desk| desk.shift.is_redrive);
            redrives.for_each(|desk| desk.shift.command(order));
        }
        Deferred::wait(async { over.await.or(Ok(())) })
    }
}
