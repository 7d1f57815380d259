//! partix's own connections follow librdkafka's settings for a connection, or those are refused.

use std::time::Duration;

use partix::{Broker, DescribeTopic, Error, ListTopics};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::backend::{servers, topic};
use crate::common::{Journal, in_time};
use crate::proxy::{API_VERSIONS, METADATA, Proxy, Way};
use crate::support::connect;

/// Well below the 10 s that a connection is given by default.
const SOON: Duration = Duration::from_secs(7);

async fn failure_to_connect(servers: &str, query: &str) -> String {
    in_time(Broker::connect(format!("kafka://{servers}?{query}"))).await.unwrap_err().to_string()
}

/// Notes each new connection from now on.
fn note_connections(proxy: &Proxy) -> Journal<()> {
    let opened = Journal::new();
    let journal = opened.clone();
    proxy.change_replies(move |key, _| {
        if key == API_VERSIONS {
            journal.push(());
        }
    });
    opened
}

#[actix::test]
async fn a_setting_that_only_librdkafka_could_follow_is_refused_with_the_reason() {
    for (query, reason) in [
        ("ssl.providers=default", "OPENSSL_CONF"),
        ("ssl.engine.id=dynamic", "OPENSSL_CONF"),
        ("ssl.ca.certificate.stores=MY", "can only be Root"),
        ("socket.max.fails=5", "can only be 1"),
        ("api.version.request=false", "can only be true"),
        ("broker.version.fallback=0.9.0", "which versions it serves"),
        ("client.dns.lookup=resolve_canonical_bootstrap_servers_only", "Kerberos"),
        ("metadata.recovery.strategy=none", "can only be rebootstrap"),
        ("plugin.library.paths=none", "own connections"),
        ("enable.sasl.oauthbearer.unsecure.jwt=true", "kafka_token"),
    ] {
        let (error, name) = (failure_to_connect(&servers(), query).await, query.split('=').next());
        assert!(error.contains(name.unwrap()) && error.contains(reason), "{error}");
    }
    connect(format!("{}?api.version.request=true&socket.max.fails=1", servers())).await;
}

#[actix::test]
async fn a_broker_is_dialled_only_in_the_address_family_that_is_allowed() {
    let proxy = Proxy::start(servers()).await;
    connect(format!("{}?broker.address.family=v4", proxy.address)).await;
    let error = failure_to_connect(&proxy.address, "broker.address.family=v6").await;
    assert!(error.contains("no address for broker.address.family=v6"), "{error}");
}

#[actix::test]
async fn a_broker_that_never_greets_is_given_the_time_that_is_set() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let (setup, versions) = tokio::join!(
        failure_to_connect(&address, "socket.connection.setup.timeout.ms=1500"),
        failure_to_connect(&address, "api.version.request.timeout.ms=1200"),
    );
    assert!(setup.contains("no answer within 1.5s"), "{setup}");
    assert!(versions.contains("no answer within 1.2s"), "{versions}");
}

#[actix::test]
async fn a_request_that_outlasts_the_socket_timeout_is_sent_on_a_new_connection()
-> Result<(), Error> {
    let ((_, topic), proxy) = (topic(1).await, Proxy::start(servers()).await);
    let broker = connect(format!("{}?socket.timeout.ms=1500", proxy.address)).await;
    let _stuck = proxy.hold(Way::Reply, METADATA, &*topic);
    timeout(SOON, broker.send(DescribeTopic::new(&topic))).await.expect("it waited on")??;
    Ok(())
}

#[actix::test]
async fn an_idle_connection_is_closed_when_the_setting_says() -> Result<(), Error> {
    let proxy = Proxy::start(servers()).await;
    let broker = connect(format!("{}?connections.max.idle.ms=300", proxy.address)).await;
    let opened = note_connections(&proxy);
    let mut looks = tokio::time::interval(Duration::from_millis(700));
    for _ in 0..10 {
        looks.tick().await;
        broker.send(ListTopics).await??;
        if !opened.entries().is_empty() {
            return Ok(());
        }
    }
    panic!("one connection served them all");
}

#[actix::test]
async fn a_broker_that_hangs_up_is_dialled_again_only_after_the_backoff() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, mut dials) = (listener.local_addr().unwrap().to_string(), 0);
    let hang_up = async {
        while let Ok((mut socket, _)) = listener.accept().await {
            dials += 1;
            let _ = socket.read_u8().await;
        }
    };
    let query = "reconnect.backoff.ms=1000&reconnect.backoff.max.ms=60000";
    tokio::select! {
        () = hang_up => {}
        _ = failure_to_connect(&address, query) => {}
    }
    // The pauses of 1, 2 and 4 s fit in the 10 s that a connect has.
    assert!((2..=4).contains(&dials), "{dials}");
}

#[actix::test]
async fn no_more_requests_are_in_flight_than_the_setting_allows() -> Result<(), Error> {
    let ((_, first), (_, second)) = (topic(1).await, topic(1).await);
    let proxy = Proxy::start(servers()).await;
    let query = "max.in.flight.requests.per.connection=1";
    let broker = connect(format!("{}?{query}", proxy.address)).await;
    let answer = proxy.hold(Way::Reply, METADATA, &*first);
    let next = proxy.hold(Way::Request, METADATA, &*second);
    let first = broker.send(DescribeTopic::new(&first));
    answer.reached().await;
    let second = broker.send(DescribeTopic::new(&second));
    assert!(timeout(Duration::from_secs(1), next.reached()).await.is_err());
    answer.release();
    next.release();
    first.await?.and(second.await?).map(drop)
}
