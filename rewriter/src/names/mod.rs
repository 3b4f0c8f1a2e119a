//! The names under which functions and loops appear in a trace.

mod signature;

use std::sync::Arc;

use foldhash::HashSet;

use crate::analysis::Analysis;
use crate::analysis::survey::Unit;
use crate::function::LoopSite;
use crate::module::Module;
use signature::Signatures;

/// What a label holds besides the name; in full it is `return name(arguments) [file:line]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Labels {
    pub file: bool,
    pub line: bool,
    pub return_type: bool,
    pub arguments: bool,
}

pub(crate) struct Naming {
    pub name: String,
    /// With whatever the symbol says of its types.
    pub demangled: String,
    /// The file and line of its entry.
    pub source: Option<(Arc<str>, u32)>,
    /// What a label has before and after a loop's suffix.
    head: String,
    tail: String,
}

impl Naming {
    pub(crate) fn label(&self, suffix: &str) -> String {
        [&self.head, suffix, &self.tail].concat()
    }
}

pub(crate) struct Namer<'m, 'a> {
    module: &'m Module<'a>,
    labels: Labels,
    files: HashSet<Arc<str>>,
    signatures: Signatures,
}

impl<'m, 'a> Namer<'m, 'a> {
    pub(crate) fn new(module: &'m Module<'a>, labels: Labels) -> Self {
        Self { module, labels, files: HashSet::default(), signatures: Signatures::default() }
    }

    pub(crate) fn function(&mut self, entry: &Unit) -> Naming {
        let (name, demangled) = match entry.symbol {
            Some(symbol) => demangle(symbol.name),
            None => {
                let offset = entry.start.wrapping_sub(self.module.span().start);
                let name = format!("{}+{offset:#x}", self.module.name());
                (name.clone(), name)
            }
        };
        let source = self.source(entry.start);
        let (mut head, mut tail) = (name.clone(), String::new());
        if self.labels.arguments || self.labels.return_type {
            let map = self.module.source_map.as_ref();
            let declared = map.and_then(|map| self.signatures.at(map, entry.start));
            let from_symbol = demangled.split_once(name.as_str()).unwrap_or_default();
            if self.labels.arguments {
                head += match (from_symbol.1, &declared) {
                    ("", Some(declared)) => &declared.parameters,
                    (parameters, _) => parameters,
                };
            }
            let return_type =
                declared.as_ref().map_or(from_symbol.0.trim(), |declared| &declared.return_type);
            if self.labels.return_type && !return_type.is_empty() {
                head = format!("{return_type} {head}");
            }
        }
        if let Some((path, line)) = &source {
            let file = path.rsplit('/').next().unwrap_or(path);
            tail = match (self.labels.file, self.labels.line) {
                (true, true) => format!(" [{file}:{line}]"),
                (true, false) => format!(" [{file}]"),
                (false, true) => format!(" [{line}]"),
                (false, false) => tail,
            };
        }
        Naming { name, demangled, source, head, tail }
    }

    fn source(&mut self, address: u64) -> Option<(Arc<str>, u32)> {
        let map = self.module.source_map.as_ref()?;
        // Code that was inlined at the very entry has the place of its call in the outermost frame.
        let mut frames = map.find_frames(address).skip_all_loads().ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last();
        let location = outermost.and_then(|frame| frame.location)?;
        let file = location.file.filter(|file| !file.contains(char::is_control))?;
        if !self.files.contains(file) {
            self.files.insert(file.into());
        }
        Some((Arc::clone(self.files.get(file)?), location.line.unwrap_or(0)))
    }

    pub(crate) fn loops(&self, function: &Naming, analysis: &Analysis) -> Vec<LoopSite> {
        let Analysis { body, graph, loops, .. } = analysis;
        let mut numbers: Vec<String> = Vec::new();
        let sites = loops.all.iter().map(|site| {
            let number = match site.parent {
                Some(parent) => format!("{}.{}", numbers[parent], site.number),
                None => site.number.to_string(),
            };
            let header = &graph.blocks[site.header];
            let (first, last) =
                (&body.instructions[header.start], &body.instructions[header.end - 1]);
            let suffix = match self.extent(function, first.raw.ip(), last.raw.next_ip()) {
                Some((start, end)) if start != end => {
                    format!(" [{}-{}]", position(start), position(end))
                }
                Some((start, _)) => format!(" [{}]", position(start)),
                None => format!(" [loop#{number}]"),
            };
            numbers.push(number);
            LoopSite {
                label: function.label(&suffix),
                depth: site.depth,
                is_irreducible: site.is_irreducible,
            }
        });
        sites.collect()
    }

    /// The first and last line and column of some code, in the function's own file if it has any there.
    fn extent(&self, function: &Naming, start: u64, end: u64) -> Option<((u32, u32), (u32, u32))> {
        let rows = self.module.source_map.as_ref()?.find_location_range(start, end).ok()?;
        let rows =
            rows.filter_map(|(_, _, at)| Some((at.file?, (at.line?, at.column.unwrap_or(0)))));
        let rows: Vec<_> = rows.filter(|row| row.1.0 != 0).collect();
        let own = function.source.as_ref().map(|source| &*source.0);
        let file = rows.iter().find(|row| Some(row.0) == own).or(rows.first())?.0;
        let positions = || rows.iter().filter(|row| row.0 == file).map(|row| row.1);
        positions().min().zip(positions().max())
    }
}

fn position((line, column): (u32, u32)) -> String {
    if column == 0 { format!("{{{line}}}") } else { format!("{{{line},{column}}}") }
}

/// A symbol's name without types, and with them.
pub(crate) fn demangle(symbol: &[u8]) -> (String, String) {
    let symbol = String::from_utf8_lossy(symbol).replace(char::is_control, "?");
    let symbol = symbol.split('@').next().unwrap_or_default();
    let demangled = rocsys_system::demangle(symbol);
    if demangled == symbol || !demangled.contains('(') {
        return (demangled.clone(), demangled);
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let plain = symbol.split('.').next().unwrap_or_default();
    let name = cpp_demangle::Symbol::new(plain)
        .ok()
        .and_then(|parsed| parsed.demangle_with_options(&options).ok());
    // A Rust symbol also reads as C++, but not as a part of its real name.
    (
        name.filter(|name| demangled.contains(name.as_str())).unwrap_or_else(|| demangled.clone()),
        demangled,
    )
}
