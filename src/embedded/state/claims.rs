//! How a transform's commit gets room in one of its targets.
//!
//! As a rule it takes its turn among the publishes. But two kinds of commit would wait for ever, since
//! they alone can free the room that they lack. These borrow:
//!
//! - A commit that the target's backlog waits for, directly or through other groups, is in a cycle. It
//!   goes before all who wait, and may exceed the target's budget. Publishers stay out meanwhile.
//! - Such a commit may exceed the total too, once one has waited in vain. So may all others that read the
//!   cycle's topics, in any target, since what they free goes to the cycle's loan and not to the total.
//! - So may one call's outputs for a topic with no backlog. The last stage that has one can therefore run,
//!   and a chain drains from there.

use super::waiting::Offer;
use super::{Claim, Reserved, TopicState, Turn};
use crate::actor::Reply;
use crate::embedded::memory::{MemoryPool, Reader};
use crate::model::time::Now;

impl TopicState {
    pub(super) fn reserve(
        &mut self,
        claim: Claim,
        reply: Reply<Reserved>,
        now: &Now,
        memory: &mut MemoryPool,
    ) {
        let route = claim.batch.route(self.log.name(), &mut self.partitioner);
        let route =
            match route.and_then(|it| self.check_storable(&claim.batch, memory).map(|()| it)) {
                Ok(route) => route,
                Err(error) => return reply.fail(error),
            };
        let turn = claim.turn;
        let mut is_next = self.waiting.is_empty() || matches!(turn, Turn::First);
        let drains_cycle = memory.stalls.drains_cycle(&claim.claimant);
        let mut offer = Offer::Reserve { claim, is_in_cycle: false, drains_cycle, reply };
        let mut found = self.find_room(&offer, &route, is_next, now, memory);
        if found.is_none() && self.note_stall(&mut offer, memory) {
            is_next = true;
            found = self.find_room(&offer, &route, is_next, now, memory);
        }
        if let Some(bytes) = found {
            self.admit(offer, route, bytes, now, memory);
        } else if let Turn::InLine { until, .. } = turn {
            // A lease has one claim at a time, which is what limits these.
            self.waiting.push_until(offer, route, until);
        } else {
            let in_the_way = self.first_demand().filter(|_| !is_next);
            let demand = in_the_way.unwrap_or_else(|| offer.whole_demand(&self.log));
            offer.fail(self.room.full(&mut self.log, &self.groups, demand, memory));
        }
    }

    /// Notes whom a claim waits for, and says whether that puts it in a cycle.
    fn note_stall(&mut self, offer: &mut Offer, memory: &mut MemoryPool) -> bool {
        let demand = offer.whole_demand(&self.log);
        let Offer::Reserve { claim, is_in_cycle, .. } = offer else { return false };
        let topic = self.name().clone();
        match self.room.holder(&mut self.log, &self.groups, demand) {
            Some(group) => {
                *is_in_cycle = memory.stalls.begin(&claim.claimant, Reader { topic, group })
            }
            None => memory.stalls.end(&claim.claimant, &topic),
        }
        *is_in_cycle
    }
}
