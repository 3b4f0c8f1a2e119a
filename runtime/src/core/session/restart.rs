//! Replaces a session that has ended, in a process whose threads may still be inside its writer.
//!
//! So the next header takes the address of the last, which such a thread may still read.

use super::{CONNECTED, SESSION, Session, connect, gate, prepare_with, sandbox, save_config, sys};
use crate::{config::Config, core::filters, shared::HEADER_LEN, untraced::Cause};
use core::sync::atomic::Ordering::*;

/// Call once the session before is closed and retired.
pub(crate) fn restart(config: Config<'_>) -> Option<()> {
    restart_with(config, connect)
}

pub(super) fn restart_with(config: Config<'_>, connect: fn() -> Result<(), Cause>) -> Option<()> {
    if super::config().0.is_empty() {
        prepare_with(config.0)?;
    } else {
        save_config(config.0)?;
        gate::configure(super::config());
    }
    SESSION.stalled_at.store(0, Relaxed);
    let id = gate::advance();
    _ = SESSION.first_attached_id.compare_exchange(0, id, Relaxed, Relaxed);
    SESSION.id.store(id, SeqCst);
    // The attaching tool has got this far under the filters that the process has now.
    filters::trust(sandbox::count());
    connect().ok()?;
    SESSION.state.store(CONNECTED, SeqCst);
    // A thread that checked the gate since the last change has cached that it is not traced.
    gate::advance();
    Some(())
}

/// Gives the address that the new `header` has from now on.
pub(super) fn take_place_of_last(header: usize) -> Option<usize> {
    const MOVE_TO: usize = 3;
    match SESSION.header.load(Relaxed) as usize {
        0 => Some(header),
        // SAFETY: one header replaces another, at once for all threads.
        last => unsafe {
            sys::call(sys::number::MREMAP, [header, HEADER_LEN, HEADER_LEN, MOVE_TO, last])
        },
    }
}

impl Session {
    /// Whether a collector still takes this process's records.
    pub(crate) fn is_being_read(&self) -> bool {
        if self.state.load(Acquire) != CONNECTED || self.header().closed.load(Relaxed) != 0 {
            return false;
        }
        let before = self.header().heartbeat.load(Relaxed);
        (0..200).any(|_| {
            sys::sleep(10 * sys::MILLISECOND);
            self.header().heartbeat.load(Relaxed) != before
        })
    }

    /// Whether the session `id` was started by an attach to this very process, and so has not
    /// lost its slots to a `fork`.
    pub(crate) fn is_attached(&self, id: u32) -> bool {
        (1..=id).contains(&self.first_attached_id.load(Relaxed))
    }
}
