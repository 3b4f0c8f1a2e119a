//! Writes the workload directory.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::options::{JoinType, Layout, Options};
use super::pass_table::{Joined, Launch, PassTable};
use super::system::{self, Gpu};
use crate::metrics::BlockId;
use crate::workload::format::{
    ACCUMULATOR, BLOCKS_KEY, CONFIGURATION, COUNTERS, LAUNCH_COLUMNS, REQUESTS, SAMPLES, SYSTEM,
    VERSION, VERSION_KEY,
};
use crate::{Error, Result};

const MODEL_PLACEHOLDER: &str = "%gpumodel%";

/// Refuses a path that holds anything, unless that is a workload and may be overwritten.
pub(super) fn check(path: &Path, overwrite: bool) -> Result<()> {
    let is_empty = match path.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => true,
        Err(error) => return Err(Error::in_file(path, error)),
    };
    let problem = match (path.join(SYSTEM).exists(), overwrite) {
        _ if is_empty => return Ok(()),
        (true, true) => return Ok(()),
        (true, false) => "already holds a workload; choose another --path, or add --overwrite",
        (false, _) => "exists, is not empty and is no workload; choose another --path",
    };
    Err(Error::in_file(path, problem))
}

/// Whether a profile writes a CSV file of this name. A name such as `pmc_perf_old` is a user's
/// copy, and does not count.
fn is_workload_table(stem: &str) -> bool {
    let is_pass =
        stem.strip_prefix("pmc_perf_").is_some_and(|number| number.parse::<u16>().is_ok());
    let is_counter = stem.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let is_level = is_counter && stem.starts_with("SQ") && stem.contains("LEVEL");
    is_pass || is_level || stem.starts_with("ps_file_") || matches!(stem, "pmc_perf" | "roofline")
}

/// Removes what analysis would mistake for part of the new workload, and nothing else.
fn remove_workload(path: &Path) -> io::Result<()> {
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == REQUESTS || name == SAMPLES {
            fs::remove_dir_all(entry.path())?;
        } else if name.strip_suffix(".csv").is_some_and(is_workload_table) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

pub(super) struct Directory(PathBuf);

impl Directory {
    /// The path, unless it depends on the GPU.
    pub(super) fn known_path(options: &Options) -> Option<&Path> {
        options.path.as_deref().filter(|path| !path.to_string_lossy().contains(MODEL_PLACEHOLDER))
    }

    pub(super) fn path_for(options: &Options, gpu: &Gpu) -> PathBuf {
        match (Self::known_path(options), &options.path) {
            (Some(path), _) => path.into(),
            (None, Some(path)) => {
                path.to_string_lossy().replace(MODEL_PLACEHOLDER, &gpu.model).into()
            }
            (None, None) => Path::new("workloads").join(&options.name).join(&gpu.model),
        }
    }

    pub(super) fn create(options: &Options, gpu: &Gpu) -> Result<Self> {
        let path = Self::path_for(options, gpu);
        // A known path was checked before the first run, and the application may have written there.
        if Self::known_path(options).is_none() {
            check(&path, options.overwrite)?;
        }
        let is_replaced = options.overwrite && path.join(SYSTEM).exists();
        (if is_replaced { remove_workload(&path) } else { Ok(()) })
            .and_then(|()| fs::create_dir_all(path.join(REQUESTS)))
            .map_err(|error| Error::in_file(&path, error))?;
        let directory = Self(path);
        let (titles, values): (Vec<_>, Vec<_>) = system::describe(options, gpu).into_iter().unzip();
        directory.write_rows(SYSTEM, [titles.into_iter().map(String::from).collect(), values])?;
        Ok(directory)
    }

    pub(super) fn write_configuration(&self, options: &Options, blocks: &[BlockId]) -> Result<()> {
        self.write_text(CONFIGURATION, &configuration(options, blocks))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Writes a pass by itself.
    pub(super) fn write_pass(&self, pass: &PassTable) -> Result<()> {
        self.write_text(&format!("{REQUESTS}/{}.txt", pass.name), &pass.request)?;
        self.write_launches(pass, pass.rows.iter())
    }

    /// Writes `pmc_perf.csv`, and cuts the level passes' files to its rows: they match by position.
    pub(super) fn write_joined(
        &self,
        passes: &[PassTable],
        joined: &[Joined],
        layout: Layout,
    ) -> Result<()> {
        for (index, pass) in passes.iter().enumerate().filter(|(_, p)| p.accumulator.is_some()) {
            self.write_launches(pass, joined.iter().map(|launch| launch.0[index]))?;
        }
        // The first pass that has a counter supplies it.
        let mut seen = foldhash::HashSet::default();
        let columns: Vec<(&str, usize, usize)> = (passes.iter().enumerate())
            .flat_map(|(pass, table)| {
                table.counters.iter().enumerate().map(move |(at, name)| (name.as_str(), pass, at))
            })
            .filter(|column| seen.insert(column.0))
            .collect();
        let columns = &columns;
        let launches = joined.iter().enumerate();
        match layout {
            Layout::Wide => {
                let rows = launches.map(|(id, launch)| {
                    let values =
                        columns.iter().map(|&(_, pass, at)| cell(launch.0[pass].values[at]));
                    launch.0[0].cells(id, launch.times()).chain(values).collect()
                });
                self.write_table(COUNTERS, columns.iter().map(|column| column.0), rows)
            }
            Layout::Long => {
                let rows = launches.flat_map(|(id, launch)| {
                    columns.iter().map(move |&(name, pass, at)| {
                        let counter = [name.into(), cell(launch.0[pass].values[at])];
                        let times = launch.0[pass].times.or_else(|| launch.times());
                        launch.0[0].cells(id, times).chain(counter).collect()
                    })
                });
                self.write_table(COUNTERS, ["Counter_Name", "Counter_Value"].into_iter(), rows)
            }
        }
    }

    fn write_launches<'a>(
        &self,
        pass: &PassTable,
        launches: impl Iterator<Item = &'a Launch>,
    ) -> Result<()> {
        let titles =
            pass.counters.iter().map(|name| match Some(name) == pass.accumulator.as_ref() {
                true => ACCUMULATOR,
                false => name,
            });
        let rows = launches.enumerate().map(|(id, launch)| {
            launch.cells(id, launch.times).chain(launch.values.iter().copied().map(cell)).collect()
        });
        self.write_table(&format!("{}.csv", pass.name), titles, rows)
    }

    fn write_table<'a>(
        &self,
        name: &str,
        titles: impl Iterator<Item = &'a str>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Result<()> {
        let header = LAUNCH_COLUMNS.into_iter().chain(titles).map(String::from).collect();
        self.write_rows(name, [header].into_iter().chain(rows))
    }

    pub(super) fn write_rows(
        &self,
        name: &str,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Result<()> {
        self.replace(name, |file| {
            let mut writer = csv::Writer::from_writer(file);
            rows.into_iter().try_for_each(|row| writer.write_record(row))?;
            writer.flush()
        })
    }

    fn write_text(&self, name: &str, text: &str) -> Result<()> {
        self.replace(name, |file| io::Write::write_all(file, text.as_bytes()))
    }

    /// An interruption leaves the old file or the new one, never a part.
    fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&mut fs::File) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.0.join(name);
        let attempt = || {
            let permissions = fs::Permissions::from_mode(0o666);
            let mut file =
                tempfile::Builder::new().permissions(permissions).tempfile_in(&self.0)?;
            write(file.as_file_mut())?;
            file.persist(&path).map(drop).map_err(io::Error::from)
        };
        attempt().map_err(|error| Error::in_file(&path, error))
    }
}

fn cell(value: f64) -> String {
    if value.is_nan() { String::new() } else { value.to_string() }
}

/// The text of `profiling_config.yaml`. Values are written as JSON, which is valid YAML.
fn configuration(options: &Options, blocks: &[BlockId]) -> String {
    fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
        items.into_iter().map(|item| item.to_string()).collect()
    }
    let settings = [
        (VERSION_KEY, json!(VERSION)),
        ("name", json!(options.name)),
        ("remaining", json!(options.recorded_command)),
        (BLOCKS_KEY, json!(texts(blocks))),
        ("dispatch", json!(texts(&options.dispatches))),
        ("kernel", json!(options.kernels)),
        ("no_roof", json!(options.no_roof)),
        ("join_type", json!(if options.join_type == JoinType::Grid { "grid" } else { "kernel" })),
        (
            "format_rocprof_output",
            json!(if options.layout == Layout::Wide { "csv" } else { "rocpd" }),
        ),
    ];
    settings.map(|(key, value)| format!("{key}: {value}\n")).concat()
}
