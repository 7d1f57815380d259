//! Faults that a user's test injects.

use std::time::Duration;

use partix::{CaughtUp, Commit, Error, Fault, InjectFault, Publish, Stop};

use super::{Fixture, ask};
use crate::common::text;

#[actix::test]
async fn publishes_fail_are_slow_or_are_stored_unconfirmed_in_turn_and_keep_their_order()
-> Result<(), Error> {
    let it = Fixture::new(1).await?;
    let slow = Fault::Slow(Duration::from_millis(20));
    for (fault, times) in [(Fault::Fail, 2), (Fault::OutcomeUnknown, 1), (slow, 1)] {
        ask(&it.broker, InjectFault::publishes(&it.topic, fault).times(times)).await?;
    }
    let sent =
        ["a", "b", "c", "d", "e"].map(|value| it.broker.send(Publish::new(&it.topic, value)));
    let replies: Vec<_> = futures::future::try_join_all(sent).await?;
    use Error::{OutcomeUnknown, Unavailable};
    let is_expected = matches!(
        replies[..],
        [
            Err(Unavailable { .. }),
            Err(Unavailable { .. }),
            Err(OutcomeUnknown { .. }),
            Ok(_),
            Ok(_)
        ]
    );
    assert!(is_expected, "{replies:?}");
    assert_eq!(Vec::from_iter(it.log(0).await?.iter().map(|it| text(it.value()))), ["c", "d", "e"]);
    Ok(())
}

#[actix::test]
async fn commits_go_wrong_for_a_message_and_for_a_consumer_until_the_faults_are_removed()
-> Result<(), Error> {
    let it = Fixture::filled(1, 3).await?;
    let inject =
        |fault, times| ask(&it.broker, InjectFault::commits(&it.topic, fault).times(times));
    inject(Fault::OutcomeUnknown, 1).await?;
    let unconfirmed = ask(&it.broker, Commit::new(&it.topic, &it.group, 0, 1)).await;
    assert!(matches!(unconfirmed, Err(Error::OutcomeUnknown { .. })), "{unconfirmed:?}");

    inject(Fault::Fail, u32::MAX).await?;
    let (consumer, seen) = it.recorder().await?;
    seen.until_len(2).await;
    let stopped = ask(&consumer, Stop::within(Duration::from_millis(50))).await;
    assert!(matches!(stopped, Err(Error::Unfinished { .. })), "{stopped:?}");
    assert_eq!(it.committed().await?, [1]);

    inject(Fault::Fail, 0).await?;
    inject(Fault::OutcomeUnknown, 1).await?;
    ask(&it.recorder().await?.0, CaughtUp).await?;
    assert_eq!(it.committed().await?, [3]);
    Ok(())
}
