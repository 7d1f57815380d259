//! The `handle` span as a "process" span of OpenTelemetry's messaging conventions.

use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Context, ContextGuard};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::consumer::nack::{Nack, NackKind};
use crate::consumer::shared::WorkerShared;
use crate::lease::FIRST_INPUT;
use crate::model::chunk::Run;
use crate::model::record::Record;
use crate::model::trace::Trace;

/// An SDK keeps no more than this by default.
const MOST_LINKS: usize = 128;

/// `span` must not have been entered yet.
pub(super) fn describe(
    span: &Span,
    worker: &WorkerShared,
    first: &Record,
    batch: &[Run],
    trace: Option<&Trace>,
) {
    let parent = trace.map(|it| Context::new().with_remote_span_context(it.span_context()));
    // It fails if no layer exports the span.
    if span.set_parent(parent.unwrap_or_default()).is_err() {
        return;
    }
    let settings = &worker.consumer.settings;
    let is_kafka = worker
        .broker
        .as_ref()
        .is_some_and(|it| it.inputs[FIRST_INPUT].dead_letters.capabilities.is_durable);
    span.set_attribute("messaging.system", if is_kafka { "kafka" } else { "partix" });
    span.set_attribute("messaging.operation.name", "process");
    span.set_attribute("messaging.operation.type", "process");
    span.set_attribute("messaging.destination.name", first.labelled_topic().to_owned());
    span.set_attribute("messaging.destination.partition.id", worker.partition.to_string());
    span.set_attribute("messaging.consumer.group.name", settings.group.to_string());
    span.set_attribute("messaging.client.id", settings.name.clone());
    if !settings.takes_batches {
        span.set_attribute("messaging.message.id", first.id().to_string());
        if is_kafka {
            span.set_attribute("messaging.kafka.offset", first.offset() as i64);
        }
        return;
    }
    let count = batch.iter().map(Run::len).sum::<usize>().max(1);
    span.set_attribute("messaging.batch.message_count", count as i64);
    let traces = batch.iter().flat_map(Run::parts).filter_map(|it| Trace::of(&it));
    let mut linked = Vec::new();
    for trace in trace.cloned().into_iter().chain(traces) {
        if linked.len() == MOST_LINKS {
            break;
        }
        if !linked.contains(&trace.parent) {
            span.add_link(trace.span_context());
            linked.push(trace.parent);
        }
    }
}

/// If a filter has turned the `handle` span off, the handler's own spans continue the record's trace.
pub(super) fn stand_in_for(span: &Span, trace: Option<&Trace>) -> Option<ContextGuard> {
    let trace = trace.filter(|_| span.is_disabled())?;
    Some(Context::new().with_remote_span_context(trace.span_context()).attach())
}

pub(super) fn mark_failed(span: &Span, nack: &Nack) {
    let kind = match nack.kind() {
        NackKind::NotStarted | NackKind::Again => return,
        NackKind::Retry => "retry",
        NackKind::Reject | NackKind::EndsConsumer => "reject",
        NackKind::Unavailable => "unavailable",
    };
    span.set_attribute("error.type", kind);
    span.set_status(Status::error(nack.to_string()));
}
