//! Starting a member of a group.

use std::time::Duration;

use tokio::time::timeout;

use super::GroupAccess;
use super::commits::Freshness::Latest;
use crate::kafka::admin::offsets::{SavedOffset, first_input_of};
use crate::kafka::member::KafkaMember;
use crate::kafka::net::errors::Action;
use crate::lease::{JoinRequest, Source};
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::Starts;

/// A start waits this long to save a new group's offsets. After that its member does it.
const REGISTER_TIME: Duration = Duration::from_secs(5);

impl GroupAccess<'_> {
    pub async fn join(self, mut joining: JoinRequest) -> Result<Box<dyn Source>, Error> {
        let (first, starts) = (&self.layout.name, std::mem::take(&mut joining.starts));
        let mut inputs = vec![(self.layout.clone(), self.prepare_input(first, starts).await?)];
        for (topic, starts) in std::mem::take(&mut joining.also) {
            let layout = self.cluster.layout(Action::read(&topic)).await?;
            let other = Self { layout: layout.clone(), ..self.clone() };
            inputs.push((layout, other.prepare_input(first, starts).await?));
        }
        let launch = KafkaMember::launch(self.cluster.clone(), inputs, self.group, joining);
        let (handle, joined) = launch.await?;
        self.known.members.borrow_mut().push(handle);
        // A join may wait for a whole rebalance, which must not hold up the group's other requests.
        drop(self.guard);
        joined.await
    }

    /// Gives where a member that subscribes to `first` is to begin in this topic.
    async fn prepare_input(&self, first: &Name, mut starts: Starts) -> Result<Starts, Error> {
        // A partition that was added since the group began is read from its first record.
        let Starts { offsets, is_exact } = &starts;
        if !offsets.is_empty() && !is_exact && self.saved(Latest).await?.iter().any(Option::is_some)
        {
            starts = Starts::default();
        }
        // So the group exists from now on, and a missing right shows without a wait for the join.
        let register = async {
            let saved = self.saved(Latest).await?;
            self.check_no_other_readers(first, &saved).await?;
            self.cursors().check_rights(&self.group).await?;
            timeout(REGISTER_TIME, self.fill_in(&saved, &starts)).await.unwrap_or(Ok(false))
        };
        match register.await {
            Err(error) if !error.is_transient() => Err(error),
            _ => Ok(starts),
        }
    }

    /// Kafka shares a partition out only among those who subscribe to its topic. So members that
    /// subscribe to different ones could both read it.
    async fn check_no_other_readers(
        &self,
        first: &Name,
        saved: &[Option<SavedOffset>],
    ) -> Result<(), Error> {
        let mut rivals =
            Vec::from_iter(first_input_of(saved).into_iter().chain([self.layout.name.clone()]));
        rivals.retain(|rival| rival != first);
        if rivals.is_empty() {
            return Ok(());
        }
        let description = self.cluster.describe_group(&self.group).await?;
        let Some(theirs) = description.topics().find(|topic| rivals.contains(topic)) else {
            return Ok(());
        };
        let reason = format!(
            "group {:?} has consumers that are built on topic {theirs:?}, and may read topic {:?}; stop those \
             first, or use another group",
            self.group,
            self.topic()
        );
        Err(Error::invalid("input", reason))
    }
}
