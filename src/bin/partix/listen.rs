//! Turning an address from the command line into a listener.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, lookup_host};

pub async fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    Ok(lookup_host(address).await.with_context(|| format!("cannot resolve {address:?}"))?.collect())
}

pub fn is_loopback(resolved: &[SocketAddr]) -> bool {
    resolved.iter().all(|address| address.ip().is_loopback())
}

/// Binds what was checked, since a second look-up of the name could answer otherwise.
pub async fn bind(address: &str, resolved: &[SocketAddr]) -> Result<TcpListener> {
    TcpListener::bind(resolved).await.with_context(|| format!("cannot listen on {address}"))
}
