//! Delivers probed copies into a process that is running.
//!
//! The copies become a shared object that is linked for one address, so that every unwinder finds
//! their tables through the loader. The module itself gets [`Patch`]es, which can be undone.

mod shared_object;

use std::ops::Range;

use crate::analysis::JUMP_SIZE;
use crate::error::{Error, Hazard, Result};
use crate::function::Function;
use crate::image::PAGE;
use crate::module::Module;
use crate::relocate::{RelocateOptions, TablePatch};
use crate::select::{Decision, Selection, Skipped};

/// Bytes to change in a process.
#[derive(Clone, Debug)]
pub struct Patch {
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
    /// For the jump at an entry, the function's index in the list that was given.
    pub function: Option<usize>,
}

/// What probes one module of a process. All addresses are those of the process.
pub struct LiveCopies {
    /// A shared object that works only if it is loaded with no bias.
    pub shared_object: Vec<u8>,
    /// A pointer for each of [`PROBE_SYMBOLS`](crate::PROBE_SYMBOLS), to be filled in.
    pub slots: u64,
    /// The 16-byte descriptors of the sites.
    pub descriptors: Range<u64>,
    /// Tables come first, so that no copy runs before its jumps stay inside it.
    pub patches: Vec<Patch>,
}

impl Module<'_> {
    /// [`Module::select`], without what cannot be moved out of the module. If `is_running`, it is
    /// also without what cannot be redirected while threads are inside it.
    pub fn select_for_process(&self, selection: &Selection, is_running: bool) -> Vec<Function> {
        let mut functions = self.select(selection);
        let has_lone_return = self.survey.lone_return().is_some();
        for function in functions.iter_mut().filter(|it| it.is_moved()) {
            let group = &self.survey.groups[function.group];
            let hazard = if is_running && function.entry_is_revisited {
                Hazard::BranchIntoEntry
            } else if self.survey.must_ask_from_module(group, has_lone_return) {
                Hazard::LoaderCall
            } else {
                continue;
            };
            function.decision = Decision::Skipped(Skipped::Unsafe(hazard));
            function.loops.clear();
        }
        functions
    }

    /// Builds the copies for the page at `address`, in a process that has the module at its
    /// link-time addresses plus `bias`. Their size does not depend on either.
    pub fn copy_for_process(
        &self,
        functions: &[Function],
        bias: u64,
        address: u64,
        options: &RelocateOptions,
    ) -> Result<LiveCopies> {
        let base = (address + PAGE).wrapping_sub(bias);
        let relocated = self.relocate(functions, base, self.survey.lone_return(), options)?;
        let image = &self.survey.image;
        let placed = |address: u64| address.wrapping_add(bias);
        let in_file = |at: u64, len: u64| image.bytes(at..at + len).map(<[u8]>::to_vec);
        // Not every linker also leaves the value of a relocated pointer in its slot.
        let pointers = self.survey.relocations.pointers.iter().map(|&(value, slot)| (slot, value));
        let pointers: foldhash::HashMap<_, _> = pointers.collect();

        let mut patches = Vec::new();
        for patch in &relocated.table_patches {
            let (slot, old, new) = match *patch {
                TablePatch::Offset { slot, value } => (slot, in_file(slot, 4), value.to_vec()),
                TablePatch::Pointer { slot, target } => {
                    let bytes = |address| placed(address).to_le_bytes().to_vec();
                    let old = pointers.get(&slot).copied();
                    let old = old.or_else(|| image.read(slot).map(u64::from_le_bytes));
                    (slot, old.map(bytes), bytes(target))
                }
            };
            let old = old.ok_or(Error::Damaged("a jump table lies outside the file"))?;
            patches.push(Patch { address: placed(slot), old, new, function: None });
        }
        for moved in &relocated.functions {
            patches.push(Patch {
                address: placed(moved.redirect_at),
                old: in_file(moved.redirect_at, JUMP_SIZE)
                    .ok_or(Error::Damaged("a function lies outside the file"))?,
                new: moved.redirect()?.to_vec(),
                function: Some(moved.function),
            });
        }
        Ok(LiveCopies {
            shared_object: shared_object::write(&relocated, bias)?,
            slots: placed(relocated.data.address),
            descriptors: placed(relocated.descriptors.start)..placed(relocated.descriptors.end),
            patches,
        })
    }
}
