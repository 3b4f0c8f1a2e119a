//! Finds the line of the user's own Python code from which a span was called.

use super::{Kind, NameId, SharedNames, name_table::NameLookup};
use rocsys_trace_schema::{
    NameCache, Roles, Slice, Value,
    python::{self, Owner},
};
use serde::{Deserialize, Serialize};

/// A line of Python, which has a name like any other line.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PythonLine {
    pub id: NameId,
    /// If it is the first line of a call that is open, one more than that function's [`Owner`]; otherwise 0.
    /// An `Option` would leave padding, and copying that stalls the CPU at every event.
    owner: u32,
}

impl PythonLine {
    /// Whether it only says which function the thread is in.
    pub(crate) fn is_start_of_function(self) -> bool {
        self.owner > 0
    }
}

pub(crate) struct PythonLines<'a> {
    names: NameLookup<'a>,
    /// By the argument that has the line, or the file.
    known: NameCache<Option<PythonLine>>,
}

impl<'a> PythonLines<'a> {
    pub(crate) fn new(table: &'a SharedNames, position: usize) -> Self {
        Self { names: NameLookup::new(table, position), known: NameCache::default() }
    }

    /// The line inside `slice`, given that around it.
    #[inline(always)]
    pub(crate) fn inside(
        &mut self,
        slice: &Slice,
        outer: Option<PythonLine>,
    ) -> Option<PythonLine> {
        if slice.is(Roles::PYTHON_CALL) {
            let call = self.of_call(slice);
            return call.filter(|it| outer.is_none_or(|outer| it.owner >= outer.owner)).or(outer);
        }
        let Some(text) = python::line_of(slice) else { return outer };
        self.known.get(text).unwrap_or_else(|| {
            let line = self.find(text, None);
            self.known.insert(text, line);
            line
        })
    }

    /// Each description has a [`Name`](rocsys_trace_schema::Name) of its own for its file.
    fn of_call(&mut self, slice: &Slice) -> Option<PythonLine> {
        let Value::Text(file) = slice.value("file")? else { return None };
        self.known.get(file).unwrap_or_else(|| {
            let place = python::place(file, slice.number("line").unwrap_or(0) as u32, &slice.name);
            let line = self.find(&place, Some(python::owner(file, &slice.name)));
            self.known.insert(file, line);
            line
        })
    }

    #[cold]
    fn find(&mut self, text: &str, owner: Option<Owner>) -> Option<PythonLine> {
        let owner = owner.map_or(0, |owner| owner as u32 + 1);
        Some(PythonLine { id: self.names.find_if_room(Kind::PYTHON_LINE, text)?, owner })
    }
}
