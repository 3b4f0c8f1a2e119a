//! Turns settings into what is kept of a recording, and when snapshots are taken.

use crate::{
    messages::{insist, say},
    output_names::OutputNames,
};
use rocsys_collector::{Finished, SnapshotOptions};
use rocsys_report::text::{bytes, snapshot_reason};
use rocsys_settings::{
    Settings,
    quantities::{KeepLimit, SlowLimit, Threshold},
    table::*,
};
use rocsys_trace_schema::{Keep, Nanos, SlowRule, Storage};
use std::{io, path::Path};

pub(super) fn storage(settings: &Settings, names: &OutputNames) -> Storage {
    let keep = match settings[KEEP] {
        KeepLimit::Everything => None,
        KeepLimit::Time(time) => Some(Keep::Time(time.as_nanos() as Nanos)),
        KeepLimit::Bytes(bytes) => Some(Keep::Bytes(bytes)),
    };
    let when_stopped = |path: &Path, error: &io::Error| {
        let path = path.display();
        insist(format_args!("warning: {path} stops here, and the program goes on: {error}"));
    };
    Storage {
        path: names.recording(),
        keep,
        reserve_percent: settings[DISK_RESERVE].0,
        when_stopped,
    }
}

/// Whether the user wants snapshots without asking for each.
pub(super) fn has_triggers(settings: &Settings) -> bool {
    settings[KEEP] != KeepLimit::Everything
        || !settings[SNAPSHOT_IF_SLOW].is_empty()
        || !settings[SNAPSHOT_IF_STUCK].is_zero()
}

pub(super) fn options(settings: &Settings, names: &OutputNames) -> SnapshotOptions {
    let (slow, names) = (rules(&settings[SNAPSHOT_IF_SLOW]), names.clone());
    SnapshotOptions {
        // Otherwise it would only repeat the end of the recording, for a user who wants none.
        at_crash: has_triggers(settings),
        slow,
        after: settings[SNAPSHOT_AFTER].as_nanos() as Nanos,
        max_count: settings[MAX_SNAPSHOTS] as u32,
        interval: settings[SNAPSHOT_INTERVAL].as_nanos() as Nanos,
        path: Box::new(move |number| names.snapshot(number)),
        announce: if settings.verbosity() >= 0 { announce } else { announce_failure },
    }
}

/// One for each name.
fn rules(limits: &[SlowLimit]) -> Vec<SlowRule> {
    let mut rules = Vec::<SlowRule>::new();
    for SlowLimit { name, threshold } in limits {
        let known = rules.iter().position(|rule| rule.name == *name);
        let new = SlowRule { name: name.clone(), limit_ns: None, factor: None };
        let rule = match known {
            Some(position) => &mut rules[position],
            None => rules.push_mut(new),
        };
        match *threshold {
            Threshold::Time(time) => rule.limit_ns = Some(time.as_nanos() as Nanos),
            Threshold::TimesMedian(factor) => rule.factor = Some(factor),
        }
    }
    rules
}

fn announce(finished: &Finished) {
    let Finished { path, reason, result: Ok(len), .. } = finished else {
        return announce_failure(finished);
    };
    let (path, len) = (path.display(), bytes(*len as f64));
    say(format_args!("wrote {path} ({len}), since {}", snapshot_reason(reason)));
}

fn announce_failure(Finished { path, result, .. }: &Finished) {
    if let Err(error) = result {
        insist(format_args!("warning: cannot write {}: {error}", path.display()));
    }
}
