//! The records that every contender moves, and the proof that they all arrived.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, ensure};

pub const BATCH: u64 = 500;

/// `count` records of `size` bytes. Each begins and ends with its own number.
#[derive(Debug, Clone, Copy)]
pub struct Work {
    pub count: u64,
    pub size: usize,
}

impl Work {
    /// One record, for those who publish them singly.
    pub fn record(number: u64, size: usize) -> Vec<u8> {
        let mut record = vec![b'x'; size];
        write_number(&mut record, number);
        record
    }

    /// Room for one batch, which [`Self::fill`] numbers.
    pub fn buffer(&self) -> Vec<u8> {
        vec![b'x'; self.size * BATCH as usize]
    }

    /// The number of the first record of each batch.
    pub fn batches(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.count).step_by(BATCH as usize)
    }

    pub fn fill<'a>(&self, buffer: &'a mut [u8], first: u64) -> std::slice::ChunksExact<'a, u8> {
        let records = &mut buffer[..BATCH.min(self.count - first) as usize * self.size];
        for (number, record) in (first..).zip(records.chunks_exact_mut(self.size)) {
            write_number(record, number);
        }
        records.chunks_exact(self.size)
    }

    /// Checks what each reader saw, and gives millions of records a second.
    pub fn rate(&self, began: Instant, tallies: &[Tally]) -> Result<f64> {
        let seconds = began.elapsed().as_secs_f64();
        tallies.iter().try_for_each(|tally| self.check(tally))?;
        Ok(self.count as f64 / seconds / 1e6)
    }

    pub fn check(&self, tally: &Tally) -> Result<()> {
        let expected = (self.count, self.count * (self.count - 1 + self.size as u64));
        ensure!(tally.0.get() == expected, "saw {:?}, not {expected:?}", tally.0.get());
        Ok(())
    }
}

fn write_number(record: &mut [u8], number: u64) {
    let last = record.len() - 8;
    record[..8].copy_from_slice(&number.to_le_bytes());
    record[last..].copy_from_slice(&number.to_le_bytes());
}

/// One reader's count and checksum.
#[derive(Debug, Clone, Default)]
pub struct Tally(Rc<Cell<(u64, u64)>>);

impl Tally {
    pub fn several(readers: usize) -> Vec<Self> {
        (0..readers).map(|_| Self::default()).collect()
    }

    #[inline]
    pub fn add(&self, record: &[u8]) {
        let number =
            |bytes: Option<&[u8; 8]>| bytes.map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes));
        let ends = number(record.first_chunk()).wrapping_add(number(record.last_chunk()));
        let (count, sum) = self.0.get();
        self.0.set((count + 1, sum.wrapping_add(ends).wrapping_add(record.len() as u64)));
    }

    /// What it has seen so far. It starts again from nothing.
    pub fn take(&self) -> Self {
        Self(Rc::new(self.0.take().into()))
    }

    pub fn count(&self) -> u64 {
        self.0.get().0
    }
}
