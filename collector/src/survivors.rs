//! Finds processes of the run that have not announced themselves: children that are still
//! starting, that forked and recorded nothing, or that cannot load the runtime.

use rocsys_system::procfs::{self, Stat, StatField};
use rocsys_trace_schema::Survivor;
use std::{fs, thread, time::Duration};

/// The live processes started after `first_pid` whose environment holds `channel_name`.
pub(crate) fn find(first_pid: u32, channel_name: &str) -> Vec<Survivor> {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let last_pid =
        load.split_whitespace().last().and_then(|pid| pid.parse().ok()).unwrap_or(u32::MAX);
    let is_newer = |pid: &u32| pid.wrapping_sub(first_pid) <= last_pid.wrapping_sub(first_pid);
    let is_ours = |pid: &u32| String::from_utf8_lossy(&environment(*pid)).contains(channel_name);
    let describe = |pid| Some(Survivor { pid, name: procfs::process_name(pid)? });
    procfs::processes().filter(is_newer).filter(is_ours).filter_map(describe).collect()
}

/// Retries while the process is in `exec`, when its environment reads as empty. That lasts for as
/// long as the process waits for a CPU.
fn environment(pid: u32) -> Vec<u8> {
    const TRIES: usize = 200;
    let read = || fs::read(format!("/proc/{pid}/environ"));
    for _ in 0..TRIES {
        match read() {
            Ok(empty) if empty.is_empty() && is_in_exec(pid) => {
                thread::sleep(Duration::from_millis(1))
            }
            Ok(empty) if empty.is_empty() => break,
            settled => return settled.unwrap_or_default(),
        }
    }
    read().unwrap_or_default()
}

/// Whether it has an address space, and no code in it yet.
fn is_in_exec(pid: u32) -> bool {
    Stat::of(pid).is_ok_and(|stat| {
        stat.get(StatField::VirtualSize).is_some_and(|size| size != 0)
            && stat.get(StatField::EndOfCode) == Some(0)
    })
}
