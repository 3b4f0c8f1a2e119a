//! Describes each function of a module, and decides whether it gets probes.

mod decision;
mod exclusions;
mod options;
mod rules;

use std::sync::Arc;

use gimli::UnwindContext;

use crate::analysis::Analysis;
use crate::error::Hazard;
use crate::function::{Function, Linkage, Visibility};
use crate::module::Module;
use crate::names::{Namer, Naming};
pub use decision::{Decision, Skipped, Taken};
pub use exclusions::{is_excluded_library, is_gpu_library};
pub use options::{Filters, Selection, Thresholds};
use rules::{Candidate, Rules};

impl Module<'_> {
    /// Every function of the module in order of address, each with its decision.
    pub fn select(&self, selection: &Selection) -> Vec<Function> {
        let mut rules = Rules::new(self, selection);
        let (mut namer, mut context) = (Namer::new(self, selection.labels), UnwindContext::new());
        let functions = self.survey.groups.iter().enumerate().map(|(index, group)| {
            let depth = selection.loop_depth;
            let analysed = Analysis::new(&self.survey, group, depth.max(1), &mut context);
            let analysis = analysed.as_ref().ok();
            let naming = namer.function(&self.survey.units[group.entry]);
            let mut function = self.describe(index, &naming, analysis, depth);
            let demangled = &naming.demangled;
            let by_rules =
                rules.decide(&Candidate { function: &function, demangled, group, analysis });
            function.decision = analysed
                .as_ref()
                .map_or_else(|&it| decision_for_unmovable(by_rules, it), |_| by_rules);
            if let Some(analysis) = analysis.filter(|_| function.is_selected() && depth > 0) {
                function.loops = namer.loops(&naming, analysis);
            }
            function
        });
        functions.collect()
    }

    /// All but its decision and its loops.
    fn describe(
        &self,
        index: usize,
        naming: &Naming,
        analysis: Option<&Analysis>,
        loop_depth: u8,
    ) -> Function {
        let group = &self.survey.groups[index];
        let units = || group.units().map(|unit| &self.survey.units[unit]);
        let entry = &self.survey.units[group.entry];
        let symbol = entry.symbol.map(|symbol| symbol.entry);
        Function {
            address: entry.start,
            size: units().map(|unit| unit.end - unit.start).sum(),
            instructions: units().map(|unit| u64::from(unit.instruction_count)).sum(),
            name: naming.name.clone(),
            label: naming.label(""),
            module: Arc::clone(naming.source.as_ref().map_or(self.name(), |source| &source.0)),
            linkage: symbol.map_or(Linkage::Unknown, Linkage::of),
            visibility: symbol.map_or(Visibility::Unknown, Visibility::of),
            has_loop: analysis.is_some_and(|analysis| !analysis.loops.all.is_empty()),
            loops: Vec::new(),
            entry_is_revisited: analysis.is_some_and(|analysis| analysis.entry_is_revisited),
            decision: Decision::Skipped(Skipped::Empty),
            recovers: analysis.is_some_and(|analysis| analysis.body.recovers()),
            group: index,
            loop_depth,
        }
    }
}

/// The decision for a function that cannot be moved.
fn decision_for_unmovable(by_rules: Decision, hazard: Hazard) -> Decision {
    // Its loops are unknown, so its size alone does not rule it out.
    let may_be_wanted = by_rules.is_skipped_as_too_small() && hazard != Hazard::NoRoom;
    if may_be_wanted || matches!(by_rules, Decision::Taken(_)) {
        return Decision::Skipped(Skipped::Unsafe(hazard));
    }
    by_rules
}
