//! What a handler call runs inside: its `handle` span, and the trace of its records.

#[cfg(feature = "opentelemetry")]
mod otel;

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use tracing::level_filters::LevelFilter;
use tracing::span::EnteredSpan;
use tracing::{Level, Span};

use super::handler::Call;
use super::nack::Nack;
use super::shared::WorkerShared;
use crate::model::chunk::Run;
use crate::model::trace::{InTrace, Trace};

/// Those who export traces expect to see the span without turning on debug output.
const SPAN_LEVEL: Level = if cfg!(feature = "opentelemetry") { Level::INFO } else { Level::DEBUG };

/// Most calls have neither span nor trace, and then it is empty and costs nothing.
#[derive(Clone, Default)]
pub(super) struct CallScope(Option<Rc<(Span, Option<Trace>)>>);

/// The scope is left when this is dropped.
pub(super) struct Entered {
    _guards: Option<Box<Guards>>,
}

struct Guards {
    _span: EnteredSpan,
    _trace: InTrace,
    #[cfg(feature = "opentelemetry")]
    _context: Option<opentelemetry::ContextGuard>,
}

impl CallScope {
    #[inline(always)]
    pub fn new(worker: &WorkerShared, call: Call<'_>) -> Self {
        if !call.first.may_have_headers() && LevelFilter::current() < SPAN_LEVEL {
            return Self(None);
        }
        Self::look_closer(worker, call.first, call.batch, call.attempt.number)
    }

    fn look_closer(worker: &WorkerShared, first: &Run, batch: &[Run], attempt: u32) -> Self {
        let trace = match batch {
            [] => first.parts().next().and_then(|record| Trace::of(&record)),
            runs => Trace::shared_by(runs),
        };
        let settings = &worker.consumer.settings;
        macro_rules! handle_span {
            ($($more:tt)*) => {
                tracing::span!(
                    target: "partix::consumer::running",
                    parent: None,
                    SPAN_LEVEL,
                    "handle",
                    topic = first.topic(),
                    group = settings.group.as_str(),
                    partition = worker.partition,
                    offset = first.offset(),
                    records = batch.iter().map(Run::len).sum::<usize>().max(1),
                    attempt,
                    traceparent = trace.as_ref().map(|it| it.parent.as_str()),
                    $($more)*
                )
            };
        }
        #[cfg(not(feature = "opentelemetry"))]
        let span = handle_span!();
        #[cfg(feature = "opentelemetry")]
        let span =
            handle_span!(otel.name = format!("process {}", first.topic()), otel.kind = "consumer");
        #[cfg(feature = "opentelemetry")]
        otel::describe(&span, worker, &first.record(worker.partition, 0), batch, trace.as_ref());
        Self::of(span, trace)
    }

    /// The one that the running code is in.
    pub fn current() -> Self {
        Self::of(Span::current(), Trace::current())
    }

    fn of(span: Span, trace: Option<Trace>) -> Self {
        Self((!span.is_disabled() || trace.is_some()).then(|| Rc::new((span, trace))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline(always)]
    pub fn enter(&self) -> Entered {
        let enter = |(span, trace): &(Span, Option<Trace>)| Guards {
            #[cfg(feature = "opentelemetry")]
            _context: otel::stand_in_for(span, trace.as_ref()),
            _span: span.clone().entered(),
            _trace: InTrace::enter(trace.as_ref()),
        };
        Entered { _guards: self.0.as_deref().map(enter).map(Box::new) }
    }

    /// Runs every step of `future` in this scope.
    pub async fn around<F: Future>(self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let _entered = self.enter();
            future.as_mut().poll(cx)
        })
        .await
    }

    #[inline(always)]
    #[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
    pub fn note_result(&self, result: &Result<(), Nack>) {
        #[cfg(feature = "opentelemetry")]
        if let (Some(scope), Err(nack)) = (&self.0, result) {
            otel::mark_failed(&scope.0, nack);
        }
    }
}
