//! What would corrupt keyed state is refused, with the reason.

use std::fmt::Debug;

use partix::{
    CaughtUp, Commit, Consumer, CreateTopic, DeadLetter, DeleteGroup, DeleteTopic, Error, Event,
    Keyed, ListDeadLetters, Position, Publish, ResetState, Seek, Topic, WhenEnded,
};

use super::state::count;
use super::{Fixture, ask, stop};
use crate::backend::unique;

#[track_caller]
pub(super) fn assert_names(result: Result<impl Debug, Error>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

/// A group that has counted `a` twice, and is stopped.
async fn counted() -> Result<Fixture, Error> {
    let it = Fixture::new(1).await?;
    it.send("a a").await?;
    let counter = it.counter(it.consumer()).await?;
    ask(&counter, CaughtUp).await?;
    stop(&counter).await.map(|()| it)
}

#[actix::test]
async fn an_event_that_goes_past_a_limit_becomes_a_dead_letter_and_changes_nothing()
-> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let state = it.state::<(f64, String)>();
    let own = state.clone();
    let handler = async move |keyed: &mut Keyed<(f64, String)>, _: Event| {
        let far = keyed.time() + std::time::Duration::from_hours(1);
        keyed.set((1.0, String::new()));
        match keyed.key() {
            b"huge" => keyed.set((1.0, "x".repeat(2 << 20))),
            b"nan" => keyed.set((f64::NAN, String::new())),
            b"unnamed" => keyed.set_timer("", far),
            b"long" => keyed.set_timer(&"x".repeat(256), far),
            b"many" => (0..1_001).for_each(|n| keyed.set_timer(&n.to_string(), far)),
            _ => keyed.publish(Publish::new(&own, (2.0, String::new())).key("other")),
        }
        Ok(())
    };
    ask(&it.broker, Publish::new(&it.topic, "keyless")).await?;
    it.send("huge nan unnamed long many direct").await?;
    let consumer = it.consumer().start_stateful(&state, handler).await?;
    ask(&consumer, CaughtUp).await?;

    let letters = ask(&it.broker, ListDeadLetters::new(&it.topic, &it.group)).await?.letters;
    let causes = [
        "no key",
        "value's size",
        "decode",
        "timer's name",
        "timer's name",
        "key's timers",
        "only set",
    ];
    assert_eq!(letters.len(), causes.len());
    for (letter, cause) in letters.iter().filter_map(DeadLetter::of).zip(causes) {
        assert!(letter.error.contains(cause), "{}", letter.error);
    }
    assert!(it.records_in(state.name()).await?.is_empty());
    stop(&consumer).await
}

#[actix::test]
async fn state_that_another_program_has_changed_is_taken_only_on_request() -> Result<(), Error> {
    let it = counted().await?;
    ask(&it.broker, Publish::new(it.state::<u64>(), 7).key("a")).await?;
    assert_names(ask(&it.counter(it.consumer()).await?, WhenEnded).await, "has written there");
    it.send("a").await?;
    let counter = it.counter(it.consumer().adopt_state()).await?;
    ask(&counter, CaughtUp).await?;
    assert_eq!(it.counts().await?, "a=8");
    stop(&counter).await
}

#[actix::test]
async fn a_state_topic_that_does_not_fit_or_is_taken_fails_the_start() -> Result<(), Error> {
    let it = counted().await?;
    let start = |topic: String, partitions| {
        let builder = Consumer::builder(&it.broker, &it.topic, unique("other"));
        async move { builder.start_stateful(&Topic::json(topic, partitions), count).await }
    };
    assert_names(start(it.state::<u64>().name().into(), 1).await, "another group");
    assert_names(start(unique("state"), 2).await, "has 2 partitions");
    assert_names(start(it.topic.clone(), 1).await, "a topic that the group reads");
    let expiring = unique("state");
    ask(
        &it.broker,
        CreateTopic::new(&expiring, 1).compact().max_age(std::time::Duration::from_hours(1)),
    )
    .await?;
    assert_names(start(expiring, 1).await, "could lose keys");
    assert_names(start(it.target().await?, 1).await, "compact");
    stop(&it.counter(it.consumer()).await?).await
}

#[actix::test]
async fn a_move_back_is_refused_and_a_reset_starts_again_from_nothing() -> Result<(), Error> {
    let it = counted().await?;
    let reset = ResetState::new(&it.topic, &it.group, it.state::<u64>());
    assert_names(ask(&it.broker, Commit::new(&it.topic, &it.group, 0, 1)).await, "ResetState");
    it.send("skipped").await?;
    ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Latest)).await?;
    let counter = it.counter(it.consumer()).await?;
    assert_names(
        ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Earliest)).await,
        "twice",
    );
    let preview =
        ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Earliest).preview()).await;
    assert!(matches!(preview, Err(Error::StatefulRewind { .. })), "{preview:?}");
    ask(&it.broker, Seek::new(&it.topic, &it.group, Position::Latest).preview()).await?;
    assert_names(ask(&it.broker, reset.clone()).await, "running consumers");
    it.send("a").await?;
    ask(&counter, CaughtUp).await?;
    assert_eq!(it.counts().await?, "a=3");
    stop(&counter).await?;

    assert_names(
        ask(&it.broker, ResetState::new(&it.topic, "other", it.state::<u64>())).await,
        "keeps no state",
    );
    ask(&it.broker, reset).await?;
    let counter = it.counter(it.consumer()).await?;
    ask(&counter, CaughtUp).await?;
    assert_eq!(it.counts().await?, "a=3 skipped=1");
    stop(&counter).await
}

#[actix::test]
async fn state_that_does_not_go_with_the_commit_ends_the_consumer_unless_it_is_adopted()
-> Result<(), Error> {
    let it = counted().await?;
    ask(&it.broker, DeleteGroup::new(&it.topic, &it.group)).await?;
    assert_names(ask(&it.counter(it.consumer()).await?, WhenEnded).await, "was deleted");
    assert_eq!(it.counts().await?, "a=2");

    let counter = it.counter(it.consumer().adopt_state()).await?;
    ask(&counter, CaughtUp).await?;
    assert_eq!(it.counts().await?, "a=4");
    stop(&counter).await?;

    ask(&it.broker, DeleteTopic::new(it.state::<u64>())).await?;
    assert_names(ask(&it.counter(it.consumer()).await?, WhenEnded).await, "made anew");
    Ok(())
}

#[actix::test]
async fn stored_state_that_does_not_decode_ends_the_consumer_and_loses_no_record()
-> Result<(), Error> {
    let it = counted().await?;
    it.send("a").await?;
    let as_text = async |_: &mut Keyed<String>, _: Event| Ok(());
    let consumer = it.consumer().start_stateful(&it.state(), as_text).await?;
    assert_names(ask(&consumer, WhenEnded).await, "the stored state");
    let counter = it.counter(it.consumer()).await?;
    ask(&counter, CaughtUp).await?;
    assert_eq!(it.counts().await?, "a=3");
    stop(&counter).await
}
