//! No error, log line or `Debug` output has a token or the client's secret in it.

use std::time::{Duration, SystemTime};

use partix::{Consumer, Error, KafkaToken, Publish};
use tracing::Level;

use super::issuer::{Answer, CLIENT_SECRET, Issuer, credentials};
use super::{servers, token_url, topic};
use crate::backend::unique;
use crate::common::{in_time, text};
use crate::proxy::Proxy;
use crate::support::record;

const OPAQUE: &str = "an-opaque-token-0123456789";
const SASL_AUTHENTICATE: i16 = 36;
const IS_CHILD: &str = "PARTIX_SHOW_LOGS";

/// The logs come from many threads, so it runs again in a process that has no other test.
#[actix::test]
async fn no_secret_is_shown_whoever_repeats_it() -> Result<(), Error> {
    if std::env::var_os(IS_CHILD).is_some() {
        tracing_subscriber::fmt().with_max_level(Level::TRACE).init();
        return show_everything().await;
    }
    let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
    again.args(["no_secret_is_shown_whoever_repeats_it", "--nocapture"]).env(IS_CHILD, "1");
    let ended = in_time(again.kill_on_drop(true).output()).await.unwrap();
    let shown = text(&ended.stdout) + &text(&ended.stderr);
    assert!(ended.status.success(), "{shown}");
    for said in [
        "SASL OAUTHBEARER authentication successful",
        "invalid_client: [secret] POST /token",
        "the vault is sealed; it had [secret]",
        "SASL authentication error: bad token [secret]",
    ] {
        assert!(shown.contains(said), "{said} is missing");
    }
    for secret in ["eyJ", OPAQUE, CLIENT_SECRET, &credentials()] {
        assert_eq!(shown.lines().find(|line| line.contains(secret)), None);
    }
    Ok(())
}

async fn show_everything() -> Result<(), Error> {
    let ((_, topic), url) = (topic().await?, token_url(&servers()));
    let issuer = Issuer::new(Duration::from_secs(10), Answer::Token);
    let builder = issuer.by_oidc().await.kafka_setting("debug", "all");
    let broker = builder.clone().connect(&url).await?;
    broker.send(Publish::new(&topic, "a")).await??;
    let (_consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    seen.until_len(1).await;

    issuer.answer_with(Answer::No);
    issuer.answers.until(|answers| answers.contains(&Answer::No)).await;
    println!("{builder:?} {:?}", builder.clone().connect(&url).await);
    println!("{:?}", issuer.by_function().connect(&url).await);

    let proxy = Proxy::start(servers()).await;
    proxy.change_replies(|key, reply| {
        if key == SASL_AUTHENTICATE {
            *reply = refusal(&reply[..4], &format!("bad token {OPAQUE}"));
        }
    });
    let token = KafkaToken::new(OPAQUE, SystemTime::now() + Duration::from_secs(60));
    println!("{token:?}");
    let builder =
        partix::Broker::builder().kafka_token(async move || Ok::<_, Error>(token.clone()));
    println!("{:?}", builder.connect(token_url(&proxy.address)).await);
    Ok(())
}

/// An answer of version 1 with the error `SASL_AUTHENTICATION_FAILED`, no message and no lifetime.
fn refusal(correlation: &[u8], words: &str) -> Vec<u8> {
    let length = (words.len() as i16).to_be_bytes();
    [correlation, &58i16.to_be_bytes(), &length, words.as_bytes(), &[0; 12]].concat()
}
