//! Writes excerpts of recordings into one trace or database.

use crate::{outputs::by_rename, terminal};
use anyhow::Result;
use rocsys_formats::export::{ChromeWriter, PerfettoWriter, RocpdWriter};
use rocsys_report::text::{count, duration};
use rocsys_trace_schema::{Census, Excerpt, RecordingError, Sink, Thinning};
use std::path::PathBuf;
use tempfile::NamedTempFile;

/// Kept free in a thinned trace, for the notices on it.
const NOTICE_EVENTS: u64 = 16;

/// The kinds of file that a run can be written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For ui.perfetto.dev
    #[value(alias = "proto", alias = "pftrace")]
    Perfetto,
    /// Chrome's JSON trace format
    #[value(alias = "json")]
    Chrome,
    /// An SQLite database with AMD's rocpd schema
    Rocpd,
}

/// Writes `excerpts`, of which there is at least one, with at most `max_events` events unless
/// that is 0. Gives a sentence on what that left out, if anything.
pub fn write(
    mut excerpts: Vec<Excerpt<'_>>,
    format: Format,
    max_events: u64,
    path: PathBuf,
) -> Result<Option<String>> {
    let recordings = || excerpts.iter().map(Excerpt::recording);
    let events: u64 = recordings().map(|it| it.run().totals.trace_events()).sum();
    let is_over = max_events > 0 && events > max_events;
    let bytes: u64 = recordings().map(|it| it.byte_len()).sum();
    let bar = terminal::progress("writing", bytes * (1 + u64::from(is_over)));
    let progress = &mut |read| bar.inc(read);
    let mut omission = None;
    by_rename(path, |file| {
        let mut thinning = None;
        if is_over {
            let mut census = Census::default();
            excerpts.iter().try_for_each(|excerpt| excerpt.count(&mut census, progress))?;
            let room = max_events.saturating_sub(NOTICE_EVENTS + excerpts.len() as u64);
            thinning = (census.events() > max_events).then(|| census.thinning(room)).flatten();
            omission = thinning.as_ref().map(|it| describe(it, max_events));
            omission.iter().for_each(|text| excerpts[0].add_notice(text.clone()));
        }
        write_as(format, file, &excerpts, |excerpt, sink| {
            excerpt.replay(sink, thinning.as_mut(), progress)
        })
    })?;
    Ok(omission)
}

fn write_as(
    format: Format,
    file: &mut NamedTempFile,
    excerpts: &[Excerpt<'_>],
    mut replay: impl FnMut(&Excerpt<'_>, &mut dyn Sink) -> Result<(), RecordingError>,
) -> Result<()> {
    match format {
        Format::Perfetto => {
            let mut writer = PerfettoWriter::new(file);
            for excerpt in excerpts {
                replay(excerpt, &mut writer.add_run(&excerpt.run())?)?;
            }
            writer.finish()?;
        }
        Format::Chrome => {
            let mut writer = ChromeWriter::new(file)?;
            for excerpt in excerpts {
                replay(excerpt, &mut writer.add_run(&excerpt.run())?)?;
            }
            writer.finish()?;
        }
        Format::Rocpd => {
            let origin = &excerpts[0].recording().run().origin;
            let mut writer = RocpdWriter::create(file.path(), origin)?;
            for excerpt in excerpts {
                replay(excerpt, &mut writer.add_run(&excerpt.run())?)?;
            }
            writer.finish()?;
        }
    }
    Ok(())
}

fn describe(thinning: &Thinning, max_events: u64) -> String {
    let some_of = |(some, all), what: String| {
        (some > 0).then(|| format!("about {} of {} {what}", count(some), count(all)))
    };
    let longest = duration(thinning.longest_left_out());
    let parts = [
        some_of(thinning.slices_left_out(), format!("slices (the shortest, up to {longest})")),
        some_of(thinning.points_left_out(), "samples and polled values".to_owned()),
    ];
    format!(
        "{} are left out to stay within --max-events {}; the rarest names stay whole, the recording \
         keeps everything, and rocsys-trace export --from, --to or --range gives any part in full",
        parts.into_iter().flatten().collect::<Vec<_>>().join(" and "),
        count(max_events)
    )
}
