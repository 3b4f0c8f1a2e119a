//! Follows libraries that are loaded with `RTLD_DEEPBIND`.
//!
//! Such a library looks in its own dependencies first, and so finds the real ROCTX, `hsa_init` and
//! `dlsym` instead of ours. Those references are redirected before its constructors run. The flag
//! cannot be seen from here, but in any other library they lead to ours already, or soon would.

use super::dlsym;
use crate::core::{
    objects::{self, Object},
    source::{AllSources, Source},
};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// How many files had been loaded at the last look, and whether any was a target of a source.
static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
static HAD_TARGET: AtomicBool = AtomicBool::new(false);

/// Looks at the files that are new. The loader must be starting one, which keeps it from loading
/// others and means that all are relocated.
pub(super) fn redirect_new_files() {
    let loads = objects::find(|object| Some(object.loads)).unwrap_or(0);
    let seen = LOADS_SEEN.swap(loads, Relaxed);
    if loads == seen {
        return;
    }
    let (mut count, mut has_target) = (0u64, false);
    objects::for_each(|object| {
        count += 1;
        has_target |= !is_ours(object) && AllSources::is_deep_binding_target(object);
    });
    let had_target = HAD_TARGET.swap(has_target, Relaxed);
    // The files that come with the program all search the global scope.
    if has_target && seen != 0 {
        let mut old_count = if had_target { count.saturating_sub(loads - seen) } else { 0 };
        objects::for_each(|object| match old_count.checked_sub(1) {
            Some(fewer) => old_count = fewer,
            None => redirect_references(object),
        });
    }
}

fn is_ours(object: &Object) -> bool {
    object.contains(is_ours as *const () as usize)
}

fn redirect_references(object: &Object) {
    let is_wanted = |initial| initial == b'd' || AllSources::is_deep_binding_initial(initial);
    object.each_reference_by_initial(is_wanted, |symbol, reference| {
        let target = object.target(&reference);
        let real = || target.or_else(|| only_other_definition(symbol));
        let ours = match symbol {
            b"dlsym" => real().and_then(dlsym::stand_in_for),
            _ => AllSources::deep_binding_stand_in(object, symbol, &real),
        };
        if let Some(ours) = ours.filter(|&ours| Some(ours) != target && comes_first(symbol)) {
            object.redirect(&reference, ours);
        }
    });
}

/// Whether the global scope leads to our definition, and not to one of the program's own.
fn comes_first(symbol: &[u8]) -> bool {
    objects::find(|object| object.definition(&[symbol]).map(|_| is_ours(object))) == Some(true)
}

/// Where a reference that is not yet bound must lead if not to ours.
fn only_other_definition(symbol: &[u8]) -> Option<usize> {
    objects::only_definition(symbol, |object| !is_ours(object))
}
