//! The messages of a login: PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628).
//! There is no socket here.

use std::io::{self, ErrorKind};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use openssl::hash::{MessageDigest, hash};
use openssl::pkcs5::pbkdf2_hmac;
use openssl::pkey::PKey;
use openssl::sign::Signer;

use super::settings::KafkaSettings;
use crate::model::error::Error;

/// As librdkafka allows. More would let a server hold the thread.
const MOST_ITERATIONS: usize = 1_000_000;

pub(super) struct Sasl {
    mechanism: String,
    proof: Proof,
    user: String,
    password: String,
}

#[derive(Clone, Copy)]
enum Proof {
    Password,
    Scram(MessageDigest),
    Token,
}

pub(super) enum Login<'a> {
    SentPassword,
    SentToken,
    Introduced {
        digest: MessageDigest,
        password: &'a str,
        nonce: String,
        sent: String,
    },
    /// The server must show that it knows the password too.
    Challenged(String),
}

impl Sasl {
    pub fn new(settings: &KafkaSettings) -> Result<Self, Error> {
        let get = |name| settings.get(name).unwrap_or_default();
        let mechanism = get("sasl.mechanisms");
        let proof = match mechanism.as_str() {
            "PLAIN" => Proof::Password,
            "SCRAM-SHA-256" => Proof::Scram(MessageDigest::sha256()),
            "SCRAM-SHA-512" => Proof::Scram(MessageDigest::sha512()),
            "OAUTHBEARER" => Proof::Token,
            _ => {
                let reason =
                    "sasl.mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";
                return Err(Error::invalid("Kafka setting", reason));
            }
        };
        Ok(Self { mechanism, proof, user: get("sasl.username"), password: get("sasl.password") })
    }

    pub fn mechanism(&self) -> &str {
        &self.mechanism
    }

    /// Also gives the first message. Only OAUTHBEARER uses `token`.
    pub fn begin(&self, token: &str) -> io::Result<(Login<'_>, String)> {
        let mut random = [0; 24];
        openssl::rand::rand_bytes(&mut random)?;
        Ok(self.begin_with(BASE64.encode(random), token))
    }

    fn begin_with(&self, nonce: String, token: &str) -> (Login<'_>, String) {
        let Self { user, password, .. } = self;
        let digest = match self.proof {
            Proof::Password => return (Login::SentPassword, format!("\0{user}\0{password}")),
            Proof::Token => {
                return (Login::SentToken, format!("n,,\x01auth=Bearer {token}\x01\x01"));
            }
            Proof::Scram(digest) => digest,
        };
        let sent = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let first = format!("n,,{sent}");
        (Login::Introduced { digest, password, nonce, sent }, first)
    }
}

impl Login<'_> {
    /// The next message, or `None` once the login is complete.
    pub fn answer(&mut self, message: &[u8]) -> io::Result<Option<String>> {
        let message = String::from_utf8_lossy(message);
        let field = |name| message.split(',').find_map(|field| field.strip_prefix(name));
        let denied = |why: &str| io::Error::new(ErrorKind::PermissionDenied, why);
        match self {
            Self::SentPassword => Ok(None),
            Self::SentToken if message.is_empty() => Ok(None),
            Self::SentToken => Err(denied(&format!(
                "the broker refused the token: {message}; check its audience, issuer, key and expiry"
            ))),
            Self::Challenged(proof) if field("v=") == Some(proof) => Ok(None),
            Self::Challenged(_) => Err(denied("the broker does not know the password")),
            Self::Introduced { digest, password, nonce, sent } => {
                let both_nonces = field("r=").filter(|both| both.starts_with(&*nonce));
                let salt = field("s=").and_then(|salt| BASE64.decode(salt).ok());
                let iterations = field("i=").and_then(|count| count.parse().ok());
                let (Some(both_nonces), Some(salt), Some(iterations @ 1..=MOST_ITERATIONS)) =
                    (both_nonces, salt, iterations)
                else {
                    return Err(denied("the broker's challenge is not valid"));
                };
                let (digest, mut salted) = (*digest, vec![0; digest.size()]);
                pbkdf2_hmac(password.as_bytes(), &salt, iterations, digest, &mut salted)?;
                let sign = |key: &[u8], text: &str| {
                    Signer::new(digest, &*PKey::hmac(key)?)?.sign_oneshot_to_vec(text.as_bytes())
                };
                let reply = format!("c=biws,r={both_nonces}");
                let transcript = format!("{sent},{message},{reply}");
                let client_key = sign(&salted, "Client Key")?;
                let signature = sign(&hash(digest, &client_key)?, &transcript)?;
                let proof = Vec::from_iter(client_key.iter().zip(signature).map(|(a, b)| a ^ b));
                let expected = sign(&sign(&salted, "Server Key")?, &transcript)?;
                *self = Self::Challenged(BASE64.encode(expected));
                Ok(Some(format!("{reply},p={}", BASE64.encode(proof))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the example in RFC 7677.
    #[test]
    fn scram_gives_the_standards_proof_and_refuses_a_server_without_the_password() {
        let (mechanism, proof) = (String::new(), Proof::Scram(MessageDigest::sha256()));
        let sasl = Sasl { mechanism, proof, user: "user".into(), password: "pencil".into() };
        let (mut login, first) = sasl.begin_with("rOprNGfwEbeRWgbNEkqO".into(), "");
        assert_eq!(first, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        assert!(login.answer(b"r=another,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096").is_err());

        let nonces = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let challenge = format!("{nonces},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let proof = format!("c=biws,{nonces},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(login.answer(challenge.as_bytes()).unwrap(), Some(proof));
        assert!(login.answer(b"v=AAAA").is_err());
        assert_eq!(login.answer(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap(), None);
    }
}
