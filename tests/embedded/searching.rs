//! Searches of topics that are large, have holes, or change between steps.

use actix::{Actor, Addr};
use partix::{Broker, CreateTopic, DeleteTopic, Error, NewRecord, Publish, PublishBatch, Search};

/// The offsets found, and how many records each step looked at.
async fn run(broker: &Addr<Broker>, search: Search) -> Result<(Vec<u64>, Vec<u64>), Error> {
    let (mut offsets, mut searched, mut next) = (Vec::new(), Vec::new(), Some(search));
    while let Some(search) = next {
        let found = broker.send(search).await??;
        offsets.extend(found.records.iter().map(|record| record.offset()));
        searched.push(found.searched);
        next = found.next;
    }
    Ok((offsets, searched))
}

#[actix::test]
async fn a_step_ends_at_its_budget_and_the_next_goes_on() -> Result<(), Error> {
    tokio::time::pause();
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1)).await??;
    broker.send(Publish::new("t", "v").key("needle")).await??;
    broker.send(PublishBatch::new("t", std::iter::repeat_n("hay", 300_000))).await??;
    let (offsets, searched) = run(&broker, Search::new("t").key("needle")).await?;
    assert_eq!((offsets, searched.len(), searched.iter().sum::<u64>()), (vec![0], 2, 300_001));
    Ok(())
}

#[actix::test]
async fn it_crosses_the_holes_of_a_compacted_topic() -> Result<(), Error> {
    let broker = Broker::default().start();
    broker.send(CreateTopic::new("t", 1).budget(64 << 10).compact()).await??;
    broker.send(Publish::new("t", "v").key("old")).await??;
    for _ in 0..200 {
        broker
            .send(PublishBatch::new("t", (0..100).map(|_| NewRecord::new("v").key("hot"))))
            .await??;
    }
    assert_eq!(run(&broker, Search::new("t").key("old")).await?.0, [0]);
    Ok(())
}

#[actix::test]
async fn it_ends_at_what_was_evicted_and_refuses_a_new_topic_of_the_name() -> Result<(), Error> {
    let broker = Broker::default().start();
    let create = CreateTopic::new("t", 1).budget(1_000).drop_oldest();
    broker.send(create.clone()).await??;
    broker.send(PublishBatch::new("t", ["a", "b", "c"])).await??;
    let rest = broker.send(Search::new("t").max(1)).await??.next.unwrap();
    broker.send(Publish::new("t", vec![0; 970])).await??;
    assert_eq!(run(&broker, rest.clone()).await?.0, [0; 0]);

    broker.send(DeleteTopic::new("t")).await??;
    broker.send(create).await??;
    assert!(matches!(run(&broker, rest).await, Err(Error::UnknownTopic { is_replaced: true, .. })));
    Ok(())
}
