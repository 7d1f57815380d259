//! SASL over TLS.

use std::future::ready;

use partix::{
    Broker, BrokerBuilder, CaughtUp, Committed, Consumer, CreateTopic, Delivery, Error, Publish,
};

use crate::backend::{setting, unique};
use crate::common::in_time;

fn url(mechanism: &str) -> String {
    let servers = setting("PARTIX_KAFKA_SECURE");
    format!(
        "kafka://{servers}?security.protocol=SASL_SSL&sasl.mechanism={mechanism}&sasl.username=tester"
    )
}

fn trusting() -> BrokerBuilder {
    Broker::builder().kafka_setting("ssl.ca.location", setting("PARTIX_KAFKA_CA"))
}

#[actix::test]
async fn plain_and_scram_logins_publish_and_consume() -> Result<(), Error> {
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let password = setting("PARTIX_KAFKA_PASSWORD").replace('-', "%2D");
        let broker =
            trusting().connect(format!("{}&sasl.password={password}", url(mechanism))).await?;
        let (topic, group) = (unique("topic"), unique("group"));
        broker.send(CreateTopic::new(&topic, 1)).await??;
        broker.send(Publish::new(&topic, "over TLS")).await??;
        let consumer =
            Consumer::builder(&broker, &topic, &group).start(|_: Delivery| ready(Ok(()))).await?;
        in_time(consumer.send(CaughtUp)).await??;
        assert_eq!(broker.send(Committed::new(&topic, &group, 0)).await??, 1);
    }
    Ok(())
}

#[actix::test]
async fn a_wrong_password_is_refused_and_shown_nowhere() {
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let builder = trusting().kafka_setting("sasl.password", "not-the-one");
        let shown = format!("{builder:?}");
        let error = in_time(builder.connect(url(mechanism))).await.unwrap_err();
        assert!(matches!(error, Error::Refused { .. }), "{error}");
        assert!(error.to_string().contains("SASL authentication error"), "{error}");
        assert!(!format!("{shown} {error} {error:?}").contains("not-the-one"));
    }
}

#[actix::test]
async fn a_certificate_that_is_not_trusted_is_named_as_the_cause() {
    let builder =
        Broker::builder().kafka_setting("sasl.password", setting("PARTIX_KAFKA_PASSWORD"));
    let error = in_time(builder.connect(url("PLAIN"))).await.unwrap_err();
    assert!(error.to_string().contains("certificate verify failed"), "{error}");
}
