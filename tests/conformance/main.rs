//! The conformance suite, run on the embedded broker.

#[path = "../common/mod.rs"]
mod common;
mod suite;

mod backend {
    use std::sync::atomic::{AtomicU32, Ordering};

    use actix::Addr;
    use partix::Broker;

    pub async fn broker() -> Addr<Broker> {
        Broker::connect("memory://").await.unwrap()
    }

    /// A topic or group name that no other test uses. It is legal in Kafka if `name` is.
    pub fn unique(name: &str) -> String {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        format!("{name}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
    }
}
