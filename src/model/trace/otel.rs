//! Between a `traceparent` and the span contexts of tracing-opentelemetry.

use std::io::Write;

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{LENGTH, SPAN_ID, TRACE_ID, TraceParent};

impl TraceParent {
    pub(super) fn of_current_span() -> Option<Self> {
        let span = Some(Span::current()).filter(|span| !span.is_disabled())?;
        let context = span.context();
        let own = context.span();
        let own = Some(own.span_context()).filter(|it| it.is_valid())?;
        let (trace, span, flags) = (own.trace_id(), own.span_id(), own.trace_flags());
        let mut text = [0; LENGTH];
        write!(&mut text[..], "00-{trace}-{span}-{flags:02x}").ok()?;
        Some(Self(text))
    }

    pub fn span_context(&self) -> SpanContext {
        let text = self.as_str();
        SpanContext::new(
            TraceId::from_hex(&text[TRACE_ID]).unwrap_or(TraceId::INVALID),
            SpanId::from_hex(&text[SPAN_ID]).unwrap_or(SpanId::INVALID),
            TraceFlags::new(u8::from_str_radix(&text[SPAN_ID.end + 1..], 16).unwrap_or(0)),
            true,
            TraceState::NONE,
        )
    }
}
