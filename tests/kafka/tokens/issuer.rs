//! Signs tokens with the key that the broker trusts, for a function or as an OIDC endpoint on loopback.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod};
use partix::{Broker, BrokerBuilder, KafkaToken};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_openssl::SslStream;

use crate::backend::setting;
use crate::common::{Journal, text};

pub const CLIENT_SECRET: &str = "the-client's secret";
const FORM: &str = "grant_type=client_credentials&scope=read%20write";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    Token,
    ForAnotherAudience,
    /// By a few seconds, which the broker puts down to its clock.
    Expired,
    /// These two repeat all the secrets that they know.
    Down,
    No,
}

#[derive(Clone)]
pub struct Issuer {
    lifetime: Duration,
    answer: Arc<Mutex<Answer>>,
    last_token: Arc<Mutex<String>>,
    pub answers: Journal<Answer>,
}

/// What the endpoint gets in place of the client's secret.
pub fn credentials() -> String {
    BASE64_STANDARD.encode(format!("app:{CLIENT_SECRET}"))
}

impl Issuer {
    pub fn new(lifetime: Duration, answer: Answer) -> Self {
        let answer = Arc::new(Mutex::new(answer));
        Self { lifetime, answer, last_token: Arc::default(), answers: Journal::new() }
    }

    pub fn answer_with(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    pub fn by_function(&self) -> BrokerBuilder {
        let issuer = self.clone();
        Broker::builder().kafka_token(async move || {
            // It has timers.
            tokio::time::sleep(Duration::ZERO).await;
            match issuer.issue() {
                Ok(token) => Ok(KafkaToken::new(token, SystemTime::now() + issuer.lifetime)),
                Err(_) => Err(format!("the vault is sealed; it had {}", issuer.last_token())),
            }
        })
    }

    pub async fn by_oidc(&self) -> BrokerBuilder {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/token?tenant=1", listener.local_addr().unwrap());
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        acceptor.set_private_key_file(setting("PARTIX_ISSUER_KEY"), SslFiletype::PEM).unwrap();
        acceptor.set_certificate_chain_file(setting("PARTIX_ISSUER_CA")).unwrap();
        let (acceptor, issuer) = (acceptor.build(), self.clone());
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let socket = SslStream::new(Ssl::new(acceptor.context()).unwrap(), tcp).unwrap();
                let _ = issuer.serve(socket).await;
            }
        });
        Broker::builder()
            .kafka_setting("sasl.oauthbearer.method", "OIDC")
            .kafka_setting("sasl.oauthbearer.token.endpoint.url", url)
            .kafka_setting("sasl.oauthbearer.client.id", "app")
            .kafka_setting("sasl.oauthbearer.client.secret", CLIENT_SECRET)
            .kafka_setting("sasl.oauthbearer.scope", "read write")
            .kafka_setting("https.ca.location", setting("PARTIX_ISSUER_CA"))
    }

    async fn serve(&self, mut socket: SslStream<TcpStream>) -> anyhow::Result<()> {
        Pin::new(&mut socket).accept().await?;
        let mut request = Vec::new();
        while !request.ends_with(FORM.as_bytes()) {
            anyhow::ensure!(socket.read_buf(&mut request).await? > 0);
        }
        let request = text(&request);
        assert!(request.starts_with("POST /token?tenant=1 HTTP/1.1\r\n"), "{request}");
        let echo = format!("{CLIENT_SECRET} {request} {}", self.last_token());
        let no = json!({ "error": "invalid_client", "error_description": echo });
        let is_known = request.contains(&format!("Basic {}\r\n", credentials()));
        let (status, body) = match self.issue() {
            Ok(token) if is_known => {
                (200, json!({ "access_token": token, "expires_in": self.lifetime.as_secs() }))
            }
            Err(Answer::Down) => (503, json!({ "error": echo })),
            _ => (401, no),
        };
        let body = body.to_string();
        let answer = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}", body.len());
        Ok(socket.write_all(answer.as_bytes()).await?)
    }

    fn last_token(&self) -> String {
        self.last_token.lock().unwrap().clone()
    }

    fn issue(&self) -> Result<String, Answer> {
        let (answer, now) = (*self.answer.lock().unwrap(), SystemTime::now());
        self.answers.push(answer);
        // A token counts in whole seconds.
        let expires = now + self.lifetime + Duration::from_secs(1);
        let token = match answer {
            Answer::Token => sign("kafka", expires),
            Answer::ForAnotherAudience => sign("another", expires),
            Answer::Expired => sign("kafka", now - Duration::from_secs(3)),
            Answer::Down | Answer::No => return Err(answer),
        };
        self.last_token.lock().unwrap().clone_from(&token);
        Ok(token)
    }
}

fn sign(audience: &str, expires: SystemTime) -> String {
    let expires = expires.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let header = json!({ "alg": "RS256", "kid": "test" });
    let claims = json!({
        "iss": "issuer", "sub": "app", "aud": audience, "iat": expires - 7200, "exp": expires,
    });
    let signed = [header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
    let key = std::fs::read(setting("PARTIX_ISSUER_KEY")).unwrap();
    let key = PKey::private_key_from_pem(&key).unwrap();
    let mut signer = Signer::new(MessageDigest::sha256(), &key).unwrap();
    let signature = signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}
