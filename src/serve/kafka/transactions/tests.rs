use std::time::Duration;

use tokio::time::Instant;

use super::coordinator::{ID_LIFETIME, LAST_EPOCH, LONGEST_TIMEOUT, MOST_BYTES};
use super::{Coordinator, Identity, Place, State};
use crate::model::Name;
use crate::model::transaction::Outcome::{self, Aborted, Committed};
use crate::serve::kafka::code::Code;

static TOPIC: Name = Name::new_static("t");
static PLACE: Place<'static> = Place::Partition { topic: &TOPIC, partition: 0 };
const TIMEOUT: Duration = Duration::from_secs(60);

struct Rig {
    coordinator: Coordinator,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        Self { coordinator: Coordinator::new(2, 0), now: Instant::now() }
    }

    fn init(&mut self, name: &str, known: Option<Identity>) -> Result<Identity, Code> {
        self.coordinator.init(&name.into(), TIMEOUT, known, self.now).map_err(|it| it.code)
    }

    fn add(&mut self, name: &str, caller: Identity) -> Result<(), Code> {
        self.coordinator.add(&name.into(), caller, &[PLACE], self.now).map_err(|it| it.code)
    }

    fn begin(&mut self, name: &str) -> Identity {
        let identity = self.init(name, None).unwrap();
        self.add(name, identity).unwrap();
        identity
    }

    fn end(&mut self, name: &str, caller: Identity, outcome: Outcome) -> Result<(), Code> {
        self.coordinator.end(&name.into(), caller, outcome, self.now).map_err(|it| it.code)
    }

    fn markers(&mut self) -> Vec<(i16, Outcome)> {
        self.coordinator
            .take_endings()
            .iter()
            .map(|it| (it.marker.epoch, it.marker.outcome))
            .collect()
    }

    fn pass(&mut self, time: Duration) -> Option<Duration> {
        self.now += time;
        self.coordinator.tick(self.now).map(|next| next - self.now)
    }
}

#[test]
fn an_end_that_is_sent_again_succeeds_with_no_second_marker_and_the_other_end_fails() {
    let mut rig = Rig::new();
    let producer = rig.init("a", None).unwrap();
    assert_eq!(rig.end("a", producer, Aborted), Err(Code::InvalidTransactionState));
    rig.add("a", producer).unwrap();
    assert_eq!(
        [Committed, Committed, Aborted].map(|it| rig.end("a", producer, it)),
        [Ok(()), Ok(()), Err(Code::InvalidTransactionState)]
    );
    assert_eq!(rig.markers(), [(0, Committed)]);
}

#[test]
fn a_successor_aborts_what_is_open_and_no_write_of_the_zombie_gets_in() {
    let mut rig = Rig::new();
    let zombie = rig.begin("a");
    let under_way = rig.coordinator.verify(&"a".into(), zombie, PLACE).unwrap();
    assert_eq!(rig.init("a", None), Ok(Identity { epoch: 2, ..zombie }));
    assert_eq!(rig.markers(), [(1, Aborted)]);
    assert!(under_way.check_open().is_err());
    assert_eq!(rig.add("a", zombie), Err(Code::ProducerFenced));
    assert_eq!(rig.end("a", zombie, Committed), Err(Code::ProducerFenced));
    assert_eq!(rig.init("a", Some(zombie)), Err(Code::ProducerFenced));
}

#[test]
fn a_producer_that_asks_for_a_new_epoch_aborts_its_own_transaction_and_goes_on() {
    let mut rig = Rig::new();
    let producer = rig.begin("a");
    let renewed = rig.init("a", Some(producer)).unwrap();
    assert_eq!((rig.markers(), rig.add("a", renewed)), (vec![(1, Aborted)], Ok(())));
}

#[test]
fn a_transaction_times_out_from_its_beginning_and_an_idle_id_is_forgotten_after_a_week() {
    let mut rig = Rig::new();
    let producer = rig.begin("a");
    assert_eq!(rig.pass(TIMEOUT / 2), Some(TIMEOUT / 2));
    rig.add("a", producer).unwrap();
    assert_eq!(rig.pass(TIMEOUT / 2), Some(ID_LIFETIME));
    assert_eq!(rig.markers(), [(1, Aborted)]);
    assert_eq!(rig.end("a", producer, Committed), Err(Code::ProducerFenced));
    assert_eq!(rig.pass(ID_LIFETIME), None);
    assert_eq!(rig.add("a", producer), Err(Code::InvalidProducerIdMapping));
}

#[test]
fn a_request_for_a_new_epoch_can_be_repeated_and_the_last_epoch_is_followed_by_a_new_id() {
    let mut rig = Rig::new();
    let mut producer = rig.init("a", None).unwrap();
    for _ in 0..=LAST_EPOCH {
        let next = rig.init("a", Some(producer)).unwrap();
        assert_eq!(rig.init("a", Some(producer)), Ok(next));
        producer = next;
    }
    assert_eq!(producer, Identity { id: 2, epoch: 0 });
}

#[test]
fn a_timeout_past_the_maximum_and_a_transaction_past_the_limit_are_refused() {
    let mut rig = Rig::new();
    let too_long = rig.coordinator.init(&"a".into(), LONGEST_TIMEOUT + TIMEOUT, None, rig.now);
    assert_eq!(too_long.unwrap_err().code, Code::InvalidTransactionTimeout);
    let (first, _, third) = (rig.begin("a"), rig.begin("b"), rig.init("c", None).unwrap());
    assert_eq!([rig.add("c", third), rig.add("a", first)], [Err(Code::PolicyViolation), Ok(())]);
    rig.end("a", first, Aborted).unwrap();
    assert_eq!(rig.add("c", third), Ok(()));
}

#[test]
fn idle_ids_make_room_for_new_ones_and_an_open_one_never_does() {
    let mut rig = Rig::new();
    rig.begin("open");
    rig.init("idle", None).unwrap();
    rig.now += Duration::from_secs(1);
    let (long, most) = ("x".repeat(32_000), MOST_BYTES / 32_000);
    (0..most).for_each(|nth| _ = rig.init(&format!("{nth}{long}"), None).unwrap());
    let producers = rig.coordinator.producers();
    assert!(producers.len() < most && !producers.contains_key("idle"));
    assert_eq!(producers["open"].state(), State::Ongoing);
}
