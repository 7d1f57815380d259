//! State and offsets stay together through `kill -9`.

use std::future::pending;
use std::process::Stdio;

use partix::{Committed, Consumer, Error, Event, Keyed, NewRecord, PublishBatch, Table, Topic};

use crate::backend::servers;
use crate::common::in_time;
use crate::counting::Counting;
use crate::support::{connect, until};

const RECORDS: u64 = 300_000;
const KEYS: u64 = 1_000;

/// The input, the group and the state topic, for the process that is to be killed.
const NAMES: &str = "PARTIX_TEST_COUNTER";

/// It never finishes the last record, so it cannot be done before it is killed.
async fn count_until_killed(names: &str) -> Result<(), Error> {
    let [input, group, counts] = Vec::from_iter(names.split(' '))[..] else { panic!("{names}") };
    let broker = connect(format!("{}?session.timeout.ms=6000", servers())).await;
    let count = async |count: &mut Keyed<u64>, event: Event| {
        if matches!(event, Event::Record(record) if record.offset() == RECORDS - 1) {
            pending::<()>().await;
        }
        *count.get_or_default() += 1;
        Ok(())
    };
    Consumer::builder(&broker, input, group).start_stateful(&Topic::json(counts, 1), count).await?;
    pending().await
}

#[actix::test]
async fn a_process_that_is_killed_while_it_counts_300_000_records_leaves_exactly_that()
-> Result<(), Error> {
    if let Ok(names) = std::env::var(NAMES) {
        return count_until_killed(&names).await;
    }
    let it = Counting::new(servers(), 1).await?;
    for _ in 0..RECORDS / (10 * KEYS) {
        let records = (0..10 * KEYS).map(|n| NewRecord::new("").key((n % KEYS).to_string()));
        it.broker.send(PublishBatch::new(&it.input, records)).await??;
    }
    let mut counter = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(NAMES, [&it.input, &it.group, it.counts.name()].join(" "))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let committed = || it.broker.send(Committed::new(&it.input, &it.group, 0));
    until(async || committed().await.unwrap().is_ok_and(|offset| offset > RECORDS / 3)).await;
    counter.kill().await.unwrap();

    it.run().await?;
    let counts = in_time(Table::latest(&it.broker, &it.counts)).await?.snapshot()?;
    assert_eq!(Vec::from_iter(counts.into_values()), [RECORDS / KEYS; KEYS as usize]);
    Ok(())
}
