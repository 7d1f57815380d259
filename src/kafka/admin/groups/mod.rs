//! Requests about groups. Those of one group take turns, which makes each atomic in this process.

mod access;
mod commits;
mod joining;
mod place;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::sleep;

pub(crate) use self::place::Pace;
use super::commit_watch::CommitWatches;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::member::{EndConsumer, MemberHandle};
use crate::kafka::net::errors::{Action, LOOK_AGAIN, Right};
use crate::kafka::order::Earlier;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::outcome::Doubt;
use crate::model::position::MessageId;

pub(crate) struct Groups {
    cluster: Cluster,
    known: RefCell<HashMap<Name, Rc<KnownGroup>>>,
    watches: CommitWatches,
}

#[derive(Default)]
struct KnownGroup {
    lock: Arc<Mutex<()>>,
    /// Its consumers in this process, on any topic.
    members: RefCell<Vec<MemberHandle>>,
}

impl KnownGroup {
    fn members(&self) -> Vec<MemberHandle> {
        self.members.borrow_mut().retain(|member| member.address.connected());
        self.members.borrow().clone()
    }
}

/// One group on one topic, for the length of a request.
#[derive(Clone)]
pub(crate) struct GroupAccess<'a> {
    cluster: &'a Cluster,
    layout: Arc<TopicLayout>,
    group: Name,
    right: Right,
    known: Rc<KnownGroup>,
    guard: Rc<OwnedMutexGuard<()>>,
}

impl Groups {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, known: RefCell::default(), watches: CommitWatches::default() }
    }

    /// `right` is what the request takes on the topic and on the group.
    pub async fn lock(
        &self,
        topic: &str,
        group: Name,
        right: Right,
        earlier: Earlier,
    ) -> Result<GroupAccess<'_>, Error> {
        let known = {
            let mut known = self.known.borrow_mut();
            if known.len() == known.capacity() {
                known.retain(|_, it| Rc::strong_count(it) > 1 || !it.members().is_empty());
                // Leaves the next look as far off as this one was costly.
                let kept = known.len();
                known.reserve(kept);
            }
            known.entry(group.clone()).or_default().clone()
        };
        let guard = Rc::new(known.lock.clone().lock_owned().await);
        earlier.over().await?;
        let layout =
            self.cluster.layout(Action::new("use", right).topic(topic).group(&group)).await?;
        Ok(GroupAccess { cluster: &self.cluster, layout, group, right, known, guard })
    }

    /// It does not take the group's turn.
    pub async fn await_commit(
        &self,
        topic: &str,
        group: &Name,
        id: MessageId,
    ) -> Result<Option<Doubt>, Error> {
        let layout =
            self.cluster.recent_layout(Action::look_up(topic), Some(id.partition())).await?;
        layout.scope(Some(id.partition()))?;
        let (watch, mut looks) = (self.watches.watch(&layout, group), 0u32);
        loop {
            match watch.look(&self.cluster, &layout, id.partition()).await? {
                Some(saved) if saved.offset > id.offset() => {
                    return Ok(saved.unhandled.doubt_about(id.offset()));
                }
                None if looks == 0 => {
                    let access =
                        self.lock(topic, group.clone(), Right::Describe, Earlier::default());
                    access.await?.describe(true).await?;
                }
                _ => {}
            }
            looks = looks.saturating_add(1);
            sleep(LOOK_AGAIN.delay(looks / 8, fastrand::f64())).await;
        }
    }

    pub fn end_members(&self, topic: &str) {
        let members = self.known.borrow().values().flat_map(|it| it.members()).collect::<Vec<_>>();
        let theirs = members.iter().filter(|member| member.inputs.iter().any(|it| it == topic));
        theirs.for_each(|member| member.address.do_send(EndConsumer(Error::unknown_topic(topic))));
    }
}
