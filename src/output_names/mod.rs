//! The names of a run's files: `<OUTPUT_PATH>/[<time>/]<OUTPUT_PREFIX><name>[-<id>].<extension>`.

mod job_time;
mod placeholders;

pub use placeholders::{PLACEHOLDERS, Placeholders};

use crate::{messages, ranks};
use rocsys_settings::{Settings, expand_home, table::*};
use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::PathBuf,
};

#[derive(Clone, Debug)]
pub struct OutputNames {
    /// With the time, and without the prefix.
    pub directory: PathBuf,
    prefix: String,
    id: Option<String>,
    perfetto: PathBuf,
}

impl OutputNames {
    pub fn new(settings: &Settings, command: &[OsString], pid: u32) -> Self {
        Self::with(&Placeholders::new(settings, command, pid))
    }

    /// Like [`new`](Self::new), but takes names that no other run has, by making the recording as
    /// an empty file. Only names with neither a time nor a pid in them are used again.
    pub fn claim(settings: &Settings, command: &[OsString], pid: u32) -> Self {
        const TIME: &str = "%launch_time%";
        let mut values = Placeholders::new(settings, command, pid);
        let pattern = directory_pattern(settings);
        let is_timed = settings[TIME_OUTPUT]
            || pattern.contains(TIME)
            || settings[OUTPUT_PREFIX].contains(TIME);
        let at = |time: &str| {
            let mut values = values.clone();
            time.clone_into(&mut values.time);
            Self::with(&values)
        };
        // In containers, and for a second attach, pids repeat.
        let numbered = |text: &str, number: u32| match number {
            1 => text.to_owned(),
            _ => format!("{text}_{number}"),
        };
        match (is_timed, ranks::rank().0.is_some()) {
            (true, true) => {
                let timeless = match pattern.split_once(TIME) {
                    Some((before, _)) => before.rfind('/').map_or(".", |slash| &before[..=slash]),
                    None => pattern,
                };
                let shared = expand_home(&values.expand(timeless));
                // If nothing can be written there, creating the recording will say so.
                if let Ok(time) = job_time::agree(&shared, &values.time, |it| at(it).reserve()) {
                    values.time = time;
                }
                Self::with(&values)
            }
            (true, false) => Self::first_free(|number| at(&numbered(&values.time, number))),
            (false, false) if settings[USE_PID] => Self::first_free(|number| Self {
                id: Some(numbered(&pid.to_string(), number)),
                ..Self::with(&values)
            }),
            (false, _) => Self::with(&values),
        }
    }

    /// Any fault but a name in use is left for the creation of the recording to report.
    fn first_free(candidate: impl Fn(u32) -> Self) -> Self {
        let is_free = |names: &Self| {
            let is_in_use = |error: io::Error| {
                error.kind() == io::ErrorKind::AlreadyExists && names.recording().exists()
            };
            !names.reserve().is_err_and(is_in_use)
        };
        (1..u32::MAX).map(&candidate).find(is_free).unwrap_or_else(|| candidate(u32::MAX))
    }

    fn reserve(&self) -> io::Result<()> {
        let path = self.recording();
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        File::create_new(path).map(drop)
    }

    /// Opens the recording for writing, and locks it until it is closed to show that it is in use.
    pub fn create_recording(&self) -> io::Result<File> {
        let path = self.recording();
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        // A claim is never removed, or another run could make it. An earlier recording is, so that
        // whoever is reading it can go on.
        let is_claim = |it: fs::Metadata| it.is_file() && it.len() == 0;
        let file = if path.symlink_metadata().is_ok_and(is_claim) {
            File::options().write(true).open(path)?
        } else {
            _ = fs::remove_file(&path);
            File::create_new(path)?
        };
        // Many cluster file systems have no locks.
        _ = file.try_lock();
        Ok(file)
    }

    fn with(values: &Placeholders<'_>) -> Self {
        let Placeholders { settings, pid, .. } = *values;
        let pattern = directory_pattern(settings);
        let mut directory = expand_home(&values.expand(pattern));
        if settings[TIME_OUTPUT] {
            directory.push(values.time.trim_start_matches('/'));
        }
        Self {
            directory,
            prefix: values.expand(&settings[OUTPUT_PREFIX]).trim_start_matches('/').to_owned(),
            // Ranks share a directory, so they keep their numbers whatever USE_PID says.
            id: match ranks::rank() {
                (Some(rank), count) if settings[USE_PID] || count != Some(1) => Some(rank),
                _ => settings[USE_PID].then_some(pid),
            }
            .map(|id| id.to_string()),
            perfetto: expand_home(&values.expand(&settings[PERFETTO_FILE])),
        }
    }

    pub fn file(&self, name: &str, extension: &str) -> PathBuf {
        let id = self.id.as_ref().map(|id| format!("-{id}")).unwrap_or_default();
        self.directory.join(format!("{}{name}{id}.{extension}", self.prefix))
    }

    pub fn recording(&self) -> PathBuf {
        self.file("recording", "rocsys")
    }

    pub fn snapshot(&self, number: u32) -> PathBuf {
        self.file(&format!("snapshot-{number}"), "rocsys")
    }

    pub fn perfetto(&self) -> PathBuf {
        let extension = self.perfetto.extension().map_or("proto".into(), |it| it.to_string_lossy());
        let stem = self.perfetto.with_extension("");
        match ranks::rank() {
            _ if self.perfetto.is_relative() => self.file(&stem.to_string_lossy(), &extension),
            (Some(rank), count) if count != Some(1) => {
                format!("{}-{rank}.{extension}", stem.display()).into()
            }
            _ => self.perfetto.clone(),
        }
    }
}

/// `OUTPUT_PATH`, whose default depends on the name by which the command was called.
pub fn directory_pattern(settings: &Settings) -> &str {
    match settings[OUTPUT_PATH].as_str() {
        _ if !settings.is_set(OUTPUT_PATH) && messages::is_called_as_upstream() => {
            "rocprofsys-%tag%-output"
        }
        "" => ".",
        pattern => pattern,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_recording_of_one_process_gets_names_of_its_own() {
        let (directory, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        settings.set(OUTPUT_PATH, directory.path().to_str().unwrap()).unwrap();
        settings.set(TIME_FORMAT, "now").unwrap();
        for time in ["now", "now_2", "now_3"] {
            let names = OutputNames::claim(&settings, &["app".into()], 42);
            assert_eq!(names.directory, directory.path().join(time));
        }
        settings.turn(TIME_OUTPUT, false);
        for name in ["recording-42.rocsys", "recording-42_2.rocsys"] {
            let names = OutputNames::claim(&settings, &["app".into()], 42);
            assert_eq!(names.recording(), directory.path().join(name));
        }
    }

    #[test]
    fn runs_that_start_at_once_with_one_pid_each_get_a_recording() {
        let (directory, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        settings.set(OUTPUT_PATH, directory.path().to_str().unwrap()).unwrap();
        let start = || {
            let names = OutputNames::claim(&settings, &["app".into()], 2);
            names.create_recording().unwrap();
            names.recording()
        };
        let paths: std::collections::BTreeSet<_> = std::thread::scope(|scope| {
            let runs = [(); 8].map(|()| scope.spawn(|| [(); 10].map(|()| start())));
            runs.into_iter().flat_map(|run| run.join().unwrap()).collect()
        });
        assert_eq!(paths.len(), 80);
    }
}
