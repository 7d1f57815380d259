//! Spans as an exporter gets them. They run in memory, or on the broker at `PARTIX_URL`.

#[path = "web/client.rs"]
mod client;
mod common;

use std::cell::Cell;
use std::future::ready;
use std::sync::LazyLock;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler};
use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::{App, HttpServer};
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use partix::{
    Access, Batch, Broker, CaughtUp, Consumer, CreateTopic, Delivery, Error, Nack, Producer,
    Publish, PublishBatch, Search, Web,
};
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use crate::client::Client;
use crate::common::in_time;

thread_local!(static IS_HANDLE_OFF: Cell<bool> = const { Cell::new(false) });

static EXPORTER: LazyLock<InMemorySpanExporter> = LazyLock::new(|| {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("tests"));
    let is_on = dynamic_filter_fn(|span, _| !(span.name() == "handle" && IS_HANDLE_OFF.get()));
    let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO).with(is_on).with(layer);
    tracing::subscriber::set_global_default(subscriber).unwrap();
    exporter
});

fn url() -> String {
    std::env::var("PARTIX_URL").unwrap_or("memory://".into())
}

async fn broker_with_topics<const N: usize>() -> Result<(Addr<Broker>, [String; N]), Error> {
    LazyLock::force(&EXPORTER);
    let broker = Broker::connect(url()).await?;
    let topics = [(); N].map(|()| format!("traced-{:x}", fastrand::u64(..)));
    for topic in &topics {
        broker.send(CreateTopic::new(topic, 1)).await??;
    }
    Ok((broker, topics))
}

fn spans_of(topic: &str) -> Vec<SpanData> {
    let mut spans = EXPORTER.get_finished_spans().unwrap();
    spans.retain(|span| span.name == format!("process {topic}"));
    spans
}

fn attribute(span: &SpanData, name: &str) -> Option<String> {
    span.attributes.iter().find(|it| it.key.as_str() == name).map(|it| it.value.to_string())
}

struct FailsOnce;

impl Actor for FailsOnce {
    type Context = Context<Self>;
}

impl Handler<Delivery> for FailsOnce {
    type Result = Result<(), Nack>;

    fn handle(&mut self, delivery: Delivery, _: &mut Context<Self>) -> Self::Result {
        tracing::info!("inside the actor");
        if delivery.attempt() == 1 { Err(Nack::retry("flaky")) } else { Ok(()) }
    }
}

#[actix::test]
async fn a_request_a_transform_a_retry_and_the_last_handler_form_one_trace() -> Result<(), Error> {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319d";
    const CALLER: &str = "00000000000000a1";
    let (broker, [orders, invoices]) = broker_with_topics().await?;
    let to = invoices.clone();
    let bill = move |_: Delivery| ready(Ok([Publish::new(&to, "invoice")]));
    Consumer::builder(&broker, &orders, format!("{orders}-billing")).start_transform(bill).await?;
    let group = format!("{invoices}-mail");
    Consumer::builder(&broker, &invoices, &group).start_actor(|| FailsOnce).await?;
    let web = Web::new(&broker, Access::loopback());
    let server = HttpServer::new(move || App::new().service(web.scope("")));
    let server = server.workers(1).bind("127.0.0.1:0").unwrap();
    let http = Client::new(server.addrs()[0], "");
    actix::spawn(server.run());

    let traced = http.with("traceparent", &format!("00-{TRACE}-{CALLER}-01"));
    // OpenTelemetry refuses the second key, which the standard allows.
    let traced = traced.with("tracestate", "rojo=1,a@b@c=2,congo=3");
    traced.send(&format!("POST /topics/{orders}/records"), "order").await.json(201).await;
    in_time(broker.send(CaughtUp)).await??;

    let [billing] = &spans_of(&orders)[..] else { panic!("{:#?}", spans_of(&orders)) };
    let [failed, retried] = &spans_of(&invoices)[..] else { panic!("{:#?}", spans_of(&invoices)) };
    assert_eq!(billing.parent_span_id.to_string(), CALLER);
    for span in [billing, failed, retried] {
        assert_eq!(span.span_context.trace_id().to_string(), TRACE);
        assert_eq!(span.span_context.trace_state().header(), "rojo=1,congo=3");
        assert_eq!(span.span_kind, SpanKind::Consumer);
    }
    for span in [failed, retried] {
        assert_eq!(span.parent_span_id, billing.span_context.span_id());
        assert_eq!(span.events.events[0].name, "inside the actor");
    }
    assert_eq!((&failed.status, &retried.status), (&Status::error("flaky"), &Status::Unset));
    let system = if url().starts_with("kafka") { "kafka" } else { "partix" };
    for (name, expected) in [
        ("messaging.system", system),
        ("messaging.operation.type", "process"),
        ("messaging.destination.name", &invoices),
        ("messaging.destination.partition.id", "0"),
        ("messaging.consumer.group.name", &group),
        ("error.type", "retry"),
    ] {
        assert_eq!(attribute(failed, name).as_deref(), Some(expected), "{name}");
    }
    Ok(())
}

#[actix::test]
async fn publishes_take_the_callers_span_and_a_batch_links_to_them() -> Result<(), Error> {
    let (broker, [topic]) = broker_with_topics().await?;
    let callers = [(); 3].map(|()| info_span!("caller"));
    let (span, to) = (callers[0].clone(), topic.clone());
    let elsewhere = std::thread::spawn(move || span.in_scope(|| Publish::new(to, "v")));
    broker.send(elsewhere.join().unwrap()).await??;
    broker.send(callers[1].in_scope(|| PublishBatch::new(&topic, ["v", "v"]))).await??;
    let producer = Producer::open(&broker, &topic).await?;
    producer.send("v").instrument(callers[2].clone()).await?;
    producer.send("in no span").await?;

    let builder = Consumer::builder(&broker, &topic, &topic).linger(Duration::MAX);
    let consumer = builder.start_batched(5, |_: Batch| ready(Ok(()))).await?;
    in_time(consumer.send(CaughtUp)).await??;

    let [batch] = &spans_of(&topic)[..] else { panic!("{:#?}", spans_of(&topic)) };
    let links = Vec::from_iter(batch.links.iter().map(|link| link.span_context.span_id()));
    assert_eq!(links, callers.map(|span| span.context().span().span_context().span_id()));
    assert_eq!(attribute(batch, "messaging.batch.message_count").as_deref(), Some("5"));
    assert_eq!(batch.parent_span_id, opentelemetry::SpanId::INVALID);
    Ok(())
}

#[actix::test]
async fn with_the_handle_span_filtered_out_the_handlers_own_span_continues_the_trace()
-> Result<(), Error> {
    IS_HANDLE_OFF.set(true);
    let (broker, [topic]) = broker_with_topics().await?;
    let caller = info_span!("caller");
    broker.send(caller.in_scope(|| Publish::new(&topic, "v"))).await??;
    let name = format!("process {topic}");
    let handler = move |_: Delivery| ready(Ok(())).instrument(info_span!("own", otel.name = name));
    let consumer = Consumer::builder(&broker, &topic, &topic).start(handler).await?;
    in_time(consumer.send(CaughtUp)).await??;

    let [own] = &spans_of(&topic)[..] else { panic!("{:#?}", spans_of(&topic)) };
    assert_eq!(own.parent_span_id, caller.context().span().span_context().span_id());
    Ok(())
}

#[actix::test]
async fn whole_records_do_not_take_the_trace_of_the_apps_request_span() -> Result<(), Error> {
    let (broker, [topic]) = broker_with_topics().await?;
    let web = Web::new(&broker, Access::app_middleware());
    let app = init_service(App::new().service(web.scope(""))).await;
    for (route, body) in [("records", "v"), ("batch", r#"{"records": [{"value": "v"}]}"#)] {
        let request = TestRequest::post().uri(&format!("/topics/{topic}/{route}"));
        let reply = call_service(&app, request.set_payload(body).to_request());
        assert_eq!(reply.instrument(info_span!("request")).await.status(), 201);
    }
    let found = broker.send(Search::new(&topic)).await??;
    let traced = Vec::from_iter(found.records.iter().map(|it| it.header("traceparent").is_some()));
    assert_eq!(traced, [false, true], "newest first");
    Ok(())
}
