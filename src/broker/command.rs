//! How each public message becomes a request to the back end.

use std::fmt;
use std::rc::Rc;

use actix::dev::{MessageResponse, OneshotSender};
use actix::{AsyncContext, Context, Handler, Message};

use super::{Broker, BrokerState};
use crate::actor::Reply;
use crate::backend::{GroupRequest, Request, TopicRequest};
use crate::message::group::{
    Commit, Committed, DeleteGroup, DescribeGroup, Lag, ListGroups, RegisterGroup,
};
use crate::message::lifecycle::SurveyBackend;
use crate::message::publish::{Publish, PublishBatch};
use crate::message::read::{Consume, Fetch, Locate, Poll, ReadOptions};
use crate::message::seek::Seek;
use crate::message::topic::{CreateTopic, DeleteTopic, DescribeTopic, ListTopics};
use crate::model::Name;
use crate::model::codec::Format;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::record::Records;
use crate::model::report::{BackendSurvey, GroupInfo};

/// A handler's result that passes the caller's reply channel on with the message.
pub struct Forward<M>(Rc<BrokerState>, M);

impl<M> fmt::Debug for Forward<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forward").finish_non_exhaustive()
    }
}

/// Makes the broker handle a message with a body that sees its state, the message and the reply.
macro_rules! commands {
    ($($message:ident $(<$payload:ident>)? => |$state:ident, $this:pat_param, $reply:ident $(, $ctx:ident)?| $body:expr;)*) => {$(
        impl$(<$payload: 'static>)? Handler<$message$(<$payload>)?> for Broker {
            type Result = Forward<$message$(<$payload>)?>;

            fn handle(&mut self, message: $message$(<$payload>)?, _: &mut Context<Self>) -> Self::Result {
                Forward(self.state.clone(), message)
            }
        }

        impl$(<$payload: 'static>)? MessageResponse<Broker, $message$(<$payload>)?>
            for Forward<$message$(<$payload>)?>
        {
            fn handle(
                self,
                _ctx: &mut Context<Broker>,
                sender: Option<OneshotSender<<$message$(<$payload>)? as Message>::Result>>,
            ) {
                let Self($state, $this) = self;
                let unheard = || Reply::Unheard(Some($state.counters.clone()));
                let $reply = sender.map_or_else(unheard, Reply::Direct);
                $(let $ctx = _ctx;)?
                $body
            }
        }
    )*};
}

commands! {
    CreateTopic => |state, spec, reply, ctx| match state.check_topic(&spec) {
        Ok(()) => state.create_topic(spec, reply, Broker::client(&ctx.address())),
        Err(error) => reply.fail(error),
    };
    ListTopics => |state, _, reply| state.submit(Request::ListTopics(reply));
    SurveyBackend => |state, _, reply| {
        let outsiders = state.registry.borrow().outsiders.clone();
        state.submit(Request::Survey(reply.via(move |mut survey: BackendSurvey| {
            survey.groups.iter_mut().for_each(|info| outsiders.add_to(info));
            survey
        })));
    };
    DescribeTopic => |state, this, reply| state.to_topic(this.topic, TopicRequest::Measure(reply));
    DeleteTopic => |state, this, reply, ctx| {
        state.delete_topic(this.topic, reply, Broker::client(&ctx.address()));
    };

    Publish => |state, this, reply, ctx| state.publish(this, reply, ctx);
    PublishBatch => |state, this, reply| state.publish_batch(this, reply);

    Consume<T> => |state, this, reply| if let Some(reply) = state.read(this.options, this.format, reply) {
        state.to_group(this.topic, this.group, GroupRequest::Consume(this.options, reply));
    };
    Poll<T> => |state, this, reply| if let Some(reply) = state.read(this.options, this.format, reply) {
        state.to_group(this.topic, this.group, GroupRequest::Poll(this.options, reply));
    };
    Fetch<T> => |state, this, reply| if let Some(reply) = state.read(this.options, this.format, reply) {
        state.to_topic(this.topic, TopicRequest::Fetch(this.offset, this.options, reply));
    };
    Locate => |state, this, reply| {
        state.to_topic(this.topic, TopicRequest::Locate(this.position, this.partition, reply));
    };

    RegisterGroup => |state, RegisterGroup { topic, group, hold_back }, reply| {
        state.to_group(topic, group, GroupRequest::Register { hold_back, reply });
    };
    ListGroups => |state, this, reply| state.to_topic(this.topic, TopicRequest::ListGroups(reply));
    DescribeGroup => |state, this, reply| {
        let outsiders = state.registry.borrow().outsiders.of(&this.topic, &this.group);
        let reply = reply.via(move |mut info: GroupInfo| {
            outsiders.add_to(&mut info);
            info
        });
        state.to_group(this.topic, this.group, GroupRequest::Describe { must_exist: true, reply });
    };
    Lag => |state, this, reply| {
        let reply = reply.via(|group: GroupInfo| group.lag());
        state.to_group(this.topic, this.group, GroupRequest::Describe { must_exist: false, reply });
    };
    DeleteGroup => |state, this, reply| {
        if state.registry.borrow().outsiders.has_any(&this.topic, &this.group) {
            return reply.fail(Error::group_running(&this.topic, &this.group, "DeleteGroup"));
        }
        let (deleted, is_deleted) = Reply::channel();
        state.to_topic(this.topic.clone(), TopicRequest::DeleteGroup(this.group.clone(), deleted));
        reply.later(async move {
            is_deleted.await?;
            state.registry.borrow_mut().failed.forget_group(&this.topic, &this.group);
            Ok(())
        });
    };
    Commit => |state, Commit { topic, group, partition, offset, from }, reply| {
        state.to_group(topic, group, GroupRequest::Commit { partition, offset, from, reply });
    };
    Committed => |state, this, reply| {
        state.to_group(this.topic, this.group, GroupRequest::Committed(this.partition, reply));
    };
    Seek => |state, Seek { topic, group, to, partition }, reply| {
        state.to_group(topic, group, GroupRequest::Seek { to, partition, reply });
    };
}

impl BrokerState {
    pub(super) fn to_topic(self: &Rc<Self>, topic: Name, request: TopicRequest) {
        self.submit(Request::Topic(topic, request));
    }

    pub(super) fn to_group(self: &Rc<Self>, topic: Name, group: Name, request: GroupRequest) {
        match self.limits.check_group_name(&group) {
            Ok(()) => self.to_topic(topic, TopicRequest::Group(group, request)),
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
        spec.check_retention()?;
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
        match self.limits.check_read(options.size.records, options.wait) {
            Ok(()) => return Some(reply.via(|records: Records| records.with_format(format))),
            Err(error) => reply.fail(error),
        }
        None
    }
}
