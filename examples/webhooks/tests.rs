use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::*;

#[actix::test]
async fn calls_keep_to_the_rate_the_429_and_the_delay() -> Result<(), Error> {
    tokio::time::pause();
    let (began, per_second) = (Instant::now(), Rc::new(RefCell::new(BTreeMap::new())));
    let (counts, calls) = (per_second.clone(), Cell::new(0));
    run(async move |kind, order| {
        assert_ne!(order, "old order");
        let second = began.elapsed().as_secs_f64().round();
        *counts.borrow_mut().entry(format!("{kind} at {second} s")).or_insert(0) += 1;
        calls.update(|calls| calls + 1);
        match calls.get() {
            70 => Status::TooManyRequests { retry_after: Duration::from_secs(60) },
            _ => Status::Ok,
        }
    })
    .await?;

    let expected = [
        ("placed at 0 s", 50),
        ("placed at 1 s", 20),
        ("placed at 61 s", 50),
        ("placed at 62 s", 1),
        ("reminder at 10 s", 50),
        ("reminder at 11 s", 50),
        ("reminder at 12 s", 20),
    ];
    assert_eq!(per_second.take(), expected.map(|(when, calls)| (when.into(), calls)).into());
    Ok(())
}
