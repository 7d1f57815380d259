//! A bearer token for a login to Kafka, and the function that gives one.

// Only the Kafka back end asks for tokens, but a program that offers them builds without it.
#![cfg_attr(not(feature = "kafka"), allow(dead_code))]

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::error::Error;

/// A bearer token for SASL OAUTHBEARER, as the function given to
/// [`kafka_token`](crate::BrokerBuilder::kafka_token) returns it. `Debug` hides its value.
#[derive(Clone)]
pub struct KafkaToken {
    pub(crate) value: String,
    pub(crate) expires: SystemTime,
}

impl KafkaToken {
    /// `value` is the token alone, without `Bearer`. If it is a JWT whose `exp` is before `expires`,
    /// that counts instead.
    pub fn new(value: impl Into<String>, expires: SystemTime) -> Self {
        Self { value: value.into(), expires }
    }
}

impl fmt::Debug for KafkaToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaToken").field("expires", &self.expires).finish_non_exhaustive()
    }
}

type TokenCall = LocalBoxFuture<'static, Result<KafkaToken, Error>>;

#[derive(Clone)]
pub(crate) struct TokenFunction(Arc<dyn Fn() -> TokenCall + Send + Sync>);

impl TokenFunction {
    pub fn new(
        function: impl AsyncFn() -> Result<KafkaToken, Error> + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(function);
        Self(Arc::new(move || {
            let function = function.clone();
            async move { function().await }.boxed_local()
        }))
    }

    pub fn call(&self) -> TokenCall {
        (self.0)()
    }
}
