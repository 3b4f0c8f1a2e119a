//! Checks which of the runtime's modules may use which, by reading their source.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

struct Module {
    /// From the crate's root.
    path: Vec<String>,
    /// Without comments and unit tests.
    code: String,
}

/// The modules in the folder `src/<part>`.
fn modules(part: &str) -> Vec<Module> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part);
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = format!("{part}/{}", entry.file_name().to_str().unwrap());
        match name.strip_suffix(".rs") {
            None => found.extend(modules(&name)),
            Some(name) if name.ends_with("/testing") => {}
            Some(name) => found.push(Module::new(name, &fs::read_to_string(entry.path()).unwrap())),
        }
    }
    found
}

impl Module {
    fn new(name: &str, text: &str) -> Self {
        let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
        Self {
            path: name.split('/').filter(|&it| it != "mod").map(str::to_owned).collect(),
            code: lines
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect::<Vec<_>>()
                .join("\n"),
        }
    }

    /// Every path that the code starts with `crate` or `super`, from the crate's root.
    fn uses(&self) -> Vec<Vec<String>> {
        let mut found = Vec::new();
        for (start, base) in [("crate::", &[][..]), ("super::", &self.path[..])] {
            for (at, _) in self.code.match_indices(start) {
                if !self.code[..at].ends_with("::") {
                    read_paths(&self.code[at..], base.to_vec(), &mut found);
                }
            }
        }
        found
    }
}

/// Adds the paths of the `use` tree at the start of `text`, and gives the rest of the text.
fn read_paths<'a>(text: &'a str, mut path: Vec<String>, found: &mut Vec<Vec<String>>) -> &'a str {
    if let Some(mut rest) = text.strip_prefix('{') {
        while !rest.starts_with('}') {
            rest = read_paths(rest.trim_start_matches(',').trim_start(), path.clone(), found);
            rest = &rest[rest.find([',', '}']).unwrap()..];
        }
        return &rest[1..];
    }
    let rest = text.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    match &text[..text.len() - rest.len()] {
        "" => return rest,
        "crate" | "self" => {}
        "super" => _ = path.pop(),
        name => path.push(name.to_owned()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => read_paths(rest, path, found),
        None => {
            found.push(path);
            rest
        }
    }
}

#[test]
fn paths_are_read_from_trees_and_from_code() {
    let text = "use crate::{core::{gate, sys::{self, call as it}}, record,\n};\n// crate::no\nsuper::super::mpi::find();";
    let uses = Module::new("sources/cuda/flush", text).uses();
    let uses: Vec<_> = uses.iter().map(|path| path.join("::")).collect();
    assert_eq!(
        uses,
        ["core::gate", "core::sys", "core::sys::call", "record", "sources::mpi::find"]
    );
}

#[test]
fn only_the_table_names_a_source() {
    for module in modules("core").iter().chain(&modules("preload")) {
        for used in module.uses() {
            let is_upward =
                used[0] == "sources" || used[0] == "preload" && module.path[0] == "core";
            assert!(!is_upward, "{:?} uses {used:?}", module.path);
        }
    }
}

#[test]
fn no_source_uses_another() {
    for module in modules("sources").iter().filter(|module| module.path.len() > 1) {
        for used in module.uses() {
            let is_foreign = used[0] == "preload"
                || used[0] == "sources" && !used.starts_with(&module.path[..2]);
            assert!(!is_foreign, "{:?} uses {used:?}", module.path);
        }
    }
}

/// The first event of a process starts its session, and the session writes records of its own, so
/// the modules on that path depend on each other.
#[test]
fn the_core_has_no_cycle_but_that_of_starting_a_session() {
    let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
    for module in modules("core").iter().filter(|module| module.path.len() > 1) {
        let others =
            module.uses().into_iter().filter(|it| it[0] == "core" && it[1] != module.path[1]);
        uses.entry(module.path[1].clone()).or_default().extend(others.map(|it| it[1].clone()));
    }
    let reaches_itself = |&start: &&String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(uses[module].iter().filter(|&used| seen.insert(used)));
        }
        seen.contains(start)
    };
    let in_cycles: Vec<_> = uses.keys().filter(reaches_itself).collect();
    assert_eq!(in_cycles, ["gate", "selection", "session", "thread", "untraced", "writer"]);
}

#[test]
fn unit_tests_export_nothing_and_run_nothing_at_load() {
    for module in modules("core").iter().chain(&modules("sources")) {
        let code = module.code.replace("#[cfg_attr(not(test), unsafe(no_mangle))]", "");
        for attribute in ["no_mangle", "export_name", "link_section"] {
            assert!(!code.contains(attribute), "{:?} has an unguarded {attribute}", module.path);
        }
    }
}
