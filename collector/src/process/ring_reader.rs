//! Reads one ring until it has to wait for another. Nearly every record takes the fast path here.

use super::{
    Output, ThreadRing, domains::Domains, live_thread::LiveThread, probes::Sites,
    python::PythonProcess, state::ProcessState,
};
use crate::clock::{Converter, Ticks};
use rocsys_runtime::{
    record::{Body, DomainPop, DomainPush, Kind, PythonCall, Record},
    shared::Header,
};
use rocsys_trace_schema::Nanos;

pub(super) struct RingReader<'a> {
    pub now: Ticks,
    /// The time of the earliest record in any other ring.
    pub next_elsewhere: u64,
    /// Whether a thread has several rings, so that no record may be taken out of order.
    pub is_strict: bool,
    pub header: &'a Header,
}

impl RingReader<'_> {
    /// Gives the time of the first record that has to wait for other rings.
    pub(super) fn read(
        &self,
        ThreadRing { ring, thread: owner, .. }: &mut ThreadRing,
        process: &mut ProcessState,
        clock: &mut Converter<'_>,
        output: &mut Output,
    ) -> Option<Ticks> {
        let local_limit = if self.is_strict { self.next_elsewhere } else { u64::MAX };
        loop {
            let ProcessState { threads, sites, domains, python, .. } = process;
            if let Some(thread) = owner.and_then(|place| threads.get(place)) {
                ring.read(self.now, |record| {
                    record.time <= local_limit && {
                        let time = clock.nanos_at(Ticks(record.time));
                        self.take_quickly(record, time, thread, sites, domains, output)
                            || self.take_python_call(record, time, thread, sites, python, output)
                    }
                })?;
            }
            let mut has_taken = false;
            let next = ring.read(self.now, |record| {
                let is_due = record.time <= self.next_elsewhere
                    || record.time <= local_limit && process.is_thread_local(record);
                let is_taken = is_due && !(has_taken && has_fast_path(record.kind));
                if is_taken {
                    let time = clock.nanos_at(Ticks(record.time));
                    process.take(record, time, owner, output);
                }
                has_taken |= is_taken;
                is_taken
            })?;
            if !has_taken {
                return Some(next);
            }
        }
    }

    /// Takes a record of a frequent kind, unless it needs a definition from another thread. Every
    /// record that this declines goes to [`ProcessState::take`].
    #[inline(always)]
    fn take_quickly(
        &self,
        record: &Record<'_>,
        time: Nanos,
        thread: &mut LiveThread,
        sites: &mut Sites,
        domains: &Domains,
        output: &mut Output,
    ) -> bool {
        match record.kind {
            Kind::Push => {
                sites.unwind(thread, record.key, time, output);
                thread.push(record, time, output);
            }
            Kind::Pop => {
                sites.unwind(thread, record.key, time, output);
                thread.pop(record, time, output);
            }
            Kind::Mark => {
                sites.unwind(thread, record.key, time, output);
                thread.mark(record.body, time, output);
            }
            Kind::DomainPush => {
                let push = DomainPush::read(record.body).filter(|it| domains.knows(it.0.domain));
                let Some((push, name)) = push else { return false };
                sites.unwind(thread, record.key, time, output);
                domains.push(push, name, thread, time, output);
            }
            Kind::DomainPop => {
                let Some((pop, _)) = DomainPop::read(record.body) else { return false };
                sites.unwind(thread, record.key, time, output);
                thread.pop_in_domain(pop, time, output);
            }
            Kind::Enter | Kind::EnterByJump => return sites.enter(thread, record, time, output),
            Kind::Exit => return sites.exit(thread, record, time, self.header, output),
            _ => return false,
        }
        true
    }

    /// Another thread can have given the address of the code a new meaning, so a call waits its turn.
    #[inline(always)]
    fn take_python_call(
        &self,
        record: &Record<'_>,
        time: Nanos,
        thread: &mut LiveThread,
        sites: &mut Sites,
        python: &mut PythonProcess,
        output: &mut Output,
    ) -> bool {
        match (record.kind, PythonCall::read(record.body)) {
            (Kind::End, _) => {
                sites.unwind(thread, record.key, time, output);
                thread.end_event(time, output);
            }
            (Kind::PythonCall, Some((call, _))) if record.time <= self.next_elsewhere => {
                sites.unwind(thread, record.key, time, output);
                python.begin_call(call.code, time, thread, output);
            }
            _ => return false,
        }
        true
    }
}

fn has_fast_path(kind: Kind) -> bool {
    use Kind::*;
    matches!(
        kind,
        Push | Pop | Mark | DomainPush | DomainPop | Enter | EnterByJump | Exit | PythonCall
    )
}
