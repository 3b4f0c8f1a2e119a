//! The return addresses that are in no stack, because a probed function has handed its own to one
//! of the runtime's stubs in order to make a tail call.

use super::cfi::{Formula, Recovery, Rule};
use foldhash::{HashMap, HashSet};
use gimli::{DW_OP_deref, DW_OP_dup, DW_OP_lit8, DW_OP_minus};
use rocsys_runtime::record::TAIL_CALL_STUB_LEN;
use std::{
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

/// A sample from perf can arrive a few passes of the drain loop before the record of its stub.
const TIMEOUT: Duration = Duration::from_millis(500);
/// Stands for the latest process to announce a stub, from which a child may have inherited it.
const ANY_PROCESS: u32 = 0;

/// Written by the drain loop, and read by the unwinder.
#[derive(Default)]
pub(super) struct TailCallStubs {
    known: Mutex<Known>,
    has_grown: Condvar,
}

#[derive(Default)]
struct Known {
    /// By pid and the stub's address.
    callers: HashMap<(u32, u64), u64>,
    /// Processes for which a stub's record once failed to arrive. They are not waited for again.
    silent: HashSet<u32>,
}

impl TailCallStubs {
    pub(super) fn add(&self, pid: u32, stub: u64, caller: u64) {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.callers.extend([((pid, stub), caller), ((ANY_PROCESS, stub), caller)]);
        self.has_grown.notify_all();
    }

    /// The return address that the stub at `ip` stands for.
    pub(super) fn caller(&self, pid: u32, ip: u64) -> Option<u64> {
        let stub = ip - ip % TAIL_CALL_STUB_LEN as u64;
        let find = |known: &Known| {
            [pid, ANY_PROCESS].iter().find_map(|&pid| known.callers.get(&(pid, stub)).copied())
        };
        let is_due = |known: &mut Known| find(known).is_none() && !known.silent.contains(&pid);
        let (mut known, wait) =
            self.has_grown.wait_timeout_while(self.known.lock().ok()?, TIMEOUT, is_due).ok()?;
        if wait.timed_out() {
            known.silent.insert(pid);
        }
        find(&known)
    }
}

/// Only a stub's rule for its return address begins by looking at the usual place.
pub(super) fn is_stub(rule: &Rule) -> bool {
    rule.registers.iter().any(|(register, recovery)| {
        *register == gimli::X86_64::RA.0
            && matches!(recovery, Recovery::SavedAt(Formula::Expression(code))
                if code.starts_with(&[DW_OP_lit8.0, DW_OP_minus.0, DW_OP_dup.0, DW_OP_deref.0]))
    })
}
