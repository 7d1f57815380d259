//! A web scope for a Kafka cluster, served by this process so that one client does for both.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use actix_web::{App, HttpServer};
use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use partix::{Access, Broker, Limits, Shutdown, Web};
use tokio::sync::oneshot;

const STOP_TIME: Duration = Duration::from_secs(2);

pub struct ClusterScope {
    pub url: String,
    /// Other users of this machine can reach the port, and must not get this user's rights.
    pub token: String,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl ClusterScope {
    pub fn start(cluster_url: &str) -> Result<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot make a token: {error}"))?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(secret);
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
        let url = format!("http://{}", listener.local_addr()?);

        let (cluster_url, access) = (cluster_url.to_owned(), Access::token(&token)?);
        let ((stop, stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            actix::System::new().block_on(async {
                let broker = match serve(&cluster_url, access, listener).await {
                    Ok(broker) => broker,
                    Err(error) => return report.send(Err(error)).unwrap_or(()),
                };
                let _ = report.send(Ok(()));
                let _ = stopped.await;
                let _ = broker.send(Shutdown::within(STOP_TIME)).await;
            });
        });
        started.recv().context("the Kafka client stopped")??;
        Ok(Self { url, token, stop, thread })
    }

    /// Every request has had its answer by now, so a failure here loses nothing.
    pub fn stop(self) {
        let _ = self.stop.send(());
        let _ = self.thread.join();
    }
}

async fn serve(url: &str, access: Access, listener: TcpListener) -> Result<actix::Addr<Broker>> {
    // Other tools make topics beyond the library's default limits.
    let limits = Limits::default().name_chars(249).partitions(100_000);
    let broker = match Broker::builder().limits(limits).connect(url).await {
        // The URL is then well formed, so any password is in its query.
        Err(error) if error.is_transient() => {
            bail!("cannot reach {}: {error}", url.split('?').next().unwrap_or_default())
        }
        connected => connected?,
    };
    let web = Web::new(&broker, access);
    let server = HttpServer::new(move || App::new().service(web.scope("")));
    actix::spawn(server.workers(1).disable_signals().tcp_nodelay(true).listen(listener)?.run());
    Ok(broker)
}
