//! Looking at a member's group from outside, for what librdkafka does not notice.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::membership::MemberContext;
use super::state::Command;
use crate::kafka::net::settings::TOPIC_CHECK_INTERVAL;

impl MemberContext {
    /// Ready when the member must join its group anew, for one of two reasons.
    ///
    /// - Its coordinator has been out of reach for a whole session. librdkafka notices that only
    ///   between rebalances.
    /// - A partition has been left with no owner. A static member that comes back gets its old share
    ///   with no rebalance, whatever was added meanwhile.
    ///
    /// It also ends a consumer with several inputs beside a client that knows nothing of them, and so stays.
    pub async fn until_out_of_step(&self) {
        let (session, topic, group) = (self.session, self.topic().as_str(), &*self.group);
        let interval = TOPIC_CHECK_INTERVAL.min(session / 4);
        let (mut answered, mut left_out_since) = (Instant::now(), None);
        let mut at_odds_since = None;
        loop {
            let asked = timeout_at(answered + session, self.cluster.describe_group(&self.group));
            let description = match asked.await {
                Ok(Err(error)) if error.is_transient() => continue,
                Ok(description) => description.unwrap_or_default(),
                Err(_) => {
                    tracing::warn!(
                        topic,
                        group,
                        ?session,
                        "a consumer has not heard from its group"
                    );
                    return self.member.do_send(Command::SessionLost);
                }
            };
            answered = Instant::now();
            self.has_company.store(description.members_on(topic).count() > 1, Relaxed);
            if self.inputs.len() > 1 && description.shows_inputs() {
                let checked = self.check_company(&description);
                at_odds_since = at_odds_since.or(Some(answered)).filter(|_| checked.is_err());
                // Until then, it may be a member that is about to be refused.
                if let Err(error) = checked
                    && at_odds_since.is_some_and(|since| answered - since >= session)
                {
                    self.member.do_send(Command::End(error));
                }
            }
            // A fetch notices a deletion at once, but a member may have no partition, or no room.
            let partitions = timeout(interval, self.clone().check_topic()).await.ok().flatten();
            let is_left_out = description.has_left_out(topic, partitions.unwrap_or(0));
            left_out_since = left_out_since.or(Some(answered)).filter(|_| is_left_out);
            // Until then, it may be one that the group's leader is about to notice.
            if left_out_since.is_some_and(|since| answered - since >= TOPIC_CHECK_INTERVAL) {
                return tracing::info!(topic, group, "rejoining, since a partition has no owner");
            }
            sleep(interval).await;
        }
    }
}
