//! The data behind the pictures of the HTML report: timelines, flame graphs and the heat map.
//!
//! A summary says which steps and names matter, so this replays the recordings after it. All
//! figures are bounded in number, whatever the length of the run.

mod breakdown;
mod rank_times;
mod replay;
mod stacks;
mod time_use;
mod timeline;
mod tree;
mod window;

pub(crate) use breakdown::{Breakdown, Split};
pub(crate) use rank_times::RankTimes;
pub(crate) use stacks::Stacks;
pub(crate) use time_use::TimeUse;
pub(crate) use timeline::{Row, Timeline};
pub(crate) use tree::{Node, NodeKey, Tree};
pub(crate) use window::{BUCKETS, Window};

use crate::{
    parallel,
    rank_results::{ResultFile, Subject},
};
use foldhash::quality::FixedState;
use rank_times::{ProcessTimes, RankTimesBuilder};
use replay::replay;
use rocsys_trace_schema::{Name, Recording, RecordingError, sorter::Store};
use serde::{Deserialize, Serialize};
use std::hash::BuildHasher;

/// The pictures of this many recordings for each core are held at once.
const RECORDINGS_PER_CORE: usize = 4;

#[derive(Default)]
pub(crate) struct Pictures {
    /// One for each window that was asked for, in that order.
    pub close_ups: Vec<CloseUp>,
    pub stacks: Stacks,
    pub ranks: RankTimes,
}

/// What happened in one window.
pub(crate) struct CloseUp {
    pub window: Window,
    pub timeline: Timeline,
    pub breakdown: Breakdown,
}

/// What one recording adds to the pictures of the whole job.
#[derive(Serialize, Deserialize)]
struct RankPictures {
    stacks: Stacks,
    times: ProcessTimes,
}

impl Pictures {
    /// `compared` are the names whose time is wanted for each rank. `progress` is told the length
    /// of each block that is read; a recording with GPU work is read twice.
    pub(crate) fn of(
        recordings: &[Recording],
        windows: &[Window],
        compared: &[&str],
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, RecordingError> {
        let mut all = Self { ranks: RankTimes::new(compared), ..Self::default() };
        let is_one_of_many = recordings.len() > 1;
        let recordings = Vec::from_iter(recordings.iter().enumerate());
        for batch in recordings.chunks(RECORDINGS_PER_CORE * parallel::cores()) {
            let drawn = parallel::map(batch, |_, &(position, recording)| {
                let own =
                    Vec::from_iter(windows.iter().copied().filter(|it| it.position == position));
                if is_one_of_many
                    && own.is_empty()
                    && let Some(stored) = read_result(recording, position)
                {
                    progress(recording.byte_len());
                    return Ok((stored, Vec::new()));
                }
                let default_rank = is_one_of_many.then_some(position as u32);
                let times =
                    RankTimesBuilder::new(recording.run(), Some(&all.ranks.names), default_rank);
                replay(recording, &own, times, progress)
            })?;
            // Large trees forget nodes as they merge, so the order is fixed.
            for (RankPictures { stacks, times }, close_ups) in drawn {
                all.stacks.merge(stacks);
                all.ranks.add(times);
                all.close_ups.extend(close_ups);
            }
        }
        all.close_ups.sort_by_key(|it| windows.iter().position(|&window| window == it.window));
        Ok(all)
    }
}

fn read_result(recording: &Recording, position: usize) -> Option<RankPictures> {
    let ((), body) = ResultFile::of(Subject::Pictures, recording, position, None)?.open()?;
    body.read(Vec::new(), &Store::default())
}

/// Stores what the recording at `position` in a job of several adds to the pictures, unless that is there.
pub(crate) fn store_result(recording: &Recording, position: usize) -> Result<(), RecordingError> {
    let file = ResultFile::of(Subject::Pictures, recording, position, None);
    let Some(file) = file.filter(|file| file.open::<()>().is_none()) else { return Ok(()) };
    let times = RankTimesBuilder::new(recording.run(), None, Some(position as u32));
    let (pictures, _) = replay(recording, &[], times, &|_| {})?;
    if pictures.times.is_full() {
        return Ok(());
    }
    file.write(&(), &pictures, u64::MAX).map_err(RecordingError::Output)
}

/// The same in every recording and on every machine.
fn hash_of(name: &str) -> u64 {
    FixedState::default().hash_one(name)
}

/// What the pictures show of a slice or a piece of GPU work, besides its times.
#[derive(Clone)]
struct Label {
    name: Name,
    name_hash: u64,
    time_use: TimeUse,
}
