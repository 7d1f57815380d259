//! Injecting faults into the publishes and commits that pass through the broker. Consumers inject
//! those of their leases.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use actix::prelude::*;
use futures::future::{FutureExt, LocalBoxFuture, OptionFuture, Shared, join_all};

use super::{Broker, BrokerState};
use crate::actor::Reply;
use crate::backend::{ClientGroupRequest, ClientRequest, GroupRequest, Request, TopicRequest};
use crate::message::fault::{Fault, InjectFault, Operation};
use crate::model::Name;
use crate::model::error::Error;

const MOST_DELAYED: usize = 10_000;

/// Each topic's last request that is being delayed. The next waits for it, which keeps their order.
#[derive(Default)]
pub(super) struct DelayedRequests {
    last: RefCell<BTreeMap<Name, Shared<LocalBoxFuture<'static, ()>>>>,
    /// Each holds a clone.
    count: Rc<()>,
}

impl DelayedRequests {
    pub fn all_sent(&self) -> impl Future<Output = ()> + use<> {
        join_all(self.last.borrow().values().cloned()).map(drop)
    }
}

impl Handler<InjectFault> for Broker {
    type Result = Result<(), Error>;

    fn handle(&mut self, fault: InjectFault, _: &mut Context<Self>) -> Self::Result {
        self.state.submit_gathered();
        self.state.has_had_faults.set(true);
        self.state.faults.add(fault)
    }
}

impl BrokerState {
    #[cold]
    pub(super) fn submit_with_faults(self: &Rc<Self>, request: Request) {
        let Request::Topic(topic, request) = request else {
            return self.backend.borrow_mut().submit(request);
        };
        let (fault, request) = match request {
            TopicRequest::Append(batch, reply) => {
                let fault = self.faults.take(&topic, Operation::Publish);
                (fault, TopicRequest::Append(batch, reporting(fault, &topic, reply)))
            }
            TopicRequest::Group(group, GroupRequest::Commit { partition, offset, from, reply }) => {
                let fault = self.faults.take(&topic, Operation::Commit);
                let reply = reporting(fault, &topic, reply);
                (
                    fault,
                    TopicRequest::Group(
                        group,
                        GroupRequest::Commit { partition, offset, from, reply },
                    ),
                )
            }
            TopicRequest::Client(ClientRequest::Group(
                group,
                ClientGroupRequest::Commit { commits, reply },
            )) => {
                let fault = self.faults.take(&topic, Operation::Commit);
                let reply = reporting(fault, &topic, reply);
                let commit = ClientGroupRequest::Commit { commits, reply };
                (fault, TopicRequest::Client(ClientRequest::Group(group, commit)))
            }
            flush @ TopicRequest::Flush(_) => (None, flush),
            other => return self.backend.borrow_mut().submit(Request::Topic(topic, other)),
        };
        let DelayedRequests { last, count } = &self.delayed;
        last.borrow_mut().retain(|_, sent| sent.peek().is_none());
        let earlier = last.borrow().get(&topic).cloned();
        if fault.is_none() && earlier.is_none() {
            return self.backend.borrow_mut().submit(Request::Topic(topic, request));
        }
        if Rc::strong_count(count) > MOST_DELAYED {
            return request
                .fail(Error::Busy { what: "requests behind a slow one", limit: MOST_DELAYED });
        }
        let (state, name, counted) = (Rc::downgrade(self), topic.clone(), count.clone());
        let send = async move {
            let _counted = counted;
            if let Some(earlier) = earlier {
                earlier.await;
            }
            match (OptionFuture::from(fault.map(|it| it.before(&name))).await, state.upgrade()) {
                (Some(Err(error)), _) => request.fail(error),
                (_, Some(state)) => {
                    state.backend.borrow_mut().submit(Request::Topic(name, request))
                }
                (_, None) => {}
            }
        };
        // A task of its own, so that a long queue is no deep chain of futures.
        let sent = actix::spawn(send).map(drop).boxed_local().shared();
        actix::spawn(sent.clone());
        last.borrow_mut().insert(topic, sent);
    }
}

fn reporting<T: Send + 'static>(fault: Option<Fault>, topic: &Name, reply: Reply<T>) -> Reply<T> {
    let Some(fault) = fault else { return reply };
    let ((inner, answer), topic) = (Reply::channel(), topic.clone());
    reply.later(async move { answer.await.and_then(|done| fault.after(&topic).map(|()| done)) });
    inner
}
