//! Mutated requests, through the decoder and on into the broker. By default it tries a fixed few
//! thousand; `PARTIX_FUZZ_SECONDS=n` goes on for that long.

use super::groups::{committing, joining};
use super::settings::altering;
use super::topics::creating;
use super::writer::{committing_in, in_transaction};
use super::*;
use crate::model::Name;
use crate::serve::kafka::connection::{Footprint, Peer};
use crate::serve::kafka::dispatch::{SERVED, answer};
use crate::serve::kafka::transactions::Identity;
use crate::{DescribeBroker, Limits};

const TRANSACTION: &str = "x";
const FRAMES_FOR_EACH_BROKER: usize = 3000;

/// A valid request, or else a header with mostly zeros behind it.
fn seed_frame(Identity { id: producer, epoch }: Identity) -> Vec<u8> {
    fn frame<R: Request>(request: R) -> Vec<u8> {
        let served = SERVED.iter().find(|it| it.key == R::KEY).unwrap();
        request.to_frame(fastrand::i16(served.min..=served.max), 0, "c").unwrap().split_off(4)
    }
    let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0, 1] }];
    let lookup = ListOffsetsPartition { timestamp: fastrand::i64(-4..4), ..Default::default() };
    let transaction = Name::new(TRANSACTION);
    match fastrand::u8(..28) {
        0..=2 => frame(producing("t", [seed_batch(), seed_batch()])),
        3 => frame(FetchRequest {
            isolation: fastrand::i8(0..2),
            ..fetching("t", &[fastrand::i64(0..9), 0])
        }),
        4 => frame(JoinGroupRequest {
            instance: fastrand::bool().then(|| "i".into()),
            ..joining("")
        }),
        5 => frame(committing(&JoinGroupResponse::default(), 1)),
        6 => {
            frame(creating("t", 2, &[("cleanup.policy", "compact,delete"), ("retention.ms", "9")]))
        }
        7 => frame(OffsetDeleteRequest { group: "g".into(), topics }),
        8 => frame(ListOffsetsRequest {
            topics: vec![ListOffsetsTopic { name: "t".into(), partitions: vec![lookup] }],
            ..Default::default()
        }),
        9 | 10 => frame(AddPartitionsToTxnRequest { transaction, producer, epoch, topics }),
        11 | 12 => {
            let batch = in_transaction(batch(&["v"]), producer, epoch, fastrand::i32(0..2));
            frame(ProduceRequest { transaction: Some(transaction), ..producing("t", [batch]) })
        }
        13 => frame(AddOffsetsToTxnRequest { transaction, producer, epoch, group: "g".into() }),
        14 => frame(committing_in(TRANSACTION, producer, epoch, 1)),
        15 => frame(EndTxnRequest { transaction, producer, epoch, commits: fastrand::bool() }),
        16 => frame(InitProducerIdRequest {
            transaction: Some(transaction),
            transaction_timeout_ms: fastrand::i32(0..60_000),
            ..Default::default()
        }),
        17 => frame(ListTransactionsRequest {
            pattern: Some("(x|y{2,9})*".into()),
            ..Default::default()
        }),
        18 => frame(DescribeProducersRequest { topics }),
        19 => frame(altering(
            "t",
            &[(fastrand::i8(0..4), "cleanup.policy", "compact"), (0, "retention.ms", "9")],
        )),
        20 | 21 => frame(super::consumer_groups::fuzz_seed()),
        _ => {
            let served = fastrand::choice(SERVED).unwrap();
            let version = fastrand::i16(served.min..=served.max);
            let byte = |_| *fastrand::choice(b"\0\0\0\0\0\0\0\x01\x02\x02tg").unwrap();
            let header = [served.key.to_be_bytes(), version.to_be_bytes(), [0; 2], [0; 2], [0; 2]];
            header.concat().into_iter().chain((0..80).map(byte)).collect()
        }
    }
}

/// Its checksum is made right after each mutation, so that the codecs and the records are reached.
fn seed_batch() -> Vec<u8> {
    let mut packed = Vec::new();
    crate::model::headers::push(
        &mut packed,
        crate::model::idempotency::KEY_HEADER,
        Some(&[fastrand::u8(..9)]),
    );
    let full = RecordParts { key: Some(b"k"), headers: &packed, ..record(&[7; 40]) };
    let reseal = |batch: Vec<u8>| if batch.len() < 61 { batch } else { sealed(batch) };
    let plain = in_sequence(batch_of(&[full, record(b"v"), full]), 3 * fastrand::i32(0..3));
    let plain = reseal(mutated(plain));
    match fastrand::u8(..5) {
        codec @ 1.. if plain.len() > 61 => reseal(mutated(compressed(plain, codec))),
        _ => plain,
    }
}

fn mutated(mut bytes: Vec<u8>) -> Vec<u8> {
    let extremes: [&[u8]; 5] = [
        b"\xff\xff\xff\xff",
        b"\x7f\xff\xff\xff",
        b"\x80\0\0\0",
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        b"\0\0\0\0",
    ];
    while fastrand::bool() && !bytes.is_empty() {
        let at = fastrand::usize(..bytes.len());
        let some = at..(at + fastrand::usize(1..12)).min(bytes.len());
        match fastrand::u8(..6) {
            0 => bytes[at] = fastrand::u8(..),
            1 => bytes[at] ^= 1 << fastrand::u8(..8),
            2 => bytes[at] = bytes[at].wrapping_add(fastrand::u8(1..4)),
            3 => _ = bytes.drain(some),
            4 => _ = bytes.splice(at..at, bytes[some].to_vec()),
            _ => bytes[at..]
                .iter_mut()
                .zip(fastrand::choice(extremes).unwrap())
                .for_each(|(to, from)| *to = *from),
        }
    }
    bytes
}

/// Returns how many frames were answered, and not refused as malformed.
async fn fuzz_one_broker() -> usize {
    tokio::time::pause();
    let broker = Broker::builder().limits(Limits::default().topic_budget(1 << 16)).start().unwrap();
    broker.send(CreateTopic::new("t", 2).drop_oldest()).await.unwrap().unwrap();
    let service = KafkaServer::new(&broker).auto_create(1).open().await.unwrap();
    let peer = Peer { address: ([127, 0, 0, 1], 1).into(), host: "h".into(), port: 1 };
    let frames = async {
        let mut answered = 0;
        for _ in 0..FRAMES_FOR_EACH_BROKER {
            let known = service
                .transactions
                .coordinator()
                .producers()
                .get(TRANSACTION)
                .map(|it| it.identity);
            let frame = mutated(seed_frame(known.unwrap_or(Identity { id: 0, epoch: 0 }))).into();
            let answer = answer(&service, &peer, frame, Footprint::new(&service.request_room));
            answered += usize::from(!matches!(timeout(PATIENCE, answer).await, Ok(Err(_))));
        }
        answered
    };
    let answered = tokio::select! {
        answered = frames => answered,
        never = service.run_clocks() => match never {},
    };
    assert_eq!(broker.send(DescribeBroker).await.unwrap().unwrap().restarts, 0);
    answered
}

#[test]
fn no_frame_panics_the_listener_or_the_broker() {
    let seconds = std::env::var("PARTIX_FUZZ_SECONDS").map_or(0, |it| it.parse().unwrap());
    let (began, mut answered) = (std::time::Instant::now(), 0);
    for seed in 1.. {
        fastrand::seed(seed);
        let run = std::panic::catch_unwind(|| actix::System::new().block_on(fuzz_one_broker()));
        answered += run.unwrap_or_else(|_| panic!("seed {seed} panicked"));
        if began.elapsed().as_secs() >= seconds {
            let frames = seed as usize * FRAMES_FOR_EACH_BROKER;
            println!("{frames} frames, of which {answered} were answered");
            return assert!(
                (frames / 4..frames).contains(&answered),
                "the mutations miss one side"
            );
        }
    }
}
