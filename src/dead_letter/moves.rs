//! Finishing a move that has failed half-way: letters were stored anew, and the cursor did not pass the old ones.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use super::DeadLetters;
use super::choice::MOVED_AT_ONCE;
use super::format::moved_from;
use super::list::{PAGE, Stretch};
use crate::message::dead_letter::LetterChoice;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::position::MessageId;
use crate::model::report::CursorInfo;
use crate::reader::ScanBudget;

const MOST_REMEMBERED: usize = 10_000;

/// How far the letters are known to have no copy from an unfinished move, so that each is searched only once.
/// It goes by the cursor's name, the topic's incarnation and the partition.
#[derive(Default)]
pub(crate) struct SearchedLetters(RefCell<HashMap<(Name, u64, u32), u64>>);

impl DeadLetters {
    /// It fails if `choice` names a letter by the id that this takes from it.
    pub async fn finish_moves(
        &self,
        choice: &LetterChoice,
        searched: &SearchedLetters,
    ) -> Result<(), Error> {
        let Some(cursors) = self.cursor(true).await? else { return Ok(()) };
        let incarnation = self.describe().await?.incarnation;
        for cursor in cursors {
            if let Some(last) = self.unfinished_move(&cursor, incarnation, searched, None).await? {
                self.commit(cursor.partition, last + 1).await?;
                check_unaffected(choice, &cursor, last)?;
            }
        }
        Ok(())
    }

    /// The offset up to which the waiting letters have been stored anew, as far as the `budget` shows.
    pub(super) async fn unfinished_move(
        &self,
        cursor: &CursorInfo,
        incarnation: u64,
        searched: &SearchedLetters,
        budget: Option<&mut ScanBudget>,
    ) -> Result<Option<u64>, Error> {
        let key = (self.target.cursor.clone(), incarnation, cursor.partition);
        let from = searched.0.borrow().get(&key).copied().unwrap_or(0).max(cursor.next_held());
        let mut rest = Stretch { partition: cursor.partition, offsets: from..cursor.end };
        let copied = self.find_copies(cursor, &mut rest, budget).await?;
        let last = self.last_copied(cursor, &copied).await?;
        if last.is_none() {
            let searched = &mut *searched.0.borrow_mut();
            if searched.len() >= MOST_REMEMBERED {
                searched.clear();
            }
            searched.insert(key, rest.offsets.start);
        }
        Ok(last)
    }

    /// The first of the waiting letters that have a copy in `rest`, each with its origin.
    async fn find_copies(
        &self,
        cursor: &CursorInfo,
        rest: &mut Stretch,
        mut budget: Option<&mut ScanBudget>,
    ) -> Result<BTreeMap<u64, MessageId>, Error> {
        let mut copied = BTreeMap::new();
        while budget.as_ref().is_none_or(|budget| !budget.is_spent())
            && let Some(records) = self.read_on(rest, PAGE).await?
        {
            budget.iter_mut().for_each(|budget| _ = budget.count(&records));
            for record in &records {
                let original = moved_from(record).filter(|&offset| offset >= cursor.next_held());
                copied.extend(
                    original.and_then(|it| Some((it, self.target.own_letter(record)?.origin))),
                );
                if copied.len() > MOVED_AT_ONCE.records {
                    copied.pop_last();
                }
            }
        }
        Ok(copied)
    }

    /// The offset up to which all of the group's waiting letters are among the `copied`.
    async fn last_copied(
        &self,
        cursor: &CursorInfo,
        copied: &BTreeMap<u64, MessageId>,
    ) -> Result<Option<u64>, Error> {
        let end = copied
            .last_key_value()
            .map_or(0, |(&offset, _)| offset.saturating_add(1).min(cursor.end));
        let (mut rest, mut last) =
            (Stretch { partition: cursor.partition, offsets: cursor.next_held()..end }, None);
        while let Some(records) = self.read_on(&mut rest, PAGE).await? {
            for record in &records {
                let Some(letter) = self.target.own_letter(record) else { continue };
                if copied.get(&record.offset()) != Some(&letter.origin) {
                    return Ok(last);
                }
                last = Some(record.offset());
            }
        }
        Ok(last)
    }
}

/// The cursor has just passed the letters up to `last`, which live on under other ids.
fn check_unaffected(choice: &LetterChoice, cursor: &CursorInfo, last: u64) -> Result<(), Error> {
    let id = |offset| MessageId::new(cursor.partition, offset);
    let affected = id(cursor.next_held())..=id(last);
    if choice.ids.as_ref().is_none_or(|ids| ids.range(affected).next().is_none()) {
        return Ok(());
    }
    let reason =
        "an earlier request that failed has given some of those letters new ids; list them again";
    Err(Error::invalid("dead letter", reason))
}
