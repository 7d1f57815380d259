//! A hash table for more items than fit the processor's cache.
//!
//! Unlike with a `HashMap`, a caller that knows its next keys can have their memory fetched ahead. The
//! items lie end to end, so a new one is written beside the last, and growing moves only the small
//! slots that point at them.

use prefetch_index::prefetch_index;

/// Those who fill a list stop at this length, since a slot has 32 bits for its item's place.
pub(crate) const MOST_ITEMS: usize = 1 << 30;

pub(crate) trait Hashed {
    /// Whoever chooses the items must not be able to predict it.
    fn hash(&self) -> u32;
}

/// Items in no particular order, each of which is found by its hash.
pub(crate) struct HashedList<T> {
    items: Vec<T>,
    /// An item's slot is the one that its hash names, or a later one with no free slot in between.
    /// Their number is a power of two, and over half are free, which keeps searches short.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq)]
struct Slot {
    hash: u32,
    place: u32,
}

const FREE: Slot = Slot { hash: 0, place: u32::MAX };

impl<T: Hashed> HashedList<T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), slots: vec![FREE] }
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// The item's hash must stay as it is.
    pub fn item_mut(&mut self, place: usize) -> &mut T {
        &mut self.items[place]
    }

    /// The place among the [items](Self::items) of one with this hash that `is_wanted`.
    pub fn find(&self, hash: u32, is_wanted: impl Fn(&T) -> bool) -> Option<usize> {
        let slot = self.slots[self.search_item(hash, is_wanted)];
        (slot != FREE).then_some(slot.place as usize)
    }

    /// Has the processor fetch what a search for this hash reads first.
    pub fn prefetch_slot(&self, hash: u32) {
        prefetch_index(&self.slots, self.wrap(hash as usize));
    }

    /// Has it fetch what that search reads next. This waits for the slot.
    pub fn prefetch_item(&self, hash: u32) {
        if let Some(place) = self.find(hash, |_| true) {
            // An item may end in the cache line where the next begins.
            prefetch_index(&self.items, place);
            prefetch_index(&self.items, place + 1);
        }
    }

    /// As [`Self::find`], but if there is none it adds a `new` one, which must have this hash.
    pub fn find_or_add(
        &mut self,
        hash: u32,
        is_wanted: impl Fn(&T) -> bool,
        new: impl FnOnce() -> T,
    ) -> usize {
        let at = self.search_item(hash, is_wanted);
        if self.slots[at] != FREE {
            return self.slots[at].place as usize;
        }
        let place = self.items.len();
        self.items.push(new());
        self.slots[at] = Slot { hash, place: place as u32 };
        if slots_for(self.items.len()) > self.slots.len() {
            self.resize_slots(slots_for(self.items.len()));
        }
        place
    }

    /// The last item takes its place.
    pub fn remove(&mut self, place: usize) {
        self.free_slot(self.slot_of(place));
        let last = self.items.len() - 1;
        if place != last {
            let moved = self.slot_of(last);
            self.slots[moved].place = place as u32;
        }
        self.items.swap_remove(place);
        if self.items.capacity() > 8 * self.items.len() + 64 {
            self.items.shrink_to_fit();
            self.resize_slots(slots_for(self.items.len()));
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        let before = self.items.len();
        self.items.retain(keep);
        if self.items.len() < before {
            self.items.shrink_to(2 * self.items.len());
            self.slots.clear();
            self.resize_slots(slots_for(self.items.len()));
            for place in 0..self.items.len() {
                self.add_slot(Slot { hash: self.items[place].hash(), place: place as u32 });
            }
        }
    }

    /// Where the first slot is, from the one that `hash` names on, that is free or `is_wanted`.
    fn search(&self, hash: u32, is_wanted: impl Fn(Slot) -> bool) -> usize {
        let mut at = self.wrap(hash as usize);
        while self.slots[at] != FREE && !is_wanted(self.slots[at]) {
            at = self.wrap(at + 1);
        }
        at
    }

    fn search_item(&self, hash: u32, is_wanted: impl Fn(&T) -> bool) -> usize {
        self.search(hash, |slot| slot.hash == hash && is_wanted(&self.items[slot.place as usize]))
    }

    fn wrap(&self, at: usize) -> usize {
        at & (self.slots.len() - 1)
    }

    fn slot_of(&self, place: usize) -> usize {
        self.search(self.items[place].hash(), |slot| slot.place as usize == place)
    }

    fn add_slot(&mut self, slot: Slot) {
        let free = self.search(slot.hash, |_| false);
        self.slots[free] = slot;
    }

    /// Those behind it are placed anew, since a search would now stop short of them.
    fn free_slot(&mut self, at: usize) {
        self.slots[at] = FREE;
        let mut next = self.wrap(at + 1);
        while self.slots[next] != FREE {
            let slot = std::mem::replace(&mut self.slots[next], FREE);
            self.add_slot(slot);
            next = self.wrap(next + 1);
        }
    }

    fn resize_slots(&mut self, count: usize) {
        let old = std::mem::replace(&mut self.slots, vec![FREE; count]);
        old.into_iter().filter(|&slot| slot != FREE).for_each(|slot| self.add_slot(slot));
    }
}

fn slots_for(items: usize) -> usize {
    (2 * items + 1).next_power_of_two()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    /// Many share a hash, and their slots go round the end.
    impl Hashed for u8 {
        fn hash(&self) -> u32 {
            u32::from(self / 3).wrapping_sub(20)
        }
    }

    fn add(list: &mut HashedList<u8>, item: u8) -> usize {
        list.find_or_add(item.hash(), |&it| it == item, || item)
    }

    fn place_of(list: &HashedList<u8>, item: u8) -> Option<usize> {
        list.find(item.hash(), |&it| it == item)
    }

    #[test]
    fn a_list_that_is_emptied_gives_its_memory_back() {
        let mut list = HashedList::new();
        (0..=u8::MAX).for_each(|item| _ = add(&mut list, item));
        (1..=u8::MAX).for_each(|item| list.remove(place_of(&list, item).unwrap()));
        assert_eq!(place_of(&list, 0), Some(0));
        assert!(list.items.capacity() <= 72 && list.slots.len() <= 128);
    }

    proptest! {
        #![proptest_config(crate::seeded(32))]

        #[test]
        fn it_agrees_with_a_set(steps in prop::collection::vec((0..100u8, prop::bool::weighted(0.02)), 0..300)) {
            let (mut list, mut set) = (HashedList::new(), BTreeSet::new());
            for (item, sweeps) in steps {
                if sweeps {
                    list.retain(|&it| it < item);
                    set.retain(|&it| it < item);
                } else if set.insert(item) {
                    add(&mut list, item);
                } else {
                    let place = add(&mut list, item);
                    list.remove(place);
                    set.remove(&item);
                }
                let found = (0..100).filter_map(|it| place_of(&list, it)).map(|at| list.items()[at]);
                prop_assert!(found.eq(set.iter().copied()));
                prop_assert_eq!(list.items().len(), set.len());
            }
        }
    }
}
