//! Selected regions: the process records only while a range of a chosen name is open.

use super::{gate, session, writer};
use crate::{
    config::{Config, MAX_REGIONS},
    record::{self, OUTSIDE_SELECTION},
};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};

/// How many other names are passed on, for the warning about a name that never occurs.
const NAMES_TO_REPORT: u32 = 10_000;

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
/// Whether a name that starts with this byte must be compared with the selected names.
static IS_CANDIDATE: [AtomicBool; 256] = [const { AtomicBool::new(false) }; 256];
/// The same for a name's [`end_code`], since many of a program's names start alike.
static HAS_CANDIDATE_END: [AtomicBool; 256] = [const { AtomicBool::new(false) }; 256];
static OCCURRENCES: [AtomicU64; MAX_REGIONS] = [const { AtomicU64::new(0) }; MAX_REGIONS];
static OPEN_REGIONS: AtomicU32 = AtomicU32::new(0);
static NAMES_REPORTED: AtomicU32 = AtomicU32::new(0);
/// The ids of the started ranges among the open regions.
static STARTED: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

#[derive(PartialEq, Eq)]
pub(crate) enum NameMatch {
    Selected,
    /// It has a selected name, but is outside the selected range of occurrences.
    Skipped,
    Unrelated,
}

pub(crate) fn configure(config: Config<'static>) {
    if config.regions().next().is_some() {
        IS_ACTIVE.store(true, Relaxed);
        IS_CANDIDATE.iter().chain(&HAS_CANDIDATE_END).for_each(|entry| entry.store(true, Relaxed));
    }
}

/// Forgets an earlier session's selection.
pub(crate) fn reset() {
    IS_ACTIVE.store(false, Relaxed);
    IS_CANDIDATE.iter().for_each(|entry| entry.store(false, Relaxed));
    OCCURRENCES.iter().chain(&STARTED).for_each(|entry| entry.store(0, Relaxed));
    OPEN_REGIONS.store(0, SeqCst);
    NAMES_REPORTED.store(0, Relaxed);
}

#[inline(always)]
pub(crate) fn is_active() -> bool {
    IS_ACTIVE.load(Relaxed)
}

#[inline(always)]
pub(crate) fn is_candidate(first_byte: u8) -> bool {
    IS_CANDIDATE[usize::from(first_byte)].load(Relaxed)
}

#[inline(always)]
pub(crate) fn has_candidate_end(name: &[u8]) -> bool {
    HAS_CANDIDATE_END[usize::from(end_code(name))].load(Relaxed)
}

/// Mixes the length of a name with its last byte.
#[inline(always)]
fn end_code(name: &[u8]) -> u8 {
    let Some(&last) = name.last() else {
        core::hint::cold_path();
        return 0;
    };
    (name.len() as u8).wrapping_mul(37).wrapping_add(last)
}

pub(crate) fn is_outside() -> bool {
    is_active() && OPEN_REGIONS.load(SeqCst) == 0
}

/// Counts a range that begins, and says whether it is a selected one.
pub(crate) fn match_name(name: &[u8]) -> NameMatch {
    let mut name_match = NameMatch::Unrelated;
    for (region, count) in session::config().regions().zip(&OCCURRENCES) {
        if region.name == name {
            let ordinal = count.fetch_add(1, Relaxed) + 1;
            if ordinal == 1 || ordinal == region.first {
                writer::emit(
                    record::RangeSeen { is_selected: (ordinal == region.first).into() },
                    name,
                );
            }
            if (region.first..=region.last).contains(&ordinal) {
                name_match = NameMatch::Selected;
            } else if name_match == NameMatch::Unrelated {
                name_match = NameMatch::Skipped;
            }
        }
    }
    if name_match == NameMatch::Unrelated && NAMES_REPORTED.load(Relaxed) < NAMES_TO_REPORT {
        writer::emit(record::RangeSeen { is_selected: 0 }, name);
        if NAMES_REPORTED.fetch_add(1, Relaxed) + 1 == NAMES_TO_REPORT {
            narrow_candidates();
        }
    }
    name_match
}

fn narrow_candidates() {
    for (entry, byte) in IS_CANDIDATE.iter().zip(0..=u8::MAX) {
        let mut regions = session::config().regions();
        entry.store(regions.any(|region| region.name.first() == Some(&byte)), Relaxed);
    }
    for (entry, code) in HAS_CANDIDATE_END.iter().zip(0..=u8::MAX) {
        let mut regions = session::config().regions();
        entry.store(regions.any(|region| end_code(region.name) == code), Relaxed);
    }
}

pub(crate) fn enter() {
    if OPEN_REGIONS.fetch_add(1, SeqCst) == 0 {
        announce(false);
    }
}

pub(crate) fn leave() {
    if OPEN_REGIONS.fetch_sub(1, SeqCst) == 1 {
        announce(true);
    }
}

fn announce(is_outside: bool) {
    gate::advance();
    writer::emit(record::Pause { subject: OUTSIDE_SELECTION, is_paused: is_outside.into() }, &[]);
}

pub(crate) fn enter_started(id: u64) {
    if replace_started(0, id) {
        enter();
    }
}

pub(crate) fn leave_if_started(id: u64) {
    if is_active() && id != 0 && replace_started(id, 0) {
        leave();
    }
}

fn replace_started(from: u64, to: u64) -> bool {
    STARTED.iter().any(|entry| entry.compare_exchange(from, to, Relaxed, Relaxed).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{
        ranges::{self, mark, pop, push},
        session::testing::{name, outline, record},
    };

    #[test]
    fn only_the_selected_occurrences_are_recorded() {
        let records = record("region=2 3 step,", || {
            for text in [c"1", c"2", c"3", c"4"] {
                mark(name(c"between"));
                push(name(c"step"));
                mark(name(text));
                pop();
            }
        });
        assert_eq!(outline(&records), "step( 2 ) step( 3 )");
    }

    #[test]
    fn recording_goes_on_until_the_outermost_region_ends() {
        let records = record("region=1 9 step,", || {
            for text in [c"main", c"step", c"step"] {
                push(name(text));
            }
            for text in [c"inner", c"outer", c"after"] {
                mark(name(text));
                pop();
            }
        });
        assert_eq!(outline(&records), "step( step( inner ) outer )");
    }

    #[test]
    fn a_started_region_lasts_until_its_own_stop() {
        record("region=1 1 step,", || {
            let (other, selected) = (ranges::start(name(c"other")), ranges::start(name(c"step")));
            ranges::stop(other);
            assert!(!is_outside());
            ranges::stop(selected);
            assert!(is_outside());
        });
    }

    #[test]
    fn a_selected_name_is_still_found_after_many_others() {
        let records = record("region=1 1 step,", || {
            for _ in 0..NAMES_TO_REPORT {
                push(name(c"other"));
                pop();
            }
            assert!(!is_candidate(b'o') && !has_candidate_end(b"stem"));
            for text in [c"stem", c"step"] {
                push(name(text));
                pop();
            }
        });
        assert_eq!(outline(&records), "step( )");
    }
}
