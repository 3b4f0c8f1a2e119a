//! Gathers the processes of a run that were not traced.

use rocsys_runtime::{
    config::{Field, key},
    untraced::{Cause, Message, Table, Ticket},
};
use rocsys_system::procfs;
use rocsys_trace_schema::{Recorder, UntracedProcess};
use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    io,
    sync::atomic::Ordering::{Relaxed, SeqCst},
};

/// No more are named, so that a run can go on for ever.
const MAX_NAMED: usize = 10_000;

/// Made before the program starts, and handed to [`collect`](crate::collect()).
pub struct Untraced {
    /// The table's id, and the table.
    shared: io::Result<(i32, &'static Table)>,
    /// What the launcher and the collector have seen for themselves.
    seen: Vec<UntracedProcess>,
    reported: BTreeMap<Ticket, UntracedProcess>,
    withdrawn: BTreeSet<Ticket>,
    has_more: bool,
}

impl Untraced {
    pub fn create() -> Self {
        let token = RandomState::new().hash_one(std::process::id());
        let shared = create_table().inspect(|(_, table)| table.token.store(token, Relaxed));
        Self {
            shared,
            seen: Vec::new(),
            reported: BTreeMap::new(),
            withdrawn: BTreeSet::new(),
            has_more: false,
        }
    }

    /// What the runtime needs in order to find the table.
    pub fn runtime_fields(&self) -> String {
        self.shared.as_ref().map_or(String::new(), |(id, table)| {
            format!(
                "{}{}",
                Field(key::TABLE, id),
                Field(key::TABLE_TOKEN, table.token.load(Relaxed))
            )
        })
    }

    /// Tells the processes that start from now on whether to record.
    pub(crate) fn set_switch(&self, is_on: bool) {
        self.shared
            .iter()
            .for_each(|(_, table)| table.is_switched_off.store((!is_on).into(), SeqCst));
    }

    pub fn add(&mut self, process: UntracedProcess) {
        self.has_more |= self.seen.len() == MAX_NAMED;
        self.seen.extend((self.seen.len() < MAX_NAMED).then_some(process));
    }

    /// Empties the table, so that it does not fill.
    pub(crate) fn drain(&mut self) {
        let table = self.shared.as_ref().ok().map(|shared| shared.1);
        // Reading the entries would allocate their pages, and most runs post nothing.
        let table = table.filter(|table| table.posted.load(Relaxed) > 0);
        for message in table.into_iter().flat_map(Table::take) {
            match message {
                Message::Report { ticket, pid, cause, name } => {
                    let name = String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned();
                    let cause = cause.text().to_owned();
                    self.reported.insert(ticket, UntracedProcess { pid, name, cause });
                }
                Message::Withdrawal(ticket) => _ = self.withdrawn.insert(ticket),
            }
        }
        self.withdrawn.retain(|ticket| self.reported.remove(ticket).is_none());
        while self.reported.len() > MAX_NAMED {
            self.has_more |= self.reported.pop_last().is_some();
        }
        while self.withdrawn.len() > MAX_NAMED {
            self.withdrawn.pop_first();
        }
    }

    /// The untraced processes so far that have no `allowed` name, each once, for a snapshot.
    pub(crate) fn so_far(&self, allowed: &[String]) -> Vec<UntracedProcess> {
        let (all, mut pids) =
            (self.seen.iter().chain(self.reported.values().rev()), BTreeSet::new());
        all.filter(|it| pids.insert(it.pid) && !allowed.contains(&it.name)).cloned().collect()
    }

    /// Adds them to the statement of trust, and says whether there were any. Those with an
    /// `allowed` name are no loss.
    pub(crate) fn finish(mut self, allowed: &[String], recorder: &mut Recorder) -> bool {
        self.drain();
        match &self.shared {
            Ok((_, table)) if table.overflowed.load(Relaxed) != 0 || self.has_more => {
                recorder.report_loss("more processes were not traced than could be named");
            }
            Ok(_) => {}
            Err(error) => recorder.warn(format!(
                "children that cannot be traced go unnoticed, for lack of System V shared memory: {error}"
            )),
        }
        // A process that was turned away reports that too, and knows less of the cause.
        let refused: BTreeSet<u32> = self.seen.iter().map(|it| it.pid).collect();
        self.reported.retain(|_, it| !refused.contains(&it.pid));
        // A process is reported again at each `exec`, and keeps its last name. The shells of
        // `system` and `popen` all carry their parent's pid.
        let mut known = BTreeSet::new();
        let mut all: Vec<_> =
            self.seen.into_iter().chain(self.reported.into_values()).rev().collect();
        all.retain(|it| {
            it.cause == Cause::ShellWithoutRuntime.text()
                || known.insert((it.pid, it.cause.clone()))
        });
        let has_any = !all.is_empty();
        let (expected, lost): (Vec<_>, Vec<_>) =
            all.into_iter().rev().partition(|it| allowed.contains(&it.name));
        lost.into_iter().for_each(|process| recorder.untraced(process));
        let names = Vec::from_iter(BTreeSet::from_iter(expected.into_iter().map(|it| it.name)));
        if !names.is_empty() {
            recorder.warn(format!("untraced, as ALLOW_UNTRACED allows: {}", names.join(", ")));
        }
        has_any
    }
}

/// Describes a process that the collector has refused.
pub(crate) fn describe(pid: u32, cause: String) -> UntracedProcess {
    let name = procfs::process_name(pid).unwrap_or_else(|| "(unnamed)".to_owned());
    UntracedProcess { pid, name, cause }
}

/// The segment is removed at once, so it goes with its last process, however that ends. Linux
/// lets others attach it until then.
#[allow(unsafe_code)]
fn create_table() -> io::Result<(i32, &'static Table)> {
    // SAFETY: the segment is new, zeroed and as long as a table, which is only atomics. It is
    // never detached.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, size_of::<Table>(), 0o600);
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        let address = libc::shmat(id, std::ptr::null(), 0);
        let failure = (address as isize == -1).then(io::Error::last_os_error);
        libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
        failure.map_or_else(|| Ok((id, &*address.cast())), Err)
    }
}
