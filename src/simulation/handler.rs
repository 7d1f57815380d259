//! A consumer whose handler fails in every way that a user's can, and reports each call.

use std::future::pending;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use actix::Addr;
use tokio::time::sleep;

use super::fact::{Ending, Fact, Handed, Member};
use super::plan::{GROUP, Manner, TOPIC, a_while, chance, pick};
use super::relay::Relay;
use super::world::World;
use crate::consumer::handler::{EachBatch, EachRecord};
use crate::model::codec::Format;
use crate::source::LeaseId;
use crate::{Consumer, Delivery, Error, Nack, OutOfRange, Retry};

pub(super) async fn join(world: &Rc<World>, member: Member) -> Result<Addr<Consumer>, Error> {
    let manner = Manner::draw();
    world.record(Fact::Joined { member, manner });
    let retry = Retry::attempts(manner.attempts)
        .backoff(Duration::from_millis(5), Duration::from_millis(200));
    let builder = Consumer::builder(&world.broker, TOPIC, GROUP)
        .concurrency(manner.concurrency)
        .retry(if manner.then_stop { retry.then_stop() } else { retry })
        .out_of_range(if manner.skips_to_end { OutOfRange::Latest } else { OutOfRange::Earliest })
        .timeout(manner.timeout)
        .handover(manner.handover);
    let relay = |consumer| Relay::before(consumer, world.clone(), member, world.lent.clone());
    let world = world.clone();
    let handle = move |batch| handle(world.clone(), member, batch);
    if manner.batch_size > 1 {
        builder
            .batch_size(manner.batch_size)
            .launch(EachBatch::new(Format::RAW, move |all| handle(Vec::from_iter(all))), relay)
            .await
    } else {
        builder.launch(EachRecord::new(Format::RAW, move |one| handle(vec![one])), relay).await
    }
}

/// Reports its end when dropped, so that a cancelled call is seen too.
struct Call {
    world: Rc<World>,
    lease: LeaseId,
    first: u64,
    ending: Ending,
}

impl Drop for Call {
    fn drop(&mut self) {
        let Self { lease, first, ending, .. } = *self;
        self.world.record(Fact::Ended { lease, first, ending });
    }
}

async fn handle(world: Rc<World>, member: Member, batch: Vec<Delivery>) -> Result<(), Nack> {
    let handed = |delivery: &Delivery| Handed {
        offset: delivery.offset(),
        serial: u32::from_be_bytes(delivery.value().try_into().unwrap()),
        gap: delivery.gap(),
    };
    let offsets: Vec<_> = batch.iter().map(handed).collect();
    let (first, serial) = (offsets[0].offset, offsets[0].serial);
    let lease = world.ledger.borrow().lease_of(member, batch[0].partition());
    world.record(Fact::Began { lease, offsets, attempt: batch[0].attempt() });
    let mut call = Call { world: world.clone(), lease, first, ending: Ending::Cancelled };

    let fate = fate(&world, serial);
    if fate == Ending::Cancelled {
        pending::<()>().await;
    }
    if !world.plan.is_flood && chance(50) {
        sleep(a_while(60)).await;
    }
    call.ending = fate;
    match fate {
        Ending::Ack => Ok(()),
        Ending::Retry => Err(Nack::retry("flaky")),
        Ending::Reject => Err(Nack::reject("poison")),
        Ending::Unavailable => Err(Nack::unavailable("down")),
        // Unlike `panic!`, this prints nothing.
        Ending::Panic | Ending::Cancelled => resume_unwind(Box::new("bug")),
    }
}

fn fate(world: &World, serial: u32) -> Ending {
    use Ending::{Ack, Cancelled, Panic, Reject, Retry, Unavailable};
    match world.plan.is_flood {
        // One stuck record, with all else quick, is what fills a window.
        true if serial == 0 && world.strikes(95) => Unavailable,
        false if world.strikes(world.plan.failures) => {
            pick([Retry, Retry, Retry, Retry, Unavailable, Unavailable, Reject, Panic, Cancelled])
        }
        _ => Ack,
    }
}
