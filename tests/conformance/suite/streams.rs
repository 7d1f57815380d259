//! Reading a topic as a stream, with no group.

use futures::TryStreamExt;
use partix::{Error, ListGroups, Position, RecordStream, StreamItem};

use super::{Fixture, ask, offsets_in};
use crate::common::in_time;

async fn take(stream: &mut RecordStream, count: usize) -> Result<Vec<(u32, u64)>, Error> {
    let mut taken = Vec::new();
    while taken.len() < count {
        match in_time(stream.try_next()).await? {
            Some(StreamItem::Record(record)) => taken.push((record.partition(), record.offset())),
            other => panic!("expected a record, got {other:?}"),
        }
    }
    Ok(taken)
}

#[actix::test]
async fn a_stream_starts_at_its_position_and_follows_new_records() -> Result<(), Error> {
    let f = Fixture::filled(2, 3).await?;
    let mut streams = Vec::new();
    for (position, first) in
        [(Position::Earliest, 0), (Position::Offset(2), 2), (Position::Latest, 3)]
    {
        streams.push((in_time(RecordStream::open(&f.broker, &f.topic, position)).await?, first));
    }
    f.fill(3..5).await?;

    for (mut stream, first) in streams {
        assert_eq!(stream.offsets(), [first; 2]);
        let seen = take(&mut stream, 2 * (5 - first as usize)).await?;
        assert_eq!(offsets_in(0, &seen), Vec::from_iter(first..5));
        assert_eq!(offsets_in(1, &seen), Vec::from_iter(first..5));
    }
    assert!(ask(&f.broker, ListGroups::new(&f.topic)).await?.is_empty());
    Ok(())
}

#[actix::test]
async fn a_resumed_stream_repeats_and_skips_nothing() -> Result<(), Error> {
    let f = Fixture::filled(2, 5).await?;
    let mut first = in_time(RecordStream::open(&f.broker, &f.topic, Position::Earliest)).await?;
    let mut seen = take(&mut first, 3).await?;

    let resume = RecordStream::resume(&f.broker, &f.topic, first.offsets().to_vec());
    let mut second = in_time(resume).await?;
    seen.extend(take(&mut second, 7).await?);
    assert_eq!([offsets_in(0, &seen), offsets_in(1, &seen)], [[0, 1, 2, 3, 4]; 2]);
    assert_eq!(second.offsets(), [5, 5]);
    Ok(())
}

#[actix::test]
async fn a_resume_needs_one_offset_for_each_partition_and_none_past_the_end() -> Result<(), Error> {
    let f = Fixture::filled(2, 2).await?;
    let resume = |offsets| in_time(RecordStream::resume(&f.broker, &f.topic, offsets));
    for offsets in [vec![], vec![0], vec![0, 0, 0]] {
        assert!(matches!(resume(offsets).await, Err(Error::Invalid { input: "offsets", .. })));
    }
    let error = resume(vec![2, 3]).await.unwrap_err();
    assert!(matches!(error, Error::OffsetOutOfRange { partition: 1, offset: 3, end: 2, .. }));
    assert_eq!(resume(vec![2, 2]).await?.offsets(), [2, 2]);
    Ok(())
}
