//! TLS with OpenSSL, from the same settings that librdkafka reads.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::pin::Pin;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::settings::KafkaSettings;
use crate::model::BoxError;
use crate::model::error::Error;

pub(super) struct Tls {
    connector: SslConnector,
    checks_host: bool,
}

impl Tls {
    pub fn new(settings: &KafkaSettings) -> Result<Self, Error> {
        let connector = connector(settings).map_err(|error| {
            let cause = settings.scrub(&error.to_string());
            Error::invalid("Kafka setting", format!("TLS cannot be set up: {cause}"))
        })?;
        let host_check = settings.get("ssl.endpoint.identification.algorithm");
        Ok(Self { connector, checks_host: host_check.as_deref() != Some("none") })
    }

    /// For a token endpoint. With no authorities named, it trusts the system's.
    pub fn for_https(location: Option<&str>, pem: Option<&str>) -> Result<Self, Error> {
        let connector = || -> Result<_, BoxError> {
            let mut builder = SslConnector::builder(SslMethod::tls_client())?;
            set_authorities(&mut builder, location, pem)?;
            Ok(builder.build())
        };
        let connector = connector().map_err(|error| {
            let reason = format!("https.ca.location or https.ca.pem cannot be used: {error}");
            Error::invalid("Kafka setting", reason)
        })?;
        Ok(Self { connector, checks_host: true })
    }

    pub async fn connect(&self, host: &str, tcp: TcpStream) -> io::Result<SslStream<TcpStream>> {
        let host = host.trim_end_matches('.');
        let session =
            self.connector.configure()?.verify_hostname(self.checks_host).into_ssl(host)?;
        let mut stream = SslStream::new(session, tcp)?;
        Pin::new(&mut stream).connect().await.map_err(io::Error::other)?;
        Ok(stream)
    }
}

/// Puts a path in place of `probe`, so that every client trusts the same authorities.
pub(crate) fn probe_authorities(settings: &mut BTreeMap<String, String>) {
    // There it is librdkafka's default.
    if cfg!(target_os = "macos") && !settings.contains_key("ssl.ca.pem") {
        settings.entry("ssl.ca.location".into()).or_insert("probe".into());
    }
    for name in ["ssl.ca.location", "https.ca.location"] {
        if settings.get(name).is_some_and(|location| location == "probe") {
            let found = openssl_probe::probe();
            match found.cert_file.iter().chain(&found.cert_dir).find_map(|path| path.to_str()) {
                Some(path) => settings.insert(name.into(), path.into()),
                None => settings.remove(name),
            };
        }
    }
}

fn connector(settings: &KafkaSettings) -> Result<SslConnector, BoxError> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    if let Some(ciphers) = settings.get("ssl.cipher.suites") {
        builder.set_cipher_list(&ciphers)?;
    }
    if let Some(curves) = settings.get("ssl.curves.list") {
        builder.set_groups_list(&curves)?;
    }
    if let Some(signatures) = settings.get("ssl.sigalgs.list") {
        builder.set_sigalgs_list(&signatures)?;
    }
    set_trust(&mut builder, settings)?;
    set_identity(&mut builder, settings)?;
    Ok(builder.build())
}

fn set_trust(builder: &mut SslConnectorBuilder, settings: &KafkaSettings) -> Result<(), BoxError> {
    if settings.get("enable.ssl.certificate.verification").as_deref() == Some("false") {
        builder.set_verify(SslVerifyMode::NONE);
    }
    let (location, pem) = (settings.get("ssl.ca.location"), settings.get("ssl.ca.pem"));
    set_authorities(builder, location.as_deref(), pem.as_deref())?;
    if let Some(revoked) = settings.get("ssl.crl.location") {
        builder.set_ca_file(revoked)?;
        builder.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)?;
    }
    Ok(())
}

/// Authorities that are named take the place of the system's.
fn set_authorities(
    builder: &mut SslConnectorBuilder,
    location: Option<&str>,
    pem: Option<&str>,
) -> Result<(), BoxError> {
    // The openssl crate would panic.
    if location.is_some_and(|path| path.contains('\0')) {
        return Err("a path has a NUL in it".into());
    }
    if location.is_some() || pem.is_some() {
        builder.set_cert_store(X509StoreBuilder::new()?.build());
    }
    for authority in X509::stack_from_pem(pem.unwrap_or_default().as_bytes())? {
        builder.cert_store_mut().add_cert(authority)?;
    }
    match location.map(Path::new) {
        Some(folder) if folder.is_dir() => builder.load_verify_locations(None, Some(folder))?,
        Some(file) => builder.set_ca_file(file)?,
        None => {}
    }
    Ok(())
}

fn set_identity(
    builder: &mut SslConnectorBuilder,
    settings: &KafkaSettings,
) -> Result<(), BoxError> {
    let pem = |name: &str| match settings.get(&format!("{name}.pem")) {
        Some(text) => Ok(Some(text.into_bytes())),
        None => settings.get(&format!("{name}.location")).map(std::fs::read).transpose(),
    };
    let password = |name| settings.get(name).unwrap_or_default();
    let mut chain = X509::stack_from_pem(&pem("ssl.certificate")?.unwrap_or_default())?;
    let unlock = |key: Vec<u8>| {
        PKey::private_key_from_pem_passphrase(&key, password("ssl.key.password").as_bytes())
    };
    let mut key = pem("ssl.key")?.map(unlock).transpose()?;
    if let Some(keystore) = settings.get("ssl.keystore.location") {
        let keystore = Pkcs12::from_der(&std::fs::read(keystore)?)?;
        let opened = keystore.parse2(&password("ssl.keystore.password"))?;
        chain = opened.cert.into_iter().chain(opened.ca.into_iter().flatten()).collect();
        key = opened.pkey;
    }
    let mut chain = chain.into_iter();
    if let Some((own, key)) = chain.next().zip(key) {
        builder.set_certificate(&own)?;
        builder.set_private_key(&key)?;
    }
    Ok(chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?)
}
