//! The names of a run's files: `<OUTPUT_PATH>/[<time>/]<OUTPUT_PREFIX><name>[-<id>].<extension>`.

use crate::{
    launch::process::{group_id, session_id},
    messages, ranks,
    settings::{PREFIXES, Settings, expand_home, table::*},
};
use md5::{Digest, Md5};
use rustix::process;
use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// Each placeholder, and what it stands for.
pub const PLACEHOLDERS: &[(&str, &str)] = &[
    ("%tag%", "The program's base name"),
    ("%arg0%", "A word of the command line, counting from 0"),
    ("%argv%", "The whole command line"),
    ("%argt%", "The same, with the program's base name"),
    ("%args%", "The arguments alone"),
    ("%argt_hash%", "The MD5 of any of those; also %m"),
    ("%pid%", "The process id; also %p"),
    ("%ppid%", "The id of the process that started rocsys"),
    ("%pgid%", "The process group"),
    ("%psid%", "The session"),
    ("%psize%", "How many children that process has"),
    ("%rank%", "The MPI or Slurm rank, or 0; also %r"),
    ("%size%", "The number of ranks, or 1; also %s"),
    ("%nid%", "The rank, or else the process id"),
    ("%job%", "SLURM_JOB_ID, or 0; also %j"),
    ("%hostname%", "The name of the host"),
    ("%launch_time%", "The time, in TIME_FORMAT"),
    ("%env{USER}%", "An environment variable; also $env{USER}"),
    ("%cfg{SAMPLING_FREQ}%", "A setting; also $cfg{SAMPLING_FREQ}"),
];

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
                let values = Placeholders { time: time.to_owned(), ..values.clone() };
                let path = Self::with(&values).recording();
                fs::create_dir_all(path.parent().unwrap_or(&path))?;
                File::create_new(path).map(drop)
            };
            let shared = expand_home(&values.expand(timeless));
            // If nothing can be written there, creating the recording will say so.
            if let Ok(time) = ranks::agree_on_time(&shared, &values.time, take_place) {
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

#[derive(Clone)]
pub struct Placeholders<'a> {
    settings: &'a Settings,
    command: Vec<String>,
    pid: u32,
    time: String,
}

impl<'a> Placeholders<'a> {
    pub fn new(settings: &'a Settings, command: &[OsString], pid: u32) -> Self {
        Self {
            settings,
            command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            pid,
            time: jiff::Zoned::now().strftime(settings.text(TIME_FORMAT)).to_string(),
        }
    }

    /// Anything that is no placeholder stays as it is.
    pub fn expand(&self, pattern: &str) -> String {
        let (mut result, mut rest) = (String::new(), pattern);
        while let Some(character) = rest.chars().next() {
            let (text, after) = match self.placeholder(rest) {
                Some((value, after)) => {
                    (value.replace('/', "_").trim_start_matches('_').to_owned(), after)
                }
                None => (character.to_string(), &rest[character.len_utf8()..]),
            };
            result.push_str(&text);
            rest = after;
        }
        result
    }

    /// The value of the placeholder that `text` starts with, and what follows it.
    fn placeholder<'t>(&self, text: &'t str) -> Option<(String, &'t str)> {
        if let Some(rest) = text.strip_prefix('$') {
            let (key, after) = rest.split_at(rest.find('}')? + 1);
            return Some((self.value(key)?, after));
        }
        let rest = text.strip_prefix('%')?;
        let long = rest.split_once('%').and_then(|(key, after)| Some((self.value(key)?, after)));
        long.or_else(|| {
            let shorts =
                [('m', "argt_hash"), ('p', "pid"), ('r', "rank"), ('s', "size"), ('j', "job")];
            shorts
                .iter()
                .find_map(|&(short, key)| Some((rest.strip_prefix(short)?, key)))
                .and_then(|(after, key)| Some((self.value(key)?, after)))
        })
    }

    fn value(&self, key: &str) -> Option<String> {
        let (program, arguments) =
            self.command.split_first().map_or(("", &[][..]), |it| (it.0, it.1));
        let tag = Path::new(program).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let braced = |kind| key.strip_prefix(kind)?.strip_prefix('{')?.strip_suffix('}');
        let parent = process::Pid::as_raw(process::getppid());
        let (rank, rank_count) = ranks::rank();
        Some(match key {
            "tag" => tag,
            "argv" => self.command.join("_"),
            "argt" => [&[tag], arguments].concat().join("_"),
            "args" => arguments.join("_"),
            "pid" => self.pid.to_string(),
            "ppid" => parent.to_string(),
            "pgid" => group_id().to_string(),
            "psid" => session_id().to_string(),
            "psize" => {
                let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
                children.map_or(1, |list| list.split_whitespace().count()).to_string()
            }
            "rank" => rank.unwrap_or(0).to_string(),
            "size" => rank_count.unwrap_or(1).to_string(),
            "nid" => rank.unwrap_or(self.pid).to_string(),
            "job" => env::var("SLURM_JOB_ID").unwrap_or_else(|_| "0".to_owned()),
            "hostname" => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            "launch_time" => self.time.clone(),
            _ => {
                if let Some(name) = braced("env") {
                    self.settings
                        .exports
                        .get(name)
                        .cloned()
                        .or_else(|| env::var(name).ok())
                        .unwrap_or_default()
                } else if let Some(name) = braced("cfg") {
                    let name = PREFIXES
                        .iter()
                        .find_map(|prefix| name.strip_prefix(prefix))
                        .unwrap_or(name);
                    self.settings
                        .text(ALL.iter().find(|it| it.name.eq_ignore_ascii_case(name))?)
                        .to_owned()
                } else if let Some(hashed) = key.strip_suffix("_hash") {
                    format!("{:x}", Md5::digest(self.value(hashed)?))
                } else {
                    let index: usize = key.strip_prefix("arg")?.parse().ok()?;
                    self.command.get(index).cloned().unwrap_or_default()
                }
            }
        })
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

    #[test]
    fn placeholders_become_parts_of_one_name() {
        let settings = Settings::default();
        let values =
            Placeholders::new(&settings, &["/bin/app", "in/x", "abc"].map(OsString::from), 42);
        for (pattern, name) in [
            ("%tag%-%p/%arg1%%arg7%", "app-42/in_x"),
            ("%argv%|%argt%|%args%", "bin_app_in_x_abc|app_in_x_abc|in_x_abc"),
            ("%arg2_hash%", "900150983cd24fb0d6963f7d28e17f72"),
            ("$cfg{ROCPROFSYS_SAMPLING_FREQ}Hz-%env{NOT_SET_HERE}%", "300Hz-"),
            ("100%-$5-%é", "100%-$5-%é"),
        ] {
            assert_eq!(values.expand(pattern), name);
        }
        assert!(PLACEHOLDERS.iter().all(|(key, _)| values.expand(key) != *key));
    }
}
