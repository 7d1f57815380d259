//! Moving a group, idle or running.

use std::time::Duration;

use partix::{
    CaughtUp, DeleteGroup, Delivery, Error, Locate, NewRecord, Pause, Poll, Position, Publish,
    PublishBatch, Resume, Seek, SeekReport,
};

use super::{Fixture, a_minute_ago, ask, offsets_in, stop};
use crate::common::Journal;
use crate::common::offsets;

#[actix::test]
async fn seek_moves_an_idle_group_on_every_partition_or_on_one() -> Result<(), Error> {
    let f = Fixture::filled(2, 4).await?;
    f.register().await?;
    let seek = |position| Seek::new(&f.topic, &f.group, position);
    for (step, expected) in [
        (seek(Position::Latest), [4, 4]),
        (seek(Position::Earliest).partition(1), [4, 0]),
        (seek(Position::Offset(1)), [1, 1]),
        (seek(Position::Offset(4)).partition(0), [4, 1]),
        (seek(Position::Earliest), [0, 0]),
        (seek(Position::Offset(2)).partition(1), [0, 2]),
    ] {
        ask(&f.broker, step.clone()).await?;
        assert_eq!(f.committed().await?, expected, "{step:?}");
    }
    assert_eq!(offsets(&ask(&f.broker, Poll::new(&f.topic, &f.group, 1, 9)).await?), [2, 3]);
    Ok(())
}

#[actix::test]
async fn a_time_finds_the_first_record_at_or_after_it_however_batched() -> Result<(), Error> {
    let (f, base) = (Fixture::new(3).await?, a_minute_ago());
    f.register().await?;
    let at = |millis| base + Duration::from_millis(millis);
    let records = [100, 300, 200, 400].map(|millis| NewRecord::new("v").timestamp(at(millis)));
    for record in records.clone() {
        ask(&f.broker, Publish::new(&f.topic, record).partition(0)).await?;
    }
    for pair in records.chunks(2) {
        ask(&f.broker, PublishBatch::new(&f.topic, pair.to_vec()).partition(1)).await?;
    }
    ask(&f.broker, PublishBatch::new(&f.topic, records).partition(2)).await?;

    for (millis, offset) in [(200, 1), (301, 3), (401, 4), (400, 3), (0, 0)] {
        let time = Position::Time(at(millis));
        assert_eq!(ask(&f.broker, Locate::new(&f.topic, time)).await?, [offset; 3], "{millis}");
        ask(&f.broker, Seek::new(&f.topic, &f.group, time)).await?;
        assert_eq!(f.committed().await?, [offset; 3], "{millis}");
    }
    Ok(())
}

#[actix::test]
async fn a_running_group_replays_from_where_it_is_moved_to() -> Result<(), Error> {
    let (f, base) = (Fixture::new(1).await?, a_minute_ago());
    let at = |seconds| base + Duration::from_secs(seconds);
    let records = (0..4).map(|n| NewRecord::new("v").timestamp(at(n)));
    ask(&f.broker, PublishBatch::new(&f.topic, records)).await?;
    let (consumer, seen) = f.recorder().await?;
    ask(&consumer, CaughtUp).await?;

    let mut expected = vec![0, 1, 2, 3];
    for (position, from) in
        [(Position::Earliest, 0), (Position::Offset(3), 3), (Position::Time(at(2)), 2)]
    {
        ask(&f.broker, Seek::new(&f.topic, &f.group, position)).await?;
        ask(&consumer, CaughtUp).await?;
        expected.extend(from..4);
        assert_eq!(offsets_in(0, &seen.entries()), expected, "{position:?}");
    }
    assert_eq!(f.committed().await?, [4]);
    stop(&consumer).await
}

#[actix::test]
async fn a_running_group_moved_to_the_end_skips_its_backlog() -> Result<(), Error> {
    let f = Fixture::new(1).await?;
    let (consumer, seen) = f.recorder().await?;
    ask(&consumer, Pause).await?;
    f.fill(0..5).await?;

    ask(&f.broker, Seek::new(&f.topic, &f.group, Position::Latest)).await?;
    f.fill(5..6).await?;
    ask(&consumer, Resume).await?;
    ask(&consumer, CaughtUp).await?;
    assert_eq!(seen.entries(), [(0, 5)]);
    assert_eq!(f.committed().await?, [6]);
    stop(&consumer).await
}

#[actix::test]
async fn a_line_reader_replays_after_a_seek_and_a_conditional_commit_does_not_undo_one()
-> Result<(), Error> {
    let (f, seen) = (Fixture::filled(1, 3).await?, Journal::new());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let reader = partix::LineReader::tcp(listener.local_addr().unwrap(), 1).follow();
    let server = partix::LineServer::open(&f.broker, &f.topic, &f.group).await?;
    actix::spawn(server.run_until(listener, std::future::pending()));
    let journal = seen.clone();
    let handler = move |delivery: Delivery| {
        journal.push(delivery.offset());
        std::future::ready(Ok(()))
    };
    let reader = reader.start(handler).await?;
    ask(reader.consumer(), CaughtUp).await?;
    let group = ask(&f.broker, partix::DescribeGroup::new(&f.topic, &f.group)).await?;
    assert_eq!(group.members, ["line reader at 127.0.0.1"]);
    assert_eq!(group.partitions[0].owner.as_ref(), group.members.first());
    ask(&f.broker, Seek::new(&f.topic, &f.group, Position::Offset(1))).await?;
    assert_eq!(seen.until_len(5).await, [0, 1, 2, 1, 2]);
    stop(reader.consumer()).await?;

    ask(&f.broker, Seek::new(&f.topic, &f.group, Position::Earliest)).await?;
    let stale = ask(&f.broker, partix::Commit::new(&f.topic, &f.group, 0, 3).only_from(2)).await;
    assert!(matches!(stale, Err(Error::Moved { offset: 0, .. })), "{stale:?}");
    assert_eq!(f.committed().await?, [0]);
    Ok(())
}

#[actix::test]
async fn a_preview_moves_nothing_and_its_seek_skips_nothing_that_came_since() -> Result<(), Error> {
    let f = Fixture::filled(2, 4).await?;
    let seek = |position| Seek::new(&f.topic, &f.group, position);
    let unknown = ask(&f.broker, seek(Position::Latest).preview()).await;
    assert!(matches!(unknown, Err(Error::UnknownGroup { .. })), "{unknown:?}");
    f.register().await?;
    ask(&f.broker, seek(Position::Latest).partition(1)).await?;

    let preview = ask(&f.broker, seek(Position::Offset(1)).preview()).await?;
    let moves = preview.partitions.iter().map(|it| (it.replayed(), it.skipped()));
    assert_eq!((Vec::from_iter(moves), f.committed().await?), (vec![(0, 1), (3, 0)], vec![0, 4]));

    let preview = ask(&f.broker, seek(Position::Latest).partition(0).preview()).await?;
    f.fill(4..6).await?;
    ask(&f.broker, preview.seek()).await?;
    assert_eq!((preview.skipped(), f.committed().await?), (4, vec![4, 4]));

    ask(&f.broker, DeleteGroup::new(&f.topic, &f.group)).await?;
    let revived = ask(&f.broker, preview.seek()).await;
    assert!(matches!(revived, Err(Error::UnknownGroup { .. })), "{revived:?}");
    Ok(())
}

#[actix::test]
async fn a_previewed_skip_leaves_a_partition_that_has_read_on_where_it_is() -> Result<(), Error> {
    let f = Fixture::filled(2, 4).await?;
    let seek = |position| Seek::new(&f.topic, &f.group, position);
    f.register().await?;
    ask(&f.broker, seek(Position::Offset(2))).await?;
    let skip = ask(&f.broker, seek(Position::Latest).preview()).await?;
    let replay = ask(&f.broker, seek(Position::Offset(1)).preview()).await?;
    f.fill(4..6).await?;
    ask(&f.broker, seek(Position::Latest).partition(1)).await?;

    let done = ask(&f.broker, skip.seek()).await?;
    assert_eq!(f.committed().await?, [4, 6]);
    assert_eq!((skip.skipped(), moves(&done)), (4, vec![(2, 4), (6, 6)]));
    let done = ask(&f.broker, replay.seek()).await?;
    assert_eq!(f.committed().await?, [1, 1]);
    assert_eq!((replay.replayed(), done.replayed(), moves(&done)), (2, 8, vec![(4, 1), (6, 1)]));
    Ok(())
}

#[actix::test]
async fn a_seek_reports_from_where_a_running_group_had_come() -> Result<(), Error> {
    let f = Fixture::filled(1, 4).await?;
    f.register().await?;
    let seek = |position| Seek::new(&f.topic, &f.group, position);
    let preview = ask(&f.broker, seek(Position::Latest).preview()).await?;
    let (consumer, _) = f.recorder().await?;
    ask(&consumer, CaughtUp).await?;

    let done = ask(&f.broker, preview.seek()).await?;
    assert_eq!((preview.skipped(), done.skipped(), done.replayed()), (4, 0, 0));
    assert_eq!(moves(&ask(&f.broker, seek(Position::Offset(1))).await?), [(4, 1)]);
    stop(&consumer).await
}

fn moves(report: &SeekReport) -> Vec<(u64, u64)> {
    report.partitions.iter().map(|it| (it.from, it.to)).collect()
}
