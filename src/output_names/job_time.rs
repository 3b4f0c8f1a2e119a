//! One time stamp in the paths of all ranks of a job.

use crate::ranks::{self, JobIdentity};
use md5::{Digest, Md5};
use std::{
    fs,
    io::{self, ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

/// How long after the first rank of a job with no id another can still be one of its own.
const START_SPREAD: Duration = Duration::from_secs(600);

/// Agrees with the job's other ranks on the time stamp in their paths: that of the first to
/// start, with a number added if another job has it. `claim` takes this rank's place under a time
/// stamp, and fails with `AlreadyExists` if an earlier job's rank has it.
///
/// The ranks share nothing but `directory`, so they agree by hidden files there, each written
/// once. Locks would not do: many cluster file systems have none.
pub(super) fn agree(
    directory: &Path,
    own_time: &str,
    claim: impl Fn(&str) -> io::Result<()>,
) -> io::Result<String> {
    const MAX_TRIES: usize = 1000;
    let JobIdentity { description, has_id } = ranks::job();
    let job = short_hash(&description);
    let name = |attempt: usize| format!(".job-{job}-{attempt}");
    fs::create_dir_all(directory)?;
    let earlier = (0..).take_while(|&it| directory.join(name(it)).exists()).count();
    for name in (earlier.saturating_sub(1)..).take(MAX_TRIES).map(name) {
        let path = directory.join(&name);
        if !path.exists() {
            publish(&path, &reserve_time(directory, own_time, &name)?)?;
        } else if !has_id && age(&path, directory)? > START_SPREAD {
            continue;
        }
        let time = fs::read_to_string(&path)?;
        match claim(&time) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|()| time),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

fn short_hash(text: &str) -> String {
    format!("{:x}", Md5::digest(text))[..12].to_owned()
}

fn reserve_time(directory: &Path, own_time: &str, job: &str) -> io::Result<String> {
    let (mut time, mut number) = (own_time.to_owned(), 1);
    loop {
        let path = directory.join(format!(".time-{}", short_hash(&time)));
        publish(&path, job)?;
        if fs::read_to_string(path)? == job {
            return Ok(time);
        }
        number += 1;
        time = format!("{own_time}_{number}");
    }
}

/// Makes `path` appear with all its text, unless it exists.
fn publish(path: &Path, text: &str) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let mut builder = tempfile::Builder::new();
    builder.permissions(fs::Permissions::from_mode(0o666));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    // Closing it first makes a network file system show the text to other hosts.
    match file.into_temp_path().persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// By the file system's clock, since those of the hosts may disagree.
fn age(path: &Path, directory: &Path) -> io::Result<Duration> {
    let now = tempfile::tempfile_in(directory)?.metadata()?.modified()?;
    Ok(now.duration_since(path.metadata()?.modified()?).unwrap_or_default())
}
