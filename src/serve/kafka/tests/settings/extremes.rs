//! Settings at their bounds, altered at random under records that come and time that passes.

use super::*;
use crate::DescribeBroker;
use crate::model::topic_settings::{InMemory, TOPIC_SETTINGS};

const NUMBERS: [&str; 9] = [
    "-9223372036854775808",
    "-1",
    "0",
    "1",
    "2000",
    "100000",
    "2147483647",
    "9223372036854775806",
    "9223372036854775807",
];
const WORDS: [&str; 7] =
    ["", "compact", "delete", "compact,delete", "LogAppendTime", "CreateTime", "lz4"];

#[actix::test]
async fn no_alteration_makes_an_actor_panic_or_a_topic_unreadable() {
    let limits = Limits::default().topic_budget(50_000).full_wait(Duration::ZERO);
    let broker = Broker::builder().limits(limits).start().unwrap();
    let site = Site::with(broker, |server| server.idle_timeout(Duration::MAX)).await;
    let (mut client, mut random) = (site.connect().await, fastrand::Rng::with_seed(1));
    client.make_topic("c", &[]).await;
    let applied =
        Vec::from_iter(TOPIC_SETTINGS.iter().filter(|it| it.in_memory != InMemory::NoMeaning));
    let (mut altered, mut stored) = (0, 0);
    for _ in 0..1000 {
        let (topic, setting) =
            (random.choice(["c", "t"]).unwrap(), random.choice(&applied).unwrap());
        let values = Vec::from_iter(
            NUMBERS.into_iter().chain(WORDS).filter(|it| setting.values.include(it)),
        );
        let operation = random.choice([SET, SET, RESET, APPEND, SUBTRACT]).unwrap();
        let change = (operation, setting.name, random.choice(values).unwrap_or_default());
        altered +=
            usize::from(client.ask(altering(topic, &[change])).await.resources[0].error == 0);

        let record = RecordParts {
            key: Some(&[random.u8(..4)]),
            value: (random.u8(..4) > 0).then_some(&[7; 900]),
            headers: &[],
            timestamp: random.choice([1, now(), now(), i64::MAX]),
        };
        stored += usize::from(client.produce(topic, batch_of(&[record; 2])).await.is_ok());
        site.let_pass(Duration::from_secs(random.choice([0, 3, 400]).unwrap())).await;
        let held = site.broker.send(DescribeTopic::new(topic)).await.unwrap().unwrap().partitions;
        let fetched = client.fetch(fetching(topic, &[held[0].earliest as i64])).await.remove(0);
        // Time runs on, so the first records may have expired just now.
        assert!([0, Code::OffsetOutOfRange as i16].contains(&fetched.error), "{fetched:?}");
    }
    assert!(altered > 400 && stored > 100, "{altered} alterations, {stored} batches");
    assert_eq!(site.broker.send(DescribeBroker).await.unwrap().unwrap().restarts, 0);
}
