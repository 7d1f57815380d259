//! The server's side of SCRAM (RFC 5802), without channel binding, as on Kafka.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use pbkdf2::pbkdf2_array;
use sha2::{Digest, Sha256, Sha512};

use super::Failure;
use super::users::{Users, is_digest_of};

/// Kafka's default, and the least that its client takes.
const ITERATIONS: u32 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::serve::kafka) enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(bytes).to_vec(),
            Self::Sha512 => Sha512::digest(bytes).to_vec(),
        }
    }

    pub fn sign(self, key: &[u8], text: &[u8]) -> Vec<u8> {
        fn sign<D: EagerHash>(key: &[u8], text: &[u8]) -> Vec<u8> {
            let signer = Hmac::<D>::new_from_slice(key).expect("HMAC takes a key of any length");
            signer.chain_update(text).finalize().into_bytes().to_vec()
        }
        match self {
            Self::Sha256 => sign::<Sha256>(key, text),
            Self::Sha512 => sign::<Sha512>(key, text),
        }
    }

    /// Slow on purpose.
    pub fn stretch(self, password: &[u8], salt: &[u8]) -> Vec<u8> {
        let stretched = match self {
            Self::Sha256 => {
                pbkdf2_array::<Hmac<Sha256>, 32>(password, salt, ITERATIONS).map(Vec::from)
            }
            Self::Sha512 => {
                pbkdf2_array::<Hmac<Sha512>, 64>(password, salt, ITERATIONS).map(Vec::from)
            }
        };
        stretched.expect("HMAC takes a key of any length")
    }
}

/// What a server keeps of a password.
pub(super) struct Keys {
    client_key_digest: Vec<u8>,
    server_key: Vec<u8>,
}

impl Keys {
    pub fn derive(hash: Hash, password: &[u8], salt: &[u8]) -> Self {
        let stretched = hash.stretch(password, salt);
        Self {
            client_key_digest: hash.digest(&hash.sign(&stretched, b"Client Key")),
            server_key: hash.sign(&stretched, b"Server Key"),
        }
    }

    fn is_proof(&self, hash: Hash, transcript: &str, proof: &[u8]) -> bool {
        let mask = hash.sign(&self.client_key_digest, transcript.as_bytes());
        let client_key = Vec::from_iter(proof.iter().zip(&mask).map(|(a, b)| a ^ b));
        proof.len() == mask.len() && is_digest_of(hash, &client_key, &self.client_key_digest)
    }
}

/// A login that awaits the client's proof.
pub(super) struct Challenge {
    hash: Hash,
    user: String,
    /// The client's, and then ours.
    nonces: String,
    /// What both sides have said so far, which the proof signs.
    transcript: String,
}

impl Challenge {
    /// Takes the client's first message, and also gives the answer to it.
    pub fn new(
        users: &Users,
        hash: Hash,
        message: &str,
        own_nonce: &str,
    ) -> Result<(Self, String), Failure> {
        let malformed = || Failure::Malformed("its first message is not SCRAM's");
        let [binding, acts_for, introduction] = Vec::from_iter(message.splitn(3, ','))[..] else {
            return Err(malformed());
        };
        if binding != "n" {
            return Err(Failure::Malformed("it does not begin by declining channel binding"));
        }
        let mut fields = introduction.split(',');
        let mut field = |name| fields.next().and_then(|it| it.strip_prefix(name));
        let (name, nonce) = field("n=").zip(field("r=")).ok_or_else(malformed)?;
        if nonce.is_empty() || !nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(malformed());
        }
        if fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(Failure::Malformed("it has a delegation token, and there are none here"));
        }
        if !acts_for.is_empty() && acts_for.strip_prefix("a=") != Some(name) {
            return Err(Failure::ActsForAnother);
        }
        let (user, nonces) = (unescape(name).ok_or_else(malformed)?, format!("{nonce}{own_nonce}"));
        let answer = format!("r={nonces},s={},i={ITERATIONS}", BASE64.encode(users.salt(&user)));
        let transcript = format!("{introduction},{answer}");
        Ok((Self { hash, user, nonces, transcript }, answer))
    }

    /// Takes the client's last message. The answer shows that we know the password too.
    pub fn check(&self, users: &Users, message: &str) -> Result<String, Failure> {
        let malformed = || Failure::Malformed("its last message is not SCRAM's");
        let (signed, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let proof = BASE64.decode(proof).map_err(|_| malformed())?;
        let fields = signed.strip_prefix("c=").and_then(|rest| rest.split_once(",r="));
        let (_binding, nonces) = fields.ok_or_else(malformed)?;
        if nonces != self.nonces {
            return Err(Failure::Malformed(match nonces.ends_with(&self.nonces) {
                true => {
                    "it repeats its nonce, as librdkafka did before 2.6.1; Kafka 4 refuses that"
                }
                false => "its nonce is not that of this login",
            }));
        }
        let (hash, transcript) = (self.hash, format!("{},{signed}", self.transcript));
        let account =
            users.check(&self.user, |it| it.keys(hash).is_proof(hash, &transcript, &proof))?;
        let signature = hash.sign(&account.keys(hash).server_key, transcript.as_bytes());
        Ok(format!("v={}", BASE64.encode(signature)))
    }
}

fn unescape(name: &str) -> Option<String> {
    let is_escape = |after: &str| after.starts_with("2C") || after.starts_with("3D");
    let is_valid = name.split('=').skip(1).all(is_escape);
    is_valid.then(|| name.replace("=2C", ",").replace("=3D", "="))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the example in RFC 7677.
    #[test]
    fn the_standards_proof_is_taken_and_gets_the_standards_signature() {
        let (hash, salt) = (Hash::Sha256, "W22ZaJ0SNY7soEsUEjb6gQ==");
        let keys = Keys::derive(hash, b"pencil", &BASE64.decode(salt).unwrap());
        let nonces = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let said =
            format!("n=user,r=rOprNGfwEbeRWgbNEkqO,{nonces},s={salt},i=4096,c=biws,{nonces}");
        let proof = BASE64.decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").unwrap();
        assert!(keys.is_proof(hash, &said, &proof));
        assert!(!keys.is_proof(hash, &said, &[&proof[..], &[0]].concat()));
        assert!(!keys.is_proof(hash, &said[1..], &proof));
        let signature = BASE64.encode(hash.sign(&keys.server_key, said.as_bytes()));
        assert_eq!(signature, "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }
}
