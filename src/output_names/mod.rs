//! The names of a run's files: `<OUTPUT_PATH>/[<time>/]<OUTPUT_PREFIX><name>[-<id>].<extension>`.

mod job_time;
mod placeholders;

pub use placeholders::{PLACEHOLDERS, Placeholders};

use crate::{
    messages, ranks,
    settings::{Settings, expand_home, table::*},
};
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
    id: Option<u32>,
    perfetto: PathBuf,
}

impl OutputNames {
    pub fn new(settings: &Settings, command: &[OsString], pid: u32) -> Self {
        Self::with(&Placeholders::new(settings, command, pid))
    }

    /// Like [`new`](Self::new), but a rank takes the time stamp of its job, which no other has.
    pub fn claim(settings: &Settings, command: &[OsString], pid: u32) -> Self {
        const TIME: &str = "%launch_time%";
        let mut values = Placeholders::new(settings, command, pid);
        let pattern = directory_pattern(settings);
        let is_timed = settings.switch(TIME_OUTPUT)
            || pattern.contains(TIME)
            || settings.text(OUTPUT_PREFIX).contains(TIME);
        if is_timed && ranks::rank().0.is_some() {
            let timeless = match pattern.split_once(TIME) {
                Some((before, _)) => before.rfind('/').map_or(".", |slash| &before[..=slash]),
                None => pattern,
            };
            let take_place = |time: &str| -> io::Result<()> {
                let mut values = values.clone();
                values.time = time.to_owned();
                let path = Self::with(&values).recording();
                fs::create_dir_all(path.parent().unwrap_or(&path))?;
                File::create_new(path).map(drop)
            };
            let shared = expand_home(&values.expand(timeless));
            // If nothing can be written there, creating the recording will say so.
            if let Ok(time) = job_time::agree(&shared, &values.time, take_place) {
                values.time = time;
            }
        } else if is_timed && settings.switch(USE_PID) {
            // A process can be attached to twice in a minute.
            let time = values.time.clone();
            for number in 2..1000 {
                if !Self::with(&values).recording().exists() {
                    break;
                }
                values.time = format!("{time}_{number}");
            }
        }
        Self::with(&values)
    }

    fn with(values: &Placeholders<'_>) -> Self {
        let Placeholders { settings, pid, .. } = *values;
        let pattern = directory_pattern(settings);
        let mut directory = expand_home(&values.expand(pattern));
        if settings.switch(TIME_OUTPUT) {
            directory.push(values.time.trim_start_matches('/'));
        }
        Self {
            directory,
            prefix: values.expand(settings.text(OUTPUT_PREFIX)).trim_start_matches('/').to_owned(),
            // Ranks share a directory, so they keep their numbers whatever USE_PID says.
            id: match ranks::rank() {
                (Some(rank), count) if settings.switch(USE_PID) || count != Some(1) => Some(rank),
                _ => settings.switch(USE_PID).then_some(pid),
            },
            perfetto: expand_home(&values.expand(settings.text(PERFETTO_FILE))),
        }
    }

    pub fn file(&self, name: &str, extension: &str) -> PathBuf {
        let id = self.id.map(|id| format!("-{id}")).unwrap_or_default();
        self.directory.join(format!("{}{name}{id}.{extension}", self.prefix))
    }

    pub fn recording(&self) -> PathBuf {
        self.file("recording", "rocsys")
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
    match settings.text(OUTPUT_PATH) {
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
    fn a_second_recording_of_one_process_gets_a_directory_of_its_own() {
        let (directory, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        settings.set(OUTPUT_PATH, directory.path().to_str().unwrap()).unwrap();
        settings.set(TIME_FORMAT, "now").unwrap();
        for time in ["now", "now_2", "now_3"] {
            let names = OutputNames::claim(&settings, &["app".into()], 42);
            assert_eq!(names.directory, directory.path().join(time));
            fs::create_dir(&names.directory).unwrap();
            File::create(names.recording()).unwrap();
        }
    }
}
