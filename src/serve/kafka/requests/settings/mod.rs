//! Reading and altering settings. A topic keeps its own, and the broker's are read-only.

mod altering;
mod broker;

use std::collections::HashSet;
use std::hash::Hash;

pub(in crate::serve::kafka) use self::altering::{alter, replace};
use super::{Call, without_repeats};
use crate::model::Name;
use crate::model::limits::check_kafka_name;
use crate::model::topic_settings::{
    BrokerName, IN_SYNC_REPLICAS, TOPIC_SETTINGS, TopicSetting, TopicSettings, Values,
};
use crate::serve::kafka::code::{Code, Refusal, number_and_text};
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;

/// The kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Where a value comes from.
#[derive(Clone, Copy)]
enum Source {
    Topic = 1,
    Cluster = 3,
    BrokerStart = 4,
    Default = 5,
}

#[derive(Clone, Copy)]
enum ValueType {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Decimal = 6,
    List = 7,
}

impl From<Values> for ValueType {
    fn from(values: Values) -> Self {
        match values {
            Values::Boolean => Self::Boolean,
            Values::OneOf(_) => Self::Text,
            Values::Int(..) | Values::GzipLevel => Self::Int,
            Values::Long(_) => Self::Long,
            Values::Ratio => Self::Decimal,
            Values::Policies | Values::Replicas => Self::List,
        }
    }
}

/// Many clients show only a refusal's code, and some nothing at all.
pub(super) fn logged<T>(what: &str, name: &str, result: Result<T, Refusal>) -> Result<T, Refusal> {
    result.inspect_err(|it| tracing::warn!(name, reason = it.reason.as_str(), "{what}"))
}

/// Those that come more than once.
pub(super) fn repeated<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.filter_map(|key| seen.replace(key)).collect()
}

/// Those of a new topic.
pub(super) fn of_request(
    defaults: TopicSettings,
    given: &[NewSetting],
) -> Result<TopicSettings, Refusal> {
    if let Some(NewSetting { name, .. }) = given.iter().find(|it| it.value.is_none()) {
        return Err(Code::InvalidConfig.because(format_args!("the setting {name:?} has no value")));
    }
    let given = given.iter().filter_map(|it| Some((it.name.as_str(), it.value.as_deref()?)));
    defaults.with(given).map_err(|reason| Code::InvalidConfig.because(reason))
}

/// Here Kafka repeats each value as it was `given`.
pub(super) fn of_new(settings: &TopicSettings, given: &[NewSetting]) -> Vec<CreatedSetting> {
    let created = |setting| {
        let DescribedSetting { name, value, source, .. } = of_topic(setting, settings);
        let value = given.iter().rfind(|it| it.name == name).map_or(value, |it| it.value.clone());
        CreatedSetting { name, value, source, ..Default::default() }
    };
    TOPIC_SETTINGS.iter().map(created).collect()
}

fn synonym(name: &'static str, value: &str, source: Source) -> SettingSynonym {
    SettingSynonym { name: Name::new_static(name), value: Some(value.into()), source: source as i8 }
}

/// Where a topic's setting would come from if the topic had none, the first in force.
fn fallbacks(setting: &TopicSetting, settings: &TopicSettings) -> Vec<SettingSynonym> {
    let name = match setting.broker_name {
        BrokerName::Same => setting.name,
        BrokerName::Own(name) => name,
        BrokerName::Unset(_) | BrokerName::Absent => return Vec::new(),
    };
    // A Kafka 4 cluster sets this one for itself as it first starts.
    let sources = (name == IN_SYNC_REPLICAS).then_some(Source::Cluster).into_iter();
    let with_default = |source| synonym(name, settings.default_of(setting), source);
    sources.chain([Source::Default]).map(with_default).collect()
}

fn of_topic(setting: &TopicSetting, settings: &TopicSettings) -> DescribedSetting {
    let own = settings.given(setting.name).map(|it| synonym(setting.name, it, Source::Topic));
    let synonyms = Vec::from_iter(own.into_iter().chain(fallbacks(setting, settings)));
    DescribedSetting {
        name: Name::new_static(setting.name),
        value: Some(settings.value(setting.name).into()),
        source: synonyms.first().map_or(Source::Default as i8, |first| first.source),
        synonyms,
        value_type: ValueType::from(setting.values) as i8,
        ..Default::default()
    }
}

pub(in crate::serve::kafka) async fn describe(
    call: &mut Call<'_>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let mut response = DescribeConfigsResponse::default();
    for WantedSettings { kind, name, settings: wanted } in
        without_repeats(request.resources, |it| (it.kind, it.name.clone()))
    {
        let found = match kind {
            TOPIC => all_of_topic(call.service, &name).await,
            BROKER => broker::settings(call.service, &name),
            _ => logged("settings are not described", &name, Err(other_kind())),
        };
        let (error, error_text) = number_and_text(&found);
        let (mut settings, wanted) = (found.unwrap_or_default(), wanted.unwrap_or_default());
        settings.retain(|it| wanted.is_empty() || wanted.contains(&it.name));
        if !request.wants_synonyms {
            settings.iter_mut().for_each(|it| it.synonyms = Vec::new());
        }
        response.resources.push(ResourceSettings { error, error_text, kind, name, settings });
    }
    response
}

async fn all_of_topic(service: &Service, name: &Name) -> Result<Vec<DescribedSetting>, Refusal> {
    let topic = service.describe(name).await.map_err(|error| missing(name, error.into()))?;
    let all = |settings| TOPIC_SETTINGS.iter().map(move |it| of_topic(it, settings));
    Ok(topic.settings.as_deref().into_iter().flat_map(all).collect())
}

/// Kafka tells a name that no topic can have from one that none has.
fn missing(name: &str, refusal: Refusal) -> Refusal {
    check_kafka_name(name).map_or_else(|error| Code::InvalidTopic.because(error), |()| refusal)
}

fn other_kind() -> Refusal {
    Code::InvalidRequest.because("on partix's listener only topics and the broker have settings")
}
