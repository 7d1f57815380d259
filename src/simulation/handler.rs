//! A consumer whose handler fails in every way that a user's can, and reports each call.

use std::future::pending;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use actix::Addr;
use tokio::time::sleep;

use super::fact::{CallEnding, Delivered, Fact, Member};
use super::plan::{GROUP, MemberPlan, TOPIC, a_while, chance, pick};
use super::relay::Relay;
use super::world::World;
use crate::consumer::handler::{BatchHandler, RecordHandler};
use crate::lease::LeaseId;
use crate::model::codec::Format;
use crate::{Consumer, Delivery, Error, Nack, OutOfRange, Retry};

pub(super) async fn join(world: &Rc<World>, member: Member) -> Result<Addr<Consumer>, Error> {
    let member_plan = MemberPlan::draw();
    world.record(Fact::Joined { member, member_plan });
    let retry = Retry::attempts(member_plan.attempts)
        .backoff(Duration::from_millis(5), Duration::from_millis(200));
    let builder = Consumer::builder(&world.broker, TOPIC, GROUP)
        .concurrency(member_plan.concurrency)
        .retry(if member_plan.then_stop { retry.then_stop() } else { retry })
        .out_of_range(if member_plan.skips_to_end {
            OutOfRange::Latest
        } else {
            OutOfRange::Earliest
        })
        .timeout(member_plan.timeout)
        .handover(member_plan.handover);
    let relay = |consumer| Relay::before(consumer, world.clone(), member, world.granted.clone());
    let world = world.clone();
    let handle = move |batch| handle(world.clone(), member, batch);
    if member_plan.batch_size > 1 {
        builder
            .batch_size(member_plan.batch_size)
            .launch(BatchHandler::new(Format::RAW, move |all| handle(Vec::from_iter(all))), relay)
            .await
    } else {
        builder.launch(RecordHandler::new(Format::RAW, move |one| handle(vec![one])), relay).await
    }
}

/// Reports its end when dropped, so that a cancelled call is seen too.
struct RunningCall {
    world: Rc<World>,
    lease: LeaseId,
    first: u64,
    ending: CallEnding,
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        let Self { lease, first, ending, .. } = *self;
        self.world.record(Fact::Ended { lease, first, ending });
    }
}

async fn handle(world: Rc<World>, member: Member, batch: Vec<Delivery>) -> Result<(), Nack> {
    let delivered = |delivery: &Delivery| Delivered {
        offset: delivery.offset(),
        serial: u32::from_be_bytes(delivery.value().try_into().unwrap()),
        gap: delivery.gap(),
    };
    let offsets: Vec<_> = batch.iter().map(delivered).collect();
    let (first, serial) = (offsets[0].offset, offsets[0].serial);
    let lease = world.checker.borrow().lease_of(member, batch[0].partition());
    world.record(Fact::Began { lease, offsets, attempt: batch[0].attempt() });
    let mut call =
        RunningCall { world: world.clone(), lease, first, ending: CallEnding::Cancelled };

    let ending = draw_ending(&world, serial);
    if ending == CallEnding::Cancelled {
        pending::<()>().await;
    }
    if !world.plan.is_flood && chance(50) {
        sleep(a_while(60)).await;
    }
    call.ending = ending;
    match ending {
        CallEnding::Ack => Ok(()),
        CallEnding::Retry => Err(Nack::retry("flaky")),
        CallEnding::Reject => Err(Nack::reject("poison")),
        CallEnding::Unavailable => Err(Nack::unavailable("down")),
        // Unlike `panic!`, this prints nothing.
        CallEnding::Panic | CallEnding::Cancelled => resume_unwind(Box::new("bug")),
    }
}

fn draw_ending(world: &World, serial: u32) -> CallEnding {
    use CallEnding::{Ack, Cancelled, Panic, Reject, Retry, Unavailable};
    match world.plan.is_flood {
        // One stuck record, with all else quick, is what fills a window.
        true if serial == 0 && world.is_faulty(95) => Unavailable,
        false if world.is_faulty(world.plan.failures) => {
            pick([Retry, Retry, Retry, Retry, Unavailable, Unavailable, Reject, Panic, Cancelled])
        }
        _ => Ack,
    }
}
