//! The tracing span around a handler call, and the trace that it carries.

use std::fmt::{Debug, Write};
use std::sync::Once;

use actix::prelude::*;
use partix::{CaughtUp, CreateTopic, Delivery, Limits, Nack, Publish};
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
        span.record(&mut |field: &Field, value: &dyn Debug| {
            if !field.name().starts_with("otel.") {
                _ = write!(text, " {field}={value:?}");
            }
        });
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

const TRACE: &str = "00-11111111111111111111111111111111-00000000000000a1-01";

type Verdict = Result<(), Nack>;

#[derive(Clone)]
struct Probe(Addr<partix::Broker>, Journal<Option<String>>);

impl Probe {
    fn look(&self) {
        self.1.push(current_span());
        self.0.do_send(Publish::new("outputs", "v"));
    }
}

/// An actor that looks in `handle`, in the future that it answers with, and in a timer of its own.
macro_rules! prober {
    ($name:ident, $response:ty, $respond:expr) => {
        struct $name(Probe);

        impl Actor for $name {
            type Context = actix::Context<Self>;
        }

        impl Handler<Delivery> for $name {
            type Result = $response;

            fn handle(&mut self, _: Delivery, ctx: &mut Self::Context) -> Self::Result {
                self.0.look();
                ctx.run_later(SECOND, |actor, _| actor.0.look());
                let probe = self.0.clone();
                $respond(async move {
                    settle().await;
                    probe.look();
                    Ok(())
                })
            }
        }
    };
}

prober!(Apart, ResponseFuture<Verdict>, Box::pin);
prober!(InContext, ResponseActFuture<Self, Verdict>, |it| Box::pin(fut::wrap_future(it)));
prober!(Alone, AtomicResponse<Self, Verdict>, |it| AtomicResponse::new(Box::pin(fut::wrap_future(it))));

async fn check_actor<A>(make: fn(Probe) -> A)
where
    A: Actor<Context = actix::Context<A>> + Handler<Delivery>,
{
    let f = Fixture::filled(0).await;
    ask(&f.broker, CreateTopic::new("outputs", 1)).await.unwrap();
    ask(&f.broker, Publish::new(TOPIC, "v").header("traceparent", TRACE)).await.unwrap();
    let (probe, spans) = (f.broker.clone(), Journal::new());
    let probe = Probe(probe, spans.clone());
    f.consumer().start_actor(move || make(probe.clone())).await.unwrap();

    let fields = r#"topic="orders" group="billing" partition=0 offset=0 records=1 attempt=1"#;
    let span = Some(format!("handle {fields} traceparent={TRACE:?}"));
    assert_eq!(spans.until_len(3).await, [span.clone(), span, None]);
    let outputs = f.log("outputs").await;
    let is_traced = outputs.iter().map(|it| it.header("traceparent") == Some(TRACE.as_bytes()));
    assert_eq!(Vec::from_iter(is_traced), [true, true, false]);
}

#[actix::test]
async fn an_actors_response_future_is_in_the_span_and_its_own_timer_is_not() {
    check_actor(Apart).await;
}

#[actix::test]
async fn a_future_in_the_actors_context_is_in_the_span() {
    check_actor(InContext).await;
}

#[actix::test]
async fn an_atomic_response_is_in_the_span() {
    check_actor(Alone).await;
}

#[actix::test]
async fn an_inherited_trace_does_not_count_against_the_header_limit() {
    let f =
        Fixture::with_limits(Limits::default().header_bytes(10), CreateTopic::new(TOPIC, 1)).await;
    let traced = |value| Publish::new(TOPIC, "v").header("traceparent", TRACE).header("a", value);
    assert!(ask(&f.broker, traced("1")).await.is_ok());
    assert!(ask(&f.broker, traced("12")).await.is_err());
    let with_state = |bytes| traced("1").header("tracestate", vec![b'v'; bytes]);
    assert!(ask(&f.broker, with_state(512)).await.is_ok());
    assert!(ask(&f.broker, with_state(513)).await.is_err());
}
