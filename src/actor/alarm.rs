//! One timer for each actor, since every wake of an actor polls all of its timers.

use actix::{Actor, AsyncContext, Context, SpawnHandle};
use tokio::time::Instant;

#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<(Instant, SpawnHandle)>);

pub(crate) trait Alarmed: Actor<Context = Context<Self>> {
    fn alarm(&mut self) -> &mut Alarm;

    /// Does whatever is due and asks for the next ring. It may be called when nothing is due.
    fn ring(&mut self, ctx: &mut Context<Self>);

    /// Rings at `due`, unless it is set to ring sooner.
    fn ring_at(&mut self, due: Option<Instant>, ctx: &mut Context<Self>) {
        let Some(due) = due else { return };
        match self.alarm().0 {
            Some((set, _)) if set <= due => return,
            Some((_, timer)) => _ = ctx.cancel_future(timer),
            None => {}
        }
        let timer = ctx.run_later(due - Instant::now(), Self::ring_now);
        self.alarm().0 = Some((due, timer));
    }

    /// Forgets the timer and rings. A restart drops an actor's timers, so `started` calls this.
    fn ring_now(&mut self, ctx: &mut Context<Self>) {
        self.alarm().0 = None;
        self.ring(ctx);
    }
}
