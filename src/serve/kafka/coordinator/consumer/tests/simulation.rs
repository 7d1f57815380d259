//! Members that join, leave, crash, miss answers and revoke late, while topics come and go.

use proptest::prelude::*;

use super::*;

const NAMES: [&str; 3] = ["t", "u", "v"];

#[derive(Debug, Clone)]
enum Step {
    /// With whether its answer arrives.
    Heartbeat(usize, bool),
    /// The member acts on the last assignment that it was told.
    Reconcile(usize),
    /// A bit for each topic.
    Subscribe(usize, u8),
    Leave(usize),
    Crash(usize),
    /// Deletes the topic, or makes it with this many partitions.
    Toggle(usize, u32),
    Pass(u64),
}

#[derive(Default)]
struct Reader {
    id: Name,
    instance: Option<Name>,
    epoch: i32,
    topics: u8,
    owned: BTreeSet<Partition>,
    told: BTreeSet<Partition>,
}

struct World {
    f: Fixture,
    readers: Vec<Reader>,
    assignor: Assignor,
    last_id: u128,
}

impl Reader {
    fn reads(&self, topic: &str) -> bool {
        NAMES.iter().enumerate().any(|(bit, name)| *name == topic && self.topics & 1 << bit != 0)
    }

    fn lose_all(&mut self) {
        self.epoch = 0;
        self.owned.clear();
        self.told.clear();
    }

    fn request(&self, epoch: i32) -> Beat {
        Beat {
            epoch,
            instance: self.instance.clone(),
            topics: Some(NAMES.into_iter().filter(|it| self.reads(it)).map(Name::new).collect()),
            // A real client finishes taking partitions before it says that it does not have them.
            owned: Some(by_topic(self.owned.union(&self.told))),
            ..joining(&self.id)
        }
    }
}

impl World {
    fn new(assignor: Assignor) -> Self {
        let reader = |number: usize| Reader {
            id: number.to_string().into(),
            instance: (number < 2).then(|| format!("i{number}").into()),
            topics: 0b111,
            ..Default::default()
        };
        let (f, readers) = (Fixture::with_room(1000, 1 << 24), (0..5).map(reader).collect());
        Self { f, readers, assignor, last_id: 100 }
    }

    fn take(&mut self, step: Step) {
        self.last_id += 1;
        match step {
            Step::Heartbeat(reader, is_heard) => self.heartbeat(reader, is_heard),
            Step::Reconcile(it) => self.readers[it].owned = self.readers[it].told.clone(),
            Step::Subscribe(reader, topics) => self.readers[reader].topics = topics,
            Step::Leave(number) => {
                let reader = &self.readers[number];
                let _ =
                    self.f.send(reader.request(if reader.instance.is_some() { -2 } else { -1 }));
                self.take(Step::Crash(number));
            }
            Step::Crash(reader) => {
                self.readers[reader].lose_all();
                self.readers[reader].id = self.last_id.to_string().into();
            }
            Step::Toggle(name, partitions) => {
                let topics = &mut self.f.topics;
                match topics.binary_search_by(|it| it.name.as_str().cmp(NAMES[name])) {
                    Ok(place) => _ = topics.remove(place),
                    Err(place) => {
                        topics.insert(place, topic(NAMES[name], self.last_id, partitions))
                    }
                }
            }
            Step::Pass(seconds) => _ = self.f.pass(Duration::from_secs(seconds)),
        }
        self.assert_one_owner_each();
    }

    fn heartbeat(&mut self, reader: usize, is_heard: bool) {
        let (reader, assignor) = (&mut self.readers[reader], Some(self.assignor.name().into()));
        match self.f.answer(Beat { assignor, ..reader.request(reader.epoch) }) {
            _ if !is_heard => {}
            Ok(response) => {
                let topics = response.assignment.unwrap().topics.into_iter();
                let each = |it: PartitionsById| it.partitions.into_iter().map(move |p| (it.id, p));
                (reader.epoch, reader.told) = (response.epoch, topics.flat_map(each).collect());
            }
            Err(_) => reader.lose_all(),
        }
    }

    /// One that has been put out and does not know it yet cannot commit, and so owns nothing.
    fn assert_one_owner_each(&mut self) {
        let mut taken = BTreeSet::new();
        for reader in &self.readers {
            if self.f.groups.check_commit(&GROUP, &caller(&reader.id, 1), self.f.now).is_ok() {
                let mut own = reader.owned.union(&reader.told);
                assert!(own.all(|it| taken.insert(*it)), "{} shares a partition", reader.id);
            }
        }
    }

    /// Long enough for the sessions of crashed members to end.
    fn calm_down(&mut self) {
        for _ in 0..20 {
            for reader in 0..self.readers.len() {
                self.take(Step::Heartbeat(reader, true));
                self.take(Step::Reconcile(reader));
            }
            self.take(Step::Pass(5));
        }
    }

    fn assert_shared_out(&self) {
        assert_eq!(self.f.state(), "Stable");
        let mut count = 0;
        for topic in &self.f.topics {
            let readers = Vec::from_iter(self.readers.iter().filter(|it| it.reads(&topic.name)));
            let load = |reader: &Reader| match self.assignor {
                Assignor::Uniform => reader.owned.len(),
                Assignor::Range => reader.owned.iter().filter(|it| it.0 == topic.id).count(),
            };
            let Some(lightest) = readers.iter().map(|it| load(it)).min() else { continue };
            for partition in topic.all_partitions() {
                let owner = readers.iter().find(|it| it.owned.contains(&partition));
                assert!(load(owner.expect("nobody reads a partition")) <= lightest + 1);
                count += 1;
            }
        }
        assert_eq!(self.readers.iter().map(|it| it.owned.len()).sum::<usize>(), count);
    }
}

fn step() -> impl Strategy<Value = Step> {
    let reader = || 0..5usize;
    prop_oneof![
        20 => (reader(), prop::bool::weighted(0.85)).prop_map(|(it, is)| Step::Heartbeat(it, is)),
        8 => reader().prop_map(Step::Reconcile),
        2 => (reader(), 0..8u8).prop_map(|(it, topics)| Step::Subscribe(it, topics)),
        2 => reader().prop_map(Step::Leave),
        1 => reader().prop_map(Step::Crash),
        1 => (0..3usize, 1..12u32).prop_map(|(it, count)| Step::Toggle(it, count)),
        2 => (1..15u64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn no_partition_ever_has_two_owners_and_a_calm_group_shares_them_all_evenly(
        assignor in prop::sample::select(&Assignor::ALL[..]),
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let mut world = World::new(assignor);
        steps.into_iter().for_each(|step| world.take(step));
        world.calm_down();
        world.assert_shared_out();
        world.f.pass(SESSION);
        let room = &world.f.groups.room;
        prop_assert_eq!((room.places.free(), room.bytes.free()), (1000, 1 << 24));
    }
}
