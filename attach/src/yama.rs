//! Whether the kernel's Yama module lets this user attach to processes.

use rustix::thread::{CapabilitySet, capabilities};

/// What keeps this user from attaching even to their own processes, with the fix.
pub fn obstacle() -> Option<String> {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?;
    let is_capable =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_PTRACE));
    obstacle_at(scope.trim(), is_capable, rustix::process::geteuid().is_root())
}

fn obstacle_at(scope: &str, is_capable: bool, is_root: bool) -> Option<String> {
    let fix = match scope {
        "3" => {
            "nobody may attach until the machine restarts, so start the program with \
                `rocsys-instrument -- PROGRAM` instead"
        }
        "1" | "2" if is_capable => return None,
        "1" | "2" if is_root => "start the container with --cap-add=SYS_PTRACE",
        "1" | "2" => "attach with sudo, or allow it with `sudo sysctl kernel.yama.ptrace_scope=0`",
        _ => return None,
    };
    Some(format!("kernel.yama.ptrace_scope is {scope}; {fix}"))
}

#[cfg(test)]
mod tests {
    use super::obstacle_at;

    #[test]
    fn the_fix_suits_the_scope_and_the_user() {
        assert_eq!([obstacle_at("0", false, false), obstacle_at("2", true, true)], [None, None]);
        for (scope, is_capable, is_root, fix) in [
            ("1", false, false, "sudo sysctl kernel.yama.ptrace_scope=0"),
            ("1", false, true, "--cap-add=SYS_PTRACE"),
            ("3", true, true, "until the machine restarts"),
        ] {
            let said = obstacle_at(scope, is_capable, is_root).unwrap();
            assert!(said.contains(&format!("is {scope};")) && said.contains(fix), "{said}");
        }
    }
}
