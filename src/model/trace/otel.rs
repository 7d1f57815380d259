//! Between a trace and the span contexts of tracing-opentelemetry.

use std::io::Write;

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{LENGTH, SPAN_ID, TRACE_ID, Trace, TraceParent, TraceState};

type SpanState = opentelemetry::trace::TraceState;

impl Trace {
    pub(super) fn of_current_span() -> Option<Self> {
        let span = Some(Span::current()).filter(|span| !span.is_disabled())?;
        let context = span.context();
        let own = context.span();
        let own = Some(own.span_context()).filter(|it| it.is_valid())?;
        let (trace, span, flags) = (own.trace_id(), own.span_id(), own.trace_flags());
        let mut text = [0; LENGTH];
        write!(&mut text[..], "00-{trace}-{span}-{flags:02x}").ok()?;
        let state = TraceState::parse([own.trace_state().header().as_bytes()]);
        Some(Self { parent: TraceParent(text), state })
    }

    pub fn span_context(&self) -> SpanContext {
        let text = self.parent.as_str();
        SpanContext::new(
            TraceId::from_hex(&text[TRACE_ID]).unwrap_or(TraceId::INVALID),
            SpanId::from_hex(&text[SPAN_ID]).unwrap_or(SpanId::INVALID),
            TraceFlags::new(u8::from_str_radix(&text[SPAN_ID.end + 1..], 16).unwrap_or(0)),
            true,
            self.state.as_ref().map_or(SpanState::NONE, span_state),
        )
    }
}

/// OpenTelemetry refuses a few keys that the standard allows, which must not cost the other entries.
fn span_state(state: &TraceState) -> SpanState {
    let entries = state.as_str().split(',').filter_map(|entry| entry.split_once('='));
    let taken = entries.filter(|&entry| SpanState::from_key_value([entry]).is_ok());
    SpanState::from_key_value(taken).unwrap_or_default()
}
