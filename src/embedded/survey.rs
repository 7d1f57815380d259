//! Describing every topic and group, a few at a time, so that other requests get their turn.

use actix::Addr;
use futures::{StreamExt, stream};

use super::actors::TopicSupervisor;
use super::state::TopicCommand;
use crate::actor::{ASKED_AT_ONCE, ask};
use crate::backend::{GroupRequest, TopicRequest};
use crate::model::error::Error;
use crate::model::report::BackendSurvey;

pub(super) async fn survey(topics: Vec<Addr<TopicSupervisor>>) -> BackendSurvey {
    let mut survey = BackendSurvey::default();
    let mut answers = stream::iter(&topics).map(describe).buffered(ASKED_AT_ONCE);
    while let Some(answer) = answers.next().await {
        // The only failure is of a topic that has been deleted since.
        let BackendSurvey { topics, groups, transactions, .. } = answer.unwrap_or_default();
        survey.topics.extend(topics);
        survey.groups.extend(groups);
        survey.transactions.extend(transactions);
    }
    survey
}

async fn describe(topic: &Addr<TopicSupervisor>) -> Result<BackendSurvey, Error> {
    let mut groups = Vec::new();
    for name in ask(topic, |reply| TopicCommand::Request(TopicRequest::ListGroups(reply))).await? {
        let describe = |reply| GroupRequest::Describe { must_exist: true, reply };
        let request =
            |reply| TopicCommand::Request(TopicRequest::Group(name.into(), describe(reply)));
        groups.extend(ask(topic, request).await);
    }
    let (info, transactions) = ask(topic, TopicCommand::Survey).await?;
    Ok(BackendSurvey { topics: vec![info], groups, transactions, trouble: None })
}
