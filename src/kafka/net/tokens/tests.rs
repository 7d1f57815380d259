use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn caller(function: impl AsyncFn() -> Result<KafkaToken, Error> + Send + Sync + 'static) -> Caller {
    let threads = Arc::new(Semaphore::new(MOST_STUCK_CALLS));
    Caller { function: TokenFunction::new(function), secrets: Secrets::default(), threads }
}

fn in_an_hour() -> SystemTime {
    SystemTime::now() + Duration::from_secs(3600)
}

#[tokio::test(start_paused = true)]
async fn calls_that_block_their_threads_fail_in_time_and_do_not_pile_up() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = parking_lot::Mutex::new(released);
    let caller = caller(async move || {
        let _ = released.lock().recv();
        Ok(KafkaToken::new("late", in_an_hour()))
    });
    for _ in 0..MOST_STUCK_CALLS {
        // A paused clock does not move by itself while a helper thread runs.
        let (called, ()) = tokio::join!(biased; caller.call(), tokio::time::advance(2 * CALL_TIME));
        assert_eq!(called.unwrap_err(), passing("its source did not answer within 10s"));
    }
    assert!(caller.call().await.unwrap_err().to_string().contains("have never returned"));
    drop(release);
    drop(caller.threads.acquire().await);
    assert_eq!(caller.call().await.unwrap().value, "late");
}

#[test]
fn a_token_that_could_not_be_sent_is_refused_and_a_jwts_own_expiry_counts() {
    for value in ["", "Bearer x", "x\n", "x\u{1}admin=true", "ü", &"x".repeat(1 << 20)] {
        let error = checked(KafkaToken::new(value, in_an_hour())).unwrap_err();
        assert!(error.to_string().contains("ASCII characters"), "{error}");
    }
    let jwt = |claims: &str| {
        let value = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims));
        checked(KafkaToken::new(value, in_an_hour()))
    };
    assert!(jwt(r#"{"exp":1000}"#).unwrap_err().to_string().contains("expired"));
    for claims in [r#"{"exp":1e300}"#, r#"{"exp":-1}"#, r#"{"exp":"soon"}"#, "[]"] {
        assert!(jwt(claims).is_ok(), "{claims}");
    }
}

#[tokio::test]
async fn logins_share_a_token_until_one_asks_for_another_and_the_function_goes_with_the_source() {
    let (calls, (kept, mut dropped)) = (AtomicUsize::new(0), watch::channel(()));
    let function = TokenFunction::new(async move || {
        let _kept = &kept;
        Ok(KafkaToken::new(calls.fetch_add(1, Ordering::Relaxed).to_string(), in_an_hour()))
    });
    let source = TokenSource::start(function, Secrets::default()).await.unwrap();
    let value = async || source.for_login().await.unwrap().value;
    assert_eq!([value().await, value().await], ["0", "0"]);
    source.renew_early();
    source.renew_early();
    assert_eq!([value().await, value().await], ["1", "1"]);
    drop(source);
    assert!(timeout(CALL_TIME, dropped.changed()).await.unwrap().is_err());
}
