use std::pin::Pin;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslMethod, SslVersion};
use openssl::symm::Cipher;
use openssl::x509::extension::BasicConstraints;
use openssl::x509::{X509, X509Name};
use tokio_openssl::SslStream;

use super::*;

struct Identity {
    certificate: X509,
    key: PKey<Private>,
}

impl Identity {
    fn new(name: &str, issuer: Option<&Self>) -> Self {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
        let mut subject = X509Name::builder().unwrap();
        subject.append_entry_by_nid(Nid::COMMONNAME, name).unwrap();
        let (subject, mut made) = (subject.build(), X509::builder().unwrap());
        made.set_version(2).unwrap();
        made.set_subject_name(&subject).unwrap();
        made.set_issuer_name(issuer.map_or(&subject, |it| it.certificate.subject_name())).unwrap();
        made.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
        made.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
        made.set_pubkey(&key).unwrap();
        made.append_extension(BasicConstraints::new().ca().build().unwrap()).unwrap();
        made.sign(issuer.map_or(&key, |it| &it.key), MessageDigest::sha256()).unwrap();
        Self { certificate: made.build(), key }
    }

    fn pem(&self) -> (Vec<u8>, Vec<u8>) {
        (self.certificate.to_pem().unwrap(), self.key.private_key_to_pem_pkcs8().unwrap())
    }
}

/// Also gives the authority to trust. A client needs the whole chain to reach it.
async fn secured(configure: impl FnOnce(KafkaServer) -> KafkaServer) -> (Site, X509) {
    let root = Identity::new("root", None);
    let middle = Identity::new("middle", Some(&root));
    let (own, key) = Identity::new("localhost", Some(&middle)).pem();
    let with_tls =
        |it: KafkaServer| configure(it.tls([own, middle.pem().0].concat(), key).unwrap());
    (Site::with(Broker::default().start(), with_tls).await, root.certificate)
}

/// A client whose plain connection is carried to the site over TLS.
async fn tunnel(site: &Site, trusted: &X509, newest: SslVersion) -> Option<Client> {
    let mut connector = SslConnector::builder(SslMethod::tls_client()).unwrap();
    connector.cert_store_mut().add_cert(trusted.clone()).unwrap();
    connector.set_max_proto_version(Some(newest)).unwrap();
    let session = connector.build().configure().unwrap().into_ssl("localhost").unwrap();
    let mut secure = SslStream::new(session, site.connect().await.0).unwrap();
    timeout(PATIENCE, Pin::new(&mut secure).connect()).await.unwrap().ok()?;
    let entrance = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client(TcpStream::connect(entrance.local_addr().unwrap()).await.unwrap());
    let (mut plain, _) = entrance.accept().await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut plain, &mut secure).await });
    Some(client)
}

#[actix::test]
async fn a_user_logs_in_and_moves_large_records_over_each_version() {
    let (site, root) = secured(|it| it.user("ada", PASSWORD).unwrap()).await;
    for (offset, version) in [(0, SslVersion::TLS1_2), (1, SslVersion::TLS1_3)] {
        let mut client = tunnel(&site, &root, version).await.unwrap();
        client.log_in_as_ada().await;
        assert_eq!(client.produce("t", batch(&[&"v".repeat(900_000)])).await, Ok(offset));
        let fetched = client.fetch(fetching("t", &[offset])).await;
        assert_eq!(offsets_in(&fetched[0]).0, [offset as u64]);
    }
    let mut stranger = tunnel(&site, &root, SslVersion::TLS1_3).await.unwrap();
    stranger.send(&fetching("t", &[0])).await;
    stranger.assert_closed().await;
}

#[actix::test]
async fn a_plain_a_distrustful_and_a_stuck_client_cost_only_their_own_connections() {
    let (site, root) = secured(|it| it).await;
    let mut plain = site.connect().await;
    plain.send(&ApiVersionsRequest::default()).await;
    plain.assert_closed().await;
    let other = Identity::new("other", None).certificate;
    assert!(tunnel(&site, &other, SslVersion::TLS1_3).await.is_none());

    let mut stuck = Vec::new();
    for _ in 0..5 {
        stuck.push(site.connect().await);
        stuck.last_mut().unwrap().0.write_all(b"\x16\x03\x01\x02\x00\x01").await.unwrap();
    }
    let mut client = tunnel(&site, &root, SslVersion::TLS1_3).await.unwrap();
    assert_eq!(client.produce("t", batch(&["a"])).await, Ok(0));
    let_pass(Duration::from_secs(31)).await;
    for stuck in stuck {
        timeout(Duration::from_secs(10), stuck.assert_closed()).await.unwrap();
    }
    assert_eq!(client.produce("t", batch(&["b"])).await, Ok(1));
}

#[actix::test]
async fn tls_makes_plain_safe_beyond_loopback_and_is_no_login() {
    let (broker, (chain, key)) = (Broker::default().start(), Identity::new("a", None).pem());
    let server = || KafkaServer::new(&broker).tls(&chain, &key).unwrap();
    assert!(offered(server(), "0.0.0.0").is_err());
    assert!(offered(server().user("ada", PASSWORD).unwrap(), "0.0.0.0").unwrap().contains("PLAIN"));
}

#[actix::test]
async fn a_certificate_or_key_that_cannot_serve_is_refused_with_the_cause() {
    let (broker, identity) = (Broker::default().start(), Identity::new("a", None));
    let ((chain, key), (other_chain, other_key)) = (identity.pem(), Identity::new("b", None).pem());
    let locked = identity.key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"hush");
    let damaged = |pem: &[u8]| [&pem[..40], &pem[60..]].concat();
    for (chain, key, cause) in [
        (&key, &key, "certificate: it must be PEM"),
        (&Vec::new(), &key, "certificate: it must be PEM"),
        (&identity.certificate.to_der().unwrap(), &key, "certificate: it must be PEM"),
        (&damaged(&chain), &key, "certificate: it is damaged"),
        (&chain, &chain, "key: it must be PEM"),
        (&chain, &Vec::new(), "key: it must be PEM"),
        (&chain, &damaged(&key), "key: it is damaged"),
        (&chain, &locked.unwrap(), "key: it is encrypted"),
        (&chain, &other_key, "key: it does not belong"),
        (&[other_chain, chain.clone()].concat(), &key, "the first certificate"),
    ] {
        let refusal = KafkaServer::new(&broker).tls(chain, key).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}, in place of {cause}");
    }
}

#[actix::test]
async fn pem_is_taken_as_windows_saves_it_and_with_both_parts_in_one_text() {
    let (broker, (chain, key)) = (Broker::default().start(), Identity::new("a", None).pem());
    let saved =
        |pem: &[u8]| format!("\u{feff}{}", str::from_utf8(pem).unwrap().replace('\n', "\r\n"));
    let both = [&key[..], &chain].concat();
    for (chain, key) in
        [(saved(&chain).into_bytes(), saved(&key).into_bytes()), (both.clone(), both)]
    {
        let server = KafkaServer::new(&broker).tls(chain, key).unwrap();
        assert!(!format!("{server:?}").contains("PRIVATE"));
    }
}
