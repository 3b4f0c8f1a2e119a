//! Looks at one thread, and takes its stack when it is found blocked.

use super::{
    Catch, WaitEvent,
    account::{Account, Counters, Waited},
    kind::{self, BlockedCall},
    thread_files::{Buffer, Schedule, ThreadFiles, read_memory},
};
use crate::{
    boot_time,
    python::Interpreters,
    sampling::{
        Event, StackCopy,
        event::{RIP, RSP},
        python_frames::PythonFrames,
    },
};
use rocsys_trace_schema::{Nanos, WaitKind};
use std::io::{self, ErrorKind};

/// A stack that did not fit in its copy is copied again, at this size, once its block is long.
pub(in crate::sampling) const WHOLE_STACK_LEN: usize = 1 << 20;
const LONG_BLOCK: Nanos = 10_000_000;
const LONGEST_SKIP: Nanos = 100_000_000;
/// DWARF's numbers of the registers that hold a system call's arguments.
const ARGUMENT_REGISTERS: [usize; 6] = [5, 4, 1, 10, 8, 9];

impl BlockedCall {
    /// Up to `len` bytes of the stack of the thread `tid`, which is in this call.
    pub(in crate::sampling) fn copy_stack(&self, tid: u32, len: usize) -> io::Result<StackCopy> {
        let mut registers = [None; 17];
        (registers[RSP], registers[RIP]) =
            (Some(self.stack_pointer), Some(self.instruction_pointer));
        for (number, value) in ARGUMENT_REGISTERS.into_iter().zip(self.arguments) {
            registers[number] = self.is_in_system_call().then_some(value);
        }
        let bytes = read_memory(tid, self.stack_pointer, len)?;
        Ok(StackCopy { registers, address: self.stack_pointer, bytes, outer_frames: None })
    }
}

/// What all threads share during a pass, and what the pass has found.
pub(super) struct Pass {
    pub stack_len: usize,
    pub interpreters: Interpreters,
    pub buffer: Box<Buffer>,
    pub events: Vec<(Nanos, Event)>,
    /// Whether a thread has blocked or woken, or is running Python code.
    pub has_changes: bool,
    /// The time in which the threads have run, or wanted to, since the last pass.
    pub cpu_time: Nanos,
    /// Over the whole run, the blocked time whose stacks could not be read for lack of the right.
    pub forbidden_time: Nanos,
}

/// The block in which a thread was last found, while it lasts.
struct Asleep {
    since: Nanos,
    is_forbidden: bool,
    /// Its call and kind, if its stack is deeper than the copy.
    cut_short: Option<(BlockedCall, WaitKind)>,
}

pub(super) struct WatchedThread {
    pid: u32,
    tid: u32,
    files: ThreadFiles,
    /// `None` once the thread has ended. A main thread stays listed until the others have too.
    account: Option<Account>,
    schedule: Schedule,
    counters: Counters,
    asleep: Option<Asleep>,
    catches: u64,
}

impl WatchedThread {
    /// `born` is about when it was created, if that was during the watch.
    pub(super) fn new(
        pid: u32,
        tid: u32,
        born: Option<Nanos>,
        keeps_files: bool,
        pass: &mut Pass,
    ) -> Option<Self> {
        let mut files = ThreadFiles::new(pid, tid, keeps_files);
        let blocks = files.status(&mut pass.buffer)?.blocks;
        let Schedule { running, queued, .. } = files.schedule(&mut pass.buffer)?;
        let time = boot_time();
        let counters = match born {
            Some(born) => Counters {
                time: born.min(time.saturating_sub(running + queued)),
                ..Counters::default()
            },
            None => Counters { time, running, queued, blocks },
        };
        pass.events.push((time, Event::Wait { pid, tid, event: WaitEvent::Watched }));
        let (account, schedule) = (Some(Account::new(counters)), Schedule::default());
        Some(Self { pid, tid, files, account, schedule, counters, asleep: None, catches: 0 })
    }

    /// Whether it has been blocked for so long that a look can be left out at little loss.
    pub(super) fn can_be_skipped(&self, now: Nanos) -> bool {
        let unseen = now.saturating_sub(self.counters.time);
        let allowed = |it: &Asleep| ((self.counters.time - it.since) / 16).min(LONGEST_SKIP);
        self.asleep.as_ref().is_some_and(|asleep| unseen < allowed(asleep))
    }

    /// Gives false once the thread is no longer listed.
    pub(super) fn look(&mut self, pass: &mut Pass) -> bool {
        let schedule = self.files.schedule(&mut pass.buffer);
        let is_alive = match schedule.filter(|_| self.account.is_some()) {
            Some(schedule) if self.asleep.is_some() && schedule == self.schedule => {
                self.still_blocked(pass);
                true
            }
            Some(schedule) => self.look_closely(schedule, pass).is_some(),
            None => false,
        };
        if !is_alive {
            self.finish(pass);
        }
        schedule.is_some()
    }

    pub(super) fn finish(&mut self, pass: &mut Pass) {
        let time = boot_time();
        self.report(time, pass, |account, out| account.finish(time, out));
        if self.account.take().is_some() {
            self.send(time, WaitEvent::Unwatched, pass);
        }
    }

    fn still_blocked(&mut self, pass: &mut Pass) {
        let (time, Some(asleep)) = (boot_time(), &mut self.asleep) else { return };
        pass.forbidden_time += if asleep.is_forbidden { time - self.counters.time } else { 0 };
        self.counters.time = time;
        let is_long = time - asleep.since >= LONG_BLOCK;
        if let Some((call, kind)) = asleep.cut_short.take_if(|_| is_long)
            && let Ok(stack) = call.copy_stack(self.tid, WHOLE_STACK_LEN)
            && let python = self.python_frames(pass)
            && self.files.schedule(&mut pass.buffer) == Some(self.schedule)
        {
            self.send_catch(time, kind, Some(stack), python, pass);
        }
        self.report(time, pass, |account, out| account.still_blocked(time, out));
    }

    /// `None` if the thread has ended.
    fn look_closely(&mut self, before: Schedule, pass: &mut Pass) -> Option<()> {
        let is_denied = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
        let call = self.files.system_call(&mut pass.buffer).map(BlockedCall::parse);
        let mut is_forbidden = call.as_ref().is_err_and(is_denied);
        let is_running = matches!(call, Ok(None));
        let call = call.ok().flatten();
        let stack = call.as_ref().map(|call| call.copy_stack(self.tid, pass.stack_len));
        is_forbidden |= stack.as_ref().is_some_and(|it| it.as_ref().is_err_and(is_denied));
        let python = self.python_frames(pass);
        // A short block is caught only if it lasts until here, so all else is read afterwards.
        let schedule = if is_running { before } else { self.files.schedule(&mut pass.buffer)? };
        let (time, Schedule { running, queued, .. }) = (boot_time(), schedule);
        let (mut blocks, mut kind) = (self.counters.blocks, None);
        // A thread that has kept its CPU has not blocked, so its costly `status` need not be read.
        if !is_running || before.turns != self.schedule.turns {
            let status = self.files.status(&mut pass.buffer)?;
            blocks = status.blocks;
            kind = match (status.state, call.as_ref().map(|call| call.kind(self.pid))) {
                ('Z' | 'X', _) => return None,
                _ if is_running => None,
                ('R', None) => None,
                ('T' | 't', _) => Some(WaitKind::Signal),
                (_, None | Some(WaitKind::Blocked)) => {
                    Some(kind::of_kernel_function(&self.files.kernel_function()))
                }
                (_, kind) => kind,
            };
        }
        let counters = Counters { time, running, queued, blocks };
        pass.has_changes |= self.asleep.take().is_some() || blocks != self.counters.blocks;
        pass.cpu_time +=
            (running + queued).saturating_sub(self.counters.running + self.counters.queued);
        let elapsed = time - self.counters.time;
        (self.schedule, self.counters) = (schedule, counters);
        // If it ran meanwhile, the copy may be of no stack that it ever had.
        let Some(kind) = kind.filter(|_| schedule == before) else {
            self.report(time, pass, |account, out| account.running(counters, out));
            if let Some(frames) = python.filter(|_| is_running) {
                pass.has_changes = true;
                self.send(time, WaitEvent::Interpreting(time, frames), pass);
            }
            return Some(());
        };
        let stack = stack.and_then(Result::ok);
        self.catches += 1;
        let catch = self.catches;
        self.report(time, pass, |account, out| account.caught(counters, catch, out));
        pass.forbidden_time += if is_forbidden { elapsed } else { 0 };
        let is_cut = stack.as_ref().is_some_and(|it| it.bytes.len() == pass.stack_len);
        let cut_short = call.filter(|_| is_cut).map(|call| (call, kind));
        self.asleep = Some(Asleep { since: time, is_forbidden, cut_short });
        self.send_catch(time, kind, stack, python, pass);
        Some(())
    }

    fn python_frames(&self, pass: &Pass) -> Option<PythonFrames> {
        pass.interpreters.stack(self.pid, self.tid).map(PythonFrames::from)
    }

    fn send_catch(
        &self,
        time: Nanos,
        kind: WaitKind,
        stack: Option<StackCopy>,
        python: Option<PythonFrames>,
        pass: &mut Pass,
    ) {
        let catch = Catch { number: self.catches, kind, stack, python };
        self.send(time, WaitEvent::Caught(Box::new(catch)), pass);
    }

    fn report(
        &mut self,
        time: Nanos,
        pass: &mut Pass,
        update: impl FnOnce(&mut Account, &mut Vec<Waited>),
    ) {
        let mut waits = Vec::new();
        if let Some(account) = &mut self.account {
            update(account, &mut waits);
        }
        waits.into_iter().for_each(|waited| self.send(time, WaitEvent::Waited(waited), pass));
    }

    fn send(&self, time: Nanos, event: WaitEvent, pass: &mut Pass) {
        pass.events.push((time, Event::Wait { pid: self.pid, tid: self.tid, event }));
    }
}
