//! A consumer whose handler fails in every way that a user's can, and reports each call.

use std::future::pending;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use tokio::time::sleep;

use super::fact::{CallEnding, Delivered, Fact, Member};
use super::plan::{GROUP, HandlerKind, MemberPlan, TOPIC, a_while, chance, pick};
use super::relay::Relay;
use super::world::World;
use crate::consumer::actor_handler::ActorHandler;
use crate::consumer::handler::ClosureHandler;
use crate::lease::LeaseId;
use crate::model::codec::Format;
use crate::{Consumer, ConsumerBuilder, Delivery, Error, Nack, OutOfRange, Retry};

pub(super) async fn join(world: &Rc<World>, member: Member) -> Result<Addr<Consumer>, Error> {
    let member_plan = MemberPlan::draw(&world.plan);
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
        .handover(member_plan.handover)
        .delay(member_plan.delay);
    let builder = member_plan.rate.iter().fold(builder, |it, rate| it.rate_limit(rate.0, rate.1));
    let builder = member_plan.linger.into_iter().fold(builder, ConsumerBuilder::linger);
    let relay = |consumer| Relay::before(consumer, world.clone(), member, world.granted.clone());
    let caller = Caller { world: world.clone(), member };
    match member_plan.handler {
        HandlerKind::Closure if member_plan.batch_size > 1 => {
            let handler = ClosureHandler::<crate::Batch, _>::new(Format::RAW.into(), move |all| {
                caller.call(Vec::from_iter(all))
            });
            builder.batch_size(member_plan.batch_size).launch_through(|_| handler, relay).await
        }
        HandlerKind::Closure => {
            let handler = ClosureHandler::<Delivery, _>::new(Format::RAW.into(), move |one| {
                caller.call(vec![one])
            });
            builder.launch_through(|_| handler, relay).await
        }
        HandlerKind::SerialActor => {
            let handler =
                ActorHandler::new(Format::RAW.into(), move || SerialActor(caller.clone()));
            builder.launch_through(|_| handler, relay).await
        }
        HandlerKind::ConcurrentActor => {
            let handler =
                ActorHandler::new(Format::RAW.into(), move || ConcurrentActor(caller.clone()));
            builder.launch_through(|_| handler, relay).await
        }
    }
}

struct SerialActor(Caller);

impl Actor for SerialActor {
    type Context = Context<Self>;
}

impl Handler<Delivery> for SerialActor {
    type Result = AtomicResponse<Self, Result<(), Nack>>;

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(Box::pin(self.0.call(vec![delivery]).into_actor(self)))
    }
}

struct ConcurrentActor(Caller);

impl Actor for ConcurrentActor {
    type Context = Context<Self>;
}

impl Handler<Delivery> for ConcurrentActor {
    type Result = ResponseFuture<Result<(), Nack>>;

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.0.call(vec![delivery]))
    }
}

/// Reports its end when dropped, so that a cancelled call is seen too.
struct RunningCall {
    world: Rc<World>,
    /// `None` for a redriven record.
    lease: Option<LeaseId>,
    partition: u32,
    first: u64,
    ending: CallEnding,
}

impl RunningCall {
    fn end_as(&mut self, ending: CallEnding) {
        self.ending = ending;
    }
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        let Self { lease, partition, first, ending, .. } = *self;
        self.world.record(match lease {
            Some(lease) => Fact::Ended { lease, first, ending },
            None => Fact::RedrivenEnded { partition, first, ending },
        });
    }
}

#[derive(Clone)]
struct Caller {
    world: Rc<World>,
    member: Member,
}

impl Caller {
    fn call(&self, batch: Vec<Delivery>) -> impl Future<Output = Result<(), Nack>> + use<> {
        let (world, serial) = (self.world.clone(), serial_of(batch[0].value()));
        world.record(Fact::Called { member: self.member });
        let mut call = match batch[0].is_redriven() {
            true => self.begin_redriven(&batch),
            false => self.begin(&batch),
        };
        let (lease, first) = (call.lease, call.first);
        async move {
            let ending = draw_ending(&world, serial);
            if ending == CallEnding::Hang {
                call.end_as(ending);
                pending::<()>().await;
            }
            if !world.plan.is_flood && chance(50) {
                sleep(a_while(60)).await;
            }
            call.end_as(ending);
            let maybe_wait = |nack: Nack, holds_all| {
                let Some(lease) = lease.filter(|_| world.plan.is_paced && chance(30)) else {
                    return nack;
                };
                let wait = Duration::from_millis(pick([1, 30, 300, 2500]));
                world.record(Fact::AskedToWait { lease, first, wait, holds_all });
                nack.after(wait)
            };
            match ending {
                CallEnding::Ack => Ok(()),
                CallEnding::Retry => Err(maybe_wait(Nack::retry("flaky"), false)),
                CallEnding::Reject => Err(Nack::reject("poison")),
                CallEnding::Unavailable => Err(maybe_wait(Nack::unavailable("down"), true)),
                // Unlike `panic!`, this prints nothing.
                _ => resume_unwind(Box::new("bug")),
            }
        }
    }

    fn begin(&self, batch: &[Delivery]) -> RunningCall {
        let lease = self.world.checker.borrow().lease_of(self.member, batch[0].partition());
        let (offsets, attempt) = (batch.iter().map(delivered).collect(), batch[0].attempt());
        self.world.record(Fact::Began { lease, offsets, attempt });
        self.running(Some(lease), &batch[0])
    }

    fn begin_redriven(&self, batch: &[Delivery]) -> RunningCall {
        let (member, partition) = (self.member, batch[0].partition());
        if batch.iter().any(|it| it.partition() != partition || !it.is_redriven()) {
            self.world.fail("a batch mixes partitions, or letters with records".into());
        }
        let key = batch[0].key().map(|key| key[0]);
        let letters = batch.iter().map(delivered).collect();
        self.world.record(Fact::RedrivenBegan { member, partition, key, letters });
        self.running(None, &batch[0])
    }

    fn running(&self, lease: Option<LeaseId>, first: &Delivery) -> RunningCall {
        let (world, partition, first) = (self.world.clone(), first.partition(), first.offset());
        RunningCall { world, lease, partition, first, ending: CallEnding::Interrupted }
    }
}

fn serial_of(value: &[u8]) -> u32 {
    u32::from_be_bytes(value.try_into().unwrap())
}

fn delivered(delivery: &Delivery) -> Delivered {
    Delivered {
        offset: delivery.offset(),
        serial: serial_of(delivery.value()),
        gap: delivery.gap(),
    }
}

fn draw_ending(world: &World, serial: u32) -> CallEnding {
    use CallEnding::{Ack, Hang, Panic, Reject, Retry, Unavailable};
    match world.plan.is_flood {
        // One stuck record, with all else quick, is what fills a window.
        true if serial == 0 && world.is_faulty(95) => Unavailable,
        false if world.is_faulty(world.plan.failures) => {
            pick([Retry, Retry, Retry, Retry, Unavailable, Unavailable, Reject, Panic, Hang])
        }
        _ => Ack,
    }
}
