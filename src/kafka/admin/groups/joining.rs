//! Starting a member of a group. Nothing is stored until every input has been checked.
//!
//! If Kafka then refuses the join, the group's first commits stay. Another process may have seen them and
//! so dropped its own start, and nothing shows that here.

use std::time::Duration;

use tokio::time::timeout;

use super::GroupAccess;
use super::commits::Freshness::Latest;
use crate::kafka::member::KafkaMember;
use crate::kafka::net::errors::{Action, Code, Right};
use crate::lease::{JoinRequest, Source};
use crate::model::error::Error;
use crate::model::position::Starts;

/// A start waits this long to save a new group's offsets. After that its member does it.
const REGISTER_TIME: Duration = Duration::from_secs(5);

impl GroupAccess<'_> {
    pub async fn join(self, joining: JoinRequest) -> Result<Box<dyn Source>, Error> {
        let mut read = Vec::new();
        for (input, starts) in self.check_join(&joining).await? {
            unless_transient(input.begin_at(&starts).await)?;
            read.push((input.layout, starts));
        }
        let launch = KafkaMember::launch(self.cluster.clone(), read, self.group.clone(), joining);
        let (handle, joined) = launch.await?;
        self.known.members.borrow_mut().push(handle);
        // A join may wait for a whole rebalance, which must not hold up the group's other requests.
        drop(self);
        joined.await
    }

    /// Gives each input, and where the member is to begin there.
    pub async fn check_join(&self, joining: &JoinRequest) -> Result<Vec<(Self, Starts)>, Error> {
        let Self { cluster, group, .. } = self;
        let mut inputs = vec![(self.clone(), joining.starts.clone())];
        for (topic, starts) in &joining.also {
            let layout = cluster.layout(Action::read(topic)).await?;
            inputs.push((Self { layout, ..self.clone() }, starts.clone()));
        }
        for (input, starts) in &mut inputs {
            input.check_input(starts).await?;
        }
        // If the group cannot be seen now, the member looks once it is in.
        if let Ok(description) = cluster.describe_group(group).await {
            let names = Vec::from_iter(inputs.iter().map(|(input, _)| input.layout.name.clone()));
            description.check_same_inputs(group, &names, joining.instance.as_deref())?;
        }
        for (input, _) in &inputs {
            unless_transient(input.cursors().check_rights(group).await)?;
        }
        Ok(inputs)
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
        filling.await.unwrap_or(Ok(false)).map(drop)
    }
}

/// An outage fails no start, since the member does these steps again.
fn unless_transient(step: Result<(), Error>) -> Result<(), Error> {
    step.or_else(|error| if error.is_transient() { Ok(()) } else { Err(error) })
}
