//! Kafka's topic settings, as partix's and back. Those that mean nothing in memory, such as the size
//! of a segment, are accepted and not kept.

use std::time::Duration;

use super::{Call, without_repeats};
use crate::backend::{CleanupPolicy, ClientRequest};
use crate::message::topic::CreateTopic;
use crate::model::Name;
use crate::model::limits::Limits;
use crate::model::report::TopicInfo;
use crate::model::topic_settings::{
    CLEANUP_POLICY as POLICY, Cleanup, Policy, RETENTION_BYTES, RETENTION_MS, Retention,
    TIMESTAMP_TYPE, check_in_memory,
};
use crate::serve::kafka::code::{Code, Refusal, number_and_text};
use crate::wire::messages::*;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Where a setting comes from.
const SET_FOR_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

pub(super) fn apply(
    mut spec: CreateTopic,
    settings: &[NewSetting],
    limits: &Limits,
) -> Result<CreateTopic, Refusal> {
    let invalid = |reason| Code::InvalidConfig.because(reason);
    let given = |name: &str| settings.iter().rfind(|it| it.name == name)?.value.as_deref();
    let Cleanup { millis, bytes, .. } = Cleanup::read(given).map_err(invalid)?;
    let policy = parse_policy(given(POLICY).unwrap_or("delete"))?;
    spec.keeps_forever = [millis, bytes] == [Retention::Unlimited; 2];
    (spec.is_compacted, spec.drop_oldest) =
        (policy.compacts, policy.deletes && !spec.keeps_forever);
    if let Some(kind) = given(TIMESTAMP_TYPE) {
        check_in_memory(TIMESTAMP_TYPE, kind, policy.compacts, limits.value_bytes)
            .map_err(invalid)?;
    }
    if spec.drop_oldest {
        spec.max_age = millis.limit().map(|millis| Duration::from_millis(millis.max(1)));
        // Kafka takes a record however small the retention, and a client may not raise the app's budget.
        let budget = |each: u64| (each as usize).saturating_mul(spec.partitions as usize);
        let least = 2 * limits.record_bytes();
        spec.budget = bytes.limit().map(|each| budget(each).max(least).min(limits.topic_budget));
    }
    Ok(spec)
}

fn parse_policy(list: &str) -> Result<CleanupPolicy, Refusal> {
    let Policy { compacts, deletes } = Policy::parse(list).ok_or_else(bad_policy)?;
    (compacts || deletes).then_some(CleanupPolicy { compacts, deletes }).ok_or_else(bad_policy)
}

fn bad_policy() -> Refusal {
    Code::InvalidConfig.because("cleanup.policy must be delete, compact or both")
}

fn policy_of(topic: &TopicInfo) -> CleanupPolicy {
    let compacts = topic.is_compacted == Some(true);
    CleanupPolicy { compacts, deletes: !compacts || topic.drop_oldest || topic.max_age.is_some() }
}

/// Each with its value and source.
fn in_force(topic: &TopicInfo, limits: &Limits) -> [(&'static str, String, i8); 5] {
    let policy = match policy_of(topic) {
        CleanupPolicy { compacts: false, .. } => "delete",
        CleanupPolicy { deletes: false, .. } => "compact",
        _ => "compact,delete",
    };
    let millis = topic.max_age.map_or(-1, |age| i64::try_from(age.as_millis()).unwrap_or(-1));
    let share =
        topic.budget.filter(|_| topic.drop_oldest).map(|it| it / topic.partitions.len().max(1));
    let source = |is_default| if is_default { DEFAULT } else { SET_FOR_TOPIC };
    let bytes = share.and_then(|share| i64::try_from(share).ok()).unwrap_or(-1);
    [
        (POLICY, policy.into(), source(policy == "delete")),
        (RETENTION_MS, millis.to_string(), source(millis < 0)),
        (RETENTION_BYTES, bytes.to_string(), source(topic.budget == Some(limits.topic_budget))),
        ("max.message.bytes", limits.value_bytes.min(i32::MAX as usize).to_string(), DEFAULT),
        (TIMESTAMP_TYPE, "CreateTime".into(), DEFAULT),
    ]
}

pub(super) fn of_new(topic: &TopicInfo, limits: &Limits) -> [CreatedSetting; 5] {
    in_force(topic, limits).map(|(name, value, source)| CreatedSetting {
        name: name.into(),
        value: Some(value.into()),
        is_read_only: name != POLICY,
        source,
        is_secret: false,
    })
}

pub(in crate::serve::kafka) async fn describe(
    call: &mut Call<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let (service, mut response) = (call.service, DescribeConfigsResponse::default());
    for WantedSettings { kind, name, settings: wanted } in
        without_repeats(request.resources, |it| (it.kind, it.name.clone()))
    {
        let found = match kind {
            TOPIC => service
                .describe(&name)
                .await
                .map(|it| of_new(&it, &service.limits).into())
                .map_err(Refusal::from),
            BROKER => Ok(Vec::new()),
            _ => Err(Code::InvalidRequest.because("only topics have settings")),
        };
        let (error, error_text) = number_and_text(&found);
        let wanted = wanted.unwrap_or_default();
        let is_wanted = |name: &Name| wanted.is_empty() || wanted.contains(name);
        let described = |CreatedSetting { name, value, is_read_only, source, .. }| {
            is_wanted(&name).then(|| DescribedSetting {
                name,
                value,
                is_read_only,
                source,
                ..Default::default()
            })
        };
        let settings = found.unwrap_or_default().into_iter().filter_map(described).collect();
        response.resources.push(ResourceSettings { error, error_text, kind, name, settings });
    }
    response
}

pub(in crate::serve::kafka) async fn alter(
    call: &mut Call<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let (service, mut response) = (call.service, IncrementalAlterConfigsResponse::default());
    for ResourceToAlter { kind, name, changes } in request.resources {
        let altered = async {
            if kind != TOPIC || changes.iter().any(|change| change.name != POLICY) {
                return Err(Code::InvalidConfig.because("only a topic's cleanup.policy can change"));
            }
            let policy =
                changes.iter().try_fold(policy_of(&service.describe(&name).await?), changed)?;
            if !request.is_dry_run {
                service.ask_topic(&name, |reply| ClientRequest::SetCleanup(policy, reply)).await?;
            }
            Ok(())
        };
        let (error, error_text) = number_and_text(&altered.await);
        response.resources.push(AlteredResource { error, error_text, kind, name });
    }
    response
}

fn changed(old: CleanupPolicy, change: &SettingChange) -> Result<CleanupPolicy, Refusal> {
    let given = parse_policy(
        change.value.as_deref().filter(|_| change.operation != 1).unwrap_or("delete"),
    )?;
    let combine = |old: bool, given: bool| match change.operation {
        0 | 1 => Ok(given),
        2 => Ok(old || given),
        3 => Ok(old && !given),
        _ => Err(Code::InvalidRequest.because("the operation is unknown")),
    };
    let new = CleanupPolicy {
        compacts: combine(old.compacts, given.compacts)?,
        deletes: combine(old.deletes, given.deletes)?,
    };
    (new.compacts || new.deletes).then_some(new).ok_or_else(bad_policy)
}

pub(in crate::serve::kafka) async fn replace(
    _: &mut Call<'_>,
    _: AlterConfigsRequest,
) -> AlterConfigsResponse {
    AlterConfigsResponse::default()
}
