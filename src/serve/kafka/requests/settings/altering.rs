//! The two requests that change a topic's settings.

use super::{BROKER, TOPIC, logged, missing, other_kind, repeated};
use crate::backend::ClientRequest;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::topic_settings::{Alteration, Change, Maker, Operation, TopicSettings};
use crate::serve::kafka::code::{Code, Refusal, number_and_text};
use crate::serve::kafka::requests::Call;
use crate::serve::kafka::service::Service;
use crate::wire::messages::*;

/// In the order of their numbers.
const OPERATIONS: [Operation; 4] =
    [Operation::Set, Operation::Reset, Operation::Append, Operation::Subtract];

pub(in crate::serve::kafka) async fn alter(
    call: &mut Call<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let is_dry_run = request.is_dry_run;
    let alteration = |changes| Alteration { changes, resets_others: false, is_dry_run };
    let resources = alter_each(call.service, request.resources, alteration).await;
    IncrementalAlterConfigsResponse { throttle_ms: 0, resources }
}

pub(in crate::serve::kafka) async fn replace(
    call: &mut Call<'_>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let set = |NewSetting { name, value }| SettingChange { name, operation: 0, value };
    let as_changes = |ResourceToReplace { kind, name, settings }| ResourceToAlter {
        kind,
        name,
        changes: settings.into_iter().map(set).collect(),
    };
    let is_dry_run = request.is_dry_run;
    let alteration = |changes| Alteration { changes, resets_others: true, is_dry_run };
    let resources = request.resources.into_iter().map(as_changes).collect();
    let resources = alter_each(call.service, resources, alteration).await;
    AlterConfigsResponse { throttle_ms: 0, resources }
}

async fn alter_each(
    service: &Service,
    resources: Vec<ResourceToAlter>,
    alteration: impl Fn(Vec<Change>) -> Alteration,
) -> Vec<AlteredResource> {
    let twice = repeated(resources.iter().map(|it| (it.kind, it.name.clone())));
    let mut answers = Vec::new();
    for ResourceToAlter { kind, name, changes } in resources {
        let altered = match (kind, decode(changes)) {
            _ if twice.contains(&(kind, name.clone())) => {
                Err(Code::InvalidRequest.because("the request names this resource twice"))
            }
            (_, Err(refusal)) => Err(refusal),
            (TOPIC, Ok(changes)) => alter_topic(service, &name, alteration(changes)).await,
            (BROKER, _) => Err(Code::InvalidRequest.because(
                "the settings of partix's listener are fixed as it starts; alter each topic's own",
            )),
            _ => Err(other_kind()),
        };
        let (error, error_text) =
            number_and_text(&logged("settings are not altered", &name, altered));
        answers.push(AlteredResource { error, error_text, kind, name });
    }
    answers
}

fn decode(changes: Vec<SettingChange>) -> Result<Vec<Change>, Refusal> {
    let invalid = |name: &Name, fault| {
        Err(Code::InvalidRequest.because(format_args!("the setting {name:?} {fault}")))
    };
    if let Some(name) = repeated(changes.iter().map(|it| &it.name)).into_iter().min() {
        return invalid(name, "is given twice").map(|change| vec![change]);
    }
    let decode = |SettingChange { name, operation, value }| match (
        OPERATIONS.get(operation as usize),
        value,
    ) {
        (None, _) => invalid(&name, "has an unknown operation"),
        (Some(&operation), None) if operation != Operation::Reset => invalid(&name, "has no value"),
        (Some(&operation), value) => {
            Ok(Change { name, operation, value: value.unwrap_or_default() })
        }
    };
    changes.into_iter().map(decode).collect()
}

async fn alter_topic(
    service: &Service,
    name: &Name,
    alteration: Alteration,
) -> Result<(), Refusal> {
    match service.ask_topic(name, |reply| ClientRequest::Alter(alteration.clone(), reply)).await {
        Err(Error::Invalid { reason, .. }) => Err(Code::InvalidConfig.because(reason)),
        // Kafka looks at the settings before it looks for the topic.
        Err(error @ Error::UnknownTopic { .. }) => {
            let defaults = TopicSettings::defaults(Maker::KafkaClient, &service.limits);
            let bad_setting = defaults.altered(&alteration).err();
            let refusal = bad_setting.map_or(error.into(), |it| Code::InvalidConfig.because(it));
            Err(missing(name, refusal))
        }
        altered => Ok(altered?),
    }
}
