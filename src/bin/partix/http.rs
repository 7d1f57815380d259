//! The HTTP side of `partix serve`.

use std::net::TcpListener;
use std::time::Duration;

use actix::Addr;
use actix_web::{App, HttpServer};
use anyhow::{Context, Result, bail};
use partix::{Access, Broker, ShutdownReport, Web};

use crate::{listen, logging};

pub struct Http {
    web: Web,
    listener: TcpListener,
}

impl Http {
    pub async fn open(broker: &Addr<Broker>, address: &str, is_read_only: bool) -> Result<Self> {
        let addresses = listen::resolve(address).await?;
        let access = match std::env::var_os("PARTIX_TOKEN").filter(|token| !token.is_empty()) {
            Some(token) => Access::token(token.to_string_lossy()).context("PARTIX_TOKEN")?,
            None if listen::is_loopback(&addresses) => Access::loopback(),
            None => bail!(
                "{address} is beyond loopback; \
                 set PARTIX_TOKEN to the bearer token that clients will send"
            ),
        };
        let access = if is_read_only { access.read_only() } else { access };
        let listener = listen::bind(address, &addresses).await?.into_std()?;
        Ok(Self { web: Web::new(broker, access), listener })
    }

    /// Ends by shutting the broker down.
    pub async fn run_until(
        self,
        stop: impl Future<Output = ()>,
        within: Duration,
    ) -> Result<ShutdownReport> {
        let (web, address) = (self.web.clone(), self.listener.local_addr()?);
        let server = HttpServer::new(move || App::new().service(web.scope("")));
        let server = server.listen(self.listener)?;
        logging::say(format_args!("dashboard and API on http://{address}"));
        Ok(self.web.run_until(server, stop, within).await?)
    }
}
