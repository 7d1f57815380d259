//! A member's commits. One is with Kafka at a time, and those that wait for it go together.

use actix::prelude::*;
use rdkafka::error::KafkaError;

use super::KafkaMember;
use crate::actor::Reply;
use crate::kafka::client::{code_of, is_final};
use crate::kafka::offsets;
use crate::lease::{Event, LeaseId};
use crate::model::error::Error;

/// The reply is `false` if the lease is over. After a transient error, ask again.
pub(super) struct CommitLease {
    pub partition: u32,
    pub lease: LeaseId,
    pub offset: u64,
    pub reply: Reply<bool>,
}

struct CommitFinished(Result<Result<(), KafkaError>, Error>);

notices!(CommitLease, CommitFinished);

#[derive(Default)]
pub(super) struct Commits {
    waiting: Vec<CommitLease>,
    sending: Vec<CommitLease>,
}

impl Commits {
    pub fn is_idle(&self) -> bool {
        self.sending.is_empty()
    }

    pub fn is_sending(&self, partition: u32) -> bool {
        self.sending.iter().any(|commit| commit.partition == partition)
    }
}

impl KafkaMember {
    /// Kafka checks that a committer is in the group, not that it owns the partition. So each lease
    /// is checked here, at the last moment, and a partition is kept until its commit is answered.
    pub(super) fn start_commit(&mut self, ctx: &mut Context<Self>) {
        if !self.commits.is_idle() {
            return;
        }
        for commit in std::mem::take(&mut self.commits.waiting) {
            match self.partitions.is_live(commit.partition, commit.lease) {
                true => self.commits.sending.push(commit),
                false => commit.reply.send(Ok(false)),
            }
        }
        if self.commits.is_idle() {
            return;
        }
        let offsets = self.commits.sending.iter().map(|it| (it.partition, it.offset)).collect();
        let (context, member) = (self.context.clone(), ctx.address());
        actix::spawn(async move {
            let (client, topic) = (context.client, context.topic);
            let commit = context
                .cluster
                .clients()
                .call(move |_| Ok(offsets::write(&client, &topic, &offsets, false)));
            member.do_send(CommitFinished(commit.await));
        });
    }
}

impl Handler<CommitLease> for KafkaMember {
    type Result = ();

    fn handle(&mut self, commit: CommitLease, ctx: &mut Context<Self>) {
        self.commits.waiting.push(commit);
        self.start_commit(ctx);
    }
}

impl Handler<CommitFinished> for KafkaMember {
    type Result = ();

    fn handle(&mut self, CommitFinished(result): CommitFinished, ctx: &mut Context<Self>) {
        let result = result.and_then(|result| {
            result.map_err(|refusal| {
                let error = self.context.cluster.clients().explain("commit", &refusal);
                if is_final(code_of(&refusal)) {
                    self.joining.events.do_send(Event::Closed(Err(error.clone())));
                }
                error
            })
        });
        for CommitLease { partition, lease, offset, reply } in
            std::mem::take(&mut self.commits.sending)
        {
            if result.is_ok() && self.partitions.is_live(partition, lease) {
                self.partitions.set_committed(partition, Some(offset));
            }
            reply.send(result.clone().map(|()| true));
        }
        self.advance(ctx);
    }
}
