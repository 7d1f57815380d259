//! Every group's place in every topic. It takes one request for each group, one for each topic in
//! which any has committed since the last survey, and a few for each broker.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::cursors::{RestoreNotice, holds_copies, topic_of_copies};
use super::description::{GroupDescription, describing};
use super::offsets::{SavedOffset, first_input_of, saved_in};
use super::topics::topic_info;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, Right, retry};
use crate::kafka::net::{Address, Lane};
use crate::model::Name;
use crate::model::error::{Error, RefusedFor};
use crate::model::position::Bounds;
use crate::model::report::{BackendSurvey, CursorInfo, GroupInfo, TopicInfo};
use crate::wire::messages::{CommittedTopic, ListGroupsRequest, OffsetFetchRequest};

/// Few enough that other questions to the same broker do not wait long behind them.
const ASKED_AT_ONCE: usize = 16;
const DESCRIBED_AT_ONCE: usize = 500;

/// A cluster that is in trouble must not hold a survey up for longer than it has already.
const SECOND_LISTING_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
struct FoundGroups {
    groups: BTreeMap<Name, (GroupDescription, Vec<CommittedTopic>)>,
    trouble: Option<Error>,
}

/// By topic and group, the commit of each partition.
type Places = BTreeMap<(Name, Name), Vec<Option<SavedOffset>>>;

pub(crate) async fn list_groups(cluster: &Cluster, topic: &str) -> Result<Vec<String>, Error> {
    let layout = cluster.layout(Action::look_up(topic)).await?;
    let find = || async {
        let found = find_groups(cluster).await;
        found.trouble.clone().map_or(Ok(found), Err)
    };
    let topics = HashMap::from([(layout.name.clone(), layout.clone())]);
    let found = retry(find).await?;
    let mut places = places(&found, &topics);
    // Asking for a topic that this user may not see would be logged as a denial.
    let copies = topic_of_copies(topic);
    if let Some(copies) = cluster.layouts().await?.into_iter().find(|it| it.name == copies) {
        add_copies(
            &mut places,
            &layout,
            copies_in(cluster, &found, &layout, &copies, Instant::now()).await?,
        );
    }
    Ok(places.into_keys().map(|(_, group)| group.into()).collect())
}

/// What cannot be learnt is left out, and the reason noted.
pub(crate) async fn survey(cluster: &Cluster) -> Result<BackendSurvey, Error> {
    let all = cluster.layouts().await?;
    let by_name: HashMap<_, _> = all.iter().map(|it| (it.name.clone(), it.clone())).collect();
    let topics = Vec::from_iter(all.into_iter().filter(|it| !holds_copies(&it.name)));
    // The commits come before the ends, so that none lies beyond them.
    let mut found = find_groups(cluster).await;
    let mut places = places(&found, &by_name);
    let restores = look_at_cursors(cluster, &topics, &by_name, &mut found, &mut places).await;
    let scopes = Vec::from_iter(topics.iter().map(|it| (it.clone(), 0..it.partitions())));
    let (bounds, limits, sizes) = futures::join!(
        cluster.bounds_of_all(&scopes),
        cluster.limits(&topics),
        cluster.sizes(&topics)
    );
    let limits = found.note(limits).unwrap_or_default();
    let mut failures = Vec::new();
    let with_bounds = |(layout, bounds): (Arc<TopicLayout>, Result<_, _>)| {
        let bounds = bounds.map_err(|error| failures.push((layout.name.clone(), error))).ok()?;
        Some((layout, bounds))
    };
    let topics = Vec::from_iter(topics.into_iter().zip(bounds).filter_map(with_bounds));
    let (transactions, later_failures) = cluster.open_transactions(&topics).await;
    failures.extend(later_failures);
    found.note_unless_deleted(cluster, failures).await;
    let mut survey = BackendSurvey { transactions, trouble: found.trouble, ..Default::default() };
    let no_members = GroupDescription::default();
    for (layout, bounds) in &topics {
        let limits = limits.get(&layout.name).copied().unwrap_or_default();
        let bytes = sizes.get(&layout.name).copied();
        survey.topics.push(TopicInfo { bytes, ..topic_info(layout, bounds, limits) });
        let groups = places.range((layout.name.clone(), Name::default())..);
        for ((topic, group), committed) in groups.take_while(|(key, _)| key.0 == layout.name) {
            let description = found.groups.get(group).map_or(&no_members, |(it, _)| it);
            let mut info = group_info(topic, group, committed, bounds, description);
            let first_input = info.first_input.as_ref().map_or_else(|| topic.clone(), Name::new);
            if let Some(notices) = restores.get(&(first_input, group.clone())) {
                add_restores(&mut info, description, notices);
            }
            survey.groups.push(info);
        }
    }
    Ok(survey)
}

/// Adds the places that only copies tell, and gives the notices of restores by topic and group.
async fn look_at_cursors(
    cluster: &Cluster,
    topics: &[Arc<TopicLayout>],
    by_name: &HashMap<Name, Arc<TopicLayout>>,
    found: &mut FoundGroups,
    places: &mut Places,
) -> HashMap<(Name, Name), Vec<RestoreNotice>> {
    let since = Instant::now();
    let cursors = by_name.values().filter(|it| holds_copies(&it.name));
    let cursors = Vec::from_iter(cursors.map(|it| (it.clone(), 0..1)));
    for ((topic, _), bounds) in cursors.iter().zip(cluster.bounds_of_all(&cursors).await) {
        if let Ok(bounds) = bounds {
            cluster.note_cursors_end(topic, bounds[0].end, since);
        }
    }
    let look = async |topic: &Arc<TopicLayout>| {
        let cursors = by_name.get(&topic_of_copies(&topic.name))?;
        let copies = copies_in(cluster, found, topic, cursors, since).await;
        // They come from what was read for the copies, with no further request.
        let notices = match copies.is_ok() && cursors.allows(Right::Read) {
            true => cluster.cursors(topic).restores(cursors, since).await,
            false => Ok(Vec::new()),
        };
        Some((topic.clone(), copies, notices))
    };
    let seen: Vec<_> =
        stream::iter(topics).map(look).buffer_unordered(ASKED_AT_ONCE).collect().await;
    let mut restores = HashMap::<_, Vec<_>>::new();
    for (topic, copies, notices) in seen.into_iter().flatten() {
        add_copies(places, &topic, found.note(copies).unwrap_or_default());
        for (group, notice) in found.note(notices).unwrap_or_default() {
            restores.entry((topic.name.clone(), group)).or_default().push(notice);
        }
    }
    restores
}

/// It passes over what a former member has left behind. While a group rebalances, its owners are not told.
pub(crate) fn add_restores(
    info: &mut GroupInfo,
    description: &GroupDescription,
    notices: &[RestoreNotice],
) {
    let may_have_owners = !description.is_stable && !info.members.is_empty();
    for notice in notices.iter().filter(|it| !it.writer.has_left(description.member_ids())) {
        if let Some(cursor) = info.partitions.get_mut(notice.partition as usize)
            && (cursor.owner.is_some() || may_have_owners)
        {
            cursor.restore = Some(notice.progress);
        }
    }
}

pub(crate) fn group_info(
    topic: &str,
    group: &str,
    committed: &[Option<SavedOffset>],
    bounds: &[Bounds],
    description: &GroupDescription,
) -> GroupInfo {
    let first_input = first_input_of(committed);
    let subscribed = description.subscribed_for(topic);
    let owners = description.owners(subscribed, bounds.len() as u32);
    let cursor = |(partition, &bounds): (u32, &Bounds)| {
        let saved = committed.get(partition as usize).and_then(Option::as_ref);
        CursorInfo {
            owner: owners[partition as usize].map(Name::to_string),
            place: saved.map(SavedOffset::place).unwrap_or_default(),
            ..CursorInfo::new(partition, saved.map(|it| it.offset), bounds)
        }
    };
    GroupInfo {
        topic: topic.into(),
        group: group.into(),
        first_input: first_input.as_ref().map(Name::to_string),
        members: description.members_on(subscribed).map(|member| member.name.to_string()).collect(),
        static_ids: description
            .members_on(subscribed)
            .filter_map(|it| Some(it.instance.as_ref()?.to_string()))
            .collect(),
        state_stamp: committed.iter().flatten().find_map(|saved| Some(saved.state?.topics)),
        partitions: (0..).zip(bounds).map(cursor).collect(),
    }
}

/// A group is in a topic if it has a commit there, or a member that reads it.
fn places(found: &FoundGroups, topics: &HashMap<Name, Arc<TopicLayout>>) -> Places {
    let mut places = Places::new();
    for (group, (description, committed)) in &found.groups {
        for layout in description.topics().filter_map(|topic| topics.get(topic)) {
            let key = (layout.name.clone(), group.clone());
            places.entry(key).or_insert_with(|| vec![None; layout.partitions() as usize]);
        }
        for topic in committed {
            let Some(layout) = topics.get(&topic.name) else { continue };
            let saved = saved_in(layout, &topic.partitions);
            if saved.iter().any(Option::is_some) {
                places.insert((topic.name.clone(), group.clone()), saved);
            }
        }
    }
    places
}

/// Those of the groups that this user may describe.
async fn copies_in(
    cluster: &Cluster,
    found: &FoundGroups,
    topic: &TopicLayout,
    copies: &Arc<TopicLayout>,
    since: Instant,
) -> Result<Vec<(Name, u32, SavedOffset)>, Error> {
    if !copies.allows(Right::Read) {
        return Ok(Vec::new());
    }
    let mut copies = cluster.cursors(topic).of_all(copies, since).await?;
    // If the list of groups is not whole, one that it lacks may be running, and would be shown as stopped.
    copies.retain(|(group, ..)| found.trouble.is_none() || found.groups.contains_key(group));
    // Otherwise a group that the cluster did not list is either forgotten or hidden.
    let groups = copies.iter().map(|(group, ..)| group.clone());
    for group in BTreeSet::from_iter(groups.filter(|it| !found.groups.contains_key(it))) {
        match cluster.describe_group(&group).await {
            Err(Error::Refused { cause: RefusedFor::Right, .. }) => {
                copies.retain(|it| it.0 != group)
            }
            described => drop(described?),
        }
    }
    Ok(copies)
}

fn add_copies(places: &mut Places, topic: &TopicLayout, copies: Vec<(Name, u32, SavedOffset)>) {
    for (group, partition, copy) in copies {
        let vacant = || vec![None; topic.partitions() as usize];
        let committed = places.entry((topic.name.clone(), group)).or_insert_with(vacant);
        if let Some(committed) = committed.get_mut(partition as usize) {
            committed.get_or_insert(copy);
        }
    }
}

/// Each broker lists the groups that it coordinates.
async fn find_groups(cluster: &Cluster) -> FoundGroups {
    let at_broker = async |broker: Address| {
        let mut found = FoundGroups::default();
        let searched = found.search(cluster, &broker).await;
        found.note(searched);
        found
    };
    let mut all = FoundGroups::default();
    for found in join_all(cluster.brokers().all().into_iter().map(at_broker)).await {
        all.groups.extend(found.groups);
        all.trouble = all.trouble.or(found.trouble);
    }
    all
}

impl FoundGroups {
    async fn search(&mut self, cluster: &Cluster, broker: &Address) -> Result<(), Error> {
        let list = ListGroupsRequest::default();
        let listed = cluster.brokers().ask(broker, Lane::Questions, &list).await?;
        Action::new("list groups", Right::Describe).check(listed.error)?;
        let consumers =
            listed.groups.into_iter().filter(|it| ["consumer", ""].contains(&&*it.protocol_type));
        let with_offsets = async |(group, description): (Name, Result<GroupDescription, Error>)| {
            let request = OffsetFetchRequest { group: group.clone(), ..Default::default() };
            let found =
                (description?, cluster.ask_offsets(broker, describing(&group), &request).await?);
            Ok((group, found))
        };
        for names in Vec::from_iter(consumers.map(|it| it.group)).chunks(DESCRIBED_AT_ONCE) {
            let described = cluster.describe_groups(broker, names.into()).await?;
            let mut groups =
                stream::iter(described).map(with_offsets).buffer_unordered(ASKED_AT_ONCE);
            while let Some(group) = groups.next().await {
                let group = self.note(group);
                self.groups.extend(group);
            }
        }
        Ok(())
    }

    fn note<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.note_failure(error)).ok()
    }

    fn note_failure(&mut self, error: Error) {
        if is_trouble(&error) {
            self.trouble = Some(error);
        }
    }

    /// A leader's answer for a topic that has just been deleted is the same as for one that it has lost.
    async fn note_unless_deleted(&mut self, cluster: &Cluster, mut by_topic: Vec<(Name, Error)>) {
        by_topic.retain(|(_, error)| is_trouble(error));
        if !by_topic.is_empty()
            && let Ok(Ok(now)) = timeout(SECOND_LISTING_TIME, cluster.layouts()).await
        {
            let listed = BTreeSet::from_iter(now.iter().map(|it| &it.name));
            by_topic.retain(|(topic, _)| listed.contains(topic));
        }
        by_topic.into_iter().for_each(|(_, error)| self.note_failure(error));
    }
}

/// What this user may not see is no trouble: a cluster has other tenants.
fn is_trouble(error: &Error) -> bool {
    !matches!(error, Error::Refused { cause: RefusedFor::Right, .. } | Error::UnknownTopic { .. })
}
