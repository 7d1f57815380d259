//! What the scenario needs to know of an application: its inputs, its rules and its clients.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::model::Step;
use super::run::Run;
use crate::{ConsumerBuilder, Publish, Record};

/// Milliseconds since the run began.
pub(super) type Time = u64;

/// Every key is one byte.
pub(super) type Key = u8;

#[derive(Debug, Clone, Copy)]
pub(super) enum Cause<I> {
    Record(I),
    Timer(&'static str),
}

/// What an event does besides changing its key's state.
#[derive(Default)]
pub(super) struct Decision {
    /// `None` cancels one.
    pub timers: Vec<(&'static str, Option<Time>)>,
    pub reply: Option<bool>,
    pub output: Option<Publish>,
    /// The call makes its changes and is then rejected, so none of them may count.
    pub is_poison: bool,
}

pub(super) trait Service: Sized + 'static {
    type Input: Copy + Debug;
    type State: Copy + Debug + PartialEq + Serialize + DeserializeOwned;
    /// What the clients were told.
    type Answers;

    const INPUTS: &[&str];
    const TIMERS: &[&str];
    /// A budget that holds any one input, and hardly more.
    const LEAST_BUDGET: usize;

    fn builder(run: &Run) -> ConsumerBuilder<Self::Input>;

    /// Decodes a record of the input with this index for the model, which has no consumer to do it.
    fn read(input: usize, record: &Record) -> Self::Input;

    fn decide(state: &mut Option<Self::State>, cause: Cause<Self::Input>, time: Time) -> Decision;

    async fn run_clients(run: &Run) -> anyhow::Result<Self::Answers>;

    /// Checks what only this service promises, once the handler is known to agree with the `steps`.
    async fn check(run: &Run, steps: &[Step<Self>], answers: Self::Answers) -> anyhow::Result<()>;
}

/// It shows the event and the state that this left, so no wrong order or lost change goes unseen.
pub(super) fn line<S: Service>(
    time: Time,
    cause: Cause<S::Input>,
    state: Option<S::State>,
) -> String {
    format!("{time} {cause:?} {state:?}")
}
