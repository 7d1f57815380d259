//! Tokens that do not come, and tokens that will not do.

use std::future::{pending, ready};
use std::time::{Duration, SystemTime};

use actix::Addr;
use partix::{
    Broker, BrokerBuilder, Consumer, Delivery, DescribeTopic, Error, Fetch, KafkaToken, Publish,
};

use super::issuer::{Answer, Issuer};
use super::{servers, token_url, topic};
use crate::backend::{setting, unique};
use crate::common::{in_time, text, values};
use crate::support::{assert_refused, caught_up, failure_of, record, until};

const HOUR: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_secs(6);

async fn log_in(builder: BrokerBuilder) -> Result<Addr<Broker>, Error> {
    in_time(builder.connect(token_url(&servers()))).await
}

#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains(words), "{error:?}");
}

#[actix::test]
async fn a_first_token_that_will_not_do_fails_the_connect_and_is_asked_for_once() {
    for (answer, cause) in [
        (Answer::ForAnotherAudience, r#"refused the token: {"status":"invalid_token"}"#),
        (Answer::Expired, "gave one that expired"),
    ] {
        let issuer = Issuer::new(HOUR, answer);
        assert_refused(log_in(issuer.by_function()).await, cause);
        assert_refused(log_in(issuer.by_oidc().await).await, cause);
        assert_eq!(issuer.answers.entries().len(), 2);
    }
}

#[actix::test]
async fn an_endpoint_that_gives_no_token_is_named_with_its_reason() {
    let issuer = Issuer::new(HOUR, Answer::Token);
    let oidc = issuer.by_oidc().await;
    let with = |name, value: &str| log_in(oidc.clone().kafka_setting(name, value));
    let wrong = with("sasl.oauthbearer.client.secret", "hunter2").await;
    assert_refused(wrong, "answered 401 Unauthorized: invalid_client");
    assert_eq!(issuer.answers.entries().len(), 1);
    assert_unavailable(with("https.ca.location", "probe").await, "certificate verify failed");

    let authority = std::fs::read_to_string(setting("PARTIX_ISSUER_CA")).unwrap();
    let by_text = oidc.clone().kafka_setting("https.ca.location", "");
    log_in(by_text.kafka_setting("https.ca.pem", authority)).await.unwrap();
    issuer.answer_with(Answer::Down);
    assert_unavailable(log_in(oidc).await, "answered 503");
}

#[actix::test]
async fn a_function_that_fails_panics_or_hangs_is_named() {
    let fails = Issuer::new(HOUR, Answer::Down).by_function();
    assert_unavailable(log_in(fails).await, "the token function failed: the vault is sealed");
    let panics = async || -> Result<KafkaToken, Error> { panic!("no vault") };
    let error = log_in(Broker::builder().kafka_token(panics)).await.unwrap_err();
    assert!(matches!(&error, Error::Panicked { reason, .. } if reason.contains("no vault")));
    let hangs = Broker::builder().kafka_token(pending::<Result<KafkaToken, Error>>);
    assert_unavailable(log_in(hangs).await, "its source did not answer within 10s");
}

#[actix::test]
async fn a_login_that_takes_no_token_never_calls_the_function() -> Result<(), Error> {
    let issuer = Issuer::new(HOUR, Answer::Down);
    issuer.by_function().connect("memory://").await?;
    issuer.by_function().connect(format!("kafka://{}", setting("PARTIX_TOKENS"))).await?;
    assert_eq!(issuer.answers.entries(), []);
    Ok(())
}

#[actix::test]
async fn settings_for_tokens_that_are_at_odds_or_cannot_be_followed_are_named() {
    let oidc = Issuer::new(HOUR, Answer::Token).by_oidc().await;
    let with =
        |name: &str, value| oidc.clone().kafka_setting(format!("sasl.oauthbearer.{name}"), value);
    let function = async || Ok::<_, Error>(KafkaToken::new("hunter2", SystemTime::now()));
    for (builder, cause) in [
        (Broker::builder(), "needs either sasl.oauthbearer.method=oidc or"),
        (oidc.clone().kafka_token(function), "and not both"),
        (with("method", "default"), "needs sasl.oauthbearer.method=oidc"),
        (with("method", "hunter2"), "must be default or oidc"),
        (with("client.credentials.client.secret", ""), "needs sasl.oauthbearer.client.secret"),
        (with("token.endpoint.url", "hunter2"), "must be an https://"),
        (with("token.endpoint.url", "https://a:hunter2@127.0.0.1/"), "no user in it"),
        (with("token.endpoint.url", "https://127.0.0.1:99999/"), "must be an https://"),
        (with("extensions", "logicalCluster=hunter2"), "cannot pass SASL extensions"),
        (with("config", "principal=hunter2"), "kafka_token"),
        (with("assertion.private.key.pem", "hunter2"), "kafka_token"),
        (with("grant.type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), "client_credentials"),
        (oidc.clone().kafka_setting("https.ca.location", "a\0b"), "https.ca.location"),
    ] {
        let error = log_in(builder).await.unwrap_err();
        let shown = error.to_string();
        assert!(matches!(error, Error::Invalid { .. }), "{shown}");
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
    }
    log_in(with("grant.type", "client_credentials")).await.unwrap();
}

/// A transform is running when its tokens turn into `answer`. It ends, and a successor goes on.
async fn end_a_transform_with(answer: Answer, cause: &str) -> Result<(), Error> {
    let ((admin, source), (_, target), group) = (topic().await?, topic().await?, unique("group"));
    let start = async |broker: &Addr<Broker>| {
        let target = target.clone();
        let copy = move |it: Delivery| ready(Ok([Publish::new(&target, text(it.value()))]));
        Consumer::builder(broker, &source, &group).start_transform(copy).await
    };
    let issuer = Issuer::new(BRIEF, Answer::Token);
    let broker =
        log_in(issuer.by_oidc().await.kafka_setting("session.timeout.ms", "10000")).await?;
    let transform = start(&broker).await?;
    admin.send(Publish::new(&source, "before")).await??;
    caught_up(&transform).await?;

    issuer.answer_with(answer);
    assert_refused(Err::<(), _>(failure_of(&transform).await), cause);
    assert_refused(broker.send(DescribeTopic::new(&source)).await?, cause);
    admin.send(Publish::new(&source, "after")).await??;

    issuer.answer_with(Answer::Token);
    until(async || broker.send(DescribeTopic::new(&source)).await.unwrap().is_ok()).await;
    caught_up(&start(&broker).await?).await?;
    let read = async || values(&admin.send(Fetch::new(&target, 0, 0, 10)).await.unwrap().unwrap());
    until(async || read().await.len() >= 2).await;
    assert_eq!(read().await, ["before", "after"]);
    Ok(())
}

#[actix::test]
async fn an_endpoint_that_starts_to_say_no_ends_a_transform_and_loses_nothing() -> Result<(), Error>
{
    end_a_transform_with(Answer::No, "401 Unauthorized: invalid_client").await
}

#[actix::test]
async fn tokens_that_start_to_be_refused_end_a_transform_and_lose_nothing() -> Result<(), Error> {
    end_a_transform_with(Answer::ForAnotherAudience, "the broker refused the token").await
}

#[actix::test]
async fn an_endpoint_that_has_said_no_is_left_alone_until_a_login_needs_it() -> Result<(), Error> {
    let ((_, topic), issuer) = (topic().await?, Issuer::new(BRIEF, Answer::Token));
    let broker = log_in(issuer.by_oidc().await).await?;
    broker.send(Publish::new(&topic, "a")).await??;
    issuer.answer_with(Answer::No);
    until(async || broker.send(DescribeTopic::new(&topic)).await.unwrap().is_err()).await;
    // The broker may end a login just before its token does, so renewals may still be under way.
    // Then it is quiet for longer than the longest pause between two tries.
    let asked = issuer.answers.entries().len();
    let too_many = asked + 4;
    while let next = issuer.answers.entries().len() + 1
        && tokio::time::timeout(BRIEF, issuer.answers.until_len(next)).await.is_ok()
    {
        assert!(next < too_many, "{:?}", issuer.answers.entries());
    }
    Ok(())
}

#[actix::test]
async fn a_consumer_waits_out_a_source_that_is_down_past_its_tokens_end() -> Result<(), Error> {
    let ((admin, topic), issuer) = (topic().await?, Issuer::new(BRIEF, Answer::Token));
    let broker = log_in(issuer.by_function()).await?;
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    issuer.answer_with(Answer::Down);
    let describe = async || broker.send(DescribeTopic::new(&topic)).await.unwrap();
    until(async || describe().await.is_err_and(|it| it.to_string().contains("is sealed"))).await;

    admin.send(Publish::new(&topic, "a")).await??;
    issuer.answer_with(Answer::Token);
    seen.until_len(1).await;
    caught_up(&consumer).await?;
    assert_eq!(seen.entries(), ["a"]);
    Ok(())
}

#[actix::test]
async fn a_publish_to_a_known_topic_names_the_login_that_fails() -> Result<(), Error> {
    let publish_after = async |answer| {
        let ((_, known), (_, other)) = (topic().await?, topic().await?);
        let issuer = Issuer::new(BRIEF, Answer::Token);
        let builder = issuer.by_oidc().await.kafka_setting("message.timeout.ms", "5000");
        let broker = log_in(builder).await?;
        broker.send(Publish::new(&known, "a")).await??;
        issuer.answer_with(answer);
        until(async || broker.send(DescribeTopic::new(&other)).await.unwrap().is_err()).await;
        broker.send(Publish::new(&known, "b")).await?
    };
    let (no_token, bad_token) =
        tokio::join!(publish_after(Answer::No), publish_after(Answer::ForAnotherAudience));
    assert_refused(no_token, "401 Unauthorized");
    let error = bad_token.unwrap_err();
    assert!(error.to_string().contains("invalid_token"), "{error}");
    Ok(())
}
