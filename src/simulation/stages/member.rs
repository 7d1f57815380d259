//! A stage's consumer, whose handler fails at random and reports each call.

use std::future::pending;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use futures::TryFutureExt;
use tokio::time::{Instant, sleep};

use super::calls::{Call, CallNumber};
use super::plan::{GROUP, Stage};
use super::run::{Run, TakenLetter, output_value};
use crate::simulation::fact::{CallEnding, Member};
use crate::simulation::plan::{a_while, chance, pick};
use crate::{Batch, Consumer, Delivery, Error, Nack, Position, Publish, Retry};

pub(super) async fn join(run: &Rc<Run>, stage: Stage, start: Position) -> Result<(), Error> {
    let (plan, millis) = (&run.plan.stages[stage], Duration::from_millis);
    let member = run.groups[stage].borrow().joined;
    run.groups[stage].borrow_mut().joined += 1;
    run.trace(format_args!("member {member} joins stage {stage}"));
    let retry = if plan.gives_up { Retry::attempts(2) } else { Retry::forever() };
    let builder = Consumer::builder(&run.broker, plan.topic, GROUP)
        .name(member.to_string())
        .start_from(start)
        .concurrency(plan.concurrency)
        .retry(retry.backoff(millis(5), millis(100)))
        .timeout(millis(200))
        .handover(millis(pick([1, 30, 500])));
    let caller = Caller { run: run.clone(), stage, member };
    let consumer = match (plan.is_transform(), plan.batch_size) {
        (true, 1) => builder.start_transform(move |one| caller.call(vec![one])).await,
        (true, size) => {
            let transform = move |all: Batch| caller.call(Vec::from_iter(all));
            builder.start_batched_transform(size, transform).await
        }
        (false, 1) => builder.start(move |one| caller.call(vec![one]).map_ok(drop)).await,
        (false, size) => {
            let handler = move |all: Batch| caller.call(Vec::from_iter(all)).map_ok(drop);
            builder.start_batched(size, handler).await
        }
    }?;
    let group = &mut *run.groups[stage].borrow_mut();
    group.exists = true;
    group.members.push((member, consumer));
    Ok(())
}

/// Reports its end when dropped, so that a cancelled call is seen too.
struct RunningCall {
    run: Rc<Run>,
    number: CallNumber,
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        self.run.trace(format_args!("call {} ends", self.number));
        self.run.check(self.run.calls.borrow_mut().end(self.number));
    }
}

struct Caller {
    run: Rc<Run>,
    stage: Stage,
    member: Member,
}

impl Caller {
    fn call(
        &self,
        batch: Vec<Delivery>,
    ) -> impl Future<Output = Result<Vec<Publish>, Nack>> + use<> {
        let (stage, ending) = (self.stage, self.draw_ending());
        let call = self.begin(&batch, ending);
        async move {
            let (run, number) = (&call.run, call.number);
            // Letters are slow, so that the storm goes on while a redrive is under way.
            if batch[0].is_redriven() {
                sleep(Duration::from_millis(fastrand::u64(..150))).await;
            } else if chance(50) {
                sleep(a_while(60)).await;
            }
            if !matches!(ending, CallEnding::Ack | CallEnding::Unavailable) {
                run.fates.borrow_mut().fail_call(number);
            }
            match ending {
                CallEnding::Ack => {
                    run.fates.borrow_mut().acknowledge(number, batch[0].is_redriven());
                    Ok(outputs(run, stage, number, &batch))
                }
                CallEnding::Retry => Err(Nack::retry("flaky")),
                CallEnding::Reject => Err(Nack::reject("poison")),
                CallEnding::Unavailable => Err(Nack::unavailable("down")),
                CallEnding::Hang => pending().await,
                // Unlike `panic!`, this prints nothing.
                _ => resume_unwind(Box::new("bug")),
            }
        }
    }

    fn begin(&self, batch: &[Delivery], ending: CallEnding) -> RunningCall {
        let Self { ref run, stage, member } = *self;
        let (partition, is_redriven) = (batch[0].partition(), batch[0].is_redriven());
        if batch.iter().any(|it| it.partition() != partition || it.is_redriven() != is_redriven) {
            run.fail("a batch mixes partitions, or letters with records".into());
        }
        let spots = Vec::from_iter(batch.iter().map(|delivery| run.see(stage, delivery)));
        let call = Call { stage, member, partition, key: batch[0].key().unwrap()[0], is_redriven };
        let number = run.calls.borrow_mut().next_number();
        run.trace(format_args!("call {number} begins, to {ending:?}: {call:?} {spots:?}"));
        run.check(run.calls.borrow_mut().begin(number, call, &run.plan.stages[stage]));
        run.check(run.fates.borrow_mut().begin_call(number, &spots));
        for &spot in spots.iter().filter(|_| is_redriven) {
            run.check(run.fates.borrow_mut().see_letter(spot));
            let letter = TakenLetter { origin: spot, member, at: Instant::now() };
            run.groups[stage].borrow_mut().redriven.push(letter);
        }
        RunningCall { run: run.clone(), number }
    }

    fn draw_ending(&self) -> CallEnding {
        use CallEnding::{Ack, Hang, Panic, Reject, Retry, Unavailable};
        if self.run.is_calm.get() || !chance(self.run.plan.failures) {
            return Ack;
        }
        match pick([Reject, Reject, Reject, Reject, Retry, Retry, Unavailable, Panic, Hang]) {
            Reject if !self.run.plan.stages[self.stage].gives_up => Retry,
            ending => ending,
        }
    }
}

fn outputs(run: &Run, stage: Stage, call: CallNumber, batch: &[Delivery]) -> Vec<Publish> {
    let mut outputs = Vec::new();
    for (nth, input) in batch.iter().enumerate() {
        for &target in &run.plan.stages[stage].targets {
            let target = &run.plan.stages[target];
            let value = output_value(call, nth, target.value_bytes);
            outputs.push(Publish::new(target.topic, value).key(input.key().unwrap()));
        }
    }
    outputs
}
