//! A group's committed offsets in Kafka, and the notes that partix stores with them.
//! Users have these notes stored, so their text may never change.

use std::time::Duration;

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tokio::time::timeout;

use super::unhandled;
use crate::kafka::cluster::{Cluster, TopicLayout};
use crate::kafka::net::errors::{Action, Code, Right, code, retry};
use crate::kafka::net::{Address, Lane};
use crate::kafka::publish::transaction::WriterId;
use crate::lease::PerInput;
use crate::model::Name;
use crate::model::error::Error;
use crate::model::gap::{Gap, Place};
use crate::model::outcome::Unhandled;
use crate::model::position::LogVersion;
use crate::model::state::StateStamp;
use crate::model::time::Millis;
use crate::wire::messages::{
    CommitPartition, CommitTopic, CommittedPartition, CommittedTopic, OffsetCommitRequest,
    OffsetFetchRequest, TopicPartitions,
};

/// Deleting a group's offsets takes a right that its consumers do not need, so a
/// commit with this note stands for none.
const DELETED: &str = "partix:deleted";

/// Followed by the cluster's id, the topic's incarnation, the leader's epoch and the offset. Kafka
/// takes a commit by the topic's name, so it may be of an earlier topic, or of a log since cut short.
const LOG: &str = "partix:log";

/// May follow that, with the start and the end of a gap that no delivery has told yet.
const GAP: &str = "gap";

/// May follow those, with the [records that were not handled](unhandled).
const UNHANDLED: &str = "unhandled";

/// May follow those in a stateful group's commit, with its [`StateStamp`]: the topics in hex, the count,
/// and the checksum in hex.
const STATE: &str = "state";

/// May follow that, with when the state's first timer is due.
const TIMER: &str = "timer";

/// May follow those if the group reads this topic beside another, with that one's name.
const BESIDE: &str = "beside";

/// May follow those where tombstones go in time, with when the group last had all of the log, or began.
const CAUGHT_UP: &str = "caught-up";

/// Comes last in a transform's commit, with the end of its transactional id.
const WRITER: &str = "writer";

const SETTLING_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SavedOffset {
    pub offset: u64,
    /// The log that it counts in, as far as that is known.
    pub log: LogVersion,
    pub untold: Gap,
    pub unhandled: Unhandled,
    pub state: Option<StateStamp>,
    pub next_timer: Option<Millis>,
    pub first_input: Option<Name>,
    pub caught_up: Option<Millis>,
    pub writer: Option<WriterId>,
    pub kind: SavedAs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SavedAs {
    NotedCommit,
    /// With no note, as by another client.
    PlainCommit,
    /// Kafka has forgotten the commit.
    Copy,
}

/// An offset to commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NewOffset {
    pub partition: u32,
    pub offset: u64,
    pub note: String,
}

impl SavedOffset {
    pub fn plain(offset: u64, log: LogVersion) -> Self {
        Self {
            offset,
            log,
            untold: Gap::default(),
            unhandled: Unhandled::default(),
            state: None,
            next_timer: None,
            first_input: None,
            caught_up: None,
            writer: None,
            kind: SavedAs::PlainCommit,
        }
    }

    pub fn place(&self) -> Place {
        Place {
            offset: self.offset,
            untold: self.untold,
            unhandled: self.unhandled.clone(),
            state: self.state,
            next_timer: self.next_timer,
            first_input: self.first_input.clone(),
        }
    }
}

impl NewOffset {
    pub fn new(cluster_id: &str, log: LogVersion, partition: u32, place: impl Into<Place>) -> Self {
        let Place { offset, untold, unhandled, state, next_timer, first_input } = place.into();
        let (incarnation, epoch) = (log.incarnation, log.epoch.unwrap_or(-1));
        let mut note = format!("{LOG} {cluster_id} {incarnation:x} {epoch} {offset}");
        if !untold.is_empty() {
            note += &format!(" {GAP} {} {}", untold.start, untold.end);
        }
        if !unhandled.stretches().is_empty() {
            note += &format!(" {UNHANDLED} {}", unhandled::write(&unhandled));
        }
        if let Some(StateStamp { topics, partitions, checksum }) = state {
            note += &format!(" {STATE} {topics:x} {partitions} {checksum:x}");
        }
        if let Some(due) = next_timer {
            note += &format!(" {TIMER} {due}");
        }
        if let Some(topic) = first_input {
            note += &format!(" {BESIDE} {topic}");
        }
        Self { partition, offset, note }
    }

    pub fn in_layout(layout: &TopicLayout, partition: u32, place: impl Into<Place>) -> Self {
        Self::new(&layout.cluster_id, layout.version(partition), partition, place)
    }

    /// The same commit once more.
    pub fn again(layout: &TopicLayout, partition: u32, saved: &SavedOffset) -> Self {
        Self::new(&layout.cluster_id, saved.log, partition, saved.place())
            .caught_up_at(saved.caught_up)
    }

    pub fn caught_up_at(mut self, time: Option<Millis>) -> Self {
        if let Some(time) = time {
            self.note += &format!(" {CAUGHT_UP} {time}");
        }
        self
    }

    pub fn written_by(mut self, writer: Option<WriterId>) -> Self {
        if let Some(writer) = writer {
            self.note += &format!(" {WRITER} {writer}");
        }
        self
    }

    pub fn deletion(partition: u32, offset: u64) -> Self {
        Self { partition, offset, note: DELETED.into() }
    }

    pub fn is_deletion(&self) -> bool {
        self.note == DELETED
    }
}

/// Each topic, with offsets to commit in it.
pub(crate) type NewOffsets = PerInput<(Name, Vec<NewOffset>)>;

pub(crate) fn offset_list(topics: NewOffsets) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, offsets) in topics {
        for NewOffset { partition, offset, note } in offsets {
            let mut entry = list.add_partition(&topic, partition as i32);
            entry.set_offset(Offset::Offset(offset as i64))?;
            entry.set_metadata(note);
        }
    }
    Ok(list)
}

/// The topic beside which, by these commits, the group reads theirs.
pub(crate) fn first_input_of(saved: &[Option<SavedOffset>]) -> Option<Name> {
    saved.iter().flatten().find_map(|saved| saved.first_input.clone())
}

fn is_commit(saved: &CommittedPartition) -> bool {
    saved.offset >= 0 && saved.note != DELETED
}

/// The commit of each partition in this very topic.
pub(crate) fn saved_in(
    layout: &TopicLayout,
    saved: &[CommittedPartition],
) -> Vec<Option<SavedOffset>> {
    let (mut offsets, incarnation) =
        (vec![None; layout.partitions() as usize], layout.incarnation());
    for saved in saved.iter().filter(|it| is_commit(it) && it.partition < layout.partitions()) {
        let (offset, epoch) = (saved.offset as u64, Some(saved.leader_epoch).filter(|&it| it >= 0));
        let noted = read_note(&saved.note, offset, &layout.cluster_id);
        let commit = noted.unwrap_or(SavedOffset::plain(offset, LogVersion { incarnation, epoch }));
        // A topic that is older than ids gets one when its cluster is upgraded.
        let is_of_this_topic = [0, incarnation].contains(&commit.log.incarnation);
        offsets[saved.partition as usize] = is_of_this_topic.then_some(commit);
    }
    offsets
}

/// A tool that moves or mirrors offsets may copy the note, which then says nothing of its commit.
pub(crate) fn read_note(note: &str, committed: u64, cluster_id: &str) -> Option<SavedOffset> {
    let fields = Vec::from_iter(note.split(' '));
    let [LOG, cluster, incarnation, epoch, offset, ref rest @ ..] = fields[..] else { return None };
    let (rest, writer) = match rest {
        [rest @ .., WRITER, id] => (rest, Some(WriterId::parse(id)?)),
        rest => (rest, None),
    };
    let (rest, caught_up) = match rest {
        [rest @ .., CAUGHT_UP, time] => (rest, Some(time.parse().ok()?)),
        rest => (rest, None),
    };
    let (rest, first_input) = match rest {
        [rest @ .., BESIDE, topic] => (rest, Some(Name::new(topic))),
        rest => (rest, None),
    };
    let (rest, next_timer) = match rest {
        [rest @ .., TIMER, due] => (rest, Some(due.parse().ok()?)),
        rest => (rest, None),
    };
    let (rest, state) = match rest {
        [rest @ .., STATE, topics, count, checksum] => {
            let (topics, partitions) = (u64::from_str_radix(topics, 16).ok()?, count.parse().ok()?);
            let checksum = u32::from_str_radix(checksum, 16).ok()?;
            (rest, Some(StateStamp { topics, partitions, checksum }))
        }
        rest => (rest, None),
    };
    let (rest, unhandled) = match rest {
        [rest @ .., UNHANDLED, text] => (rest, unhandled::read(text)?),
        rest => (rest, Unhandled::default()),
    };
    let untold = match *rest {
        [] => Gap::default(),
        [GAP, start, end] => Gap { start: start.parse().ok()?, end: end.parse().ok()? },
        _ => return None,
    };
    let log = LogVersion {
        incarnation: u64::from_str_radix(incarnation, 16).ok()?,
        epoch: Some(epoch.parse().ok()?).filter(|&epoch| epoch >= 0),
    };
    let noted = SavedOffset {
        offset: committed,
        log,
        untold,
        unhandled,
        state,
        next_timer,
        first_input,
        caught_up,
        writer,
        kind: SavedAs::NotedCommit,
    };
    (cluster == cluster_id && offset.parse() == Ok(committed)).then_some(noted)
}

impl Cluster {
    /// For whoever goes on from them: it waits for the transactions that hold any of `partitions`,
    /// and leaves the others out. `right` is the
    /// one to name if this is refused. Any on the group implies the one it takes.
    pub(crate) async fn settled_commits(
        &self,
        layout: &TopicLayout,
        group: &str,
        right: Right,
        partitions: &[u32],
    ) -> Result<Vec<Option<SavedOffset>>, Error> {
        self.read_offsets(layout, group, right, partitions, true).await
    }

    /// For whoever only looks. A commit shows a moment after its transaction is confirmed, so this
    /// waits that long, but not for a transaction that stays open.
    pub(crate) async fn latest_commits(
        &self,
        layout: &TopicLayout,
        group: &str,
        right: Right,
    ) -> Result<Vec<Option<SavedOffset>>, Error> {
        let all = layout.all_partitions();
        let settled = self.settled_commits(layout, group, right, &all);
        match timeout(SETTLING_TIME, settled).await {
            Ok(settled) => settled,
            Err(_) => self.finished_commits(layout, group, right).await,
        }
    }

    /// With no wait for open transactions: a busy transform always has one.
    pub(crate) async fn finished_commits(
        &self,
        layout: &TopicLayout,
        group: &str,
        right: Right,
    ) -> Result<Vec<Option<SavedOffset>>, Error> {
        self.read_offsets(layout, group, right, &layout.all_partitions(), false).await
    }

    async fn read_offsets(
        &self,
        layout: &TopicLayout,
        group: &str,
        right: Right,
        partitions: &[u32],
        must_be_stable: bool,
    ) -> Result<Vec<Option<SavedOffset>>, Error> {
        let action = Action::new("read offsets in", right).topic(&layout.name).group(group);
        let wanted = TopicPartitions { name: layout.name.clone(), partitions: partitions.into() };
        let request = &OffsetFetchRequest {
            groups: Vec::new(),
            group: group.into(),
            topics: Some(vec![wanted]),
            must_be_stable,
        };
        let ask =
            |coordinator| async move { self.ask_offsets(&coordinator, action, request).await };
        let found = retry(|| self.brokers().at_coordinator(action, ask)).await?;
        let saved = found.first().map(|topic| &topic.partitions[..]).unwrap_or_default();
        Ok(saved_in(layout, saved))
    }

    pub(crate) async fn ask_offsets(
        &self,
        coordinator: &Address,
        action: Action<'_>,
        request: &OffsetFetchRequest,
    ) -> Result<Vec<CommittedTopic>, Error> {
        let answer = self.brokers().ask(coordinator, Lane::Questions, request).await?;
        action.check(answer.error)?;
        answer
            .topics
            .iter()
            .flat_map(|it| &it.partitions)
            .try_for_each(|it| action.check(it.error))?;
        Ok(answer.topics)
    }

    /// Commits from outside the group. The answer is `false` if it has members, and so refuses.
    pub(crate) async fn commit_as_outsider(
        &self,
        topic: &Name,
        group: &Name,
        offsets: &[NewOffset],
    ) -> Result<bool, Error> {
        let partition = |new: &NewOffset| CommitPartition {
            partition: new.partition,
            offset: new.offset as i64,
            note: Name::new(&new.note),
            ..Default::default()
        };
        let topics = vec![CommitTopic {
            name: topic.clone(),
            partitions: offsets.iter().map(partition).collect(),
        }];
        let request = &OffsetCommitRequest { group: group.clone(), topics, ..Default::default() };
        let action = Action::commit(topic, group);
        let ask = |coordinator| async move {
            let answer = self.brokers().ask(&coordinator, Lane::Questions, request).await?;
            let errors = answer.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error);
            match errors.max_by_key(|&error| error != 0).map(code) {
                None => Err(action.unanswered()),
                Some(Code::NoError) => Ok(true),
                Some(
                    Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress,
                ) => Ok(false),
                Some(code) => Err(action.explain(code, None)),
            }
        };
        retry(|| self.brokers().at_coordinator(action, ask)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offset and epoch that a commit of 5 with this note gives, in topic 0xab of cluster "c".
    fn read(note: &str) -> Option<(u64, Option<i32>)> {
        let layout = TopicLayout::of_one_partition("c", 0xab);
        let saved = CommittedPartition { offset: 5, note: note.into(), ..Default::default() };
        saved_in(&layout, &[saved])[0].as_ref().map(|saved| (saved.offset, saved.log.epoch))
    }

    #[test]
    fn a_commit_counts_unless_its_note_says_that_it_is_deleted_or_of_another_topic() {
        let log = LogVersion { incarnation: 0xab, epoch: Some(3) };
        assert_eq!(NewOffset::new("c", log, 0, 5).note, "partix:log c ab 3 5");
        assert_eq!(read("partix:log c ab 3 5"), Some((5, Some(3))));
        let after_gap = NewOffset::new("c", log, 0, Place { untold: (1..4).into(), ..5.into() });
        assert_eq!(after_gap.note, "partix:log c ab 3 5 gap 1 4");
        assert_eq!(read(&after_gap.note), Some((5, Some(3))));
        let timed = after_gap.caught_up_at(Some(9)).note;
        assert_eq!(timed, "partix:log c ab 3 5 gap 1 4 caught-up 9");
        assert_eq!(
            read_note(&timed, 5, "c").map(|it| (it.untold.end, it.caught_up)),
            Some((4, Some(9)))
        );
        assert_eq!([read("partix:deleted"), read("partix:log c cd 3 5")], [None, None]);
        for foreign in ["", "theirs", "partix:log mirrored cd 3 5", "partix:log c cd 3 4"] {
            assert_eq!(read(foreign), Some((5, None)), "{foreign}");
        }
    }
}
