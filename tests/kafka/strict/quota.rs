//! The strict broker takes 200 KB a second from the client "throttled".

use std::future::ready;

use partix::{Consumer, Delivery, Error, Fetch, Lag, Publish, PublishBatch};

use super::{app_topic, servers};
use crate::support::{connect, until};

#[actix::test]
async fn a_transform_with_a_backlog_finishes_at_the_pace_of_its_quota() -> Result<(), Error> {
    let ((admin, source, group), (_, target, _)) = (app_topic().await?, app_topic().await?);
    for _ in 0..8 {
        admin.send(PublishBatch::new(&source, vec![vec![0; 10_000]; 100])).await??;
    }
    let (throttled, outputs) =
        (connect(format!("{}?client.id=throttled", servers())).await, target.clone());
    let copy = move |it: Delivery| ready(Ok([Publish::new(&outputs, it.value().to_vec())]));
    Consumer::builder(&throttled, &source, &group).start_transform(copy).await?;
    for most_left in [400, 0] {
        until(async || {
            admin.send(Lag::new(&source, &group)).await.unwrap().is_ok_and(|lag| lag <= most_left)
        })
        .await;
    }
    let stored =
        async || admin.send(Fetch::new(&target, 0, 0, 9_999)).await.unwrap().unwrap().len();
    until(async || stored().await >= 800).await;
    assert_eq!(stored().await, 800);
    Ok(())
}
