//! Starting actors so that they outlive their own panics. actix's `Supervisor` catches none.

use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use actix::dev::channel::channel;
use actix::{ActorContext, Addr, ArbiterHandle, Context, Supervised, System};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};
use tracing::Span;

use super::Counters;
use crate::model::error::Error;
use crate::model::time::is_clock_paused;

/// An actor may restart this often in [`RESTART_PERIOD`], and then sits out the rest of it.
/// It is never given up on, because its state is the only copy of what was acknowledged.
const RESTART_BUDGET: u32 = 10;
const RESTART_PERIOD: Duration = Duration::from_secs(1);

/// Starts `actor` on this arbiter. After a panic it goes on with the same address, state and
/// mailbox; only the message it was handling is dropped. `span` names it in the log.
pub(crate) fn supervise<A>(
    ctx: Context<A>,
    actor: A,
    span: Span,
    counters: Arc<Counters>,
) -> Addr<A>
where
    A: Supervised<Context = Context<A>>,
{
    let mut running = ctx.into_future(actor);
    let address = running.address();
    actix::spawn(async move {
        let (mut period_ends, mut spent) = (Instant::now(), 0);
        while let Err(panic) = AssertUnwindSafe(&mut running).catch_unwind().await {
            let error = Error::panicked(&*panic);
            if running.ctx().state().stopping() || !running.restart() {
                return tracing::error!(parent: &span, %error, "an actor panicked as it stopped");
            }
            tracing::error!(parent: &span, %error, "an actor panicked and is restarted");
            counters.restarts.fetch_add(1, Ordering::Relaxed);
            if Instant::now() >= period_ends {
                (period_ends, spent) = (Instant::now() + RESTART_PERIOD, 0);
            }
            spent += 1;
            if spent > RESTART_BUDGET {
                sleep_until(period_ends).await;
            }
        }
    });
    address
}

/// As [`supervise`], on another arbiter.
pub(crate) fn supervise_on<A>(
    arbiter: &ArbiterHandle,
    actor: A,
    span: Span,
    counters: Arc<Counters>,
) -> Addr<A>
where
    A: Supervised<Context = Context<A>> + Send,
{
    let (sender, mailbox) = channel(0);
    arbiter.spawn_fn(|| _ = supervise(Context::with_receiver(mailbox), actor, span, counters));
    Addr::new(sender)
}

/// Fails where starting an actor would panic. `remedy` says what to do instead.
pub(crate) fn ensure_arbiter(remedy: &str) -> Result<(), Error> {
    if can_start_actors() {
        Ok(())
    } else if is_clock_paused() {
        Err(Error::paused_clock())
    } else {
        Err(Error::invalid("runtime", format!("actors need an actix system; {remedy}")))
    }
}

pub(crate) fn can_start_actors() -> bool {
    Handle::try_current().is_ok() && can_spawn()
}

/// What counts is a `LocalSet`, and tokio has no way to ask for one but to try and to catch its
/// panic. Outside an actix system that is likely, so the panic is kept from the process's hook.
fn can_spawn() -> bool {
    static HOOK_IN_USE: Mutex<()> = Mutex::new(());

    let try_spawn = || catch_unwind(|| drop(actix::spawn(async {}))).is_ok();
    if System::is_registered() || thread::panicking() {
        return try_spawn();
    }
    let _one_at_a_time = HOOK_IN_USE.lock();
    let (hook, this_thread) = (Arc::new(take_hook()), thread::current().id());
    let for_others = hook.clone();
    set_hook(Box::new(move |panic| {
        if thread::current().id() != this_thread {
            for_others(panic);
        }
    }));
    let can_spawn = try_spawn();
    drop(take_hook());
    set_hook(Arc::try_unwrap(hook).unwrap_or_else(|shared| Box::new(move |panic| shared(panic))));
    can_spawn
}
