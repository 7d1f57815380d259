//! A Kafka-like partitioned log made of actix actors.
//!
//! | To | Use |
//! |---|---|
//! | start a broker | [`Broker`], [`BrokerBuilder`], [`Limits`] |
//! | log in to Kafka with a token | [`BrokerBuilder::kafka_token`], [`KafkaToken`] |
//! | manage topics | [`CreateTopic`], [`ListTopics`], [`DescribeTopic`], [`DeleteTopic`], [`Topic`] |
//! | publish | [`Publish`], [`PublishBatch`], [`Producer`] |
//! | run a handler | [`Consumer`], [`Delivery`], [`Nack`], [`Retry`] |
//! | turn records into others, and into state | [`ConsumerBuilder::start_transform`], [`Table`] |
//! | keep state and timers for each key | [`ConsumerBuilder::start_stateful`], [`Keyed`], [`Event`], [`ResetState`] |
//! | send a request and wait for its reply | [`Requester`], [`Delivery::reply`] |
//! | pace a handler | [`ConsumerBuilder::delay`], [`ConsumerBuilder::rate_limit`], [`Nack::after`] |
//! | deal with dead letters | [`ListDeadLetters`], [`Redrive`], [`PurgeDeadLetters`] |
//! | read by hand | [`Poll`] and [`Commit`], [`Consume`], [`Fetch`] |
//! | watch or search a topic | [`RecordStream`], [`Search`] |
//! | manage groups | [`RegisterGroup`], [`Seek`], [`Committed`], [`Lag`], [`DescribeGroup`] |
//! | speak the line protocol | [`LineReader`], [`LineServer`] |
//! | serve Kafka clients | `KafkaServer`, with the feature `kafka-server` |
//! | serve HTTP, metrics and a dashboard | `Web` and `Access`, with the feature `web` |
//! | make a publish or a commit fail, in a test | [`InjectFault`] |
//! | wait and stop | [`CaughtUp`], [`WhenCommitted`], [`Stop`], [`Shutdown`] |
//!
//! Every reply is a `Result` with an [`Error`], so `broker.send(message).await??` works.
//! Every position and commit means "the next offset to read".
//!
//! The embedded log lives in memory and is lost with the process. Delivery is at least once, so
//! handlers must tolerate a repeat.
//!
//! | Feature | Adds |
//! |---|---|
//! | `json` (default) | `Topic::json` |
//! | `web` | the actix-web scope |
//! | `kafka` | `Broker::connect("kafka://…")`; it compiles librdkafka |
//! | `kafka-server` | `KafkaServer`, which lets any Kafka client use an embedded broker |
//! | `kafka-server-tls` | `KafkaServer::tls`; it links OpenSSL |
//! | `opentelemetry` | handler spans and publishes that join OpenTelemetry traces |
//! | `cli` | the `partix` command, `web` and `kafka-server` |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// A module imports only from those declared before it.
mod model;

#[cfg(any(feature = "kafka", feature = "kafka-server"))]
mod wire;

#[macro_use]
mod actor;

mod message;

mod lease;

mod backend;

mod reader;

mod dead_letter;
mod search;

mod consumer;
mod embedded;
#[cfg(feature = "kafka")]
mod kafka;

mod broker;

mod producer;
mod stream;

mod builder;
mod requester;
mod table;

mod line;
mod serve;

#[cfg(test)]
mod simulation;

pub use broker::Broker;
pub use builder::broker::BrokerBuilder;
pub use builder::consumer::ConsumerBuilder;
pub use consumer::Consumer;
pub use consumer::batch::{Batch, Deliveries};
pub use consumer::delivery::Delivery;
pub use consumer::nack::Nack;
pub use consumer::retry::Retry;
pub use consumer::settings::OutOfRange;
pub use consumer::state::keyed::{Event, Keyed};
pub use dead_letter::format::DeadLetter;
pub use line::reader::{LineReader, LineReaderBuilder};
pub use line::server::LineServer;
pub use message::consumer::{DescribeConsumer, ListConsumers, Pause, Resume, WhenEnded};
pub use message::dead_letter::{
    DeadLetterPage, ListDeadLetters, PurgeDeadLetters, Redrive, RedriveReport, RedriveStop,
};
pub use message::fault::{Fault, InjectFault};
pub use message::group::{
    Commit, Committed, DeleteGroup, DescribeGroup, Lag, ListGroups, RegisterGroup, WhenCommitted,
};
pub use message::lifecycle::{CaughtUp, DescribeBroker, OnBrokerThread, Shutdown, Stop};
pub use message::publish::{Publish, PublishBatch};
pub use message::read::{Consume, Fetch, Locate, Poll};
pub use message::search::{Found, Search};
pub use message::seek::{PreviewSeek, Seek, SeekPreview};
pub use message::state::ResetState;
pub use message::topic::{CreateTopic, DeleteTopic, DescribeTopic, ListTopics};
pub use model::codec::{Codec, Raw};
pub use model::error::Error;
pub use model::limits::Limits;
pub use model::outcome::NotHandled;
pub use model::payload::{NewRecord, Payload};
pub use model::position::{MessageId, PartitionMove, Position, SeekReport};
pub use model::record::{Record, Records};
pub use model::report::{
    Backlog, BrokerInfo, ConsumerInfo, CursorInfo, Ending, Failure, GroupInfo, LeaseInfo,
    PartitionInfo, Restore, ShutdownReport, StateInfo, TopicInfo, Wait,
};
pub use model::token::KafkaToken;
pub use model::topic::{Topic, TopicRef};
pub use producer::Producer;
pub use requester::Requester;
#[cfg(feature = "kafka-server")]
pub use serve::kafka::KafkaServer;
#[cfg(feature = "web")]
pub use serve::web::{Web, access::Access};
pub use stream::{RecordStream, StreamItem};
pub use table::{Table, TableBuilder};

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[cfg(all(doctest, feature = "json"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/topics.md")]
struct TopicsManual;

#[cfg(all(doctest, feature = "json"))]
#[doc = include_str!("../docs/consumers.md")]
struct ConsumersManual;

#[cfg(all(doctest, feature = "json"))]
#[doc = include_str!("../docs/pipelines.md")]
struct PipelinesManual;

#[cfg(all(doctest, feature = "json"))]
#[doc = include_str!("../docs/state.md")]
struct StateManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/pacing.md")]
struct PacingManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/tracing.md")]
struct TracingManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/testing.md")]
struct TestingManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/kafka.md")]
struct KafkaManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/kafka-logins.md")]
struct KafkaLoginsManual;

#[cfg(all(doctest, feature = "kafka-server"))]
#[doc = include_str!("../docs/kafka-server.md")]
struct KafkaServerManual;

#[cfg(all(doctest, feature = "web"))]
#[doc = include_str!("../docs/web.md")]
struct WebManual;
