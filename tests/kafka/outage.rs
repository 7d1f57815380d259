//! While the cluster does not answer. This freezes the broker, so it runs alone.

use std::process::Command;
use std::time::Duration;

use futures::future::join_all;
use partix::{Consumer, Delivery, Error, Publish, Shutdown};

use crate::backend::{setting, topic, unique};
use crate::common::{Gate, Journal, in_time};

struct Frozen;

fn signal(name: &str) {
    let kill = format!("kill -{name} {}", setting("PARTIX_KAFKA_PID"));
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

impl Drop for Frozen {
    fn drop(&mut self) {
        signal("CONT");
    }
}

#[actix::test]
async fn publishes_are_bounded_and_shutdown_reports_the_commit_that_it_could_not_save()
-> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    broker.send(Publish::new(&topic, "before")).await??;
    let (begun, gate) = (Journal::new(), Gate::default());
    let (journal, held) = (begun.clone(), gate.clone());
    let handler = move |_: Delivery| {
        journal.push(());
        let held = held.clone();
        async move {
            held.passed().await;
            Ok(())
        }
    };
    Consumer::builder(&broker, &topic, unique("group")).start(handler).await?;
    begun.until_len(1).await;

    signal("STOP");
    let _thaw = Frozen;
    gate.open();
    let mut publishes: Vec<_> =
        (0..80).map(|_| broker.send(Publish::new(&topic, vec![0; 1 << 20]))).collect();
    let beyond_the_limit = in_time(join_all(publishes.split_off(64))).await;
    assert!(
        beyond_the_limit.iter().all(|it| matches!(it, Ok(Err(Error::Busy { .. })))),
        "{beyond_the_limit:?}"
    );

    // Well short of the 30 s that a publish, and the 45 s that a commit, would go on waiting.
    let shutdown =
        broker.send(Shutdown::within(Duration::from_secs(1))).timeout(Duration::from_secs(15));
    match shutdown.await? {
        Err(Error::Unfinished { left, .. }) => {
            assert_eq!((left[0].committed, left[0].records), (0, 1))
        }
        other => panic!("{other:?}"),
    }
    let in_doubt = in_time(join_all(publishes)).await;
    assert!(
        in_doubt.iter().all(|it| matches!(it, Ok(Err(Error::OutcomeUnknown { .. })))),
        "{in_doubt:?}"
    );
    Ok(())
}
