//! Bytes that no ordinary client or broker sends.

use partix::{
    Consumer, CreateTopic, DeleteGroup, DeleteTopic, DescribeGroup, Error, Fetch, ListGroups,
    Position, Publish, Seek, Stop,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::backend::{servers, topic, unique};
use crate::common::{PATIENCE, in_time};
use crate::proxy::{API_VERSIONS, FETCH, Proxy, find};
use crate::support::{assert_refused, caught_up, connect, failure_of, record};

/// Sends Produce version 3 by hand, with one record "v" whose header has this name.
pub async fn publish_with_header_name(topic: &str, name: [u8; 3]) {
    let record = [&b"\x18\0\0\0\x01\x02v\x02\x06"[..], &name, b"\x01"].concat();
    let now = (std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64).to_be_bytes();
    let checked = [&[0; 6][..], &now, &now, &[0xff; 14], &[0, 0, 0, 1], &record].concat();
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let batch =
        sized(&[&b"\0\0\0\0\x02"[..], &crc32c::crc32c(&checked).to_be_bytes(), &checked].concat());
    let request = [
        &b"\0\0\0\x03\0\0\0\0\xff\xff\xff\xff\0\x01\0\0\x10\0\0\0\0\x01\0"[..],
        &[topic.len() as u8],
        topic.as_bytes(),
        b"\0\0\0\x01\0\0\0\0",
        &sized(&[&[0; 8], &batch[..]].concat()),
    ];
    let mut socket = tokio::net::TcpStream::connect(servers()).await.unwrap();
    socket.write_all(&sized(&request.concat())).await.unwrap();
    in_time(socket.read_u32()).await.unwrap();
}

#[actix::test]
async fn a_header_name_is_read_whole_and_mended_if_it_is_not_text() -> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    publish_with_header_name(&topic, *b"a\xffb").await;
    broker.send(Publish::new(&topic, "v").header("a\0b", "")).await??;
    let records = broker.send(Fetch::new(&topic, 0, 0, 2)).await??;
    let names = Vec::from_iter(records.iter().flat_map(|it| it.headers()).map(|(name, _)| name));
    assert_eq!(names, ["a\u{fffd}b", "a\0b"]);
    Ok(())
}

#[actix::test]
async fn a_record_that_is_damaged_on_its_way_reaches_no_reader() -> Result<(), Error> {
    let ((direct, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    direct.send(Publish::new(&topic, "pay 100")).await??;
    proxy.change_replies(|key, reply| {
        if let (FETCH, Some(at)) = (key, find(reply, b"pay 100")) {
            reply[at + 4] = b'9';
        }
    });
    let broker = connect(&proxy.address).await;
    assert_refused(broker.send(Fetch::new(&topic, 0, 0, 1)).await?, "checksum");
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    assert_refused(Err::<(), _>(failure_of(&consumer).await), "offset 0 of partition 0");
    assert_eq!(seen.entries(), [""; 0]);
    Ok(())
}

/// The proxy lowers the versions that the broker offers partix's own connections, so that the real
/// broker reads and writes each version of each request.
#[actix::test]
async fn every_older_version_of_each_request_is_understood() -> Result<(), Error> {
    for newest in 0..=12u8 {
        let proxy = Proxy::start(servers()).await;
        proxy.change_replies(move |key, reply| {
            // Only the answer in version 0 has this length, and librdkafka asks in a later one.
            if key == API_VERSIONS && reply.len() == 10 + 6 * usize::from(reply[9]) {
                for entry in reply[10..].chunks_mut(6) {
                    let oldest_of_ours = match entry[1] {
                        0 => 3,
                        3 => 4,
                        9 => 2,
                        _ => 0,
                    };
                    entry[5] = entry[5].min(newest.max(entry[3]).max(oldest_of_ours));
                }
            }
        });
        let (broker, topic, group) =
            (connect(&proxy.address).await, unique("topic"), unique("group"));
        broker.send(CreateTopic::new(&topic, 1).replication(1)).await??;
        broker.send(Publish::new(&topic, "a")).await??;
        let (consumer, seen) = record(Consumer::builder(&broker, &topic, &group).name("n")).await?;
        broker.send(Publish::new(&topic, "b")).await??;
        caught_up(&consumer).await?;
        let info = broker.send(DescribeGroup::new(&topic, &group)).await??;
        assert_eq!(
            (seen.entries().concat(), info.lag(), info.members),
            ("ab".into(), 0, vec!["n".into()])
        );
        consumer.send(Stop::within(PATIENCE)).await??;
        broker.send(Seek::new(&topic, &group, Position::Time(std::time::UNIX_EPOCH))).await??;
        assert_eq!(broker.send(ListGroups::new(&topic)).await??, [group.as_str()], "{newest}");
        broker.send(DeleteGroup::new(&topic, &group)).await??;
        broker.send(DeleteTopic::new(&topic)).await??;
    }
    Ok(())
}
