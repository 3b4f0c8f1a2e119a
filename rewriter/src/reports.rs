//! Lists of functions, in the layouts that rocprof-sys-instrument gives them.

use std::io::{self, Write};

use crate::error::Hazard;
use crate::function::Function;
use crate::select::{Decision, Skipped};

/// Long names overflow their column and do not widen it for all.
const WIDEST_COLUMN: usize = 64;

/// A list of some of the functions of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Available,
    Instrumented,
    Excluded,
    Overlapping,
}

impl Report {
    pub const ALL: [Self; 4] =
        [Self::Available, Self::Instrumented, Self::Excluded, Self::Overlapping];

    /// The stem of its files, and its key within them.
    pub fn name(self) -> &'static str {
        match self {
            Self::Available => "available",
            Self::Instrumented => "instrumented",
            Self::Excluded => "excluded",
            Self::Overlapping => "overlapping",
        }
    }

    /// Whether a function belongs in it.
    pub fn lists(self, function: &Function) -> bool {
        match self {
            Self::Available => true,
            Self::Instrumented => function.is_selected(),
            Self::Excluded => !function.is_selected(),
            Self::Overlapping => {
                function.decision == Decision::Skipped(Skipped::Unsafe(Hazard::SharesCode))
            }
        }
    }

    pub fn write_text(self, functions: &[Function], out: &mut impl Write) -> io::Result<()> {
        let listed = || functions.iter().filter(|function| self.lists(function));
        let width = |text: fn(&Function) -> &str| {
            listed().map(|f| text(f).len()).fold(8, usize::max).min(WIDEST_COLUMN)
        };
        let (module, name) = (width(|function| &function.module), width(|function| &function.name));
        let numbers = "  StartAddress   AddressRange  #Instructions  Ratio Linkage Visibility";
        writeln!(out, "{numbers}  {:module$}  {:name$}  FunctionSignature", "Module", "Function")?;
        let spaces = [b' '; WIDEST_COLUMN + 2];
        for function in listed() {
            let Function { address, size, instructions, .. } = function;
            let hundredths = (size * 200 / instructions.max(&1)).div_ceil(2);
            let (linkage, visibility) = (function.linkage.name(), function.visibility.name());
            write!(
                out,
                "{address:#14x} {size:14} {instructions:14} {:3}.{:02}",
                hundredths / 100,
                hundredths % 100
            )?;
            write!(out, " {linkage:>7} {visibility:>10}  ")?;
            for (text, width) in [(&*function.module, module), (&function.name, name)] {
                out.write_all(text.as_bytes())?;
                out.write_all(&spaces[..width.saturating_sub(text.len()) + 2])?;
            }
            writeln!(out, "{}", function.label)?;
        }
        Ok(())
    }

    /// One function a line, so that the file also suits `grep`.
    pub fn write_json(self, functions: &[Function], out: &mut impl Write) -> io::Result<()> {
        write!(out, "{{\"rocprofsys\": {{\"{}\": {{\"module_functions\": [", self.name())?;
        for (index, function) in
            functions.iter().filter(|function| self.lists(function)).enumerate()
        {
            let Function { address, size, instructions, .. } = function;
            out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
            write!(
                out,
                "{{\"start_address\": \"{address:#x}\", \"address_range\": {size}, \"num_instructions\": {instructions}"
            )?;
            let reason = function.decision.to_string();
            for (key, text) in texts(function, &reason) {
                write!(out, ", \"{key}\": ")?;
                serde_json::to_writer(&mut *out, text)?;
            }
            out.write_all(b", \"loops\": ")?;
            serde_json::to_writer(
                &mut *out,
                &function.loops.iter().map(|site| &site.label).collect::<Vec<_>>(),
            )?;
            out.write_all(b", \"heuristics\": {")?;
            for (index, (key, value)) in heuristics(function).into_iter().enumerate() {
                // Not `write!`, as this runs millions of times for a large library.
                let pieces = [
                    if index == 0 { "\"" } else { ", \"" },
                    key,
                    if value { "\": true" } else { "\": false" },
                ];
                pieces.iter().try_for_each(|piece| out.write_all(piece.as_bytes()))?;
            }
            out.write_all(b"}}")?;
        }
        out.write_all(b"\n]}}}\n")
    }

    pub fn write_xml(self, functions: &[Function], out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<rocprofsys><{}><module_functions>",
            self.name()
        )?;
        for function in functions.iter().filter(|function| self.lists(function)) {
            let Function { address, size, instructions, .. } = function;
            write!(
                out,
                "<value><start_address>{address:#x}</start_address><address_range>{size}</address_range>"
            )?;
            write!(out, "<num_instructions>{instructions}</num_instructions>")?;
            for (key, text) in texts(function, &function.decision.to_string()) {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                write!(out, "<{key}>{text}</{key}>")?;
            }
            writeln!(out, "</value>")?;
        }
        writeln!(out, "</module_functions></{}></rocprofsys>", self.name())
    }
}

fn texts<'a>(function: &'a Function, reason: &'a str) -> [(&'static str, &'a str); 6] {
    [
        ("module", &function.module),
        ("function", &function.name),
        ("signature", &function.label),
        ("linkage", function.linkage.name()),
        ("visibility", function.visibility.name()),
        ("reason", reason),
    ]
}

/// The flags of upstream's JSON report. Of those that name a rule, only the deciding one is true.
fn heuristics(function: &Function) -> [(&'static str, bool); 10] {
    use crate::select::Taken::{Caller, Included, IndirectCalls};
    use Skipped::*;
    let (taken, skipped) = match function.decision {
        Decision::Taken(why) => (Some(why), None),
        Decision::Skipped(why) => (None, Some(why)),
    };
    [
        ("should_instrument", taken.is_some()),
        ("is_instrumentable", !matches!(skipped, Some(Unsafe(_) | Empty))),
        ("is_internal_constrained", matches!(skipped, Some(BuiltIn(_)))),
        (
            "is_user_excluded",
            matches!(skipped, Some(FunctionExcluded | ModuleExcluded | InstructionExcluded)),
        ),
        ("is_user_restricted", skipped == Some(NotRestricted)),
        ("is_user_included", matches!(taken, Some(Included | Caller | IndirectCalls))),
        ("is_linkage_constrained", skipped == Some(Linkage)),
        ("is_visibility_constrained", skipped == Some(Visibility)),
        ("is_num_instructions_constrained", matches!(skipped, Some(FewInstructions(_)))),
        ("is_address_range_constrained", matches!(skipped, Some(FewBytes(_)))),
    ]
}
