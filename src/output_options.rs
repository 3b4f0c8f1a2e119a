//! Translates settings into the options of the writers.

use rocsys_formats::export::{CHROME, Format, PERFETTO, ROCPD, TimelineOptions};
use rocsys_report::call_tree::ProfileOptions;
use rocsys_settings::{Setting, Settings, table::*};
use rocsys_trace_schema::Origin;

/// The formats that a run can write when it ends, each with the setting that asks for it.
pub(crate) const FORMAT_SWITCHES: &[(&Format, &Setting<bool>)] =
    &[(PERFETTO, TRACE), (CHROME, CHROME_TRACE), (ROCPD, USE_ROCPD)];

/// The settings that a run was recorded with, except for those that are given in `chosen`.
pub fn settings_for_export(origin: &Origin, chosen: &Settings) -> Settings {
    let mut settings = Settings::recorded(&origin.settings);
    settings.extend(chosen.clone());
    settings
}

pub(crate) fn timeline(settings: &Settings) -> TimelineOptions {
    TimelineOptions {
        group_by_queue: settings[ROCM_GROUP_BY_QUEUE],
        annotations: settings[PERFETTO_ANNOTATIONS],
    }
}

pub(crate) fn profile(settings: &Settings) -> ProfileOptions {
    ProfileOptions {
        flat: settings[FLAT_PROFILE],
        timeline: settings[TIMELINE_PROFILE],
        collapse_threads: settings[COLLAPSE_THREADS],
        collapse_processes: settings[COLLAPSE_PROCESSES],
    }
}
