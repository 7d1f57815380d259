//! Asking the inputs where new leases start, and lending them.

use actix::prelude::*;

use super::Group;
use crate::actor::{Answer, ask};
use crate::embedded::actors::membership::{EmbeddedLease, TopicLink};
use crate::embedded::assignments::MemberId;
use crate::embedded::crash_point;
use crate::embedded::state::TopicCommand;
use crate::lease::{LeaseEntry, PerInput};
use crate::model::error::Error;
use crate::model::gap::Place;

impl Group {
    /// Holds the mailbox until the inputs have answered, so a join's reply follows its grants.
    pub(super) fn look_up_positions(
        &mut self,
        opening: Vec<LeaseEntry<MemberId>>,
        first: TopicLink,
        ctx: &mut Context<Self>,
    ) {
        let first_places = open_leases(&first, &opening);
        let others = |lease: &LeaseEntry<MemberId>| {
            self.members.get(&lease.member).map(|member| member.also.clone()).unwrap_or_default()
        };
        let others = Vec::from_iter(opening.iter().map(others));
        let places = async move {
            let mut places = Vec::new();
            // The first is asked first, since only then is a last commit sure to have reached the others.
            for ((lease, others), place) in
                opening.iter().zip(others).zip(first_places.await.unwrap_or_default())
            {
                let mut all = PerInput::from([place]);
                for other in &others {
                    all.extend(
                        open_leases(other, std::slice::from_ref(lease)).await.unwrap_or_default(),
                    );
                }
                places.push(all);
            }
            (opening, places)
        };
        ctx.wait(places.into_actor(self).map(move |(opening, places), group, ctx| {
            for (lease, places) in opening.iter().zip(places) {
                group.grant(lease, places, &first, ctx);
            }
            // If a topic dropped the question, this has it asked again.
            opening.iter().for_each(|lease| group.leases.cancel_opening(lease.partition));
            group.advance_leases(ctx);
        }));
    }

    fn grant(
        &mut self,
        lease: &LeaseEntry<MemberId>,
        places: PerInput<Place>,
        first: &TopicLink,
        ctx: &mut Context<Self>,
    ) {
        crash_point("before a lease is granted");
        let Some(member) = self.members.get(&lease.member) else { return };
        let link = self.link(first, member, ctx);
        if places.len() < link.inputs.len() {
            let inputs = member.joining.also.iter().zip(&member.also);
            let gone = inputs
                .filter(|(_, input)| !input.supervisor.connected())
                .map(|((topic, _), input)| (topic.clone(), input.id));
            for (topic, id) in Vec::from_iter(gone) {
                self.close_input(&topic, id, &Error::unknown_topic(&topic));
            }
        } else if let Some(lease) = self.leases.lend(lease.partition, lease.id) {
            let lent = Box::new(EmbeddedLease::new(&lease, link));
            let (topic, group, partition) =
                (self.topic.as_str(), self.name.as_str(), lease.partition);
            tracing::debug!(
                topic,
                group,
                partition,
                position = places[0].offset,
                "partition granted"
            );
            self.tell(lease.member, lease.assigned(places, lent));
        }
    }
}

fn open_leases(input: &TopicLink, leases: &[LeaseEntry<MemberId>]) -> Answer<Vec<Place>> {
    let leases = leases.iter().map(|lease| (lease.partition, lease.fence.clone())).collect();
    ask(&input.supervisor, |reply| TopicCommand::OpenLeases { group: input.id, leases, reply })
}
