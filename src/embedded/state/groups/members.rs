//! Taking a consumer into a group, in two steps, since any of its inputs may refuse it. Each admits it, which
//! changes no cursor. Then each seats it, or else it withdraws from all.

use std::sync::Arc;

use super::Groups;
use crate::embedded::state::topic_log::TopicLog;
use crate::embedded::state::{CountedMember, GroupId};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::Place;
use crate::model::limits::within;
use crate::model::position::Starts;

impl Groups {
    /// How many of partix's own consumers it has.
    pub fn member_count(&self, id: GroupId) -> usize {
        self.states.get(&id).map_or(0, |group| Arc::strong_count(&group.members) - 1)
    }

    /// Counts a consumer among the group's members, for as long as it keeps what this returns.
    pub fn admit(
        &mut self,
        log: &mut TopicLog,
        name: &Name,
        starts: &Starts,
    ) -> Result<(GroupId, CountedMember), Error> {
        let known = self.id(name);
        let members = known.map_or(0, |id| self.member_count(id));
        within("the number of consumers in the group", members + 1, 0..=self.most)?;
        self.check_no_clients(log, name, "a partix consumer beside those Kafka clients")?;
        let is_seated = members > 0 && known.is_some_and(|id| self.states[&id].is_seated);
        if !is_seated {
            self.new_cursors(log, known, log.all_partitions(), starts)?;
        }
        let id = known.map_or_else(|| self.create(log, name), Ok)?;
        self.states.entry(id).and_modify(|group| {
            group.is_seated = is_seated;
            group.is_tentative |= known.is_none();
        });
        Ok((id, self.states[&id].members.clone()))
    }

    /// The group counts on every partition from now on.
    pub fn seat(
        &mut self,
        log: &mut TopicLog,
        id: GroupId,
        starts: &Starts,
        first_input: Option<Name>,
    ) {
        let Some(group) = self.states.get_mut(&id) else { return };
        group.is_tentative = false;
        group.first_input = first_input;
        if !group.is_seated {
            // An exact start was in the log at the admission. If it has gone since, that is a gap.
            let start = |log: &TopicLog, partition: u32| {
                let held = starts.in_partition(log.name(), partition, log.bounds(partition));
                held.unwrap_or_else(|_| starts.offsets[partition as usize])
            };
            for partition in log.all_partitions() {
                if log.holdings().committed(id, partition).is_none() {
                    let first = self.first_offset(Some(id), partition);
                    let offset = first.unwrap_or_else(|| start(log, partition));
                    self.commit(log, id, partition, Place::starting_at(offset));
                }
            }
        }
        self.states.entry(id).and_modify(|group| group.is_seated = true);
        self.adopt(log, id);
    }

    /// The group goes with the last of the consumers that it was made for, unless it has been used.
    pub fn withdraw(&mut self, log: &mut TopicLog, id: GroupId, counted: CountedMember) {
        drop(counted);
        let Some(group) = self.states.get(&id).filter(|it| it.is_tentative) else { return };
        if self.member_count(id) == 0 {
            let _ = self.delete(log, &group.name.clone());
        }
    }
}
