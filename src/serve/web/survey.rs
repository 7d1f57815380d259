//! A look at every topic, group and consumer, for the dashboard and the metrics.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use actix::Addr;
use futures::{StreamExt, stream};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use crate::broker::Broker;
use crate::dead_letter::list::{self, GroupWithLetters};
use crate::message::consumer::ListConsumers;
use crate::message::group::{DescribeGroup, ListGroups};
use crate::message::lifecycle::DescribeBroker;
use crate::message::topic::{DescribeTopic, ListTopics};
use crate::model::error::Error;
use crate::model::report::{BrokerInfo, ConsumerInfo, GroupInfo, TopicInfo};

const QUESTIONS_AT_ONCE: usize = 16;
const SURVEY_TIME: Duration = Duration::from_secs(25);

pub(super) struct Survey {
    pub time: SystemTime,
    pub broker: BrokerInfo,
    pub topics: Vec<TopicInfo>,
    /// Without those that only mark a place among dead letters.
    pub groups: Vec<GroupWithLetters>,
    pub consumers: Vec<ConsumerInfo>,
    /// Why some topics or groups are left out.
    pub trouble: Option<Error>,
}

type SurveyResult = Result<Arc<Survey>, Error>;

/// Runs one survey at a time, since one can take seconds on a remote back end. All who ask
/// meanwhile share its outcome.
#[derive(Default)]
pub(super) struct Surveyor {
    turn: Mutex<()>,
    latest: watch::Sender<Option<SurveyResult>>,
}

impl Surveyor {
    pub async fn survey(&self, broker: &Addr<Broker>) -> SurveyResult {
        self.share(survey(broker)).await
    }

    async fn share(&self, survey: impl Future<Output = Result<Survey, Error>>) -> SurveyResult {
        let news = self.latest.subscribe();
        let _turn = self.turn.lock().await;
        if news.has_changed().unwrap_or(false)
            && let Some(outcome) = news.borrow().clone()
        {
            return outcome;
        }
        let outcome = survey.await.map(Arc::new);
        self.latest.send_replace(Some(outcome.clone()));
        outcome
    }
}

/// What this process knows is most needed when the back end is in trouble, so it comes regardless.
async fn survey(broker: &Addr<Broker>) -> Result<Survey, Error> {
    let trouble = RefCell::new(None);
    let (groups, topics) = match timeout(SURVEY_TIME, ask_back_end(broker, &trouble)).await {
        Ok(found) => found,
        Err(_) => {
            trouble.replace(Some(Error::Timeout));
            Default::default()
        }
    };
    Ok(Survey {
        time: SystemTime::now(),
        broker: broker.send(DescribeBroker).await??,
        consumers: broker.send(ListConsumers).await??,
        groups: list::count(&groups, &topics),
        topics,
        trouble: trouble.into_inner(),
    })
}

type LastError = RefCell<Option<Error>>;

async fn ask_back_end(
    broker: &Addr<Broker>,
    trouble: &LastError,
) -> (Vec<GroupInfo>, Vec<TopicInfo>) {
    let names = each([ListTopics], trouble, async |list| broker.send(list).await?).await.concat();
    let listed = each(&names, trouble, async |topic| {
        let groups = broker.send(ListGroups::new(topic)).await??;
        Ok(groups.into_iter().map(|group| DescribeGroup::new(topic, group)).collect::<Vec<_>>())
    });
    let questions = listed.await.into_iter().flatten();
    let groups = each(questions, trouble, async |describe| broker.send(describe).await?).await;
    (
        groups,
        each(&names, trouble, async |topic| broker.send(DescribeTopic::new(topic)).await?).await,
    )
}

/// The answers in order, leaving out failures and whatever was deleted since it was listed.
async fn each<Q, A, F: Future<Output = Result<A, Error>>>(
    questions: impl IntoIterator<Item = Q>,
    trouble: &LastError,
    ask: impl Fn(Q) -> F,
) -> Vec<A> {
    let note = |error: &Error| {
        if !matches!(error, Error::UnknownTopic { .. } | Error::UnknownGroup { .. }) {
            trouble.replace(Some(error.clone()));
        }
    };
    let answers = stream::iter(questions).map(ask).buffered(QUESTIONS_AT_ONCE);
    answers.filter_map(|answer| std::future::ready(answer.inspect_err(note).ok())).collect().await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_slow_survey_share_it_and_the_next_gets_a_new_one() {
        let (surveyor, started) = (Surveyor::default(), Cell::new(0));
        let slow = async || {
            started.set(started.get() + 1);
            tokio::time::sleep(Duration::from_secs(1)).await;
            Err(Error::Closed)
        };
        futures::future::join_all((0..50).map(|_| surveyor.share(slow()))).await;
        assert_eq!(started.get(), 1);
        assert_eq!(surveyor.share(slow()).await.err(), Some(Error::Closed));
        assert_eq!(started.get(), 2);
    }
}
