//! How a topic starts its groups, routes to them, and learns what they hold back.

use std::ops::Range;
use std::sync::Arc;

use actix::prelude::*;
use futures::future::try_join_all;
use smallvec::SmallVec;

use super::TopicSupervisor;
use crate::actor::{Deferred, Reply, context, supervise};
use crate::backend::GroupRequest;
use crate::embedded::Close;
use crate::embedded::budget::Claim;
use crate::embedded::group::{Group, GroupKey, Routed, View};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::limits::within;
use crate::model::position::Position;
use crate::model::report::{CursorInfo, GroupInfo};

pub(in crate::embedded) struct GroupEntry {
    key: GroupKey,
    pub address: Addr<Group>,
    /// Each member holds a clone, from the moment its join is routed. So the topic can tell at
    /// once, and in order with its other messages, whether the group may be deleted.
    membership: Arc<()>,
}

/// A group's new claims, by partition.
pub(in crate::embedded) struct Claimed(pub GroupKey, pub SmallVec<[(u32, Claim); 1]>);

pub(in crate::embedded) struct DescribeGroups;

notices!(Claimed);
replies!(DescribeGroups => Vec<GroupInfo>);

impl TopicSupervisor {
    pub(super) fn route_to_group(
        &mut self,
        name: Name,
        request: GroupRequest,
        ctx: &mut Context<Self>,
    ) {
        let view = match self.check(&request) {
            Ok(scope) => self.view(scope),
            Err(error) => return request.fail(error),
        };
        let is_new = !self.groups.contains_key(&name);
        let request =
            if is_new { self.answer_for_stranger(&name, request, &view) } else { Some(request) };
        let Some(request) = request else { return };
        if is_new && let Err(error) = self.start_group(name.clone(), ctx) {
            return request.fail(error);
        }
        if is_new && matches!(request, GroupRequest::Join(..) | GroupRequest::Register { .. }) {
            // Its own claim is a round trip away, and nothing may be evicted from under it meanwhile.
            view.iter().for_each(|(p, bounds)| self.budget.claim(&name, *p, Some(bounds.earliest)));
        }
        let group = &self.groups[&name];
        let membership =
            matches!(request, GroupRequest::Join(..)).then(|| group.membership.clone());
        group.address.do_send(Routed { request, view, is_new, membership });
    }

    /// Checking here, before any group is started, means that a refused request changes nothing.
    fn check(&self, request: &GroupRequest) -> Result<Range<u32>, Error> {
        let scope = self.scope(request.partition())?;
        for partition in scope.clone() {
            let bounds = self.budget.bounds(partition);
            let refused = match *request {
                GroupRequest::Commit { offset, .. } if offset > bounds.end => offset,
                GroupRequest::Seek(Position::Offset(offset), ..) if !bounds.admits(offset) => {
                    offset
                }
                _ => continue,
            };
            return Err(Error::out_of_range(&self.spec.topic, partition, refused, bounds));
        }
        Ok(scope)
    }

    fn view(&self, scope: Range<u32>) -> View {
        scope.map(|partition| (partition, self.budget.bounds(partition))).collect()
    }

    /// Answers a mere question about a group that does not exist. Any other request is handed back.
    fn answer_for_stranger(
        &self,
        name: &str,
        request: GroupRequest,
        view: &View,
    ) -> Option<GroupRequest> {
        match request {
            GroupRequest::Committed(_, reply) => reply.send(Ok(view[0].1.earliest)),
            GroupRequest::Describe { must_exist: true, reply } => {
                reply.fail(self.unknown_group(name))
            }
            GroupRequest::Describe { must_exist: false, reply } => reply.send(Ok(GroupInfo {
                topic: self.spec.topic.to_string(),
                group: name.into(),
                members: Vec::new(),
                partitions: view
                    .iter()
                    .map(|&(p, bounds)| CursorInfo::new(p, None, bounds))
                    .collect(),
            })),
            GroupRequest::Commit { partition, from: Some(from), reply, .. }
                if from != view[0].1.earliest =>
            {
                reply.fail(Error::moved(&self.spec.topic, name, partition, view[0].1.earliest));
            }
            other => return Some(other),
        }
        None
    }

    fn start_group(&mut self, name: Name, ctx: &mut Context<Self>) -> Result<(), Error> {
        within("the number of groups", self.groups.len() + 1, 0..=self.limits.groups)?;
        self.groups_started += 1;
        let key = GroupKey { name: name.clone(), serial: self.groups_started };
        let topic = self.spec.topic.clone();
        tracing::info!(topic = topic.as_str(), group = name.as_str(), "group created");
        let span = tracing::error_span!("group", topic = topic.as_str(), group = name.as_str());
        let (supervisor, partitions) = (ctx.address().downgrade(), self.partitions.clone());
        let group = Group::new(topic, key.clone(), supervisor, partitions, self.limits.groups);
        let address = supervise(context(), group, span, self.counters.clone());
        self.groups.insert(name, GroupEntry { key, address, membership: Arc::default() });
        Ok(())
    }

    pub(super) fn delete_group(
        &mut self,
        name: &str,
        ctx: &mut Context<Self>,
    ) -> Result<(), Error> {
        let group = self.groups.get(name).ok_or_else(|| self.unknown_group(name))?;
        if Arc::strong_count(&group.membership) > 1 {
            return Err(Error::group_running(&self.spec.topic, name, "DeleteGroup"));
        }
        group.address.do_send(Close::new(&group.address, self.unknown_group(name)));
        self.groups.remove(name);
        self.budget.forget(name);
        tracing::info!(topic = self.spec.topic.as_str(), group = name, "group deleted");
        self.admit_waiting(ctx);
        Ok(())
    }

    fn unknown_group(&self, group: &str) -> Error {
        Error::UnknownGroup { topic: self.spec.topic.to_string(), group: group.into() }
    }
}

impl Handler<Claimed> for TopicSupervisor {
    type Result = ();

    fn handle(&mut self, Claimed(key, claims): Claimed, ctx: &mut Context<Self>) {
        // A deleted group's last claims must not land on a new group of the same name.
        if self.groups.get(&key.name).is_some_and(|group| group.key == key) {
            for (partition, claim) in claims {
                self.budget.claim(&key.name, partition, claim);
            }
            self.admit_waiting(ctx);
        }
    }
}

impl Handler<DescribeGroups> for TopicSupervisor {
    type Result = Deferred<Vec<GroupInfo>>;

    fn handle(&mut self, _: DescribeGroups, ctx: &mut Context<Self>) -> Self::Result {
        let names: Vec<_> = self.groups.keys().cloned().collect();
        Deferred::task(try_join_all(names.into_iter().map(|name| {
            let (reply, answer) = Reply::channel();
            self.route_to_group(name, GroupRequest::Describe { must_exist: true, reply }, ctx);
            answer
        })))
    }
}
