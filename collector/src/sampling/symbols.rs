//! Gives the addresses of one module their functions, files and lines.

use super::unwind::Place;
use object::{Object, ObjectSymbol, SymbolKind};
use rocsys_system::debug_info::{ElfFile, FrameFinder, Origins};
use rocsys_system::demangle;
use rocsys_trace_schema::Frame;
use std::ops::Range;

struct Function {
    addresses: Range<u64>,
    symbol: Box<str>,
}

/// What a module and its debug file say about its code.
#[derive(Default)]
pub(super) struct Symbols {
    /// In order of address.
    functions: Vec<Function>,
    frame_finder: Option<FrameFinder>,
    origins: Option<Origins>,
}

impl Symbols {
    pub(super) fn load(file: Option<&ElfFile>) -> Self {
        let Some(file) = file else { return Self::default() };
        let (frame_finder, debug_file) = file.frame_finder();
        let mut ranked = Vec::new();
        for elf in [Some(file), debug_file.as_ref()].into_iter().flatten().flat_map(ElfFile::parse)
        {
            for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
                let is_code = symbol.kind() == SymbolKind::Text && !symbol.is_undefined();
                let Some(name) = symbol.name().ok().filter(|_| is_code) else { continue };
                let name = name.split_once('@').map_or(name, |(unversioned, _)| unversioned);
                let addresses = symbol.address()..symbol.address().saturating_add(symbol.size());
                // Of several names for one function, callers know the public one.
                let underscores = name.len() - name.trim_start_matches('_').len();
                let rank = (addresses.is_empty(), symbol.is_local(), underscores, name.len());
                ranked.push((rank, Function { addresses, symbol: name.into() }));
            }
        }
        ranked.sort_by_key(|(rank, function)| (function.addresses.start, *rank));
        ranked.dedup_by_key(|(_, function)| function.addresses.start);
        let functions = ranked.into_iter().map(|(_, function)| function).collect();
        Self { functions, frame_finder, origins: Origins::of(file) }
    }

    fn symbol(&self, place: &Place) -> Option<&str> {
        let after = self.functions.partition_point(|it| it.addresses.start <= place.address);
        let Function { addresses, symbol } = &self.functions[after.checked_sub(1)?];
        // Assembly often gives no size, and a signal trampoline's entry starts a byte early.
        let starts_entry = |start: u64| addresses.start.wrapping_sub(start) <= 1;
        let is_unsized = addresses.is_empty() && place.function_start.is_some_and(starts_entry);
        (addresses.contains(&place.address) || is_unsized).then_some(symbol)
    }

    /// The function at a place, then those inlined into it there.
    pub(super) fn describe(&self, place: &Place) -> Vec<Frame> {
        let bare =
            Frame { module: place.module.path.clone(), address: place.address, ..Frame::default() };
        let mut frames = Vec::new();
        let old_address = self.origins.as_ref().and_then(|origins| origins.find(place.address));
        let address = old_address.unwrap_or(place.address);
        for frame in self.frame_finder.iter().flat_map(|finder| finder.frames(address)) {
            let name = frame.function.as_ref().and_then(|name| name.raw_name().ok());
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: name.map(|name| demangle(&name)).unwrap_or_default(),
                file: location.and_then(|it| it.file).unwrap_or_default().to_owned(),
                line: location.and_then(|it| it.line).unwrap_or(0),
                inlined: true,
                ..bare.clone()
            });
        }
        let mut outer = frames.pop().unwrap_or(bare);
        outer.inlined = false;
        if let Some(symbol) = self.symbol(place) {
            outer.function = demangle(without_clone_suffix(symbol));
        } else if outer.function.is_empty() {
            let file_name = outer.module.rsplit('/').next().unwrap_or_default();
            outer.function = match place.function_start {
                Some(start) => format!("{file_name}+{start:#x}"),
                None => file_name.to_owned(),
            };
        }
        frames.retain(|frame| !frame.function.is_empty());
        frames.push(outer);
        frames.reverse();
        frames
    }
}

/// The pieces and specialised copies that a compiler makes of a function count as that function.
fn without_clone_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 6] =
        [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm."];
    let first = SUFFIXES.into_iter().filter_map(|suffix| symbol.find(suffix)).min();
    &symbol[..first.filter(|&at| at > 0).unwrap_or(symbol.len())]
}

#[cfg(test)]
mod tests {
    use super::without_clone_suffix;

    #[test]
    fn clones_are_named_as_their_function_and_parallel_regions_are_not() {
        assert_eq!(without_clone_suffix("solve.constprop.0.isra.0.cold"), "solve");
        assert_eq!(without_clone_suffix("solve._omp_fn.1"), "solve._omp_fn.1");
    }
}
