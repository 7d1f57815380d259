//! The listener's side of TLS, with OpenSSL.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslAcceptor, SslMethod, SslOptions, SslSessionCacheMode};
use openssl::x509::X509;
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore};
use tokio_openssl::SslStream;

use super::connection::Cut;
use crate::model::error::Error;

/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 0x16;

/// The most threads that compute handshakes at once.
const MOST_THREADS: usize = 2;

#[derive(Clone)]
pub(super) struct Tls {
    acceptor: SslAcceptor,
    threads: Arc<Semaphore>,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tls")
    }
}

impl Tls {
    pub fn new(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let ((own, issuers), key) = (read_chain(chain)?, read_key(key)?);
        if !own.public_key().is_ok_and(|public| public.public_eq(&key)) {
            let reason = "it does not belong to the first certificate, which must be the server's";
            return Err(Error::invalid("TLS key", reason));
        }
        // Not an error, since a test may want to see its client refuse one.
        if Asn1Time::days_from_now(0).is_ok_and(|now| own.not_after() < now) {
            tracing::warn!(since = %own.not_after(), "the Kafka listener's certificate has expired");
        }
        let acceptor = acceptor(&own, issuers, &key).map_err(|errors| {
            Error::invalid("TLS certificate", format!("OpenSSL refuses it: {}", causes(&errors)))
        })?;
        Ok(Self { acceptor, threads: Arc::new(Semaphore::new(MOST_THREADS)) })
    }

    pub async fn accept(&self, tcp: TcpStream) -> Result<SslStream<TcpStream>, Cut> {
        let mut first = [0];
        if tcp.peek(&mut first).await? == 0 {
            return Err(Cut::Quietly);
        }
        if first != [HANDSHAKE_RECORD] {
            return Err(Cut::Because("it speaks in plain, and this listener expects TLS".into()));
        }
        let failed = |cause| Cut::Because(format!("its TLS handshake failed: {cause}"));
        let stream = Ssl::new(self.acceptor.context()).and_then(|it| SslStream::new(it, tcp));
        self.shake_hands(stream.map_err(|errors| failed(causes(&errors)))?).await.map_err(failed)
    }

    /// Any stranger can have us sign with the key, which takes milliseconds. So that is done off
    /// the app's thread, while the waits for the client take no thread.
    async fn shake_hands(
        &self,
        mut stream: SslStream<TcpStream>,
    ) -> Result<SslStream<TcpStream>, String> {
        let socket = Arc::new(Readiness::default());
        loop {
            let turn = self.threads.clone().acquire_owned().await;
            let waker = Waker::from(socket.clone());
            let computing = tokio::task::spawn_blocking(move || {
                let progress = Pin::new(&mut stream).poll_accept(&mut Context::from_waker(&waker));
                drop(turn);
                (stream, progress)
            });
            let progress;
            (stream, progress) = computing.await.map_err(|error| error.to_string())?;
            match progress {
                Poll::Pending => socket.0.notified().await,
                Poll::Ready(Ok(())) => return Ok(stream),
                Poll::Ready(Err(error)) => {
                    return Err(error.ssl_error().map_or_else(|| error.to_string(), causes));
                }
            }
        }
    }
}

#[derive(Default)]
struct Readiness(Notify);

impl Wake for Readiness {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// The server's own certificate, and its issuers'.
fn read_chain(pem: &[u8]) -> Result<(X509, Vec<X509>), Error> {
    let invalid = |reason: &str| Error::invalid("TLS certificate", reason);
    let chain = X509::stack_from_pem(pem);
    let mut chain = chain.map_err(|it| invalid(&format!("it is damaged: {}", causes(&it))))?;
    if chain.is_empty() {
        return Err(invalid("it must be PEM, with a line -----BEGIN CERTIFICATE-----"));
    }
    Ok((chain.remove(0), chain))
}

fn read_key(pem: &[u8]) -> Result<PKey<Private>, Error> {
    let mut is_encrypted = false;
    // Without a callback, OpenSSL would ask for the passphrase on the terminal.
    let key = PKey::private_key_from_pem_callback(pem, |_| {
        is_encrypted = true;
        Ok(0)
    });
    key.map_err(|errors| {
        let reason = if is_encrypted {
            "it is encrypted; `openssl pkey` writes it without its passphrase".into()
        } else if memchr::memmem::find(pem, b"PRIVATE KEY-----").is_some() {
            format!("it is damaged: {}", causes(&errors))
        } else {
            "it must be PEM, with a line such as -----BEGIN PRIVATE KEY-----".into()
        };
        Error::invalid("TLS key", reason)
    })
}

/// TLS 1.2 and 1.3, as on Kafka.
fn acceptor(
    own: &X509,
    issuers: Vec<X509>,
    key: &PKey<Private>,
) -> Result<SslAcceptor, ErrorStack> {
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    // A second handshake would run on the app's thread, and the cache would grow with strangers.
    builder.set_options(SslOptions::NO_RENEGOTIATION);
    builder.set_session_cache_mode(SslSessionCacheMode::OFF);
    builder.set_certificate(own)?;
    builder.set_private_key(key)?;
    issuers.into_iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
    Ok(builder.build())
}

/// Without the places in OpenSSL's source that its own text has.
fn causes(errors: &ErrorStack) -> String {
    let mut causes = Vec::from_iter(errors.errors().iter().filter_map(|error| error.reason()));
    causes.dedup();
    causes.join(", ")
}
