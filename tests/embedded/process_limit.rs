//! A broker with default limits in a process that has little address space. Each test runs itself
//! again in such a process.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::sync::mpsc;

use actix::{Actor, Addr};
use partix::{
    Broker, CreateTopic, DescribeBroker, Error, Fetch, NewRecord, Producer, PublishBatch,
};

const MIB: usize = 1 << 20;
const IS_CHILD: &str = "PARTIX_TEST_IS_LIMITED";

/// Runs `test` in a child process for each limit, in MiB.
fn under_limits(limits: &[usize], test: impl Future<Output = Result<(), Error>>) {
    if std::env::var_os(IS_CHILD).is_some() {
        return actix::System::new().block_on(test).unwrap();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    for limit in limits {
        let mut child = Command::new("sh");
        child.args(["-c", &format!("ulimit -v {} && exec \"$@\"", limit * 1024), "sh"]);
        child.arg(std::env::current_exe().unwrap()).args(["--exact", &name]).env(IS_CHILD, "1");
        let output = child.output().unwrap();
        let has_passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
        assert!(output.status.success() && has_passed, "under {limit} MiB: {output:?}");
    }
}

/// Fills four topics in turn, and gives how much the broker then holds.
async fn fill(broker: &Addr<Broker>) -> Result<usize, Error> {
    for topic in ["a", "b", "c", "d"] {
        broker.send(CreateTopic::new(topic, 4)).await??;
        let producer = Producer::open(broker, topic).await?;
        let refusal = loop {
            if let Err(error) = producer.enqueue(&[7; 10_000][..]).await {
                break error;
            }
        };
        assert!(matches!(refusal, Error::Full { .. }), "{refusal}");
    }
    Ok(broker.send(DescribeBroker).await??.memory_bytes.unwrap())
}

/// Stores new idempotency keys until one is refused, and gives the limit.
async fn use_up_keys(broker: &Addr<Broker>) -> Result<usize, Error> {
    broker.send(CreateTopic::new("keys", 1).budget(MIB).drop_oldest()).await??;
    let record = |number: u64| NewRecord::new("v").idempotency_key(number.to_le_bytes());
    let mut first = 0;
    loop {
        match broker.send(PublishBatch::new("keys", (first..first + 5_000).map(record))).await? {
            Err(Error::Busy { limit, .. }) => return Ok(limit),
            stored => first += stored?.len() as u64,
        }
    }
}

#[test]
fn full_topics_get_full_and_no_abort() {
    under_limits(&[512, 1024], async {
        tokio::time::pause();
        let broker = Broker::default().start();
        assert!(fill(&broker).await? > 64 * MIB);
        assert_eq!(broker.send(Fetch::new("a", 0, 0, 1)).await??.len(), 1);
        Ok(())
    });
}

#[test]
fn what_the_process_takes_after_the_start_is_left_to_it() {
    under_limits(&[1024], async {
        tokio::time::pause();
        let brokers = [(); 2].map(|()| Broker::default().start());
        let _data = std::hint::black_box(Vec::<u8>::with_capacity(200 * MIB));
        // Each thread that allocates takes address space until the test ends.
        let _threads = [(); 4].map(|()| {
            let ((keep, ended), (started, has_started)) = (mpsc::channel::<()>(), mpsc::channel());
            std::thread::spawn(move || started.send(vec![0; 100]).map(|()| ended.recv()));
            (keep, has_started.recv())
        });
        for broker in &brokers {
            assert!(fill(broker).await? > 16 * MIB);
        }
        Ok(())
    });
}

#[test]
fn idempotency_keys_are_limited_to_what_fits_beside_full_topics() {
    under_limits(&[512], async {
        tokio::time::pause();
        let broker = Broker::default().start();
        assert_eq!(use_up_keys(&broker).await?, 512 * 1024);
        fill(&broker).await.map(drop)
    });
}

#[test]
fn many_producers_get_full_and_many_partitions_a_refusal() {
    under_limits(&[512], async {
        tokio::time::pause();
        let broker = Broker::default().start();
        let create = async |name: String| broker.send(CreateTopic::new(name, 100)).await?;
        create("t".into()).await?;
        let produce = async |_| {
            let producer = partix::Producer::open(&broker, "t").await.unwrap();
            loop {
                if let Err(error) = producer.enqueue(&[0; 10_000]).await {
                    return matches!(error, Error::Full { .. });
                }
            }
        };
        assert!(!futures::future::join_all((0..400).map(produce)).await.contains(&false));
        for number in 0..10_000 {
            if let Err(error) = create(number.to_string()).await {
                assert!(error.to_string().contains("partitions in all topics"), "{error}");
                return Ok(());
            }
        }
        panic!("no topic was refused");
    });
}
