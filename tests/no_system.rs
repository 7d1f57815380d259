//! Starting actors under plain tokio. It has a process to itself, since it sets the panic hook.

use std::sync::atomic::{AtomicUsize, Ordering};

use partix::{Broker, Consumer, CreateTopic, Delivery, Error};

static PANICS: AtomicUsize = AtomicUsize::new(0);

#[tokio::test]
async fn a_consumer_that_cannot_start_gives_the_error_and_no_panic_message() -> Result<(), Error> {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.fetch_add(1, Ordering::Relaxed);
        print(panic);
    }));
    let broker = Broker::builder().own_thread().start()?;
    broker.send(CreateTopic::new("t", 1)).await??;

    let start = Consumer::builder(&broker, "t", "g").start(|_: Delivery| async { Ok(()) });
    assert!(start.await.unwrap_err().to_string().contains("OnBrokerThread"));
    assert_eq!(PANICS.load(Ordering::Relaxed), 0);

    std::panic::catch_unwind(|| panic!("the app's hook is still in place")).unwrap_err();
    assert_eq!(PANICS.load(Ordering::Relaxed), 1);
    Ok(())
}
