//! Members of one group in several processes, whose inputs may differ or whose start may be refused.

use std::fmt::Debug;

use actix::Addr;
use futures::future::join;
use partix::{
    Broker, Consumer, ConsumerBuilder, CreateTopic, DeleteGroup, DescribeGroup, Error, Event,
    Keyed, ListGroups, ListTopics, Publish, ResetState, Stop, Topic,
};

use crate::backend::{broker, servers, unique};
use crate::common::{PATIENCE, in_time};
use crate::membership::OtherMember;
use crate::others::Other;
use crate::proxy::{JOIN_GROUP, Proxy, Way};
use crate::support::{assert_refused, caught_up, connect, failure_of, record, until};

/// The topics `a`, `b` and `c`, with a record in each of their two partitions, and a group's name.
struct Topics {
    broker: Addr<Broker>,
    stem: String,
    group: String,
}

impl Topics {
    async fn new() -> Result<Self, Error> {
        let it = Self { broker: broker().await, stem: unique("input"), group: unique("group") };
        for topic in it.names("abc") {
            it.broker.send(CreateTopic::new(&topic, 2)).await??;
            for partition in 0..2 {
                it.broker.send(Publish::new(&topic, "v").key("k").partition(partition)).await??;
            }
        }
        Ok(it)
    }

    fn name(&self, letter: char) -> String {
        format!("{}-{letter}", self.stem)
    }

    fn names(&self, letters: &str) -> Vec<String> {
        letters.chars().map(|letter| self.name(letter)).collect()
    }

    fn reader(&self, broker: &Addr<Broker>, letters: &str) -> ConsumerBuilder {
        let names = self.names(letters);
        let first = Consumer::builder(broker, &names[0], &self.group);
        names[1..].iter().fold(first, |builder, topic| builder.also(topic, |raw| raw))
    }

    /// In a process of its own.
    async fn elsewhere(&self, letters: &str) -> ConsumerBuilder {
        self.reader(&broker().await, letters)
    }

    fn state(&self) -> Topic<u64> {
        Topic::json(self.name('s'), 2)
    }

    async fn keep_state(&self, builder: ConsumerBuilder) -> Result<Addr<Consumer>, Error> {
        let ignore = async |_: &mut Keyed<u64>, _: Event| Ok(());
        in_time(builder.start_stateful(&self.state(), ignore)).await
    }

    async fn state_topics(&self) -> Result<usize, Error> {
        let all = self.broker.send(ListTopics).await??;
        Ok(all.iter().filter(|topic| topic.starts_with(self.state().name())).count())
    }

    async fn members(&self, letter: char) -> Vec<String> {
        let described = self.broker.send(DescribeGroup::new(self.name(letter), &self.group)).await;
        described.unwrap().map(|group| group.members).unwrap_or_default()
    }

    #[track_caller]
    fn assert_names_both(&self, result: Result<impl Debug, Error>, theirs: &str, ours: &str) {
        let (error, theirs, ours) = (result.unwrap_err(), self.names(theirs), self.names(ours));
        let both = format!("read {theirs:?}, and this one reads {ours:?}");
        assert!(error.to_string().contains(&both), "{error}");
    }
}

async fn stop(consumer: &Addr<Consumer>) -> Result<(), Error> {
    consumer.send(Stop::within(PATIENCE)).await?
}

#[actix::test]
async fn a_member_with_other_inputs_is_refused_until_the_group_has_stopped() -> Result<(), Error> {
    let it = Topics::new().await?;
    for (theirs, refused) in [("ab", &["a", "b", "ba", "abc", "cb"][..]), ("a", &["ab", "ba"])] {
        let (running, _) = record(it.elsewhere(theirs).await).await?;
        for ours in refused {
            it.assert_names_both(record(it.elsewhere(ours).await).await.map(drop), theirs, ours);
        }
        it.assert_names_both(it.keep_state(it.elsewhere("ac").await).await, theirs, "ac");
        until(async || it.state_topics().await == Ok(0)).await;
        assert!(it.broker.send(ListGroups::new(it.name('c'))).await??.is_empty());
        caught_up(&running).await?;
        assert_eq!(it.members('b').await.len(), theirs.len() - 1);
        stop(&running).await?;
    }
    Ok(())
}

#[actix::test]
async fn the_same_inputs_or_unrelated_ones_are_taken_in() -> Result<(), Error> {
    let it = Topics::new().await?;
    let (mut members, mut journals) = (Vec::new(), Vec::new());
    for letters in ["ab", "c", "ab"] {
        let (member, seen) = record(it.elsewhere(letters).await).await?;
        caught_up(&member).await?;
        members.push(member);
        journals.push(seen);
    }
    for member in &members {
        caught_up(member).await?;
    }
    assert_eq!(journals.iter().map(|seen| seen.entries().len()).sum::<usize>(), 6);
    Ok(())
}

#[actix::test]
async fn a_member_that_could_not_see_the_group_at_its_start_ends_before_it_handles_anything()
-> Result<(), Error> {
    for (theirs, ours) in [("ab", "a"), ("b", "ab")] {
        let (it, proxy) = (Topics::new().await?, Proxy::start(servers()).await);
        let (behind, joining) =
            (connect(&proxy.address).await, proxy.hold(Way::Request, JOIN_GROUP, [0]));
        let (late, seen) = record(it.reader(&behind, ours).join_in_background()).await?;
        joining.reached().await;
        let (running, _) = record(it.elsewhere(theirs).await).await?;
        caught_up(&running).await?;
        joining.release();

        it.assert_names_both(Err::<(), _>(failure_of(&late).await), theirs, ours);
        assert!(seen.entries().is_empty());
        it.broker.send(Publish::new(it.name('b'), "v")).await??;
        caught_up(&running).await?;
    }
    Ok(())
}

#[actix::test]
async fn a_static_member_comes_back_with_other_inputs_and_is_known_by_those() -> Result<(), Error> {
    let it = Topics::new().await?;
    for (theirs, ours) in [("a", "ab"), ("ab", "a"), ("a", "ab")] {
        let (member, _) = record(it.elsewhere(theirs).await.static_member("pod-0")).await?;
        caught_up(&member).await?;
        it.assert_names_both(record(it.elsewhere(ours).await).await.map(drop), theirs, ours);
        stop(&member).await?;
    }
    Ok(())
}

#[actix::test]
async fn another_client_that_joins_on_one_input_ends_a_consumer_of_several() -> Result<(), Error> {
    let it = Topics::new().await?;
    let hasty = connect(format!("{}?session.timeout.ms=6000", servers())).await;
    let (ours, _) = record(it.reader(&hasty, "ab")).await?;
    caught_up(&ours).await?;
    let client = Other::at(servers()).with("partition.assignment.strategy", "cooperative-sticky");
    let _theirs = OtherMember::join(client, &it.name('a'), &it.group);
    it.assert_names_both(Err::<(), _>(failure_of(&ours).await), "a", "ab");
    Ok(())
}

/// Kafka takes no session this short, and says so only when the member joins.
fn refused_at_the_join(servers: &str) -> String {
    format!("{servers}?session.timeout.ms=900")
}

#[actix::test]
async fn starts_that_kafka_refuses_at_the_join_leave_nothing() -> Result<(), Error> {
    let it = Topics::new().await?;
    let refused = connect(refused_at_the_join(&servers())).await;
    let start = || record(it.reader(&refused, "ab"));
    let (first, second) = join(start(), start()).await;
    assert_refused(first.map(drop), "session");
    assert_refused(second.map(drop), "session");
    assert_refused(it.keep_state(it.reader(&refused, "ab")).await, "session");
    for topic in it.names("ab") {
        assert_eq!(it.broker.send(ListGroups::new(topic)).await??, [""; 0]);
    }
    until(async || it.state_topics().await == Ok(0)).await;
    Ok(())
}

#[actix::test]
async fn a_refused_start_leaves_what_another_process_has_joined_meanwhile() -> Result<(), Error> {
    for has_left_again in [false, true] {
        let (it, proxy) = (Topics::new().await?, Proxy::start(servers()).await);
        let refused = connect(refused_at_the_join(&proxy.address)).await;
        let joining = proxy.hold(Way::Request, JOIN_GROUP, [0]);
        let meanwhile = async {
            joining.reached().await;
            let member = it.keep_state(it.elsewhere("ab").await).await?;
            caught_up(&member).await?;
            if has_left_again {
                stop(&member).await?;
            }
            joining.release();
            Ok::<_, Error>(())
        };
        let (refusal, joined) = join(it.keep_state(it.reader(&refused, "ab")), meanwhile).await;
        joined?;
        assert!(refusal.is_err());
        assert_eq!(it.state_topics().await?, 2);
        for topic in it.names("ab") {
            let group = it.broker.send(DescribeGroup::new(topic, &it.group)).await??;
            assert!(group.partitions.iter().all(|cursor| cursor.committed == 1), "{group:?}");
        }
    }
    Ok(())
}

#[actix::test]
async fn a_refusal_names_the_topic_on_which_a_group_of_that_name_runs() -> Result<(), Error> {
    let it = Topics::new().await?;
    let stateful = it.keep_state(it.reader(&it.broker, "ab")).await?;
    caught_up(&stateful).await?;
    stop(&stateful).await?;
    let _namesake = record(it.elsewhere("c").await).await?;

    let reset = it.broker.send(ResetState::new(it.name('a'), &it.group, it.state())).await?;
    let delete = it.broker.send(DeleteGroup::new(it.name('b'), &it.group)).await?;
    for refusal in [reset, delete] {
        let names_it =
            matches!(&refusal, Err(Error::GroupRunning { topic, .. }) if *topic == it.name('c'));
        assert!(names_it, "{refusal:?}");
    }
    assert_eq!(it.state_topics().await?, 2);
    Ok(())
}
