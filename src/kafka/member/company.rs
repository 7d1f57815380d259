//! Making sure that a group's other members read the same inputs as this one.
//!
//! A start looks before it joins, but cannot see a member that joins at the same time, nor any during a
//! rebalance. So a member looks again once it is in, and opens no lease before that. Of two that differ,
//! the later to join then sees the other.

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};
use tokio::time::sleep;

use super::membership::MemberContext;
use super::state::Command;
use crate::kafka::admin::description::GroupDescription;
use crate::kafka::net::errors::LOOK_AGAIN;
use crate::model::Name;
use crate::model::error::Error;

/// Ready once the member is known to fit its group, or not to.
pub(super) type Admission = Shared<LocalBoxFuture<'static, Result<(), Error>>>;

impl MemberContext {
    pub fn input_names(&self) -> Vec<Name> {
        self.inputs.iter().map(|input| input.layout.name.clone()).collect()
    }

    pub fn check_company(&self, description: &GroupDescription) -> Result<(), Error> {
        description.check_same_inputs(&self.group, &self.input_names(), self.instance.as_deref())
    }

    /// It ends a consumer that does not fit, even one that has no partition.
    pub fn seek_admission(&self) -> Admission {
        let context = self.clone();
        let look = async move {
            let checked = context.check_settled_company().await;
            checked.inspect_err(|error| context.member.do_send(Command::End(error.clone())))
        };
        let admission = look.boxed_local().shared();
        actix::spawn(admission.clone());
        admission
    }

    async fn check_settled_company(&self) -> Result<(), Error> {
        let mut looks = 0u32;
        while self.member.connected() {
            match self.cluster.describe_group(&self.group).await {
                Ok(description) if description.shows_inputs() => {
                    return self.check_company(&description);
                }
                // Members of other programs may read topics that this user cannot see.
                Err(error) if !error.is_transient() => return Ok(()),
                _ => looks = looks.saturating_add(1),
            }
            sleep(LOOK_AGAIN.delay(looks / 4, fastrand::f64())).await;
        }
        Err(Error::Closed)
    }
}
