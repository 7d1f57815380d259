//! A request gets the reply that its group has stored for it, or the reason that there is none.

use std::time::Duration;

use actix::Addr;
use futures::future::try_join_all;
use partix::{
    Consumer, Delivery, Error, Event, Keyed, Nack, NewRecord, NotHandled, Pause, Requester, Resume,
    Topic,
};

use super::{Fixture, ask, stop};
use crate::backend::unique;
use crate::common::PATIENCE;

impl Fixture {
    fn payments(&self) -> (Topic<i64>, Topic<Option<i64>>) {
        (
            Topic::json(&self.topic, self.partitions),
            Topic::json(format!("{}-replies", self.topic), 2),
        )
    }

    async fn teller(&self) -> Result<Requester<i64, Option<i64>>, Error> {
        let (payments, replies) = self.payments();
        Ok(Requester::open(&self.broker, &payments, &self.group, &replies).await?.within(PATIENCE))
    }

    /// It replies with the new balance, unless that would be negative. It rejects 0, and has no reply to 13.
    async fn ledger(&self) -> Result<Addr<Consumer>, Error> {
        let (payments, replies) = self.payments();
        let handler = async move |account: &mut Keyed<i64>, event: Event<i64>| {
            let Event::Record(payment) = event else { return Ok(()) };
            let after = match *payment.payload() {
                0 => return Err(Nack::reject("nothing to pay")),
                13 => return Ok(()),
                cents => Some(account.get().unwrap_or(&0) + cents).filter(|&after| after >= 0),
            };
            after.into_iter().for_each(|after| account.set(after));
            account.publish(payment.reply(&replies, after));
            Ok(())
        };
        Consumer::builder(&self.broker, &payments, &self.group)
            .start_stateful(&self.state(), handler)
            .await
    }
}

fn payment(cents: i64, request: &str) -> NewRecord<i64, i64> {
    NewRecord::new(cents).key("ada").idempotency_key(request)
}

#[actix::test]
async fn a_burst_never_overdraws_and_a_retry_gets_its_first_reply_after_a_restart()
-> Result<(), Error> {
    let it = Fixture::new(2).await?;
    let (teller, ledger) = (it.teller().await?, it.ledger().await?);
    assert_eq!(teller.ask(payment(100, "deposit")).await?, Some(100));
    let burst = async |teller: &Requester<_, _>| {
        try_join_all((0..10).map(|n| teller.ask(payment(-50, &format!("req-{n}"))))).await
    };
    let replies = burst(&teller).await?;
    assert_eq!(Vec::from_iter(replies.iter().flatten()), [&50, &0]);

    stop(&ledger).await?;
    let (teller, ledger) = (it.teller().await?, it.ledger().await?);
    assert_eq!(teller.ask(payment(500, "more")).await?, Some(500));
    assert_eq!(burst(&teller).await?, replies);
    assert!(matches!(teller.ask(payment(-1, "req-0")).await, Err(Error::KeyReused { .. })));
    stop(&ledger).await
}

#[actix::test]
async fn a_request_with_no_reply_says_why() -> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let (teller, ledger) = (it.teller().await?, it.ledger().await?);
    for _ in 0..2 {
        let Err(Error::NotHandled { why, reason, .. }) = teller.ask(payment(0, "zero")).await
        else {
            panic!()
        };
        assert_eq!((why, reason.as_deref()), (NotHandled::DeadLetter, Some("nothing to pay")));
    }
    let unanswered = teller.ask(payment(13, "unlucky")).await.unwrap_err();
    assert!(unanswered.to_string().contains("holds no reply"), "{unanswered}");

    ask(&ledger, Pause).await?;
    let late = teller.clone().within(Duration::from_millis(100)).ask(payment(5, "late")).await;
    assert!(matches!(late, Err(Error::OutcomeUnknown { .. })), "{late:?}");
    ask(&ledger, Resume).await?;
    assert_eq!(teller.ask(payment(5, "late")).await?, Some(5));
    stop(&ledger).await
}

#[actix::test]
async fn only_the_named_groups_reply_counts_and_a_plain_handler_can_give_one() -> Result<(), Error>
{
    let it = Fixture::new(1).await?;
    let (teller, (payments, replies)) = (it.teller().await?, it.payments());
    let replying = |group: String, reply: i64| {
        let (broker, replies) = (it.broker.clone(), replies.clone());
        Consumer::builder(&it.broker, &payments, group).start(move |payment: Delivery<i64>| {
            let sent = broker.send(payment.reply(&replies, Some(reply)));
            async { Ok(sent.await?.map(drop)?) }
        })
    };
    let other = replying(unique("other"), 1).await?;
    let asked = tokio::spawn(teller.ask(payment(5, "req")));
    ask(&it.broker, partix::CaughtUp).await?;
    let named = replying(it.group.clone(), 2).await?;
    assert_eq!([asked.await.unwrap()?, teller.ask(payment(5, "req")).await?], [Some(2); 2]);
    stop(&other).await.and(stop(&named).await)
}
