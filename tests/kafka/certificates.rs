//! TLS settings mean the same to partix's own connections as to librdkafka's.

use openssl::pkcs12::Pkcs12;
use openssl::symm::Cipher;
use partix::{Broker, Consumer, CreateTopic, Error, Publish};

use crate::backend::{setting, unique};
use crate::common::text;
use crate::support::record;

async fn round_trip(host: &str, settings: &[(&str, &str)]) -> Result<(), Error> {
    let builder =
        settings.iter().fold(Broker::builder(), |it, &(name, value)| it.kafka_setting(name, value));
    let servers = setting("PARTIX_KAFKA_MUTUAL").replace("127.0.0.1", host);
    let (broker, topic) = (
        builder.connect(format!("kafka://{servers}?security.protocol=SSL")).await?,
        unique("topic"),
    );
    broker.send(CreateTopic::new(&topic, 1)).await??;
    broker.send(Publish::new(&topic, "a")).await??;
    let (_consumer, seen) = record(Consumer::builder(&broker, &topic, unique("group"))).await?;
    assert_eq!(seen.until_len(1).await, ["a"]);
    Ok(())
}

#[actix::test]
async fn a_clients_certificate_comes_from_a_keystore_or_from_text() -> Result<(), Error> {
    let (authority, keystore) = (setting("PARTIX_KAFKA_CA"), setting("PARTIX_KAFKA_KEYSTORE"));
    let password = setting("PARTIX_KAFKA_PASSWORD");
    let stored = [("ssl.keystore.location", &*keystore), ("ssl.keystore.password", &password)];
    round_trip("127.0.0.1", &[stored[0], stored[1], ("ssl.ca.location", &authority)]).await?;
    round_trip(
        "localhost",
        &[stored[0], stored[1], ("enable.ssl.certificate.verification", "false")],
    )
    .await?;

    let key = Pkcs12::from_der(&std::fs::read(&keystore).unwrap())
        .unwrap()
        .parse2(&password)
        .unwrap()
        .pkey;
    let key =
        key.unwrap().private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"unlock").unwrap();
    let (key, certificate) =
        (String::from_utf8(key).unwrap(), std::fs::read_to_string(&authority).unwrap());
    let settings = [
        ("ssl.ca.pem", &*certificate),
        ("ssl.certificate.location", &authority),
        ("ssl.key.pem", &key),
        ("ssl.key.password", "unlock"),
        ("ssl.endpoint.identification.algorithm", "none"),
    ];
    round_trip("localhost", &settings).await
}

#[actix::test]
async fn a_certificate_for_another_host_is_not_trusted() {
    let error = round_trip("localhost", &[("ssl.ca.location", &setting("PARTIX_KAFKA_CA"))])
        .await
        .unwrap_err();
    assert!(error.to_string().contains("certificate verify failed"), "{error}");
}

/// In a process of its own, since the search for authorities begins in the environment.
#[actix::test]
async fn probe_gives_every_client_the_same_authorities() -> Result<(), Error> {
    if std::env::var_os("PARTIX_PROBES").is_some() {
        let (keystore, password) =
            (setting("PARTIX_KAFKA_KEYSTORE"), setting("PARTIX_KAFKA_PASSWORD"));
        let settings = [
            ("ssl.keystore.location", &*keystore),
            ("ssl.keystore.password", &password),
            ("ssl.ca.location", "probe"),
        ];
        return round_trip("127.0.0.1", &settings).await;
    }
    let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
    again.arg("probe_gives_every_client_the_same_authorities").kill_on_drop(true);
    again.env("PARTIX_PROBES", "1").env("SSL_CERT_FILE", setting("PARTIX_KAFKA_CA"));
    let ended = again.output().await.unwrap();
    let shown = text(&ended.stdout);
    assert!(shown.contains("1 passed"), "{shown}");
    Ok(())
}
