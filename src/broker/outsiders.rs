//! Members of a group that are no consumers of this broker, and of which its back end knows nothing:
//! the readers of a line server, which commits for them.

use std::collections::BTreeMap;
use std::sync::Weak;

use actix::prelude::*;

use super::Broker;
use crate::model::report::GroupInfo;

/// A server that hands the partitions of one group to its clients.
pub(crate) trait OutsideMembers: Send + Sync {
    /// Each partition that is held, with the name of its holder.
    fn holders(&self) -> Vec<(u32, String)>;
}

/// They count for as long as their server lives.
pub(crate) struct RegisterOutsiders {
    pub topic: String,
    pub group: String,
    pub members: Weak<dyn OutsideMembers>,
}

notices!(RegisterOutsiders);

/// By topic and group.
#[derive(Clone, Default)]
pub(super) struct Outsiders(BTreeMap<(String, String), Vec<Weak<dyn OutsideMembers>>>);

impl Outsiders {
    /// Those of one group.
    pub fn of(&self, topic: &str, group: &str) -> Self {
        let found = self.0.get_key_value(&(topic.into(), group.into()));
        Self(found.map(|(names, servers)| (names.clone(), servers.clone())).into_iter().collect())
    }

    pub fn has_any(&self, topic: &str, group: &str) -> bool {
        !self.holders(topic, group).is_empty()
    }

    pub fn add_to(&self, info: &mut GroupInfo) {
        for (partition, name) in self.holders(&info.topic, &info.group) {
            if let Some(cursor) = info.partitions.get_mut(partition as usize) {
                cursor.owner.get_or_insert_with(|| name.clone());
            }
            if !info.members.contains(&name) {
                info.members.push(name);
            }
        }
    }

    fn holders(&self, topic: &str, group: &str) -> Vec<(u32, String)> {
        let servers = self.0.get(&(topic.into(), group.into())).into_iter().flatten();
        servers.filter_map(Weak::upgrade).flat_map(|it| it.holders()).collect()
    }
}

impl Handler<RegisterOutsiders> for Broker {
    type Result = ();

    fn handle(&mut self, new: RegisterOutsiders, _: &mut Context<Self>) {
        let all = &mut self.state.registry.borrow_mut().outsiders.0;
        all.retain(|_, servers| {
            servers.retain(|server| server.strong_count() > 0);
            !servers.is_empty()
        });
        all.entry((new.topic, new.group)).or_default().push(new.members);
    }
}
