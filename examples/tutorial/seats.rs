use std::time::Duration;

use actix::Addr;
use partix::{Broker, Consumer, CreateTopic, Error, Event, Keyed, Requester, Topic};
use serde::{Deserialize, Serialize};

const HOLD_TIME: Duration = Duration::from_mins(15);

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub seat: String,
    pub action: Action,
    pub customer: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Hold,
    Buy,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Held,
    Sold,
    Taken,
    NotHeld,
}

/// The state of one seat. A free seat has none.
#[derive(Serialize, Deserialize)]
struct Booking {
    customer: String,
    is_paid: bool,
}

fn decide(seat: &mut Keyed<Booking>, request: &Request) -> Answer {
    let customer = request.customer.clone();
    match (seat.get(), &request.action) {
        (Some(booking), _) if booking.customer != customer => Answer::Taken,
        (Some(booking), _) if booking.is_paid => Answer::Sold,
        (Some(_), Action::Hold) => Answer::Held,
        (Some(_), Action::Buy) => {
            seat.set(Booking { customer, is_paid: true });
            seat.cancel_timer("release");
            Answer::Sold
        }
        (None, Action::Hold) => {
            seat.set(Booking { customer, is_paid: false });
            seat.set_timer("release", seat.time() + HOLD_TIME);
            Answer::Held
        }
        (None, Action::Buy) => Answer::NotHeld,
    }
}

/// Starts the consumer, and returns the way to ask it.
pub async fn start(broker: &Addr<Broker>) -> Result<Requester<Request, Answer>, Error> {
    let requests = Topic::<Request>::json("seat-requests", 4).key(|request| request.seat.clone());
    let answers = Topic::<Answer>::json("seat-answers", 4);
    let bookings = Topic::<Booking>::json("seat-bookings", 4);
    broker.send(CreateTopic::from(&requests)).await??;
    let office = Requester::open(broker, &requests, "box-office", &answers).await?;

    let handler = async move |seat: &mut Keyed<Booking>, event: Event<Request>| {
        match event {
            Event::Record(request) => {
                let answer = decide(seat, request.payload());
                seat.publish(request.reply(&answers, answer));
            }
            Event::Timer(_) => _ = seat.remove(),
        }
        Ok(())
    };
    Consumer::builder(broker, &requests, "box-office").start_stateful(&bookings, handler).await?;
    Ok(office)
}
