//! A real session with no collector, for unit tests.

use super::{SESSION, connection, restart};
use crate::{
    config::Config,
    core::{message::Message, selection, thread::Thread},
    record::{self, Kind, Record},
};
use std::{
    ffi::CStr,
    slice,
    sync::{Mutex, PoisonError},
    thread,
};

/// Runs `work` on a new thread in a new session, which has the launcher's `fields`. Gives the kind
/// and the body of each record that this thread wrote.
pub(crate) fn record(fields: &str, work: impl FnOnce() + Send) -> Vec<(Kind, Vec<u8>)> {
    /// A process has one session.
    static IN_USE: Mutex<()> = Mutex::new(());
    let _in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    SESSION.close();
    SESSION.slots.retire();
    selection::reset();
    let config = format!("{fields}ring=4194304,tsc=,drop=,");
    restart::restart_with(Config(config.as_bytes()), || connection::start_memory().map(drop))
        .unwrap();
    let work_and_read = || {
        work();
        read_own_ring()
    };
    thread::scope(|scope| scope.spawn(work_and_read).join().unwrap())
}

fn read_own_ring() -> Vec<(Kind, Vec<u8>)> {
    let writer = &Thread::current().writers[0];
    if writer.control.get().is_none() {
        return Vec::new();
    }
    assert!(writer.head.get() <= writer.mask.get(), "the ring has wrapped");
    // SAFETY: the ring is new, and this thread has written that much of it.
    let mut bytes = unsafe { slice::from_raw_parts(writer.ring.get(), writer.head.get() as usize) };
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let Record { kind, body, .. } = Record::parse(bytes, 0).unwrap();
        records.push((kind, body.to_vec()));
        bytes = &bytes[record::padded_len(body.len())..];
    }
    records
}

/// The pushes, pops and marks among `records`, as in `outer( mark inner( ) )`.
pub(crate) fn outline(records: &[(Kind, Vec<u8>)]) -> String {
    let words = records.iter().filter_map(|(kind, body)| match kind {
        Kind::Push => Some(format!("{}(", String::from_utf8_lossy(body))),
        Kind::Pop => Some(")".to_owned()),
        Kind::Mark => Some(String::from_utf8_lossy(body).into_owned()),
        _ => None,
    });
    words.collect::<Vec<_>>().join(" ")
}

pub(crate) fn name(text: &'static CStr) -> Message {
    // SAFETY: the string is static.
    unsafe { Message::new(text.as_ptr()) }
}
