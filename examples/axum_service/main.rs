//! partix in an axum service. A sign-up is answered at once, and its welcome mail is sent in the
//! background, with retries.
//!
//! ```sh
//! cargo run --example axum_service   # PARTIX_URL=kafka://… needs the feature `kafka`
//! curl -i localhost:8080/signups -H 'Idempotency-Key: 1' -d ada@example.com
//! ```

#[cfg(test)]
mod tests;

use std::time::Duration;
use std::{env, io};

use actix::Addr;
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use partix::{Broker, Consumer, CreateTopic, Delivery, Error, OnBrokerThread, Publish, Shutdown};
use tokio::net::TcpListener;

/// Starts the consumer that calls `send_mail` with the address of each sign-up.
async fn start_mailer(
    broker: &Addr<Broker>,
    send_mail: impl AsyncFn(&str) -> io::Result<()> + Clone + Send + 'static,
) -> Result<(), Error> {
    broker.send(CreateTopic::new("signups", 4)).await??;
    let handler = move |signup: Delivery| {
        let send_mail = send_mail.clone();
        async move { Ok(send_mail(str::from_utf8(signup.value())?).await?) }
    };
    // A consumer is an actor, so it starts on the broker's thread. Its handler runs there too.
    let mailer = Consumer::builder(broker, "signups", "mailer").concurrency(16);
    broker.send(OnBrokerThread::new(|| mailer.start(handler))).await??;
    Ok(())
}

async fn sign_up(
    State(broker): State<Addr<Broker>>,
    headers: HeaderMap,
    address: String,
) -> (StatusCode, String) {
    let mut signup = Publish::new("signups", address.as_str()).key(&address);
    if let Some(key) = headers.get("Idempotency-Key") {
        signup = signup.idempotency_key(key.as_bytes());
    }
    match broker.send(signup).await.map_err(Error::from).flatten() {
        Ok(id) => (StatusCode::ACCEPTED, format!("{id}\n")),
        Err(error) => (status_of(&error), format!("{error}\n")),
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::KeyReused { .. } => StatusCode::UNPROCESSABLE_ENTITY,
        Error::OutOfBounds { .. } => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// Serves until `stop` resolves, and then sends the mails that are still owed.
async fn serve(
    broker: Addr<Broker>,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let app = Router::new().route("/signups", post(sign_up)).with_state(broker.clone());
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    broker.send(Shutdown::within(Duration::from_secs(30))).await??;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Outside an actix system, the broker gets a thread of its own.
    let broker = Broker::connect(env::var("PARTIX_URL").unwrap_or("memory://".into())).await?;
    let print_mail = async |address: &str| {
        println!("Welcome, {address}");
        Ok(())
    };
    start_mailer(&broker, print_mail).await?;

    let port = env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on {}", listener.local_addr()?);
    serve(broker, listener, async { _ = tokio::signal::ctrl_c().await }).await
}
