//! Taking secrets out of what others say, since a broker or a token endpoint may repeat one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

const HIDDEN: &str = "[secret]";

/// A setting is a secret if its name has one of these in it.
const SECRET_NAMES: [&str; 5] = ["password", "secret", "key.pem", "jaas", "passphrase"];

/// A repeat may be cut short, as librdkafka cuts any text. It is known by this many characters.
const TELLING_START: usize = 16;

/// Only a login under way can have its token repeated, and that is one of the newest.
const TOKENS_KEPT: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    lasting: Vec<String>,
    tokens: VecDeque<String>,
}

impl Secrets {
    pub fn among(settings: &BTreeMap<String, String>) -> Self {
        let secrets = Self::default();
        for (name, value) in settings {
            if SECRET_NAMES.iter().any(|word| name.contains(word)) {
                secrets.add(value);
            }
        }
        secrets
    }

    pub fn add(&self, secret: &str) {
        self.0.lock().lasting.push(secret.into());
    }

    pub fn add_token(&self, token: &str) {
        let tokens = &mut self.0.lock().tokens;
        tokens.retain(|known| known != token);
        tokens.push_front(token.into());
        tokens.truncate(TOKENS_KEPT);
    }

    pub fn scrub(&self, text: &str) -> String {
        let known = self.0.lock();
        let secrets = known.lasting.iter().chain(&known.tokens).filter(|it| !it.is_empty());
        let secrets = Vec::from_iter(secrets.map(String::as_str));
        let (mut scrubbed, mut rest) = (String::new(), text);
        while let Some(next) = rest.chars().next() {
            let repeats = secrets.iter().map(|secret| repeated_bytes(rest, secret));
            match repeats.fold(jwt_bytes(rest), usize::max) {
                0 => {
                    scrubbed.push(next);
                    rest = &rest[next.len_utf8()..];
                }
                bytes => {
                    scrubbed.push_str(HIDDEN);
                    rest = &rest[bytes..];
                }
            }
        }
        scrubbed
    }
}

/// How much of `secret` is at the start of `text`, or 0 if it is too little to tell.
fn repeated_bytes(text: &str, secret: &str) -> usize {
    let shared = text.chars().zip(secret.chars()).take_while(|(said, own)| said == own);
    let bytes = shared.map(|(said, _)| said.len_utf8()).sum();
    if bytes >= secret.len().min(TELLING_START) { bytes } else { 0 }
}

/// The length of the JWT at the start of `text`, or 0. An error may quote one that partix never got.
fn jwt_bytes(text: &str) -> usize {
    if !text.starts_with("eyJ") {
        return 0;
    }
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.=".contains(byte);
    let bytes = text.bytes().take_while(is_part).count();
    if bytes >= TELLING_START { bytes } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_or_cut_short_and_so_is_any_jwt() {
        let settings = [("sasl.password", "pä"), ("ssl.key.password", ""), ("client.id", "app")];
        let secrets = Secrets::among(&settings.map(|(a, b)| (a.into(), b.into())).into());
        secrets.add_token("0123456789abcdef-first");
        secrets.add_token("0123456789abcdef-second");
        for (said, shown) in [
            ("app gave pä, not pö", "app gave [secret], not pö"),
            ("0123456789abcdef-first!", "[secret]!"),
            ("bad: 0123456789abcdef-sec", "bad: [secret]"),
            ("port 0123", "port 0123"),
            ("got \"eyJhbGciOiJub25lIn0.e30.c2ln\"", "got \"[secret]\""),
        ] {
            assert_eq!(secrets.scrub(said), shown);
        }
    }
}
