//! Changes entries and jump tables while every thread of the target stands still.
//!
//! Frida's own redirection writes while threads run, and so crashes one that has been preempted
//! within the five bytes of the jump.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libc::user_regs_struct as Registers;
use rocsys_rewriter::Patch;

use crate::copies::FILE_PREFIX;
use crate::process::{Process, has_ended, trace_error};
use crate::ptrace::{self, Thread};

/// How much of each stack is searched for the place that a signal handler will return to.
const STACK_LEN: usize = 32 << 10;
const MAX_TRIES: usize = 200;

pub(crate) struct Applied {
    /// Whether each patch is in place.
    pub is_done: Vec<bool>,
    pub pause: Duration,
}

pub(crate) fn apply(process: &Process, patches: &[&Patch]) -> Result<Applied> {
    let maps = process.maps()?;
    // An earlier attach that was killed outright has left its jumps.
    let is_leftover = |patch: &Patch, found: &[u8]| match *found {
        [0xe9, a, b, c, d] => maps
            .at((patch.address + 5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
            .is_some_and(|mapping| mapping.file_name().starts_with(FILE_PREFIX)),
        _ => false,
    };
    let entries: BTreeSet<u64> =
        patches.iter().filter(|it| it.function.is_some()).map(|it| it.address).collect();
    let (is_done, pause) = while_stopped(process, |threads| {
        let mut occupied = HashSet::new();
        for (thread, registers) in threads {
            occupied.extend(leave_entries(process, thread, *registers, &entries)?);
        }
        let write = |patch: &&Patch| {
            let found = process.read(patch.address, patch.old.len());
            let is_known = found == patch.old || found == patch.new || is_leftover(patch, &found);
            is_known
                && !occupied.contains(&patch.address)
                && process.write(patch.address, &patch.new).is_ok()
        };
        Ok(patches.iter().map(write).collect())
    })?;
    Ok(Applied { is_done, pause })
}

/// Returns the pause. A library that has been unloaded meanwhile is left alone.
pub(crate) fn undo(process: &Process, patches: &[&Patch]) -> Result<Duration> {
    let ((), pause) = while_stopped(process, |_| {
        for patch in patches.iter().rev() {
            if process.read(patch.address, patch.new.len()) == patch.new {
                process.write(patch.address, &patch.old)?;
            }
        }
        Ok(())
    })?;
    Ok(pause)
}

fn while_stopped<T: Send>(
    process: &Process,
    work: impl FnOnce(&[(Thread, Registers)]) -> Result<T> + Send,
) -> Result<(T, Duration)> {
    ptrace::on_tracer_thread(|| {
        let began = Instant::now();
        let (mut seen, mut stopped) = (HashSet::new(), Vec::new());
        // Until a thread has stopped, it may start another.
        loop {
            let new: Vec<i32> =
                process.threads().into_iter().filter(|&id| seen.insert(id)).collect();
            if new.is_empty() {
                break;
            }
            let mut seized = Vec::new();
            for id in new {
                match Thread::seize(id) {
                    Ok(thread) => seized.push(thread),
                    Err(_) if has_ended(id) => {}
                    Err(error) => return Err(trace_error(process.pid, error)),
                }
            }
            for thread in seized {
                stopped.extend(thread.wait()?.map(|stop| (thread, stop.registers)));
            }
        }
        let result = work(&stopped)?;
        drop(stopped);
        Ok((result, began.elapsed()))
    })
}

/// Lets a thread run on until it is not within the bytes of any jump, and is not going to return
/// there from a signal handler. Returns the entries that the thread still occupies after the last
/// try.
fn leave_entries(
    process: &Process,
    thread: &Thread,
    mut registers: Registers,
    entries: &BTreeSet<u64>,
) -> Result<Vec<u64>> {
    let (Some(&lowest), Some(&highest)) = (entries.first(), entries.last()) else {
        return Ok(Vec::new());
    };
    let covering = |address: u64| {
        let is_near = address > lowest && address < highest + 5;
        is_near.then(|| entries.range(address - 4..address).next().copied()).flatten()
    };
    let mut tries = 0;
    loop {
        let words = process.read_stack(registers.rsp, STACK_LEN);
        // An interrupted system call starts again two bytes earlier.
        let restart = (registers.orig_rax as i64 >= 0).then(|| registers.rip - 2);
        let places = [registers.rip].into_iter().chain(restart).chain(words);
        let occupied: Vec<u64> = places.filter_map(covering).collect();
        if occupied.is_empty() || tries == MAX_TRIES {
            return Ok(occupied);
        }
        tries += 1;
        thread.run_briefly().context("a thread of the process cannot be stopped")?;
        match thread.wait()? {
            Some(stop) => registers = stop.registers,
            None => return Ok(Vec::new()),
        }
    }
}
