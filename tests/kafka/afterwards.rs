//! What the other tests have left on the main broker. It runs last.

use crate::backend::servers;
use crate::others::Other;

/// Each that partix or a test makes has a setting of its own, and one that a look-up makes has none.
#[actix::test]
async fn no_topic_exists_that_nobody_meant_to_create() {
    let operator = Other::at(servers());
    // Those are Kafka's own, and those of the earlier releases that `formats` runs.
    let is_others = |topic: &String| topic.starts_with("__") || topic.starts_with("released-");
    let topics = Vec::from_iter(operator.topics().into_iter().filter(|it| !is_others(it)));
    assert!(!topics.is_empty());
    let settings = operator.own_settings(&topics).await;
    let strays = topics.iter().zip(settings).filter(|(_, settings)| settings.is_empty());
    assert_eq!(Vec::from_iter(strays.map(|(topic, _)| topic.as_str())), [""; 0]);
}
