//! The values of `--format`, and the flags that choose how an output is laid out.

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rocsys_formats::export::{FORMATS, Format, PERFETTO};
use rocsys_settings::{Settings, table::*, value::switch};

const PROFILE_FORMAT: &str = "profile";
const METADATA_FORMAT: &str = "metadata";

/// What `export` is asked to write.
#[derive(Clone, Copy)]
pub(super) enum Output {
    /// One file with the events of all ranks.
    Events(&'static Format),
    Profile,
    Metadata,
}

impl Output {
    pub(super) fn parser() -> impl TypedValueParser<Value = Self> {
        let formats = FORMATS.iter().map(|it| {
            PossibleValue::new(it.name).aliases(it.aliases.iter().copied()).help(it.about)
        });
        let others = [
            PossibleValue::new(PROFILE_FORMAT).help("The call-tree profiles of each rank"),
            PossibleValue::new(METADATA_FORMAT).help("The metadata.json of each rank"),
        ];
        PossibleValuesParser::new(formats.chain(others)).map(|name| match Format::named(&name) {
            Some(format) => Self::Events(format),
            None if name.eq_ignore_ascii_case(PROFILE_FORMAT) => Self::Profile,
            None => Self::Metadata,
        })
    }

    pub(super) fn help() -> String {
        let others = FORMATS.iter().filter(|it| it.name != PERFETTO.name);
        let rules: Vec<_> =
            others.map(|it| format!("{} for *.{}", it.name, it.extensions[0])).collect();
        format!("What to write [default: {}, otherwise {}]", rules.join(", "), PERFETTO.name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Events(format) => format.name,
            Self::Profile => PROFILE_FORMAT,
            Self::Metadata => METADATA_FORMAT,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Layout (by default, as the run was recorded)")]
pub(super) struct LayoutFlags {
    /// In a trace, give GPU work a track per queue instead of per stream
    #[arg(long, alias = "rocm-group-by-queue", value_name = "on|off", value_parser = on_or_off)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    group_by_queue: Option<bool>,
    /// In a trace, attach arguments and ids to slices
    #[arg(long, alias = "perfetto-annotations", value_name = "on|off", value_parser = on_or_off)]
    annotations: Option<bool>,
    /// In a profile, give each name one row, whatever called it
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    flat_profile: Option<bool>,
    /// In a profile, give each call its own row
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    timeline_profile: Option<bool>,
    /// In a profile, merge the threads of a process
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    collapse_threads: Option<bool>,
    /// In a profile, merge the processes of a run
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    collapse_processes: Option<bool>,
    /// In a JSON profile, add the nested form that Hatchet reads
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    tree_output: Option<bool>,
}

fn on_or_off(text: &str) -> Result<bool> {
    switch(text.trim()).context("give on or off")
}

impl LayoutFlags {
    /// The settings that the flags stand for. A flag that `output` would ignore is an error.
    pub(super) fn settings(&self, output: Output) -> Result<Settings> {
        let is_timeline = matches!(output, Output::Events(format) if format.is_timeline);
        let is_profile = matches!(output, Output::Profile);
        let mut settings = Settings::default();
        for (flag, value, setting, applies) in [
            ("--group-by-queue", self.group_by_queue, ROCM_GROUP_BY_QUEUE, is_timeline),
            ("--annotations", self.annotations, PERFETTO_ANNOTATIONS, is_timeline),
            ("--flat-profile", self.flat_profile, FLAT_PROFILE, is_profile),
            ("--timeline-profile", self.timeline_profile, TIMELINE_PROFILE, is_profile),
            ("--collapse-threads", self.collapse_threads, COLLAPSE_THREADS, is_profile),
            ("--collapse-processes", self.collapse_processes, COLLAPSE_PROCESSES, is_profile),
            ("--tree-output", self.tree_output, TREE_OUTPUT, is_profile),
        ] {
            let Some(is_on) = value else { continue };
            ensure!(
                applies,
                "{flag} does not apply to the format {}; leave it out, or choose another with --format",
                output.name()
            );
            settings.turn(setting, is_on);
        }
        Ok(settings)
    }
}
