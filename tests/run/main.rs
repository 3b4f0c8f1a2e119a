//! `rocsys-run` on programs that need no GPU: what it records, and what it leaves alone.

mod busy_processes;
mod confined;
mod endings;
mod fixture;
mod flight;
mod harmless;
mod job_control;
mod launch;
mod markers;
mod settings;
mod stress;
mod trees;
mod untraced;

use rocsys_test_support::{Build, Running, Scratch, skip, tool};
use rocsys_trace_schema::{Ending, Nanos, Recording, Roles, Run, Sink, Slice};
use rustix::process::Pid;
use std::{collections::BTreeMap, fs, io, path::PathBuf};

fn program(name: &str) -> Option<PathBuf> {
    Build::c(format!("tests/run/programs/{name}.c")).roctx().compile()
}

/// The id of the launcher's child of that name.
fn child(launcher: &Running, name: &str) -> Pid {
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", launcher.pid())).unwrap();
    let has_name =
        |pid: &&str| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().trim() == name;
    Pid::from_raw(children.split_whitespace().find(has_name).unwrap().parse().unwrap()).unwrap()
}

/// The `unshare` command, if this user may make namespaces.
fn namespaces(scratch: &Scratch) -> Option<PathBuf> {
    let unshare = tool("unshare")?;
    let command = scratch.command(&unshare).args(["-Urnipf", "--mount-proc", "true"]);
    if !command.run().status.success() {
        skip("this user may not make namespaces");
        return None;
    }
    Some(unshare)
}

/// What the recording in `out/` holds, for checks too many or too large for the trace processor.
struct Recorded {
    run: Run,
    counts: BTreeMap<String, u64>,
}

impl Recorded {
    fn of(scratch: &Scratch) -> Self {
        let recording = Recording::open(scratch.recording()).unwrap();
        let mut recorded = Self { run: recording.run().clone(), counts: BTreeMap::new() };
        recording.replay(&mut recorded).unwrap();
        recorded
    }

    fn count(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    fn lines(&self) -> Vec<String> {
        self.counts.iter().map(|(name, count)| format!("{name}|{count}")).collect()
    }
}

impl Sink for Recorded {
    fn end(&mut self, slice: &Slice, _: Nanos, _: Ending) -> io::Result<()> {
        match self.counts.get_mut(&*slice.name) {
            _ if slice.roles.intersects(Roles::PROCESS | Roles::GARBAGE_COLLECTION) => {}
            Some(count) => *count += 1,
            None => _ = self.counts.insert(slice.name.to_string(), 1),
        }
        Ok(())
    }
}
