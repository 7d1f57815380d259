//! Who may use the Kafka listener of `partix serve`, and over what. Secrets come from files and
//! the environment, since any process can read another's command line.
//!
//! Errors name a file by its option, in case a secret was given in place of a path.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use partix::KafkaServer;

use crate::listen;

const USERS_VARIABLE: &str = "PARTIX_KAFKA_USERS";
const MOST_FILE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct AccessArguments {
    /// Ask Kafka clients to log in as one of the users in this file, which has a NAME:PASSWORD on
    /// each line [default: the lines in PARTIX_KAFKA_USERS]
    #[arg(long, value_name = "FILE", requires = "kafka")]
    kafka_users: Option<PathBuf>,
    /// Serve Kafka clients over TLS, with the certificate in this PEM file, and its issuers' after it
    #[arg(long, value_name = "FILE", requires_all = ["kafka", "kafka_tls_key"])]
    kafka_tls_cert: Option<PathBuf>,
    /// The PEM file with that certificate's private key
    #[arg(long, value_name = "FILE", requires = "kafka_tls_cert")]
    kafka_tls_key: Option<PathBuf>,
    /// Allow a --kafka address beyond loopback with no users, so that it is open to anyone
    #[arg(long, requires = "kafka")]
    kafka_allow_remote: bool,
    /// Offer the login PLAIN beyond loopback without TLS, although it sends passwords in clear
    #[arg(long, requires = "kafka")]
    kafka_allow_clear_passwords: bool,
}

impl AccessArguments {
    /// For a server that will listen on one of `addresses`.
    pub fn apply(&self, mut server: KafkaServer, addresses: &[SocketAddr]) -> Result<KafkaServer> {
        match self.users()? {
            Some((source, lines)) => server = with_users(server, &lines).context(source)?,
            None if self.kafka_allow_remote => server = server.open_to_anyone(),
            None => ensure!(
                listen::is_loopback(addresses),
                "the --kafka address is beyond loopback, so clients must log in: name users in \
                 --kafka-users or {USERS_VARIABLE}, or pass --kafka-allow-remote to let anyone in"
            ),
        }
        if self.kafka_allow_clear_passwords {
            server = server.allow_clear_passwords();
        }
        match (&self.kafka_tls_cert, &self.kafka_tls_key) {
            (Some(chain), Some(key)) => with_tls(server, chain, key),
            _ => Ok(server),
        }
    }

    /// Where the users are named, and the text there.
    fn users(&self) -> Result<Option<(&'static str, Vec<u8>)>> {
        let Some(path) = &self.kafka_users else {
            let lines = std::env::var_os(USERS_VARIABLE);
            return Ok(lines.map(|lines| (USERS_VARIABLE, lines.into_encoded_bytes())));
        };
        let option = "--kafka-users";
        Ok(Some((option, read(path).context(option)?)))
    }
}

fn with_users(mut server: KafkaServer, lines: &[u8]) -> Result<KafkaServer> {
    let lines = str::from_utf8(lines).map_err(|error| {
        let line = lines[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        anyhow!("line {line} is not UTF-8")
    })?;
    let (lines, mut has_users) = (lines.replace("\r\n", "\n"), false);
    for (number, line) in (1..).zip(lines.split(['\n', '\r'])) {
        // Files that were joined have a byte order mark in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, password) =
            line.split_once(':').with_context(|| format!("line {number} is not NAME:PASSWORD"))?;
        let added = server.user(name.trim(), password.trim());
        server = added.with_context(|| format!("line {number}"))?;
        has_users = true;
    }
    // A secret that is missing by mistake must not leave the listener open.
    ensure!(has_users, "it has no users; write a NAME:PASSWORD on each line");
    Ok(server)
}

#[cfg(feature = "kafka-server-tls")]
fn with_tls(server: KafkaServer, chain: &Path, key: &Path) -> Result<KafkaServer> {
    Ok(server
        .tls(read(chain).context("--kafka-tls-cert")?, read(key).context("--kafka-tls-key")?)?)
}

#[cfg(not(feature = "kafka-server-tls"))]
fn with_tls(_: KafkaServer, _: &Path, _: &Path) -> Result<KafkaServer> {
    anyhow::bail!(
        "this partix was built without TLS; install it with --features cli,kafka-server-tls"
    )
}

/// A byte order mark is dropped, and UTF-16 that has one becomes UTF-8.
fn read(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).context("cannot open the file")?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut bytes = Vec::new();
    text.take(MOST_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .context("cannot read the file")?;
    ensure!(bytes.len() <= MOST_FILE_BYTES, "the file is over the limit of 1 MiB");
    Ok(bytes)
}
