//! Traces a library's functions by redirecting the references that lead into it.
//!
//! No symbol is exported, so every lookup gives what it would without us: a program that asks
//! whether the library is there gets the true answer, and stubs and other tools keep their calls.
//! The library's calls to itself are left alone, and so is a second copy of it.

use super::{
    library::{Dlsym, Library},
    new_files::LoadWatch,
    objects::{self, Object},
    source::{AllSources, Source},
    symbol_lookup::SymbolLookup,
};
use core::{
    ffi::{CStr, c_char, c_void},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

/// What a source says about its library.
pub(crate) struct Description {
    /// A function that only this kind of library defines.
    pub marker: &'static [u8],
    /// The first bytes of the names that can have a wrapper.
    pub initials: &'static [u8],
    /// The key of the configuration with which the library is left alone.
    pub turned_off_by: &'static str,
    /// Is given the library when it appears.
    pub adopt: fn(&Object),
    /// Our function for a symbol, if the adopted library has it.
    pub wrapper_of: fn(&[u8]) -> Option<usize>,
}

/// The first loaded library that fits a description. Its source passes on to it the hooks of
/// [`Source`] that have the same names.
pub(crate) struct RedirectedLibrary {
    description: Description,
    /// Where the library has the marker, or 0.
    marker_address: AtomicUsize,
    loads: LoadWatch,
    /// Whether the library came with the program, and so is in every file's scope.
    is_global: AtomicBool,
}

impl RedirectedLibrary {
    pub(crate) const fn new(description: Description) -> Self {
        let (marker_address, loads) = (AtomicUsize::new(0), LoadWatch::new());
        Self { description, marker_address, loads, is_global: AtomicBool::new(false) }
    }

    pub(crate) fn files_loaded(&self) {
        let Description { marker, turned_off_by, adopt, .. } = self.description;
        let Some(files) = self.loads.look(|config| !config.is_on(turned_off_by)) else { return };
        if objects::find(|object| self.is(object).then_some(())).is_some() {
            return files.for_each(|object| self.redirect_references_of(object));
        }
        let found = objects::find(|it| it.definition(&[marker]).inspect(|_| adopt(it)));
        self.marker_address.store(found.unwrap_or(0), Relaxed);
        if found.is_some() {
            self.is_global.store(files.are_first, Relaxed);
            objects::for_each(|object| self.redirect_references_of(object));
        }
    }

    pub(crate) fn answer_lookup(&self, lookup: SymbolLookup<'_>) -> Option<Dlsym> {
        unsafe extern "C" fn give_wrapper(_: *mut c_void, name: *const c_char) -> *const c_void {
            // SAFETY: these are the arguments of a call of `dlsym`.
            AllSources::stand_in(unsafe { CStr::from_ptr(name) }.to_bytes()).unwrap_or_default()
        }
        self.stand_in(lookup.name()).filter(|_| lookup.handle().is_none())?;
        let after = (lookup.scope == Library::NEXT).then_some(lookup.caller);
        let is_found = self.is_global.load(Relaxed) && self.will_be_found(lookup.name(), after);
        is_found.then_some(give_wrapper)
    }

    pub(crate) fn stand_in(&self, name: &[u8]) -> Option<*const c_void> {
        (self.marker_address.load(Relaxed) != 0).then_some(())?;
        Some((self.description.wrapper_of)(name)? as *const c_void)
    }

    /// Only the library's own function is replaced, and not a tool's or a stub's.
    pub(crate) fn may_replace(&self, name: &[u8], theirs: *const c_void) -> bool {
        self.stand_in(name).is_none() || self.defines(name, theirs as usize)
    }

    fn redirect_references_of(&self, object: &Object) {
        if self.is(object) {
            return;
        }
        object.each_reference(self.description.initials, |symbol, reference| {
            let Some(wrapper) = self.stand_in(symbol) else { return };
            let leads_here = match object.target(&reference) {
                Some(address) => self.defines(symbol, address),
                None => self.will_be_found(symbol, None),
            };
            if leads_here {
                object.redirect(&reference, wrapper as usize);
            }
        });
    }

    fn is(&self, object: &Object) -> bool {
        let (address, marker) = (self.marker_address.load(Relaxed), self.description.marker);
        address != 0 && object.contains(address) && object.definition(&[marker]) == Some(address)
    }

    fn defines(&self, symbol: &[u8], address: usize) -> bool {
        objects::find(|object| self.is(object).then(|| object.definition(&[symbol])).flatten())
            == Some(address)
    }

    /// Whether a search for `symbol`, from the start or after the file that holds `after`, is sure
    /// to end in the library.
    fn will_be_found(&self, symbol: &[u8], mut after: Option<usize>) -> bool {
        let (mut is_first, mut definition_count) = (false, 0);
        objects::for_each(|object| {
            if after.is_some() {
                after = after.filter(|&caller| !object.contains(caller));
            } else if object.definition(&[symbol]).is_some() {
                is_first |= definition_count == 0 && self.is(object);
                definition_count += 1;
            }
        });
        is_first && (definition_count == 1 || self.is_global.load(Relaxed))
    }
}
