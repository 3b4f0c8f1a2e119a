//! One statement of trust for all the recordings of a run.

use crate::{
    document::{Paragraph, Tone},
    text::{self, counted, duration, percent},
};
use rocsys_trace_schema::{
    Incident, Nanos, Recording, Run, Survivor, ThrottledSite, Trust, UntracedProcess,
};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// How far the figures can be believed, over all ranks. The field names are JSON keys.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Statement {
    /// Whether nothing that was to be recorded is missing.
    pub complete: bool,
    /// The tool whose file was imported. Such a file need not show what that tool lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<String>,
    pub events_recorded: u64,
    pub events_dropped: u64,
    #[serde(skip)]
    pub samples: u64,
    /// Whether anything is missing from the ranks that are there.
    #[serde(skip)]
    pub has_loss: bool,
    pub cut_short: bool,
    pub in_progress: bool,
    pub missing_ranks: Vec<u32>,
    /// The largest estimate of the time that tracing cost one thread, in the tracer or the GPU's runtime.
    pub overhead_ns: Nanos,
    pub incidents: BTreeMap<Incident, u64>,
    pub still_running: Vec<Survivor>,
    pub untraced: Vec<UntracedProcess>,
    pub losses: Vec<String>,
    pub throttled: Vec<ThrottledSite>,
    pub warnings: Vec<String>,
    /// All of the above that is wrong, in words.
    pub remarks: Vec<String>,
}

impl Statement {
    pub(super) fn of(recordings: &[Recording]) -> Self {
        let runs = || recordings.iter().map(Recording::run);
        let mut all = Trust::default();
        let mut throttled_places = BTreeMap::new();
        for Run { trust, origin, totals, .. } in runs() {
            // Other tools' files have a slice as one event, where ours count its two ends.
            let events = match origin.is_imported() {
                true => totals.slices() + totals.gpu_work() + totals.readings,
                false => trust.events_recorded,
            };
            all.events_recorded = all.events_recorded.saturating_add(events);
            all.cut_short |= trust.cut_short;
            all.in_progress |= trust.in_progress;
            trust.incidents.iter().for_each(|(&incident, &count)| all.add(incident, count));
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
        let imported = runs().filter(|run| run.origin.is_imported());
        let producers = BTreeSet::from_iter(imported.map(|run| run.origin.producer.as_str()));
        Self {
            complete: !all.has_loss() && missing_ranks.is_empty(),
            imported_from: (!producers.is_empty()).then(|| Vec::from_iter(producers).join(" and ")),
            events_recorded: all.events_recorded,
            events_dropped: all.count(Incident::EventsDropped),
            samples: runs().map(|run| run.totals.samples).fold(0, u64::saturating_add),
            has_loss: all.has_loss(),
            cut_short: all.cut_short,
            in_progress: all.in_progress,
            missing_ranks,
            overhead_ns: runs()
                .flat_map(|run| &run.threads)
                .map(|it| it.overhead)
                .max()
                .unwrap_or(0),
            incidents: all.incidents,
            still_running: all.still_running,
            untraced: all.untraced,
            losses: all.losses,
            throttled: all.throttled,
            warnings: all.warnings,
            remarks,
        }
    }

    /// The verdict, and then each remark. `gpu_idle_ns` is the longest that tracing kept a GPU idle.
    pub(crate) fn paragraphs(&self, run_duration: Nanos, gpu_idle_ns: Nanos) -> Vec<Paragraph> {
        let (verdict, tone) = match self.complete {
            true if self.imported_from.is_some() => ("with no count of lost events", Tone::Plain),
            false if self.imported_from.is_some() && !self.has_loss => {
                ("for only some of the job's ranks", Tone::Notable)
            }
            true => ("none lost", Tone::Plain),
            false if self.in_progress => ("so far", Tone::Notable),
            false => ("but the run is INCOMPLETE", Tone::Bad),
        };
        let mut recorded = counted(self.events_recorded, "event");
        if self.samples > 0 {
            recorded += &format!(" and {}", counted(self.samples, "sample"));
        }
        let mut line = match &self.imported_from {
            Some(producer) => format!("{recorded} imported from {producer}, {verdict}."),
            None => format!("{recorded} recorded, {verdict}."),
        };
        if self.overhead_ns > 0 {
            let share = percent(self.overhead_ns, run_duration);
            let time = duration(self.overhead_ns);
            line += &format!(" Tracing cost a thread up to about {time} ({share})");
            if gpu_idle_ns > 0 {
                let (time, share) = (duration(gpu_idle_ns), percent(gpu_idle_ns, run_duration));
                line += &format!(", and left a GPU idle for about {time} ({share})");
            }
            line += ".";
        }
        let remarks =
            self.remarks.iter().map(|it| Paragraph { lead: "  - ", text: it.clone(), tone });
        [Paragraph { lead: "Trust: ", text: line, tone }].into_iter().chain(remarks).collect()
    }
}
