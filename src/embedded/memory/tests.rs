use super::MemoryRequest::{Evict, Retry};
use super::*;

fn pool<const N: usize>(topics: [(usize, Spare); N]) -> (MemoryPool, [TopicId; N]) {
    let mut pool = MemoryPool::with_total(1_000);
    let ids = topics.map(|(bytes, spare)| {
        let id = pool.add_topic(bytes.to_string().into());
        pool.report(id, Usage { bytes, spare, ..Usage::default() });
        id
    });
    (pool, ids)
}

/// The next request that would change anything.
fn next_action(pool: &mut MemoryPool) -> Option<(TopicId, MemoryRequest)> {
    match pool.next_request()? {
        (id, MemoryRequest::Explain(_)) => pool.request_done(id),
        request => return Some(request),
    }
    pool.next_request()
}

fn blocked(bytes: usize) -> Usage {
    Usage { blocked: Some(Need::of(bytes)), waiting_bytes: bytes, ..Usage::default() }
}

#[test]
fn the_largest_topic_evicts_first_and_one_at_a_time() {
    let (mut pool, [_, large, small, publisher]) = pool([
        (500, Spare::Unread),
        (300, Spare::Committed),
        (200, Spare::Committed),
        (0, Spare::Nothing),
    ]);
    pool.report(publisher, blocked(400));
    for (id, shortfall) in [(large, 400), (small, 100)] {
        assert_eq!(pool.next_request(), Some((id, Evict(shortfall, Spare::Committed))));
        assert_eq!(pool.next_request(), None);
        pool.report(id, Usage::default());
        pool.request_done(id);
    }
    assert_eq!(pool.next_request(), Some((publisher, Retry)));
}

#[test]
fn a_topic_with_little_new_is_compacted_only_for_a_publish_that_is_about_to_be_refused() {
    let (mut pool, [compacted, publisher]) =
        pool([(900, Spare::FewSuperseded), (0, Spare::Nothing)]);
    pool.report(publisher, blocked(150));
    assert_eq!(next_action(&mut pool), None);
    pool.report(publisher, Usage { is_late: true, ..blocked(150) });
    assert_eq!(pool.next_request(), Some((compacted, Evict(50, Spare::FewSuperseded))));
}

#[test]
fn the_total_takes_from_a_feed_after_committed_records_and_then_wakes_the_publisher() {
    let (mut pool, [feed, read, publisher]) =
        pool([(900, Spare::Unread), (100, Spare::Committed), (0, Spare::Nothing)]);
    pool.report(publisher, blocked(150));
    assert_eq!(pool.next_request(), Some((read, Evict(150, Spare::Committed))));
    pool.remove_topic(read);
    assert_eq!(pool.next_request(), Some((feed, Evict(50, Spare::Unread))));
    pool.report(feed, Usage { bytes: 850, ..Usage::default() });
    pool.request_done(feed);
    assert_eq!(pool.next_request(), Some((publisher, Retry)));
    assert!(
        pool.has_room(publisher, 0, Need::of(150)) && !pool.has_room(publisher, 0, Need::of(151))
    );
}

#[test]
fn nothing_is_evicted_for_a_publish_that_would_not_fit_even_then() {
    let (mut pool, [_, feed, publisher]) =
        pool([(600, Spare::Nothing), (300, Spare::Unread), (0, Spare::Nothing)]);
    pool.report(publisher, blocked(401));
    assert_eq!(next_action(&mut pool), None);
    pool.report(publisher, blocked(400));
    assert_eq!(pool.next_request(), Some((feed, Evict(300, Spare::Unread))));
}

#[test]
fn a_large_topic_leaves_room_that_a_small_one_may_take() {
    let (mut pool, [large, small]) = pool([(940, Spare::Nothing), (0, Spare::Nothing)]);
    assert!(!pool.has_room(large, 940, Need::of(10)) && pool.has_room(small, 0, Need::of(60)));
    assert!(pool.has_room(small, 6, Need::of(6)) && !pool.has_room(small, 7, Need::of(1)));
    pool.report(small, blocked(61));
    assert_eq!(next_action(&mut pool), None, "unread records are never asked for");
    assert_eq!((pool.largest_kept().unwrap().0.as_str(), pool.waiting_bytes()), ("940", 61));
}
