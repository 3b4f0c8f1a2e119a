//! Decides which functions get probes. The first rule that applies wins.

use std::sync::Arc;

use foldhash::HashMap;
use gimli::UnwindContext;
use iced_x86::{FlowControl, Formatter, IntelFormatter};
use object::elf;
use regex::RegexSet;

use crate::analysis::Analysis;
use crate::analysis::survey::Group;
use crate::error::Hazard;
use crate::exclusions;
use crate::module::{Function, Linkage, Module, Visibility};
use crate::names::{self, Labels, Namer};

/// Unanchored searches. An empty set is no filter.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    pub include: RegexSet,
    pub exclude: RegexSet,
    pub restrict: RegexSet,
}

/// A function must reach both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thresholds {
    pub instructions: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// Matched against names and labels.
    pub functions: Filters,
    /// Matched against source files and the module's name.
    pub modules: Filters,
    /// Takes the functions that call a match.
    pub callers_of: RegexSet,
    /// Skips the functions that hold a matching instruction, in Intel syntax.
    pub excluded_instructions: RegexSet,
    /// Takes the functions that make indirect calls.
    pub indirect_callers: bool,
    /// The eligible kinds of symbol; empty for all.
    pub linkages: Vec<Linkage>,
    pub visibilities: Vec<Visibility>,
    pub thresholds: Thresholds,
    pub thresholds_with_loop: Thresholds,
    /// The function that is taken whatever its size.
    pub main_function: String,
    pub main_only: bool,
    pub built_in_exclusions: bool,
    /// How many levels of loops to probe; 0 for none.
    pub loop_depth: u8,
    pub labels: Labels,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            functions: Filters::default(),
            modules: Filters::default(),
            callers_of: RegexSet::empty(),
            excluded_instructions: RegexSet::empty(),
            indirect_callers: false,
            linkages: Vec::new(),
            visibilities: Vec::new(),
            thresholds: Thresholds { instructions: 64, bytes: 0 },
            thresholds_with_loop: Thresholds::default(),
            main_function: "main".to_owned(),
            main_only: false,
            built_in_exclusions: true,
            loop_depth: 0,
            labels: Labels::default(),
        }
    }
}

/// It displays as its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Decision {
    #[error(transparent)]
    Taken(Taken),
    #[error(transparent)]
    Skipped(Skipped),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Taken {
    #[error("it is the main function")]
    Main,
    #[error("it makes indirect calls")]
    IndirectCalls,
    #[error("it matches the restriction")]
    Restricted,
    #[error("it matches an inclusion")]
    Included,
    #[error("it calls a match of --caller-include")]
    Caller,
    #[error("it has a loop")]
    Loop,
    #[error("it is large enough")]
    Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Skipped {
    #[error(transparent)]
    Unsafe(Hazard),
    #[error("it has fewer than 2 instructions")]
    Empty,
    #[error("built-in exclusion: {0}")]
    BuiltIn(&'static str),
    #[error("it matches --function-exclude")]
    FunctionExcluded,
    #[error("it matches --module-exclude")]
    ModuleExcluded,
    #[error("it matches --instruction-exclude")]
    InstructionExcluded,
    #[error("it does not match the restriction")]
    NotRestricted,
    #[error("sampling mode probes the main function only")]
    NotMain,
    #[error("its linkage is not among those asked for")]
    Linkage,
    #[error("its visibility is not among those asked for")]
    Visibility,
    #[error("it has fewer than {0} instructions")]
    FewInstructions(u64),
    #[error("it has fewer than {0} bytes")]
    FewBytes(u64),
}

impl Module<'_> {
    /// Every function of the module in order of address, each with its decision.
    pub fn select(&self, selection: &Selection) -> Vec<Function> {
        let mut selector = Selector { module: self, selection, callees: HashMap::default() };
        let (mut namer, mut context) = (Namer::new(self, selection.labels), UnwindContext::new());
        let functions = self.survey.groups.iter().enumerate().map(|(index, group)| {
            let analysis =
                Analysis::new(&self.survey, group, selection.loop_depth.max(1), &mut context);
            let units = || group.units().map(|unit| &self.survey.units[unit]);
            let entry = &self.survey.units[group.entry];
            let naming = namer.function(entry);
            let mut function = Function {
                address: entry.start,
                size: units().map(|unit| unit.end - unit.start).sum(),
                instructions: units().map(|unit| u64::from(unit.instruction_count)).sum(),
                name: naming.name.clone(),
                label: naming.label(""),
                module: Arc::clone(naming.source.as_ref().map_or(self.name(), |source| &source.0)),
                linkage: entry
                    .symbol
                    .map_or(Linkage::Unknown, |symbol| linkage(symbol.entry.st_bind())),
                visibility: entry
                    .symbol
                    .map_or(Visibility::Unknown, |s| visibility(s.entry.st_visibility())),
                has_loop: analysis.as_ref().is_ok_and(|analysis| !analysis.loops.all.is_empty()),
                loops: Vec::new(),
                entry_is_revisited: analysis
                    .as_ref()
                    .is_ok_and(|analysis| analysis.entry_is_revisited),
                decision: Decision::Skipped(Skipped::Empty),
                recovers: analysis.as_ref().is_ok_and(|analysis| analysis.body.recovers()),
                group: index,
                loop_depth: selection.loop_depth,
            };
            let wish = selector.decide(&function, &naming.demangled, group, analysis.as_ref().ok());
            function.decision = match (wish, analysis.as_ref().err()) {
                // Its loops are unknown, so its size alone does not rule it out.
                (
                    Decision::Skipped(Skipped::FewInstructions(_) | Skipped::FewBytes(_)),
                    Some(&hazard),
                ) if hazard != Hazard::NoRoom => Decision::Skipped(Skipped::Unsafe(hazard)),
                (Decision::Taken(_), Some(&hazard)) => Decision::Skipped(Skipped::Unsafe(hazard)),
                _ => wish,
            };
            if let Some(analysis) =
                analysis.ok().filter(|_| function.is_selected() && selection.loop_depth > 0)
            {
                function.loops = namer.loops(&naming, &analysis);
            }
            function
        });
        functions.collect()
    }
}

struct Selector<'s, 'a> {
    module: &'s Module<'a>,
    selection: &'s Selection,
    /// Whether each callee seen so far matches `callers_of`.
    callees: HashMap<&'a [u8], bool>,
}

impl Selector<'_, '_> {
    fn decide(
        &mut self,
        function: &Function,
        demangled: &str,
        group: &Group,
        analysis: Option<&Analysis>,
    ) -> Decision {
        use Decision::{Skipped as Skip, Taken as Take};
        let (selection, module) = (self.selection, self.module);
        let by_name = |set: &RegexSet| {
            !set.is_empty()
                && [&function.name, &function.label, demangled]
                    .iter()
                    .any(|text| set.is_match(text))
        };
        let by_module = |set: &RegexSet| {
            !set.is_empty() && (set.is_match(&function.module) || set.is_match(module.name()))
        };

        if let Some(why) = exclusions::function(&function.name, &function.module)
            .filter(|_| selection.built_in_exclusions)
        {
            return Skip(Skipped::BuiltIn(why));
        }
        if function.address == module.survey.image.header.e_entry.get(object::LittleEndian) {
            return Skip(Skipped::BuiltIn("start-up code"));
        }
        if function.instructions < 2 {
            return Skip(Skipped::Empty);
        }
        if by_name(&selection.functions.exclude) {
            return Skip(Skipped::FunctionExcluded);
        }
        if by_module(&selection.modules.exclude) {
            return Skip(Skipped::ModuleExcluded);
        }
        if analysis.is_some_and(|analysis| self.has_excluded_instruction(analysis)) {
            return Skip(Skipped::InstructionExcluded);
        }
        let is_main = function.name == selection.main_function;
        if selection.main_only {
            return if is_main { Take(Taken::Main) } else { Skip(Skipped::NotMain) };
        }
        if selection.indirect_callers
            && analysis.is_some_and(|analysis| self.calls_indirectly(analysis))
        {
            return Take(Taken::IndirectCalls);
        }
        let restriction = match (&selection.modules.restrict, &selection.functions.restrict) {
            (modules, _) if !modules.is_empty() => Some(by_module(modules)),
            (_, functions) if !functions.is_empty() => Some(by_name(functions)),
            _ => None,
        };
        if let Some(matches) = restriction {
            return if matches { Take(Taken::Restricted) } else { Skip(Skipped::NotRestricted) };
        }
        if by_name(&selection.functions.include) || by_module(&selection.modules.include) {
            return Take(Taken::Included);
        }
        if self.calls_a_match(group) {
            return Take(Taken::Caller);
        }
        if is_main {
            return Take(Taken::Main);
        }
        let least =
            if function.has_loop { selection.thresholds_with_loop } else { selection.thresholds };
        if !selection.linkages.is_empty() && !selection.linkages.contains(&function.linkage) {
            Skip(Skipped::Linkage)
        } else if !selection.visibilities.is_empty()
            && !selection.visibilities.contains(&function.visibility)
        {
            Skip(Skipped::Visibility)
        } else if function.instructions < least.instructions {
            Skip(Skipped::FewInstructions(least.instructions))
        } else if function.size < least.bytes {
            Skip(Skipped::FewBytes(least.bytes))
        } else {
            Take(if function.has_loop { Taken::Loop } else { Taken::Size })
        }
    }

    fn has_excluded_instruction(&self, analysis: &Analysis) -> bool {
        let excluded = &self.selection.excluded_instructions;
        if excluded.is_empty() {
            return false;
        }
        let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
        analysis.body.instructions.iter().any(|instruction| {
            text.clear();
            formatter.format(&instruction.raw, &mut text);
            excluded.is_match(&text)
        })
    }

    fn calls_indirectly(&self, analysis: &Analysis) -> bool {
        let mut instructions =
            analysis.body.instructions.iter().map(|instruction| &instruction.raw);
        instructions.any(|raw| {
            raw.flow_control() == FlowControl::IndirectCall
                && self.module.survey.callee_name(raw).is_none()
        })
    }

    fn calls_a_match(&mut self, group: &Group) -> bool {
        let (survey, wanted) = (&self.module.survey, &self.selection.callers_of);
        let mut found = false;
        if !wanted.is_empty() {
            survey.for_each_transfer(group, |transfer| {
                let stays_inside = transfer.flow_control() != FlowControl::Call
                    && survey
                        .unit_at(transfer.near_branch_target())
                        .is_some_and(|to| group.units().any(|u| u == to));
                if let Some(callee) = survey.callee_name(&transfer).filter(|_| !stays_inside) {
                    found |= *self.callees.entry(callee).or_insert_with(|| {
                        let (name, demangled) = names::demangle(callee);
                        wanted.is_match(&name) || wanted.is_match(&demangled)
                    });
                }
            });
        }
        found
    }
}

fn linkage(binding: u8) -> Linkage {
    match binding {
        elf::STB_GLOBAL => Linkage::Global,
        elf::STB_LOCAL => Linkage::Local,
        elf::STB_WEAK => Linkage::Weak,
        elf::STB_GNU_UNIQUE => Linkage::Unique,
        _ => Linkage::Unknown,
    }
}

fn visibility(value: u8) -> Visibility {
    match value {
        elf::STV_INTERNAL => Visibility::Internal,
        elf::STV_HIDDEN => Visibility::Hidden,
        elf::STV_PROTECTED => Visibility::Protected,
        _ => Visibility::Default,
    }
}
