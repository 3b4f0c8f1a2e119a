//! One statement of trust for all the recordings of a run.

use super::Statement;
use crate::text;
use rocsys_trace_schema::{Incident, Recording, Trust};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn statement(recordings: &[Recording]) -> Statement {
    let runs = || recordings.iter().map(Recording::run);
    let mut all = Trust::default();
    let mut throttled_places = BTreeMap::new();
    for trust in runs().map(|run| &run.trust) {
        all.events_recorded = all.events_recorded.saturating_add(trust.events_recorded);
        all.cut_short |= trust.cut_short;
        all.in_progress |= trust.in_progress;
        for (&incident, &count) in &trust.incidents {
            all.incidents.insert(incident, all.count(incident).saturating_add(count));
        }
        all.still_running.extend(trust.still_running.iter().cloned());
        all.untraced.extend(trust.untraced.iter().cloned());
        all.losses.extend(trust.losses.iter().cloned());
        for site in &trust.throttled {
            let place = *throttled_places.entry(&site.name).or_insert(all.throttled.len());
            match all.throttled.get_mut(place) {
                Some(sum) => {
                    sum.calls = sum.calls.saturating_add(site.calls);
                    sum.total_ns = sum.total_ns.saturating_add(site.total_ns);
                    sum.unrecorded_calls =
                        sum.unrecorded_calls.saturating_add(site.unrecorded_calls);
                    let both = sum.unrecorded_ns.zip(site.unrecorded_ns);
                    sum.unrecorded_ns = both.map(|(sum, more)| sum.saturating_add(more));
                }
                None => all.throttled.push(site.clone()),
            }
        }
        all.warnings.extend(trust.warnings.iter().cloned());
    }
    let mut seen = BTreeSet::new();
    all.losses.retain(|loss| seen.insert(loss.clone()));
    all.warnings.retain(|warning| seen.insert(warning.clone()));

    let present: BTreeSet<u32> = runs().filter_map(|run| run.origin.rank).collect();
    let expected = runs().filter_map(|run| run.origin.job_size()).max();
    let expected = 0..expected.unwrap_or(0);
    let missing_ranks: Vec<u32> = expected.filter(|rank| !present.contains(rank)).collect();
    let mut remarks = all.remarks();
    let lossy = runs()
        .filter(|run| run.trust.has_loss() && !run.trust.in_progress)
        .filter_map(|run| run.origin.rank);
    let lossy: Vec<u32> = lossy.collect();
    if recordings.len() > 1 && !lossy.is_empty() {
        remarks.push(format!("the loss is in {}", text::ranks(&lossy)));
    }
    if !missing_ranks.is_empty() {
        remarks.push(format!("not in these figures: {}", text::ranks(&missing_ranks)));
    }
    Statement {
        complete: !all.has_loss() && missing_ranks.is_empty(),
        events_recorded: all.events_recorded,
        events_dropped: all.count(Incident::EventsDropped),
        samples: runs().map(|run| run.totals.samples).fold(0, u64::saturating_add),
        cut_short: all.cut_short,
        in_progress: all.in_progress,
        missing_ranks,
        overhead_ns: runs().flat_map(|run| &run.threads).map(|it| it.overhead).max().unwrap_or(0),
        incidents: all.incidents,
        still_running: all.still_running,
        untraced: all.untraced,
        losses: all.losses,
        throttled: all.throttled,
        warnings: all.warnings,
        remarks,
    }
}
