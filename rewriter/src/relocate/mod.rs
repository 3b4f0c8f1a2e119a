//! Builds the probed copies of the selected functions for a given address.
//!
//! Nothing here knows how the result is delivered: into a new file or into a live process.

mod assembler;
mod builder;
mod copier;
mod emitter;
mod probe;

use std::ops::Range;

use gimli::UnwindContext;
use rocsys_system::debug_info::OriginsWriter;

use crate::analysis::{Analysis, JUMP_SIZE};
use crate::error::{Error, Result};
use crate::function::Function;
use crate::module::Module;
use crate::unwind::table::{Frame, Table, UnwindTables};
use builder::Builder;
pub use probe::PROBE_SYMBOLS;

/// What the copies of functions hold.
#[derive(Clone, Debug)]
pub struct RelocateOptions {
    /// Whether to add probes at all; without them, a benchmark measures the cost of moving alone.
    pub probes: bool,
    /// Whether copies call each other directly, and not through the jumps at the old entries.
    pub direct_calls: bool,
}

impl Default for RelocateOptions {
    fn default() -> Self {
        Self { probes: true, direct_calls: true }
    }
}

/// Bytes to be mapped at a page boundary.
#[derive(Default)]
pub(crate) struct Region {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Region {
    pub(crate) fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }
}

pub(crate) struct MovedFunction {
    /// Its index in the list that was given.
    pub function: usize,
    /// Where the 5-byte jump to the copy belongs: the old entry, or just after its `endbr64`.
    pub redirect_at: u64,
    /// The first part starts with the entry.
    pub parts: Vec<MovedPart>,
}

impl MovedFunction {
    pub(crate) fn new_entry(&self) -> u64 {
        self.parts[0].new.start
    }

    /// The instruction that belongs at `redirect_at`.
    pub(crate) fn redirect(&self) -> Result<[u8; JUMP_SIZE as usize]> {
        let [a, b, c, d] = displacement(self.redirect_at + JUMP_SIZE, self.new_entry())?;
        Ok([0xe9, a, b, c, d])
    }
}

pub(crate) struct MovedPart {
    pub old: Range<u64>,
    pub new: Range<u64>,
}

/// A change to a jump table or a table of labels in the module's own data.
///
/// Old and new values are both right at any moment, since a copy has the state of its original at
/// every instruction. Until all are applied, though, an exit probe may be missed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TablePatch {
    /// Store these four bytes.
    Offset { slot: u64, value: [u8; 4] },
    /// Store this address plus the load bias.
    Pointer { slot: u64, target: u64 },
}

/// Moved code and all it needs. Addresses count like the module's link-time addresses, and the
/// regions hold no absolute ones, so the whole works at any load bias.
pub(crate) struct Relocated {
    /// Executable.
    pub code: Region,
    /// Writable. It starts with one slot for each of [`PROBE_SYMBOLS`], to be filled in.
    pub data: Region,
    /// Read-only exception tables, and the last of the regions.
    pub exception_tables: Region,
    /// The descriptors of all sites, within `data`.
    pub descriptors: Range<u64>,
    pub functions: Vec<MovedFunction>,
    pub table_patches: Vec<TablePatch>,
    pub thunks: Range<u64>,
    pub frames: Vec<Frame>,
    pub origins: OriginsWriter,
}

impl Relocated {
    /// Unwind tables for the new code alone, to be placed at a 4-byte aligned address.
    pub(crate) fn unwind_tables(&self, address: u64) -> Result<UnwindTables> {
        let mut table = Table::new(address);
        table.append(&self.frames)?;
        table.finish()
    }
}

impl Module<'_> {
    /// Copies the selected ones of `functions` to `base`, a page boundary within 2 GiB of the whole
    /// module. Small functions that catch exceptions are copied too.
    /// The sizes of the result do not depend on `base`. Copies that are not going to be part of the
    /// module need its `lone_return`.
    pub(crate) fn relocate(
        &self,
        functions: &[Function],
        base: u64,
        lone_return: Option<u64>,
        options: &RelocateOptions,
    ) -> Result<Relocated> {
        let mut builder = Builder::new(self, base, lone_return);
        let mut context = UnwindContext::new();
        for (index, function) in functions.iter().enumerate().filter(|(_, f)| f.is_moved()) {
            let depth =
                if options.probes && function.is_selected() { function.loop_depth } else { 0 };
            let analysis = Analysis::new(
                &self.survey,
                &self.survey.groups[function.group],
                depth,
                &mut context,
            );
            let added = analysis
                .ok()
                .and_then(|analysis| builder.add(index, function, &analysis, options.probes));
            added.ok_or(Error::Damaged("a selected function cannot be moved"))?;
        }
        builder.link(options.direct_calls)
    }
}

/// The 32-bit field that leads from one address to another.
pub(crate) fn displacement(from: u64, to: u64) -> Result<[u8; 4]> {
    i32::try_from(to.wrapping_sub(from) as i64).map(i32::to_le_bytes).map_err(|_| Error::OutOfReach)
}
