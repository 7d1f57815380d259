//! The answers expected here are those of Kafka 4.4, except where a test says otherwise.

mod fuzz;
#[cfg(feature = "kafka-server-tls")]
mod tls;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

use super::*;
use crate::serve::kafka::login::Mechanism;
use crate::serve::kafka::login::scram::Hash;

const PASSWORD: &str = "pässword, =:#";
const FAILED: i16 = Code::SaslAuthenticationFailed as i16;
const ILLEGAL: i16 = Code::IllegalSaslState as i16;

async fn guarded(configure: impl FnOnce(KafkaServer) -> KafkaServer) -> Site {
    let with_user = |server: KafkaServer| configure(server.user("ada", PASSWORD).unwrap());
    Site::with(Broker::default().start(), with_user).await
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest { mechanism: mechanism.into() }
}

fn saying(message: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest { message: message.to_owned().into() }
}

fn first_message(mechanism: Mechanism, user: &str, password: &str) -> String {
    match mechanism {
        Mechanism::Plain => format!("\0{user}\0{password}"),
        Mechanism::Scram(_) => format!("n,,n={user},r=abc"),
    }
}

fn field<'a>(challenge: &'a str, name: &str) -> &'a str {
    challenge.split(',').find_map(|field| field.strip_prefix(name)).unwrap()
}

fn stretched(hash: Hash, password: &str, challenge: &str) -> Vec<u8> {
    hash.stretch(password.as_bytes(), &BASE64.decode(field(challenge, "s=")).unwrap())
}

/// SCRAM's last message, which gives these nonces, and the answer that the server owes to it.
fn proof(hash: Hash, key: &[u8], first: &str, challenge: &str, nonces: &str) -> (String, String) {
    let transcript = format!("{},{challenge},c=biws,r={nonces}", &first[3..]);
    let client_key = hash.sign(key, b"Client Key");
    let mask = hash.sign(&hash.digest(&client_key), transcript.as_bytes());
    let proof = BASE64.encode(Vec::from_iter(client_key.iter().zip(mask).map(|(a, b)| a ^ b)));
    let signature = BASE64.encode(hash.sign(&hash.sign(key, b"Server Key"), transcript.as_bytes()));
    (format!("c=biws,r={nonces},p={proof}"), format!("v={signature}"))
}

/// The version of SaslAuthenticate that a message goes in, or `None` for a frame of its own.
type Wrapping = Option<i16>;

impl Client {
    async fn say(&mut self, wrapping: Wrapping, message: &str) -> Result<String, (i16, String)> {
        let answer = match wrapping {
            Some(version) => self.ask_in(version, saying(message)).await,
            None => {
                self.say_bare(message).await;
                SaslAuthenticateResponse { message: self.frame().await, ..Default::default() }
            }
        };
        match answer.error {
            0 => Ok(String::from_utf8(answer.message.into()).unwrap()),
            error => Err((error, answer.error_text.unwrap().into())),
        }
    }

    async fn say_bare(&mut self, message: &str) {
        let length = (message.len() as u32).to_be_bytes();
        self.0.write_all(&[&length, message.as_bytes()].concat()).await.unwrap();
    }

    /// Only its last message may be refused.
    async fn log_in(
        &mut self,
        (mechanism, wrapping): (Mechanism, Wrapping),
        user: &str,
        password: &str,
    ) -> Result<(), (i16, String)> {
        let version = wrapping.is_some().into();
        assert_eq!(self.ask_in(version, handshake(mechanism.name())).await.error, 0);
        let first = first_message(mechanism, user, password);
        let answer = self.say(wrapping, &first).await;
        let Mechanism::Scram(hash) = mechanism else {
            return answer.map(|answer| assert_eq!(answer, ""));
        };
        let challenge = answer.unwrap();
        let key = stretched(hash, password, &challenge);
        let (last, owed) = proof(hash, &key, &first, &challenge, field(&challenge, "r="));
        self.say(wrapping, &last).await.map(|answer| assert_eq!(answer, owed))
    }

    async fn log_in_as_ada(&mut self) {
        self.log_in((Mechanism::Plain, Some(1)), "ada", PASSWORD).await.unwrap();
    }
}

#[actix::test]
async fn each_mechanism_lets_a_user_in_with_every_version_of_the_requests() {
    let (site, mut next) = (guarded(|it| it).await, 0);
    for mechanism in Mechanism::ALL {
        for wrapping in [None, Some(0), Some(1), Some(2)] {
            let mut client = site.connect().await;
            assert_eq!(client.ask(ApiVersionsRequest::default()).await.error, 0);
            client.log_in((mechanism, wrapping), "ada", PASSWORD).await.unwrap();
            // Far more than a stranger may send.
            assert_eq!(client.produce("t", batch(&[&"v".repeat(100_000)])).await, Ok(next));
            next += 1;
        }
    }
}

#[actix::test]
async fn scram_takes_a_name_with_the_characters_that_it_escapes() {
    let site = guarded(|it| it.user("a,b=2C", "other").unwrap()).await;
    let way = (Mechanism::Scram(Hash::Sha256), Some(1));
    assert_eq!(site.connect().await.log_in(way, "a=2Cb=3D2C", "other").await, Ok(()));
}

/// Kafka refuses an unknown user of SCRAM one message sooner, which shows who its users are.
#[actix::test]
async fn a_wrong_password_and_an_unknown_user_get_the_same_answers() {
    let site = guarded(|it| it.user("bob", "bob's").unwrap()).await;
    for mechanism in Mechanism::ALL {
        let mut answers = Vec::new();
        for (user, password) in [("ada", "bob's"), ("eve", PASSWORD), ("ada", "")] {
            let mut client = site.connect().await;
            answers.push(client.log_in((mechanism, Some(1)), user, password).await.unwrap_err());
            client.assert_closed().await;
        }
        answers.dedup();
        assert!(
            matches!(&answers[..], [(FAILED, text)] if text.starts_with("Authentication failed"))
        );
    }
    let mut client = site.connect().await;
    client.ask_in(0, handshake("PLAIN")).await;
    client.say_bare("\0ada\0wrong").await;
    client.assert_closed().await;
}

async fn challenged(site: &Site, first: &str) -> (Client, String) {
    let mut client = site.connect().await;
    client.ask(handshake("SCRAM-SHA-256")).await;
    let challenge = client.say(Some(1), first).await.unwrap();
    (client, challenge)
}

#[actix::test]
async fn any_name_keeps_its_salt_and_every_login_has_a_new_nonce() {
    let (site, mut salts) = (guarded(|it| it).await, Vec::new());
    for first in ["n,,n=ada,r=abc", "n,,n=eve,r=abc", "n,a=max,n=max,r=abc,more=1"] {
        let (one, other) = (challenged(&site, first).await.1, challenged(&site, first).await.1);
        assert_eq!((field(&one, "s="), field(&one, "i=")), (field(&other, "s="), "4096"));
        assert_ne!(field(&one, "r=abc"), field(&other, "r=abc"));
        assert!(!salts.contains(&field(&one, "s=").to_owned()));
        salts.push(field(&one, "s=").to_owned());
    }
}

#[actix::test]
async fn a_proof_counts_only_with_the_nonces_of_its_own_login() {
    let (site, first) = (guarded(|it| it).await, "n,,n=ada,r=abc");
    let ((mut one, challenge), (mut other, _)) =
        (challenged(&site, first).await, challenged(&site, first).await);
    let key = stretched(Hash::Sha256, PASSWORD, &challenge);
    let last = |nonces: &str| proof(Hash::Sha256, &key, first, &challenge, nonces).0;
    let nonces = field(&challenge, "r=");
    assert_eq!(other.say(Some(1), &last(nonces)).await.unwrap_err().0, FAILED);
    assert_eq!(one.say(Some(1), &last(&format!("abc{nonces}"))).await.unwrap_err().0, FAILED);
}

#[actix::test]
async fn a_message_that_its_mechanism_does_not_allow_fails_the_login() {
    let site = guarded(|it| it).await;
    for (mechanism, message) in [
        ("PLAIN", ""),
        ("PLAIN", &format!("ada\0{PASSWORD}")),
        ("PLAIN", &format!("\0ada\0{PASSWORD}\0")),
        ("PLAIN", &format!("bob\0ada\0{PASSWORD}")),
        ("SCRAM-SHA-512", "junk"),
        ("SCRAM-SHA-512", "y,,n=ada,r=abc"),
        ("SCRAM-SHA-512", "n,a=bob,n=ada,r=abc"),
        ("SCRAM-SHA-512", "n,,n=a=da,r=abc"),
        ("SCRAM-SHA-512", "n,,n=ada,r="),
        ("SCRAM-SHA-512", "n,,n=ada,r=abc,tokenauth=true"),
    ] {
        let mut client = site.connect().await;
        client.ask(handshake(mechanism)).await;
        assert_eq!(client.ask(saying(message)).await.error, FAILED, "{message:?}");
        client.assert_closed().await;
    }
}

#[actix::test]
async fn an_unknown_mechanism_is_told_those_that_are_offered() {
    let site = guarded(|it| it).await;
    for (version, mechanism) in [(1, "GSSAPI"), (0, "plain")] {
        let mut client = site.connect().await;
        let answer = client.ask_in(version, handshake(mechanism)).await;
        assert_eq!(answer.error, Code::UnsupportedSaslMechanism as i16);
        assert_eq!(answer.mechanisms, ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]);
        client.assert_closed().await;
    }
}

#[actix::test]
async fn a_request_before_the_login_closes_its_connection_and_stores_nothing() {
    let site = guarded(|it| it.open_to_anyone()).await;
    let produce = producing("t", [batch(&["a"])]).to_frame(9, 7, "").unwrap();
    let message = saying(&format!("\0ada\0{PASSWORD}")).to_frame(1, 7, "").unwrap();
    let too_long = 70_000u32.to_be_bytes().to_vec();
    for frame in [&produce, &message, &too_long] {
        let mut client = site.connect().await;
        client.0.write_all(frame).await.unwrap();
        client.assert_closed().await;
    }
    // Kafka closes this one too, but first answers with ILLEGAL_SASL_STATE.
    let (mut halfway, _) = challenged(&site, "n,,n=ada,r=abc").await;
    halfway.0.write_all(&produce).await.unwrap();
    halfway.assert_closed().await;
    assert_eq!(site.ends().await, [0, 0]);
}

#[actix::test]
async fn versions_are_told_once_and_only_before_the_one_handshake() {
    let (site, versions) = (guarded(|it| it).await, ApiVersionsRequest::default());
    let mut client = site.connect().await;
    client.0.write_all(&versions.to_frame(99, 7, "").unwrap()).await.unwrap();
    let answer = ApiVersionsRequest::response(client.frame().await, 0, 7).unwrap();
    assert_eq!(answer.error, Code::UnsupportedVersion as i16);
    assert_eq!(client.ask(versions.clone()).await.error, 0);
    client.send(&versions).await;
    client.assert_closed().await;

    let (mut client, _) = challenged(&site, "n,,n=ada,r=abc").await;
    assert_eq!(client.ask(versions).await.error, ILLEGAL);
    client.assert_closed().await;
    let (mut client, _) = challenged(&site, "n,,n=ada,r=abc").await;
    assert_eq!(client.ask(handshake("PLAIN")).await.error, ILLEGAL);
    client.assert_closed().await;
}

#[actix::test]
async fn a_login_where_none_is_needed_is_refused_and_the_connection_goes_on() {
    let mut logged_in = guarded(|it| it).await.connect().await;
    logged_in.log_in_as_ada().await;
    for mut client in [logged_in, Site::start().await.connect().await] {
        let answer = client.ask(handshake("PLAIN")).await;
        assert_eq!((answer.error, answer.mechanisms.len()), (ILLEGAL, 0));
        assert_eq!(client.ask(saying(&format!("\0ada\0{PASSWORD}"))).await.error, ILLEGAL);
        assert_eq!(client.produce("t", batch(&["a"])).await, Ok(0));
    }
}

async fn let_pass(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

#[actix::test]
async fn the_time_to_log_in_is_limited_in_all_and_the_time_after_it_is_not() {
    let site = guarded(|it| it).await;
    let (mut slow, mut user) = (site.connect().await, site.connect().await);
    user.log_in_as_ada().await;
    let_pass(Duration::from_secs(20)).await;
    assert_eq!(slow.ask(handshake("PLAIN")).await.error, 0);
    let_pass(Duration::from_secs(11)).await;
    timeout(Duration::from_secs(10), slow.assert_closed()).await.unwrap();
    assert_eq!(user.produce("t", batch(&["a"])).await, Ok(0));
}

#[actix::test]
async fn strangers_give_their_places_to_newer_connections_and_users_keep_theirs() {
    let site = guarded(|it| it.connections(3)).await;
    let mut first = site.connect().await;
    first.log_in_as_ada().await;
    let (oldest, mut newer) = (site.connect().await, site.connect().await);
    let mut last = site.connect().await;
    timeout(Duration::from_secs(10), oldest.assert_closed()).await.unwrap();
    newer.log_in_as_ada().await;
    last.log_in_as_ada().await;
    timeout(Duration::from_secs(10), site.connect().await.assert_closed()).await.unwrap();
    for (offset, mut user) in (0..).zip([first, newer, last]) {
        assert_eq!(user.produce("t", batch(&["a"])).await, Ok(offset));
    }
}

/// The names of the mechanisms that it would offer there. Nothing listens.
fn offered(server: KafkaServer, address: &str) -> Result<String, String> {
    let offered = server.settings.gate.mechanisms(address.parse().unwrap());
    let names = offered.map_err(|error| error.to_string())?.into_iter().map(Mechanism::name);
    Ok(Vec::from_iter(names).join(" "))
}

#[actix::test]
async fn beyond_loopback_it_needs_users_or_to_be_open_and_takes_no_clear_password() {
    let broker = Broker::default().start();
    let (bare, all) = (|| KafkaServer::new(&broker), "PLAIN SCRAM-SHA-256 SCRAM-SHA-512");
    let with_user = || bare().user("ada", PASSWORD).unwrap();
    for local in ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1"] {
        assert_eq!(offered(bare(), local).unwrap(), "");
        assert_eq!(offered(with_user(), local).unwrap(), all);
    }
    for remote in ["0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1"] {
        let refusal = offered(bare().allow_clear_passwords(), remote).unwrap_err();
        assert!(refusal.contains("KafkaServer::user") && refusal.contains("open_to_anyone"));
        assert_eq!(offered(bare().open_to_anyone(), remote).unwrap(), "");
        assert_eq!(
            offered(with_user().open_to_anyone(), remote).unwrap(),
            "SCRAM-SHA-256 SCRAM-SHA-512"
        );
        assert_eq!(offered(with_user().allow_clear_passwords(), remote).unwrap(), all);
    }
}

#[actix::test]
async fn a_user_who_could_not_log_in_is_refused_and_no_password_is_ever_shown() {
    let broker = Broker::default().start();
    let server = || KafkaServer::new(&broker).user("ada", "hush").unwrap();
    let crowded = (1..100).fold(server(), |it, n| it.user(n.to_string(), "hush").unwrap());
    for (refused, cause) in [
        (server().user("", "hush"), "the name must have"),
        (server().user("bob", ""), "the password must have"),
        (server().user("bob", "hush".repeat(257)), "1024 bytes"),
        (server().user("bob", "hush\n"), "control character"),
        (server().user("hushé", "hush"), "ASCII"),
        (server().user("ada", "hush"), "already"),
        (crowded.user("bob", "hush"), "at most 100"),
    ] {
        let refusal = refused.unwrap_err().to_string();
        assert!(refusal.contains(cause) && !refusal.contains("hush"), "{refusal}");
    }
    let shown = format!("{:?}", server());
    assert!(shown.contains("ada") && !shown.contains("hush"), "{shown}");
}
