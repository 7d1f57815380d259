//! Members of one group in several processes, whose inputs may differ or whose start may be refused.

use std::fmt::Debug;
use std::future::pending;

use actix::Addr;
use futures::future::join;
use partix::{
    Broker, Consumer, ConsumerBuilder, CreateTopic, DeleteGroup, DescribeConsumer, DescribeGroup,
    Error, Event, KafkaServer, Keyed, ListGroups, ListTopics, Position, Publish, ResetState, Stop,
    Topic,
};
use tokio::net::TcpListener;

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
async fn a_start_that_kafka_refuses_at_the_join_is_not_in_the_way_of_the_next() -> Result<(), Error>
{
    let it = Topics::new().await?;
    let refused = connect(refused_at_the_join(&servers())).await;
    assert_refused(it.keep_state(it.reader(&refused, "ab")).await, "session");
    let member = it.keep_state(it.elsewhere("ab").await).await?;
    caught_up(&member).await?;
    let info = member.send(DescribeConsumer).await??;
    assert_eq!([info.handled, info.also[0].handled], [2, 2]);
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
async fn a_refused_start_takes_nothing_from_one_that_kafka_has_yet_to_hear_of() -> Result<(), Error>
{
    for is_stateful in [false, true] {
        let it = Topics::new().await?;
        let proxies = [Proxy::start(servers()).await, Proxy::start(servers()).await];
        let refused = connect(refused_at_the_join(&proxies[0].address)).await;
        let sound = connect(&proxies[1].address).await;
        let [first, second] = proxies.each_ref().map(|it| it.hold(Way::Request, JOIN_GROUP, [0]));
        let start = async |broker| {
            let builder = it.reader(broker, "ab").start_from(Position::Latest);
            match is_stateful {
                true => it.keep_state(builder).await,
                false => Ok(record(builder).await?.0),
            }
        };
        let refusal = async {
            assert_refused(start(&refused).await, "session");
            second.release();
        };
        let both_joining = async {
            first.reached().await;
            let let_go = async {
                second.reached().await;
                first.release();
            };
            join(start(&sound), let_go).await.0
        };
        let member = join(refusal, both_joining).await.1?;
        caught_up(&member).await?;
        assert_eq!(member.send(DescribeConsumer).await??.handled, 0, "it began at the end");
    }
    Ok(())
}

#[actix::test]
async fn the_most_inputs_with_long_names_are_known_whatever_rack_the_user_gives()
-> Result<(), Error> {
    let (listener, served) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Broker::builder().start()?);
    let own = listener.local_addr().unwrap().to_string();
    actix::spawn(KafkaServer::new(&served).run_until(listener, pending()));
    for servers in [servers(), own] {
        let in_rack = || connect(format!("{servers}?client.rack=west"));
        let (stem, all) = (format!("{:x<80}", unique("input")), "abcdefghijklmnop");
        let it = Topics { broker: in_rack().await, stem, group: unique("group") };
        for topic in it.names(all) {
            it.broker.send(CreateTopic::new(topic, 1)).await??;
        }
        let (member, _) = record(it.reader(&it.broker, all)).await?;
        caught_up(&member).await?;
        it.assert_names_both(record(it.reader(&in_rack().await, "p")).await.map(drop), all, "p");
        stop(&member).await?;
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
