//! A consumer whose handler applies a service's rules, and fails at random after it has.

use std::future::pending;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::run::{LINES, REPLIES, Run, STATE};
use super::service::{Cause, Service, line};
use crate::simulation::plan::{a_while, chance, pick};
use crate::{Error, Event, Keyed, Nack, Publish, Retry, Stop, Topic};

pub(super) async fn join<S: Service>(run: &Rc<Run>) -> Result<(), Error> {
    let millis = Duration::from_millis;
    let mut builder = S::builder(run)
        .concurrency(pick([1, 1, 2, 8]))
        .retry(Retry::forever().backoff(millis(5), millis(100)))
        .timeout(millis(200))
        .handover(millis(pick([1, 30, 500])));
    // Pacing changes when a call is made, and must change no decision.
    if chance(15) {
        builder = builder.delay(millis(pick([1, 50, 300])));
    }
    if chance(10) {
        builder = builder.rate_limit(3, millis(50));
    }
    run.trace(format_args!("a member joins: {builder:?}"));
    let (state, shared) = (Topic::json(STATE, run.partitions), run.clone());
    let handler = async move |keyed: &mut Keyed<S::State>, event: Event<S::Input>| {
        let decided = apply::<S>(&shared, keyed, &event);
        misbehave(&shared).await.and(decided)
    };
    let member = builder.start_stateful(&state, handler).await?;
    run.members.borrow_mut().push(member);
    Ok(())
}

/// Stops any one member. It fails if that one had ended with an error.
pub(super) async fn leave(run: &Run) -> Result<(), Error> {
    let nth = fastrand::usize(..run.members.borrow().len());
    let member = run.members.borrow_mut().swap_remove(nth);
    run.trace(format_args!("a member leaves"));
    match member.send(Stop::within(a_while(300))).await? {
        Err(Error::Unfinished { .. }) => run.reach("hurried leave"),
        stopped => stopped?,
    }
    Ok(())
}

fn apply<S: Service>(
    run: &Run,
    keyed: &mut Keyed<S::State>,
    event: &Event<S::Input>,
) -> Result<(), Nack> {
    let (key, time) = (keyed.key()[0], run.time_of(keyed.time()));
    let cause = match event {
        Event::Record(delivery) => Cause::Record(*delivery.payload()),
        Event::Timer(name) => Cause::Timer(S::TIMERS.iter().find(|it| *it == name).unwrap()),
    };
    if time > run.now() {
        run.fail(format!("key {key} got {cause:?} at {}, before its time {time}", run.now()));
    }
    let mut state = keyed.get().copied();
    let decision = S::decide(&mut state, cause, time);
    match state {
        _ if state.as_ref() == keyed.get() => {}
        Some(state) => keyed.set(state),
        None => _ = keyed.remove(),
    }
    for (name, due) in decision.timers {
        match due {
            Some(due) => keyed.set_timer(name, run.moment_of(due)),
            None => keyed.cancel_timer(name),
        }
    }
    let line = line::<S>(time, cause, state);
    run.trace(format_args!("key {key} is called: {line}"));
    keyed.publish(Publish::new(LINES, line).key([key]));
    if let Some(output) = decision.output {
        keyed.publish(output);
    }
    if let (Some(reply), Event::Record(request)) = (decision.reply, event) {
        keyed.publish(request.reply(REPLIES, reply.to_string()));
    }
    if decision.is_poison { Err(Nack::reject("poison")) } else { Ok(()) }
}

async fn misbehave(run: &Run) -> Result<(), Nack> {
    if chance(30) {
        sleep(a_while(80)).await;
    }
    if run.is_calm.get() || !chance(run.failures) {
        return Ok(());
    }
    match fastrand::u8(..6) {
        0 => {
            run.reach("panic");
            // Unlike `panic!`, this prints nothing.
            resume_unwind(Box::new("on purpose"))
        }
        1 => {
            run.reach("timeout");
            pending().await
        }
        2 => Err(Nack::unavailable("on purpose")),
        _ => {
            run.reach("retry");
            Err(Nack::retry("on purpose"))
        }
    }
}
