//! Adds up time by where it was spent, and then by each operator, module and line around that.

use crate::{
    analyses::add,
    walk::{ByName, NameId},
};
use foldhash::HashMap;
use rocsys_trace_schema::Nanos;
use serde::{Deserialize, Serialize};

/// Beyond this many paths, a new one counts as the path around it.
const MAX_PATHS: usize = 1 << 20;
const MAX_PENDING: usize = 1 << 16;

/// An operator or a module inside others, as a position in [`Ledger::paths`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Path(u32);

struct PathEnd {
    name: NameId,
    parent: Option<Path>,
    /// The outermost operator on the path that the program can call itself, as `aten::linear` is.
    called: Option<NameId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub operator: Option<Path>,
    pub module: Option<Path>,
    pub line: Option<NameId>,
}

/// Time on a CPU and on a GPU.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Times {
    pub cpu: Nanos,
    pub gpu: Nanos,
}

impl Times {
    fn add(&mut self, more: Self) {
        add(&mut self.cpu, more.cpu);
        add(&mut self.gpu, more.gpu);
    }
}

/// The totals of one operator, module or line. Times on the CPU are those inside operators.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub count: u64,
    /// The calls that were the innermost operator around a launch.
    pub launching_count: u64,
    /// The calls that were inside no other operator that the program can call.
    pub top_level_count: u64,
    pub total_ns: Nanos,
    /// Of which it was the innermost.
    pub own: Times,
    /// Anywhere inside it.
    pub inside: Times,
    /// In the backward pass of what was inside it.
    pub backward: Times,
    /// Either of the last two, counted once.
    pub all: Times,
    /// A share of all time, which goes to one operator and one module each: forward and backward.
    pub charged: Times,
    pub charged_backward: Times,
}

impl Totals {
    fn add(&mut self, more: Self) {
        self.count += more.count;
        self.launching_count += more.launching_count;
        self.top_level_count += more.top_level_count;
        add(&mut self.total_ns, more.total_ns);
        self.own.add(more.own);
        self.inside.add(more.inside);
        self.backward.add(more.backward);
        self.all.add(more.all);
        self.charged.add(more.charged);
        self.charged_backward.add(more.charged_backward);
    }

    fn charge(&mut self, times: Times, is_backward: bool) {
        self.charged.add(times);
        if is_backward {
            self.charged_backward.add(times);
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tables {
    pub operators: ByName<Totals>,
    pub modules: ByName<Totals>,
    pub lines: ByName<Totals>,
}

impl Tables {
    pub(super) fn merge(&mut self, other: Self) {
        self.operators.merge(other.operators, Totals::add);
        self.modules.merge(other.modules, Totals::add);
        self.lines.merge(other.lines, Totals::add);
    }
}

pub(super) fn totals_of(table: &mut ByName<Totals>, name: NameId) -> &mut Totals {
    table.get_or(name, |_| Totals::default())
}

#[derive(Default)]
pub(super) struct Ledger {
    paths: Vec<PathEnd>,
    positions: HashMap<(Option<Path>, NameId), Path>,
    /// By place, and for backward work by that of its forward operator.
    pending: HashMap<(Place, Option<Place>), Times>,
    pub tables: Tables,
}

/// Whether a program can call the operator, which the engine's own and compiled regions are not.
fn is_callable(name: &str) -> bool {
    name.contains("::") && !name.starts_with("autograd::") && !name.starts_with("torch::autograd")
}

impl Ledger {
    pub(super) fn path(&mut self, parent: Option<Path>, name: NameId, text: &str) -> Option<Path> {
        if let Some(&path) = self.positions.get(&(parent, name)) {
            return Some(path);
        }
        if self.paths.len() == MAX_PATHS {
            return parent;
        }
        let called = self.called(parent).or(is_callable(text).then_some(name));
        let path = Path(self.paths.len() as u32);
        self.paths.push(PathEnd { name, parent, called });
        self.positions.insert((parent, name), path);
        Some(path)
    }

    pub(super) fn called(&self, path: Option<Path>) -> Option<NameId> {
        self.paths[path?.0 as usize].called
    }

    pub(super) fn charge(&mut self, place: Place, forward: Option<Place>, times: Times) {
        self.pending.entry((place, forward)).or_default().add(times);
        if self.pending.len() == MAX_PENDING {
            self.settle();
        }
    }

    /// Gives all totals so far, and starts anew.
    pub(super) fn take(&mut self) -> Tables {
        self.settle();
        std::mem::take(&mut self.tables)
    }

    /// Innermost first, each once.
    fn names(&self, path: Option<Path>) -> Vec<NameId> {
        let end = |path: Option<Path>| path.map(|it| &self.paths[it.0 as usize]);
        let mut names = Vec::new();
        for it in std::iter::successors(end(path), |it| end(it.parent)) {
            if !names.contains(&it.name) {
                names.push(it.name);
            }
        }
        names
    }

    fn settle(&mut self) {
        for ((place, forward), times) in std::mem::take(&mut self.pending) {
            let origin = forward.unwrap_or_default();
            let operators = [place.operator, origin.operator].map(|it| self.names(it));
            let by_forward = self.called(origin.operator);
            let charged =
                by_forward.or(self.called(place.operator)).or(operators[0].first().copied());
            let table = &mut self.tables.operators;
            add_around(table, &operators, times);
            if let Some(name) = charged {
                totals_of(table, name).charge(times, by_forward.is_some());
            }
            let modules = [place.module, origin.module].map(|it| self.names(it));
            // The line of backward work is that of the call of `backward`, if it has one.
            let lines =
                [place.line.filter(|_| origin.line.is_none()), origin.line].map(Vec::from_iter);
            for (table, names) in
                [(&mut self.tables.modules, modules), (&mut self.tables.lines, lines)]
            {
                add_around(table, &names, times);
                if let Some(&name) = names[1].first().or(names[0].first()) {
                    totals_of(table, name).charge(times, !names[1].is_empty());
                }
            }
        }
    }
}

/// Adds `times` to the names around its own place, and to those around its forward operator.
fn add_around(table: &mut ByName<Totals>, [own, forward]: &[Vec<NameId>; 2], times: Times) {
    if let Some(&innermost) = own.first() {
        totals_of(table, innermost).own.add(times);
    }
    own.iter().for_each(|&name| totals_of(table, name).inside.add(times));
    forward.iter().for_each(|&name| totals_of(table, name).backward.add(times));
    for &name in own.iter().chain(forward.iter().filter(|it| !own.contains(it))) {
        totals_of(table, name).all.add(times);
    }
}
