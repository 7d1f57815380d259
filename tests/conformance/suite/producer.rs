//! The batching producer.

use futures::future::try_join_all;
use partix::{Error, NewRecord, Producer};
use tokio::runtime::Builder;
use tokio::task::spawn_blocking;

use super::Fixture;
use crate::common::{in_time, text};

#[actix::test]
async fn send_and_enqueue_share_one_order_and_flush_waits_for_it() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let producer = in_time(Producer::open(&f.broker, &f.topic)).await?;

    in_time(producer.enqueue("a")).await?;
    assert_eq!(in_time(producer.send("b")).await?.to_string(), "p0:1");
    in_time(producer.enqueue("c")).await?;
    in_time(producer.flush()).await?;

    let stored: Vec<_> = f.log(0).await?.iter().map(|record| text(record.value())).collect();
    assert_eq!(stored, ["a", "b", "c"]);
    Ok(())
}

#[actix::test]
async fn concurrent_sends_each_get_the_id_of_their_own_record() -> Result<(), Error> {
    let f = Fixture::new(2).await?;
    let producer = in_time(Producer::open(&f.broker, &f.topic)).await?;

    let ids = in_time(try_join_all((0..20).map(|n| producer.send(n.to_string())))).await?;
    let logs = [f.log(0).await?, f.log(1).await?];
    for (n, id) in ids.iter().enumerate() {
        let record = &logs[id.partition() as usize][id.offset() as usize];
        assert_eq!(text(record.value()), n.to_string());
    }
    Ok(())
}

#[actix::test]
async fn each_thread_sharing_a_producer_keeps_its_order() -> Result<(), Error> {
    const THREADS: u8 = 4;
    const EACH: u32 = 1_000;
    let f = Fixture::new(2).await?;
    let producer = in_time(Producer::open(&f.broker, &f.topic)).await?;

    let publish = |producer: Producer, thread: u8| async move {
        for n in 0..EACH {
            let record = NewRecord::new(n.to_string()).key([thread]).partition(n % 2);
            match n % 101 {
                0 => producer.send(record).await.map(drop)?,
                _ => producer.enqueue(record).await?,
            }
        }
        producer.flush().await
    };
    let threads = (0..THREADS).map(|thread| {
        let work = publish(producer.clone(), thread);
        spawn_blocking(|| {
            Builder::new_current_thread().enable_time().build().unwrap().block_on(in_time(work))
        })
    });
    try_join_all(threads).await.unwrap().into_iter().collect::<Result<(), _>>()?;

    for partition in 0..2 {
        let log = f.log(partition).await?;
        assert!(
            log.iter()
                .map(|record| record.offset())
                .eq(0..u64::from(THREADS) * u64::from(EACH / 2))
        );
        let sent: Vec<_> = (partition..EACH).step_by(2).map(|n| n.to_string()).collect();
        for thread in 0..THREADS {
            let own = log.iter().filter(|record| record.key() == Some(&[thread]));
            assert_eq!(own.map(|record| text(record.value())).collect::<Vec<_>>(), sent);
        }
    }
    Ok(())
}
