//! The tracing span around a handler call.

use std::fmt::{Debug, Write};
use std::sync::Once;

use partix::{CaughtUp, Delivery, Nack};
use tracing::Span;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::common::Journal;
use crate::fixture::*;

/// Keeps each span's name and fields on it, as a `String`.
struct Recorder;

impl Layer<Registry> for Recorder {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, ctx: Context<'_, Registry>) {
        let mut text = span.metadata().name().to_owned();
        span.record(&mut |field: &Field, value: &dyn Debug| _ = write!(text, " {field}={value:?}"));
        ctx.span(id).unwrap().extensions_mut().insert(text);
    }
}

/// `tracing` caches each callsite's interest for the whole process, so every test does this first.
pub fn install_recorder() {
    static ONCE: Once = Once::new();
    let subscriber = || tracing_subscriber::registry().with(Recorder);
    ONCE.call_once(|| tracing::subscriber::set_global_default(subscriber()).unwrap());
}

fn current_span() -> Option<String> {
    Span::current().with_subscriber(|(id, dispatch)| {
        dispatch.downcast_ref::<Registry>()?.span(id)?.extensions().get::<String>().cloned()
    })?
}

#[actix::test]
async fn each_call_runs_in_a_span_that_names_its_record_and_attempt() {
    let (f, spans) = (Fixture::filled(1).await, Journal::new());
    let journal = spans.clone();
    let start = f.consumer().start(move |delivery: Delivery| {
        let journal = journal.clone();
        async move {
            settle().await;
            journal.push(current_span());
            fail_if(delivery.attempt() == 1, Nack::retry)
        }
    });
    ask(&start.await.unwrap(), CaughtUp).await.unwrap();

    let fields = r#"topic="orders" group="billing" partition=0 offset=0 records=1"#;
    assert_eq!(spans.entries(), [1, 2].map(|n| Some(format!("handle {fields} attempt={n}"))));
}
