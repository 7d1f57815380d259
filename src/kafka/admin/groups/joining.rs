//! Starting a member of a group. One that is refused leaves no group behind.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::GroupAccess;
use super::commits::Freshness::Latest;
use crate::kafka::admin::cursors::Turn;
use crate::kafka::admin::offsets::{NewOffset, SavedOffset};
use crate::kafka::member::KafkaMember;
use crate::kafka::net::errors::{Action, CALL_TIME, Code, Right};
use crate::lease::{JoinRequest, Source};
use crate::model::error::Error;
use crate::model::position::Starts;

/// A start waits this long to save a new group's offsets. After that its member does it.
const REGISTER_TIME: Duration = Duration::from_secs(5);

impl GroupAccess<'_> {
    pub async fn join(self, mut joining: JoinRequest) -> Result<Box<dyn Source>, Error> {
        let (mut layouts, mut starts) = (vec![self.layout.clone()], vec![joining.starts.clone()]);
        for (topic, its_starts) in std::mem::take(&mut joining.also) {
            layouts.push(self.cluster.layout(Action::read(&topic)).await?);
            starts.push(its_starts);
        }
        let (cluster, group, known) = (self.cluster, self.group.clone(), self.known.clone());
        let inputs = layouts.iter().map(|it| Self { layout: it.clone(), ..self.clone() });
        let launched = Self::launch(inputs.collect(), starts, joining).await;
        // A join may wait for a whole rebalance, which must not hold up the group's other requests.
        drop(self);
        let joined = async { launched?.await }.await;
        if joined.is_ok() {
            layouts.iter().for_each(|layout| known.confirm(&layout.name));
        } else if !known.tentative.borrow().is_empty() {
            let guard = known.take_turn().await;
            let withdraw = |layout| {
                let (group, known, guard) = (group.clone(), known.clone(), guard.clone());
                Self { cluster, layout, group, right: Right::Read, known, guard }.withdraw()
            };
            join_all(layouts.into_iter().map(withdraw)).await;
        }
        joined
    }

    /// Nothing is stored until every input has been checked.
    async fn launch(
        inputs: Vec<Self>,
        mut starts: Vec<Starts>,
        joining: JoinRequest,
    ) -> Result<impl Future<Output = Result<Box<dyn Source>, Error>> + use<>, Error> {
        let Self { cluster, group, known, .. } = &inputs[0];
        let names = Vec::from_iter(inputs.iter().map(|input| input.layout.name.clone()));
        for (input, starts) in inputs.iter().zip(&mut starts) {
            input.check_input(starts).await?;
        }
        // If the group cannot be seen now, the member looks once it is in.
        if let Ok(description) = cluster.describe_group(group).await {
            description.check_same_inputs(group, &names, joining.instance.as_deref())?;
        }
        for input in &inputs {
            unless_transient(input.cursors().check_rights(group).await)?;
        }
        for (input, starts) in inputs.iter().zip(&starts) {
            unless_transient(input.begin_at(starts).await)?;
        }
        let read = inputs.iter().map(|input| input.layout.clone()).zip(starts).collect();
        let launch = KafkaMember::launch((*cluster).clone(), read, group.clone(), joining);
        let (handle, joined) = launch.await?;
        known.members.borrow_mut().push(handle);
        Ok(joined)
    }

    /// So a missing right, or a start that is not in the log, shows without a wait for the join.
    async fn check_input(&self, starts: &mut Starts) -> Result<(), Error> {
        if !self.layout.allows(Right::Read) {
            return Err(Action::read(self.topic()).explain(Code::TopicAuthorizationFailed, None));
        }
        if starts.offsets.is_empty() {
            return Ok(());
        }
        if starts.is_exact {
            return unless_transient(self.check_in_log(starts).await);
        }
        // A partition that was added since the group began is read from its first record.
        if self.saved(Latest).await?.iter().any(Option::is_some) {
            *starts = Starts::default();
        }
        Ok(())
    }

    async fn check_in_log(&self, starts: &Starts) -> Result<(), Error> {
        let saved = self.saved(Latest).await?;
        let bounds = self.cluster.bounds(&self.layout, self.all()).await?;
        let mut new = self.all().zip(bounds).filter(|(it, _)| saved[*it as usize].is_none());
        new.try_for_each(|(it, bounds)| starts.in_partition(self.topic(), it, bounds).map(drop))
    }

    /// So the group exists from now on.
    async fn begin_at(&self, starts: &Starts) -> Result<(), Error> {
        let saved = self.saved(Latest).await?;
        let filling = timeout(REGISTER_TIME, self.fill_in(&saved, starts));
        let written = filling.await.unwrap_or(Ok(Vec::new()))?;
        // With one for each partition, it had none.
        if written.len() == saved.len() && saved.iter().all(Option::is_none) {
            self.known.tentative.borrow_mut().insert(self.layout.name.clone(), written);
        }
        Ok(())
    }

    /// Deletes the group here if starts made it, and all of them were refused. Kafka turns that down
    /// while it has members, and one that has come and gone shows in the commits.
    async fn withdraw(self) {
        if !self.members_here().is_empty() {
            return;
        }
        let Some(written) = self.known.tentative.borrow_mut().remove(self.topic()) else { return };
        let delete = async |_: &Turn| {
            let as_written = |(partition, saved): (u32, Option<SavedOffset>)| {
                let saved = saved.filter(|it| it.writer.is_none())?;
                Some(NewOffset::again(&self.layout, partition, &saved))
            };
            let saved = self.all().zip(self.saved(Latest).await?).map(as_written);
            if saved.eq(written.into_iter().map(Some)) { self.delete().await } else { Ok(()) }
        };
        match timeout(CALL_TIME, self.in_turn(delete)).await.unwrap_or(Err(Error::Timeout)) {
            Ok(()) | Err(Error::GroupRunning { .. }) => {}
            Err(error) => {
                let (topic, group) = (self.topic(), self.group.as_str());
                tracing::warn!(topic, group, %error, "the group of a refused start is left");
            }
        }
    }
}

/// An outage fails no start, since the member does these steps again.
fn unless_transient(step: Result<(), Error>) -> Result<(), Error> {
    step.or_else(|error| if error.is_transient() { Ok(()) } else { Err(error) })
}
