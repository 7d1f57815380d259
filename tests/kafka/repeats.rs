//! Kafka stores a repeat, and readers go by the times that the records carry.

use std::future::ready;
use std::time::Duration;

use partix::{
    Broker, Commit, Consumer, Delivery, DescribeBroker, Error, Fetch, Limits, Publish,
    PublishBatch, Table,
};

use crate::backend::{servers, topic, unique};
use crate::common::Journal;
use crate::others::Other;
use crate::support::{caught_up, record};

/// A topic that a table can be opened on.
async fn lasting_topic() -> (actix::Addr<Broker>, String) {
    let (broker, topic) = (crate::backend::broker().await, unique("topic"));
    let create = partix::CreateTopic::new(&topic, 1).keep_forever();
    assert_eq!(broker.send(create).await, Ok(Ok(true)));
    (broker, topic)
}

#[actix::test]
async fn the_window_is_the_readers_and_a_repeat_renews_it_wherever_the_reader_starts()
-> Result<(), Error> {
    let ((_, topic), other) = (topic(1).await, Other::at(servers()));
    let began = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - 200;
    for seconds in [0, 50, 100, 161] {
        let time = ((began + seconds) * 1_000).to_string();
        let headers = [("partix.idempotency-key", "req"), ("partix.idempotency-time", &time)];
        other.publish(&topic, b"v", &headers);
    }
    let builder =
        Broker::builder().limits(Limits::default().idempotency_window(Duration::from_secs(60)));
    let broker = builder.connect(format!("kafka://{}", servers())).await?;
    for (start, expected) in [(0, &[0, 3][..]), (1, &[3]), (2, &[3]), (3, &[3])] {
        let group = unique("group");
        broker.send(Commit::new(&topic, &group, 0, start)).await??;
        let seen = Journal::new();
        let journal = seen.clone();
        let handler = move |delivery: Delivery| {
            journal.push(delivery.offset());
            ready(Ok(()))
        };
        caught_up(&Consumer::builder(&broker, &topic, group).start(handler).await?).await?;
        assert_eq!(seen.entries(), expected, "from {start}");
    }
    assert_eq!(broker.send(Fetch::new(&topic, 0, 0, 10)).await??.len(), 4);
    Ok(())
}

#[actix::test]
async fn no_table_opens_over_records_that_an_operator_deleted() -> Result<(), Error> {
    let (broker, topic) = lasting_topic().await;
    broker.send(Publish::new(&topic, "v").key("k")).await??;
    Other::at(servers()).delete_records(&topic, 1).await;
    let refusal = Table::builder(&broker, &topic).fold_records(|(), _| {}).await.unwrap_err();
    assert!(refusal.to_string().contains("lost the records below offset 1"), "{refusal}");
    Ok(())
}

#[actix::test]
async fn a_table_with_no_room_for_its_keys_fails_and_does_not_count_a_repeat() -> Result<(), Error>
{
    let (publisher, topic) = lasting_topic().await;
    for request in ["a", "b", "c", "a"] {
        publisher.send(Publish::new(&topic, "v").key("k").idempotency_key(request)).await??;
    }
    let builder = Broker::builder().limits(Limits::default().idempotency_keys(2));
    let broker = builder.connect(format!("kafka://{}", servers())).await?;
    let refusal = Table::builder(&broker, &topic).fold_records(|(), _| {}).await.unwrap_err();
    assert!(refusal.to_string().contains("limit idempotency_keys"), "{refusal}");
    Ok(())
}

#[actix::test]
async fn a_table_keeps_the_first_of_two_requests_that_processes_sent_under_one_key()
-> Result<(), Error> {
    let ((broker, topic), other) = (lasting_topic().await, Other::at(servers()));
    for value in [&b"first"[..], b"second", b"first"] {
        other.publish(&topic, value, &[("partix.idempotency-key", "req")]);
    }
    let append = |all: &mut Vec<u8>, record: &partix::Record| all.extend(record.value());
    let table = Table::builder(&broker, &topic).fold_records(append).await?;
    assert_eq!(table.get("k")?, Some(b"first".to_vec()));
    assert_eq!(broker.send(DescribeBroker).await??.repeats, 1);
    Ok(())
}

#[actix::test]
async fn a_consumer_that_reads_back_in_pieces_remembers_the_first_request_under_a_key()
-> Result<(), Error> {
    let (broker, topic) = topic(1).await;
    let another_process = crate::backend::broker().await;
    // No search by time finds these.
    let long_ago = std::time::SystemTime::now() - Duration::from_secs(7_200);
    let backdated = |value| Publish::new(&topic, value).idempotency_key("req").timestamp(long_ago);
    let filler = vec![partix::NewRecord::new("filler").timestamp(long_ago); 1_500];
    broker.send(backdated("first")).await??;
    broker.send(PublishBatch::new(&topic, filler)).await??;
    let start = another_process.send(backdated("second")).await??.offset() + 1;
    broker.send(Publish::new(&topic, "first").idempotency_key("req")).await??;

    let group = unique("group");
    broker.send(Commit::new(&topic, &group, 0, start)).await??;
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, group)).await?;
    caught_up(&consumer).await?;
    assert!(seen.entries().is_empty());
    assert_eq!(broker.send(DescribeBroker).await??.repeats, 1);
    Ok(())
}

#[actix::test]
async fn a_different_request_from_another_process_is_kept_as_a_dead_letter() -> Result<(), Error> {
    let ((broker, topic), other) = (topic(1).await, Other::at(servers()));
    for (value, key) in
        [("first", "req"), ("second", "req"), ("first", "req"), ("second", "req"), ("third", "new")]
    {
        other.publish(&topic, value.as_bytes(), &[("partix.idempotency-key", key)]);
    }
    for batch_size in [1, 10] {
        let (group, seen) = (unique("group"), crate::common::Journal::new());
        let journal = seen.clone();
        let note = move |batch: partix::Batch| {
            batch.values().for_each(|value| journal.push(value.to_vec()));
            async { Ok(()) }
        };
        let builder = Consumer::builder(&broker, &topic, &group);
        caught_up(&builder.start_batched(batch_size, note).await?).await?;
        assert_eq!(seen.entries(), [b"first", b"third"]);

        let letters = broker.send(partix::ListDeadLetters::new(&topic, &group)).await??.letters;
        let [letter] = &letters[..] else { panic!("{letters:?}") };
        let error = partix::DeadLetter::of(letter).unwrap().error;
        assert!(letter.value() == b"second" && error.contains(r#"key "req" was used"#), "{error}");
    }
    Ok(())
}

#[actix::test]
async fn a_consumer_with_no_room_for_its_keys_ends_and_handles_no_repeat() -> Result<(), Error> {
    let (publisher, topic) = topic(1).await;
    for request in ["a", "b", "c", "a"] {
        publisher.send(Publish::new(&topic, request).idempotency_key(request)).await??;
    }
    let builder = Broker::builder().limits(Limits::default().idempotency_keys(2));
    let broker = builder.connect(format!("kafka://{}", servers())).await?;
    let (consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    let error = caught_up(&consumer).await.unwrap_err();
    assert!(error.to_string().contains("limit idempotency_keys"), "{error}");
    assert!(seen.entries().len() < 4);
    Ok(())
}
