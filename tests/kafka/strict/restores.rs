//! Keyed state, after Kafka's compaction has left holes in it.

use partix::{CreateTopic, DescribeTopic, Error, Fetch, Publish};

use super::servers;
use crate::counting::Counting;
use crate::support::{connect, until};

#[actix::test]
async fn a_restore_crosses_the_holes_that_compaction_left_and_what_was_removed_stays_away()
-> Result<(), Error> {
    let it = Counting::new(servers(), 1).await?;
    let create = CreateTopic::from(&it.counts).compact().kafka_setting("segment.ms", "500");
    it.broker.send(create.kafka_setting("delete.retention.ms", "2000")).await??;
    for (keys, value) in [(&["kept", "gone"][..], ""), (&["kept"], ""), (&["gone"], "remove")] {
        it.send(keys, value).await?;
        it.run().await?;
    }
    until(async || {
        // Only a new record closes a segment, and a new broker has nothing left over from earlier reads.
        let broker = connect(servers()).await;
        broker.send(Publish::tombstone(&it.counts, "filler")).await.unwrap().unwrap();
        let info = broker.send(DescribeTopic::new(&it.counts)).await.unwrap().unwrap();
        let all = broker.send(Fetch::new(it.counts.name(), 0, info.partitions[0].earliest, 10_000));
        all.await.unwrap().is_ok_and(|all| all.iter().all(|it| it.key() != Some(b"gone")))
    })
    .await;

    it.send(&["kept", "gone"], "").await?;
    it.run().await?;
    assert_eq!([it.count_of("kept").await?, it.count_of("gone").await?], [Some(3), Some(1)]);
    Ok(())
}
