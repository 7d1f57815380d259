//! Stores format 2. `../build-writers` builds it against that format's commit.

mod scenes;

use std::future::ready;
use std::net::TcpListener;

use actix_web::{App, HttpServer};
use partix::{Access, Consumer, CreateTopic, Delivery, Error, Publish, Web};

use self::scenes::{Scene, finish};

const TRACE: &str = "00-11111111111111111111111111111111-00000000000000a1-01";

#[actix::main]
async fn main() -> Result<(), Error> {
    let scene = Scene::from_arguments().await?;
    match &*scene.name {
        "cut-letter" => cut_letter(&scene).await,
        "repeat" => repeat(&scene).await,
        "transform" => transform(&scene).await,
        "events" => events(&scene).await,
        _ => scene.play().await,
    }
}

async fn cut_letter(scene: &Scene) -> Result<(), Error> {
    let letters = CreateTopic::new(format!("{}.{}.dlq", scene.topic, scene.group), 1);
    scene.broker.send(letters.keep_forever().kafka_setting("max.message.bytes", "4000")).await??;
    scene.publish(&"bad".repeat(3000)).await?;
    scene.consume().await
}

async fn repeat(Scene { broker, topic, .. }: &Scene) -> Result<(), Error> {
    for value in ["a", "b", "a"] {
        broker.send(Publish::new(topic, value).idempotency_key(format!("req-{value}"))).await??;
    }
    Ok(())
}

/// Copies two traced records to `<topic>-out`, and leaves a third unread.
async fn transform(scene @ Scene { broker, topic, group, .. }: &Scene) -> Result<(), Error> {
    let outputs = format!("{topic}-out");
    broker.send(CreateTopic::new(&outputs, 1)).await??;
    for value in ["a", "b"] {
        broker.send(Publish::new(topic, value).header("traceparent", TRACE)).await??;
    }
    let copy = move |it: Delivery| ready(Ok([Publish::new(&outputs, it.value().to_vec())]));
    finish(Consumer::builder(broker, topic, group).start_transform(copy).await?).await?;
    scene.publish("c").await
}

/// Prints its address, and serves two records until it is killed.
async fn events(scene: &Scene) -> Result<(), Error> {
    scene.publish("seen").await?;
    scene.publish("next").await?;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{}", listener.local_addr().unwrap());
    let web = Web::new(&scene.broker, Access::loopback());
    let server = HttpServer::new(move || App::new().service(web.scope(""))).workers(1);
    server.listen(listener).unwrap().run().await.unwrap();
    Ok(())
}
