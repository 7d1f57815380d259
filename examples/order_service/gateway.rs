//! A pretend gateway that sends customers their bills: slow, flaky, and wary of large sums.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use partix::{MessageId, Nack};

use crate::Order;

const LATENCY: Duration = Duration::from_millis(40);
const REVIEWED_FROM_CENTS: u32 = 100_000;

#[derive(Default)]
pub struct Gateway {
    seen: RefCell<HashSet<MessageId>>,
    billed: RefCell<HashSet<MessageId>>,
}

impl Gateway {
    /// An order can be delivered twice, so its id is the idempotency key.
    pub async fn bill(self: Rc<Self>, id: MessageId, order: Order) -> Result<(), Nack> {
        tokio::time::sleep(LATENCY).await;
        let is_first_try = self.seen.borrow_mut().insert(id);
        if is_first_try && order.cents >= REVIEWED_FROM_CENTS {
            return Err(Nack::reject("held for review; redrive it to approve"));
        }
        if is_first_try && id.offset() % 10 == 9 {
            return Err(Nack::retry("the gateway timed out"));
        }
        if self.billed.borrow_mut().insert(id) {
            println!("billed {:?} {}", order.customer, order.cents);
        }
        Ok(())
    }
}
