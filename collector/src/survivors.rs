//! Finds processes of the run that have not announced themselves: children that are still
//! starting, that forked and recorded nothing, or that cannot load the runtime.

use rocsys_trace_schema::Survivor;
use std::fs;

/// The live processes started after `first_pid` whose environment holds `channel_name`.
pub fn find(first_pid: u32, channel_name: &str) -> Vec<Survivor> {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let last_pid =
        load.split_whitespace().last().and_then(|pid| pid.parse().ok()).unwrap_or(u32::MAX);
    let is_newer = |pid: &u32| pid.wrapping_sub(first_pid) <= last_pid.wrapping_sub(first_pid);
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_ours = |pid: &u32| {
        let read = || fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        // It reads as empty for a moment during `exec`, which a second look gets past.
        let environment = Some(read()).filter(|it| !it.is_empty()).unwrap_or_else(read);
        String::from_utf8_lossy(&environment).contains(channel_name)
    };
    let describe = |pid| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        Some(Survivor { pid, name: name.trim_end().to_owned() })
    };
    pids.filter(is_newer).filter(is_ours).filter_map(describe).collect()
}
