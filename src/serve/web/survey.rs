//! A look at every topic, group and consumer, for the dashboard and the metrics.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use actix::Addr;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::watch::Stored;
use crate::broker::{Broker, ConsumerSurvey, SurveyConsumers};
use crate::dead_letter::tally::LetterTally;
use crate::message::lifecycle::{DescribeBroker, SurveyBackend};
use crate::model::error::Error;
use crate::model::report::BrokerInfo;
use crate::model::time::wall_clock;

/// How long a page or a scrape waits for the back end. Prometheus gives up at 10 s by default, and
/// an outage is when both matter most.
pub(super) const BACKEND_TIME: Duration = Duration::from_millis(2_500);

const SURVEY_TIME: Duration = Duration::from_secs(25);

/// What a back end last said stands in for it for this long, as a sample does in Prometheus.
const KEPT_FOR: Duration = Duration::from_secs(5 * 60);

pub(super) struct Survey {
    pub time: SystemTime,
    pub broker: BrokerInfo,
    pub consumers: ConsumerSurvey,
    /// `None` if the back end has said nothing lately.
    pub stored: Option<Arc<Stored>>,
    /// Set if `stored` is not from this survey, with the reason.
    pub silence: Option<Error>,
}

impl Survey {
    /// An error if there is nothing, which must not pass for a broker with no topics.
    pub fn last_known(&self) -> Result<&Stored, Error> {
        self.stored.as_deref().ok_or_else(|| self.silence.clone().unwrap_or(Error::Timeout))
    }
}

/// Asks the back end once at a time, since a remote one can take seconds. All who ask meanwhile
/// share its answer, which is kept even if they have all given up.
#[derive(Default)]
pub(super) struct Surveyor {
    /// Lives as long as the task that is asking.
    asking: Mutex<Weak<()>>,
    latest: watch::Sender<Latest>,
}

#[derive(Clone, Default)]
struct Latest {
    stored: Option<Arc<Stored>>,
    silence: Option<Error>,
}

impl Surveyor {
    /// What this process knows is most needed when the back end is in trouble, so it comes regardless.
    pub async fn survey(&self, broker: &Addr<Broker>, patience: Duration) -> Result<Survey, Error> {
        let ask = |earlier| ask_backend(broker.clone(), earlier);
        let (Latest { stored, silence }, consumers) =
            futures::join!(self.share(ask, patience), broker.send(SurveyConsumers));
        let (time, broker) = (wall_clock(), broker.send(DescribeBroker).await??);
        Ok(Survey { time, broker, consumers: consumers??, stored, silence })
    }

    /// What the back end says from now on. A survey that is under way may have missed a change.
    pub async fn up_to_date(&self, broker: &Addr<Broker>) -> Result<Arc<Stored>, Error> {
        let share = || self.share(|earlier| ask_backend(broker.clone(), earlier), SURVEY_TIME);
        if self.asking.lock().strong_count() > 0 {
            share().await.silence.map_or(Ok(()), Err)?;
        }
        let Latest { stored, silence } = share().await;
        silence.map_or(stored.ok_or(Error::Timeout), Err)
    }

    async fn share<F: Future<Output = Result<Stored, Error>> + Send + 'static>(
        &self,
        ask: impl FnOnce(Option<Arc<Stored>>) -> F,
        patience: Duration,
    ) -> Latest {
        let mut news = {
            let mut asking = self.asking.lock();
            // Subscribed first, so that a task that ends meanwhile is either heard or replaced.
            let news = self.latest.subscribe();
            if asking.strong_count() == 0 {
                let (task, latest) = (Arc::new(()), self.latest.clone());
                *asking = Arc::downgrade(&task);
                let ask = ask(news.borrow().stored.clone());
                tokio::spawn(async move {
                    let answer = ask.await;
                    latest.send_modify(|latest| {
                        latest.update(answer);
                        drop(task);
                    });
                });
            }
            news
        };
        let is_late = timeout(patience, news.changed()).await.is_err();
        let Latest { stored, silence } = news.borrow().clone();
        Latest {
            stored: stored.filter(|stored| stored.at.elapsed() < KEPT_FOR),
            silence: if is_late { Some(no_answer(patience)) } else { silence },
        }
    }
}

impl Latest {
    fn update(&mut self, answer: Result<Stored, Error>) {
        match answer {
            Ok(stored) => *self = Self { stored: Some(Arc::new(stored)), silence: None },
            Err(error) => self.silence = Some(error),
        }
    }
}

async fn ask_backend(broker: Addr<Broker>, earlier: Option<Arc<Stored>>) -> Result<Stored, Error> {
    let answer = timeout(SURVEY_TIME, broker.send(SurveyBackend)).await;
    let survey = answer.map_err(|_| no_answer(SURVEY_TIME))???;
    if let Some(trouble) = survey.trouble.as_ref().filter(|_| survey.topics.is_empty()) {
        return Err(trouble.clone());
    }
    let mut stored = Stored::new(survey, earlier.as_deref());
    let (client, mut budget) = (Broker::client(&broker), LetterTally::budget());
    for group in &mut stored.groups {
        group.letters.read(&client, &group.info, &mut budget).await;
    }
    Ok(stored)
}

fn no_answer(time: Duration) -> Error {
    Error::Unavailable { reason: format!("the back end has not answered in {time:?}") }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn answer_after(wait: Duration, started: Arc<AtomicU32>) -> Result<Stored, Error> {
        started.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(wait).await;
        Ok(Stored::new(Default::default(), None))
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_slow_survey_share_it_and_the_next_gets_a_new_one() {
        let (surveyor, started) = (Surveyor::default(), Arc::<AtomicU32>::default());
        let ask = |_| surveyor.share(|_| answer_after(SECOND, started.clone()), SURVEY_TIME);
        futures::future::join_all((0..50).map(ask)).await;
        assert_eq!(started.load(Ordering::Relaxed), 1);
        assert_eq!(ask(0).await.silence, None);
        assert_eq!(started.load(Ordering::Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_came_too_late_for_one_caller_stands_in_for_the_next_for_a_while() {
        let surveyor = Surveyor::default();
        let ask = async |takes| {
            let latest = surveyor.share(|_| answer_after(takes, Arc::default()), SECOND).await;
            assert_eq!(latest.silence, Some(no_answer(SECOND)));
            latest.stored.map(|stored| stored.at.elapsed())
        };
        assert_eq!(ask(2 * SECOND).await, None);
        tokio::time::advance(SECOND).await;
        tokio::time::sleep(SECOND).await;
        assert_eq!(ask(2 * KEPT_FOR).await, Some(2 * SECOND));
        tokio::time::sleep(KEPT_FOR).await;
        assert_eq!(ask(SECOND).await, None);
    }
}
