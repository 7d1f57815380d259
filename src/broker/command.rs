//! How each public message becomes a request to the back end.

use std::fmt;
use std::rc::Rc;

use actix::dev::{MessageResponse, OneshotSender};
use actix::{Context, Handler, Message};

use super::{Broker, Core};
use crate::actor::Reply;
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::message::group::{
    Commit, Committed, DeleteGroup, DescribeGroup, Lag, ListGroups, RegisterGroup, Seek,
};
use crate::message::publish::{Publish, PublishBatch};
use crate::message::read::{Consume, Fetch, Locate, Poll, ReadOptions};
use crate::message::topic::{CreateTopic, DeleteTopic, DescribeTopic, ListTopics};
use crate::model::Name;
use crate::model::codec::Format;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::record::Records;
use crate::model::report::GroupInfo;

/// A handler's result that passes the caller's reply channel on with the message.
pub struct Forward<M>(Rc<Core>, M);

impl<M> fmt::Debug for Forward<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forward").finish_non_exhaustive()
    }
}

/// Makes the broker handle a message with a body that sees its state, the message and the reply.
macro_rules! commands {
    ($($message:ident $(<$payload:ident>)? => |$core:ident, $this:pat_param, $reply:ident| $body:expr;)*) => {$(
        impl$(<$payload: 'static>)? Handler<$message$(<$payload>)?> for Broker {
            type Result = Forward<$message$(<$payload>)?>;

            #[inline]
            fn handle(&mut self, message: $message$(<$payload>)?, _: &mut Context<Self>) -> Self::Result {
                Forward(self.core.clone(), message)
            }
        }

        impl$(<$payload: 'static>)? MessageResponse<Broker, $message$(<$payload>)?>
            for Forward<$message$(<$payload>)?>
        {
            fn handle(
                self,
                _: &mut Context<Broker>,
                sender: Option<OneshotSender<<$message$(<$payload>)? as Message>::Result>>,
            ) {
                let Self($core, $this) = self;
                let unheard = || Reply::Unheard(Some($core.counters.clone()));
                let $reply = sender.map_or_else(unheard, Reply::Direct);
                $body
            }
        }
    )*};
}

commands! {
    CreateTopic => |core, spec, reply| match core.check_topic(&spec) {
        Ok(()) => core.submit(Request::CreateTopic(spec, reply)),
        Err(error) => reply.fail(error),
    };
    ListTopics => |core, _, reply| core.submit(Request::ListTopics(reply));
    DescribeTopic => |core, this, reply| core.to_topic(this.topic, TopicRequest::Describe(reply));
    DeleteTopic => |core, this, reply| core.submit(Request::DeleteTopic(this.topic, reply));

    Publish => |core, this, reply| match this.draft.and_then(|draft| draft.checked(&core.limits)) {
        Ok(draft) => core.to_topic(this.topic, TopicRequest::Publish(draft, reply)),
        Err(error) => reply.fail(error),
    };
    PublishBatch => |core, this, reply| match this.batch.and_then(|batch| batch.checked(&core.limits)) {
        Ok(batch) => core.to_topic(this.topic, TopicRequest::PublishBatch(batch, reply)),
        Err(error) => reply.fail(error),
    };

    Consume<T> => |core, this, reply| if let Some(reply) = core.read(this.options, this.format, reply) {
        core.to_group(this.topic, this.group, GroupRequest::Consume(this.options, reply));
    };
    Poll<T> => |core, this, reply| if let Some(reply) = core.read(this.options, this.format, reply) {
        core.to_group(this.topic, this.group, GroupRequest::Poll(this.options, reply));
    };
    Fetch<T> => |core, this, reply| if let Some(reply) = core.read(this.options, this.format, reply) {
        core.to_topic(this.topic, TopicRequest::Fetch(this.offset, this.options, reply));
    };
    Locate => |core, this, reply| {
        core.to_topic(this.topic, TopicRequest::Locate(this.position, this.partition, reply));
    };

    RegisterGroup => |core, RegisterGroup { topic, group, hold_back }, reply| {
        core.to_group(topic, group, GroupRequest::Register { hold_back, reply });
    };
    ListGroups => |core, this, reply| core.to_topic(this.topic, TopicRequest::ListGroups(reply));
    DescribeGroup => |core, this, reply| {
        core.to_group(this.topic, this.group, GroupRequest::Describe { must_exist: true, reply });
    };
    Lag => |core, this, reply| {
        let reply = reply.via(|group: GroupInfo| group.lag());
        core.to_group(this.topic, this.group, GroupRequest::Describe { must_exist: false, reply });
    };
    DeleteGroup => |core, this, reply| {
        core.to_topic(this.topic, TopicRequest::DeleteGroup(this.group, reply));
    };
    Commit => |core, Commit { topic, group, partition, offset, from }, reply| {
        core.to_group(topic, group, GroupRequest::Commit { partition, offset, from, reply });
    };
    Committed => |core, this, reply| {
        core.to_group(this.topic, this.group, GroupRequest::Committed(this.partition, reply));
    };
    Seek => |core, this, reply| {
        core.to_group(this.topic, this.group, GroupRequest::Seek(this.position, this.partition, reply));
    };
}

impl Core {
    #[inline]
    fn to_topic(&self, topic: Name, request: TopicRequest) {
        self.submit(Request::Topic(topic, request));
    }

    fn to_group(&self, topic: Name, group: Name, request: GroupRequest) {
        match self.limits.check_group_name(&group) {
            Ok(()) => self.submit(Request::group(topic, group, request)),
            Err(error) => request.fail(error),
        }
    }

    fn check_topic(&self, spec: &CreateTopic) -> Result<(), Error> {
        self.limits.check_topic_name(&spec.topic)?;
        self.limits.check_partitions(spec.partitions)?;
        within(
            "the replication factor",
            spec.replication.unwrap_or(1) as usize,
            1..=i16::MAX as usize,
        )?;
        if spec.max_age.is_some_and(|age| age.is_zero()) {
            return Err(Error::invalid("max_age", "it must be longer than zero"));
        }
        within(
            "the budget in bytes",
            spec.budget.unwrap_or(self.limits.topic_budget),
            1..=usize::MAX,
        )
    }

    /// Refuses a read that is out of bounds, or else gives the reply that the back end answers.
    fn read<T: 'static>(
        &self,
        options: ReadOptions,
        format: Format<T>,
        reply: Reply<Records<T>>,
    ) -> Option<Reply<Records>> {
        match self.limits.check_read(options.max, options.wait) {
            Ok(()) => return Some(reply.via(|records: Records| records.with_format(format))),
            Err(error) => reply.fail(error),
        }
        None
    }
}
