//! Taking in a member that its first input has admitted, once the others have too.

use actix::prelude::*;
use futures::future::join_all;

use super::{Group, Member};
use crate::actor::{Reply, ask};
use crate::embedded::actors::TopicSupervisor;
use crate::embedded::actors::membership::{Membership, TopicLink};
use crate::embedded::assignments::MemberId;
use crate::embedded::state::TopicCommand;
use crate::lease::Source;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::Starts;

impl Group {
    /// Holds the mailbox while the member's other inputs admit it.
    pub(super) fn begin_join(
        &mut self,
        mut member: Member,
        also: Vec<Addr<TopicSupervisor>>,
        reply: Reply<Box<dyn Source>>,
        ctx: &mut Context<Self>,
    ) {
        if also.is_empty() {
            return self.join(member, reply, ctx);
        }
        let follow = |(supervisor, (_, starts)): (_, &(Name, Starts))| {
            let (group, starts, actor) = (self.name.clone(), starts.clone(), ctx.address());
            ask(supervisor, |reply| TopicCommand::Follow { group, starts, actor, reply })
        };
        let answers = join_all(Vec::from_iter(also.iter().zip(&member.joining.also).map(follow)));
        ctx.wait(answers.into_actor(self).map(move |answers, group, ctx| {
            let mut refusal = None;
            for (supervisor, answer) in also.into_iter().zip(answers) {
                match answer {
                    Ok((id, counted)) => {
                        member.also.push(TopicLink { id, supervisor });
                        member.counted.push(counted);
                    }
                    Err(error) => refusal = refusal.or(Some(error)),
                }
            }
            match refusal {
                Some(error) => group.refuse(member, error, reply),
                None => group.join(member, reply, ctx),
            }
        }));
    }

    /// The inputs hear of it first, so that whoever gets the error finds nothing left in them.
    fn refuse(&self, member: Member, error: Error, reply: Reply<Box<dyn Source>>) {
        let inputs = [self.first_input()].into_iter().chain(member.also.into_iter().map(Some));
        for (input, counted) in inputs.zip(member.counted) {
            if let Some(TopicLink { id, supervisor }) = input {
                supervisor.do_send(TopicCommand::Withdraw { group: id, counted });
            }
        }
        reply.fail(error);
    }

    /// A member with one input was seated when it was admitted.
    fn seat(&self, first: &TopicLink, member: &Member) {
        let seat = |input: &TopicLink, starts: &Starts, first_input| {
            let (group, starts) = (input.id, starts.clone());
            input.supervisor.do_send(TopicCommand::Seat { group, starts, first_input });
        };
        if !member.also.is_empty() {
            seat(first, &member.joining.starts, None);
        }
        for (input, (_, starts)) in member.also.iter().zip(&member.joining.also) {
            seat(input, starts, Some(self.topic.clone()));
        }
    }

    fn join(&mut self, member: Member, reply: Reply<Box<dyn Source>>, ctx: &mut Context<Self>) {
        let Some(first) = self.first_input() else {
            return self.refuse(member, Error::unknown_topic(&self.topic), reply);
        };
        self.seat(&first, &member);
        self.last_member += 1;
        let (id, name) = (MemberId(self.last_member), member.joining.name.clone());
        // Made first, so that the member leaves again if the rest of this panics.
        let membership = Membership { link: self.link(&first, &member, ctx), id };
        self.members.insert(id, member);
        let moves = self.assignments.join(id);
        self.apply_moves(moves);
        let (topic, group) = (self.topic.as_str(), self.name.as_str());
        tracing::info!(topic, group, member = name, "consumer joined");
        self.joined = Some((reply, membership));
        self.advance_leases(ctx);
    }
}
