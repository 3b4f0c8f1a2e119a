//! The `%placeholders%` of output paths.

use crate::{
    process::{group_id, session_id},
    ranks,
};
use md5::{Digest, Md5};
use rocsys_settings::{
    Settings, bare_name, named,
    table::{RECORD_SECRETS, TIME_FORMAT},
};
use rocsys_trace_schema::redaction::{self, LEFT_OUT};
use rustix::process;
use std::{env, ffi::OsString, fs, path::Path};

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

#[derive(Clone)]
pub struct Placeholders<'a> {
    pub(super) settings: &'a Settings,
    command: Vec<String>,
    /// The same, as it may appear in names.
    shown_command: Vec<String>,
    pub(super) pid: u32,
    pub(super) time: String,
}

impl<'a> Placeholders<'a> {
    pub fn new(settings: &'a Settings, command: &[OsString], pid: u32) -> Self {
        let command: Vec<String> = command.iter().map(|it| it.to_string_lossy().into()).collect();
        let redacted = redaction::command(&command, Path::new("."));
        let words = command.iter().zip(&redacted);
        Self {
            settings,
            shown_command: words.map(|(word, redacted)| shown(settings, word, redacted)).collect(),
            command,
            pid,
            time: settings[TIME_FORMAT].format(&jiff::Zoned::now()),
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
            self.shown_command.split_first().map_or(("", &[][..]), |it| (it.0, it.1));
        let tag = Path::new(program).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let parent = process::Pid::as_raw(process::getppid());
        let (rank, rank_count) = ranks::rank();
        Some(match key {
            "tag" => tag,
            "argv" => self.shown_command.join("_"),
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
            _ => return self.value_with_argument(key),
        })
    }

    fn value_with_argument(&self, key: &str) -> Option<String> {
        let braced = |kind| key.strip_prefix(kind)?.strip_prefix('{')?.strip_suffix('}');
        Some(if let Some(name) = braced("env") {
            let exported = self.settings.exports.get(name).cloned();
            let value = exported.or_else(|| env::var(name).ok()).unwrap_or_default();
            shown(self.settings, &value, redaction::variable(name, &value))
        } else if let Some(name) = braced("cfg") {
            self.settings.spelling(named(&bare_name(name))?).to_owned()
        } else if let Some(hashed) = key.strip_suffix("_hash") {
            let whole = Self { shown_command: self.command.clone(), ..self.clone() };
            format!("{:x}", Md5::digest(whole.value(hashed)?))
        } else {
            let index: usize = key.strip_prefix("arg")?.parse().ok()?;
            self.shown_command.get(index).cloned().unwrap_or_default()
        })
    }
}

/// A few digits of a hash stand for what is left out, so that runs that differ in it stay apart.
fn shown(settings: &Settings, whole: &str, redacted: &str) -> String {
    if settings[RECORD_SECRETS] || whole == redacted {
        return whole.to_owned();
    }
    redacted.replace(LEFT_OUT, &format!("{:x}", Md5::digest(whole))[..6]).replace(' ', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_become_parts_of_one_name() {
        let mut settings = Settings::default();
        settings.turn(RECORD_SECRETS, true);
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

    #[test]
    fn arguments_that_are_not_recorded_stay_out_of_names() {
        let (settings, words) =
            (Settings::default(), ["app", "-n", "4", "abc"].map(OsString::from));
        let name = Placeholders::new(&settings, &words, 42).expand("%argt%|%arg3_hash%");
        assert_eq!(name, "app_-n_4_900150|900150983cd24fb0d6963f7d28e17f72");
    }
}
