//! Prometheus's text format. Every value is read at the scrape, so there is no registry.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::atomic::Ordering;

use actix_web::HttpResponse;
use actix_web::web::Data;

use super::Web;
use super::json::is_on_disk;
use super::refusal::RouteResult;
use super::survey::BACKEND_TIME;
use super::watch::Stored;
use crate::broker::ConsumerSurvey;
use crate::model::report::{BrokerInfo, ConsumerInfo, StateInfo, TopicInfo};

pub(super) async fn metrics(web: Data<Web>) -> RouteResult {
    let survey = web.shared.surveyor.survey(&web.broker, BACKEND_TIME).await?;
    let mut page = MetricsPage::default();
    if let Some(stored) = &survey.stored {
        topics(&mut page, stored);
        groups(&mut page, stored);
        transactions(&mut page, stored);
        let age = [(String::new(), stored.at.elapsed().as_secs() as f64)];
        page.add("survey_age_seconds", "The age of the figures on topics and groups.", age);
    }
    consumers(&mut page, &survey.consumers);
    keyed_state(&mut page, &survey.consumers.running);
    let streams = web.shared.open_streams.load(Ordering::Relaxed);
    let alone = |value| [(String::new(), value as f64)];
    page.add("restarts_total", "Actors restarted after a panic.", alone(survey.broker.restarts));
    let repeats = alone(survey.broker.repeats);
    page.add("repeats_total", "Records dropped as repeats of an idempotency key.", repeats);
    let is_whole = survey.stored.is_some_and(|stored| stored.trouble.is_none());
    let is_complete = alone(u64::from(is_whole && survey.silence.is_none()));
    page.add(
        "survey_complete",
        "0 if the back end did not answer for some topic or group.",
        is_complete,
    );
    let unheard = alone(survey.broker.unheard_failures);
    page.add("unheard_failures_total", "Failed messages whose sender wanted no reply.", unheard);
    let if_known = |bytes: Option<usize>| bytes.into_iter().flat_map(|it| alone(it as u64));
    let BrokerInfo { memory_bytes, memory_total, .. } = survey.broker;
    page.add("memory_bytes", "Memory that all embedded topics take.", if_known(memory_bytes));
    page.add("memory_total_bytes", "The total that they are kept within.", if_known(memory_total));
    page.add("open_streams", "Open event streams and waiting reads.", alone(streams as u64));
    let readings = alone((web.shared.readings.limit() - web.shared.readings.free()) as u64);
    page.add(
        "state_readings",
        "Requests that are reading a group's state from its topics.",
        readings,
    );
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(page.0))
}

fn topics(page: &mut MetricsPage, Stored { topics, .. }: &Stored) {
    let (mut published, mut held) = (vec![], vec![]);
    for topic in topics {
        for it in &topic.partitions {
            let labels = labels([("topic", &topic.name), ("partition", &it.partition.to_string())]);
            published.push((labels.clone(), it.end as f64));
            held.push((labels, it.end.saturating_sub(it.earliest) as f64));
        }
    }
    page.add("published_records_total", "Records appended: the end offset.", published);
    page.add("held_records", "Offsets that can still be read.", held);

    // Disk has names of its own, so that no sum or alert takes it for this process's memory.
    let (on_disk, in_memory): (Vec<_>, Vec<_>) = topics.iter().partition(|it| is_on_disk(it));
    let mut add = |name, help, topics: &[&TopicInfo], size: fn(&TopicInfo) -> Option<usize>| {
        let sample = |it: &&TopicInfo| Some((labels([("topic", &it.name)]), size(it)? as f64));
        page.add(name, help, topics.iter().filter_map(sample));
    };
    add("topic_bytes", "Memory that an embedded topic takes.", &in_memory, |it| it.bytes);
    add("topic_budget_bytes", "Memory that an embedded topic may take.", &in_memory, |it| {
        it.budget
    });
    add("topic_disk_bytes", "Disk that one copy of a Kafka topic takes.", &on_disk, |it| it.bytes);
    add("topic_disk_budget_bytes", "Past this, Kafka drops its oldest.", &on_disk, |it| it.budget);
}

fn groups(page: &mut MetricsPage, Stored { groups, .. }: &Stored) {
    let (mut lags, mut members, mut letters) = (vec![], vec![], vec![]);
    for group in groups {
        let (topic, name) = (("topic", &*group.info.topic), ("group", &*group.info.group));
        for it in &group.info.partitions {
            lags.push((
                labels([topic, name, ("partition", &it.partition.to_string())]),
                it.lag as f64,
            ));
        }
        members.push((labels([topic, name]), group.info.members.len() as f64));
        letters.push((labels([topic, name]), group.letters.at_most() as f64));
    }
    page.add("group_lag_records", "Records that a group has yet to commit.", lags);
    page.add("group_members", "A group's running consumers.", members);
    page.add("group_dead_letters", "Dead letters neither redriven nor purged.", letters);
}

fn consumers(page: &mut MetricsPage, ConsumerSurvey { running, ended }: &ConsumerSurvey) {
    // Those that have ended add to the counters of a name that is in use, so that none falls.
    let names = |it: &ConsumerInfo| (it.topic.clone(), it.group.clone(), it.name.clone());
    let in_use = BTreeSet::from_iter(running.iter().map(names));
    let ended =
        Vec::from_iter(ended.iter().map(|it| &it.info).filter(|it| in_use.contains(&names(it))));
    let mut add = |name: &str, help, value: fn(&ConsumerInfo) -> f64| {
        let sample = |it: &ConsumerInfo| {
            (
                labels([("topic", &it.topic), ("group", &it.group), ("consumer", &it.name)]),
                value(it),
            )
        };
        let ended = ended.iter().copied().filter(|_| name.ends_with("_total"));
        page.add(name, help, running.iter().chain(ended).map(sample));
    };
    add("handled_records_total", "Records acknowledged.", |it| it.handled as f64);
    add("handler_calls_total", "Calls of the handler.", |it| it.calls as f64);
    add("handler_seconds_total", "Time in the handler.", |it| it.handler_time.as_secs_f64());
    add("retries_total", "Failed calls that are made again.", |it| it.retries as f64);
    add("dead_letters_total", "Records given up on.", |it| it.dead_letters as f64);
    add("skipped_records_total", "Offsets evicted unread.", |it| it.skipped as f64);
    add("in_flight_records", "Records in the handler.", |it| it.in_flight() as f64);
    add("consumer_stalled", "1 while a failed record holds up a commit.", |it| {
        it.is_stalled.into()
    });
    add("consumer_paused", "1 while paused.", |it| it.is_paused.into());
    add("consumer_waiting", "1 while it waits on purpose, such as for a delay.", |it| {
        it.waiting_for.is_some().into()
    });
}

fn keyed_state(page: &mut MetricsPage, running: &[ConsumerInfo]) {
    let mut states = BTreeMap::new();
    for ConsumerInfo { topic, group, partitions, .. } in running {
        states.extend(partitions.iter().filter_map(|it| {
            let partition = ("partition", &*it.partition.to_string());
            Some((labels([("topic", topic), ("group", group), partition]), it.state?))
        }));
    }
    let mut add = |name, help, value: fn(&StateInfo) -> Option<u64>| {
        let sample = |(labels, state): (&String, _)| Some((labels.clone(), value(state)? as f64));
        page.add(name, help, states.iter().filter_map(sample));
    };
    add("state_keys", "Keys that have state.", |it| Some(it.keys));
    add("state_bytes", "Memory that state and timers take.", |it| Some(it.bytes as u64));
    add("state_timers", "Timers that are set.", |it| Some(it.timers));
    add("state_overdue_timers", "Timers that are due and have not fired.", |it| {
        Some(it.overdue_timers)
    });
    add("state_restore_read_records", "Offsets that a restore has read.", |it| {
        Some(it.restore?.read)
    });
    add("state_restore_all_records", "Offsets that a restore must read.", |it| {
        Some(it.restore?.all)
    });
}

fn transactions(page: &mut MetricsPage, Stored { transactions, .. }: &Stored) {
    let ages = transactions.iter().map(|it| {
        let partition = ("partition", &*it.info.partition.to_string());
        (labels([("topic", &it.info.topic), partition]), it.age.as_secs_f64())
    });
    page.add(
        "open_transaction_age_seconds",
        "The age of a partition's oldest open transaction.",
        ages,
    );
}

#[derive(Default)]
struct MetricsPage(String);

impl MetricsPage {
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        // Two consumers may have one name, but a series may appear only once.
        let mut series = BTreeMap::<_, f64>::new();
        samples.into_iter().for_each(|(labels, value)| *series.entry(labels).or_default() += value);
        if series.is_empty() {
            return;
        }
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP partix_{name} {help}\n# TYPE partix_{name} {kind}");
        for (labels, value) in series {
            let _ = writeln!(self.0, "partix_{name}{labels} {value}");
        }
    }
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    let pairs = pairs.map(|(name, value)| {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{name}=\"{value}\"")
    });
    format!("{{{}}}", pairs.join(","))
}
