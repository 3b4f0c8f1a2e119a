//! The program cannot tell that it is traced, and other users cannot interfere.

use crate::{Recorded, program};
use object::{Object, ObjectSymbol};
use rocsys_test_support::{Build, Scratch, being_root, binary, need, tool};
use std::{fs, os::unix::fs::PermissionsExt};

#[test]
fn a_program_sees_the_same_with_and_without_rocsys() {
    let observer = need!(program("observer"));
    let scratch = Scratch::new();
    for state in ["", "trap '' PIPE CHLD USR1; exec 0<&- 7</dev/null; ulimit -Sn 99;"] {
        let observe = |launcher: &[std::path::PathBuf]| {
            let script = format!(r#"export GROUP=$$; {state} exec "$@""#);
            let shell = scratch.command("bash").args(["-c", &script, "-"]).args(launcher);
            shell.arg(&observer).args(["--", "-o", "two words", ""]).succeeds()
        };
        let traced = observe(&[binary("rocsys-run")]).stderr_has("nothing lost");
        assert_eq!(traced.stdout, observe(&[]).stdout);
    }
}

#[test]
fn the_runtime_exports_only_what_is_listed_and_imports_no_function_of_libc() {
    let library = object::File::parse(rocsys_runtime::LIBRARY).unwrap();
    let symbols = |is_defined| {
        library
            .dynamic_symbols()
            .filter(move |it| it.is_undefined() != is_defined)
            .map(|it| it.name().unwrap())
    };
    let mut exports: Vec<_> = symbols(true).collect();
    exports.sort_unstable();
    assert_eq!(exports, include_str!("exports.txt").lines().collect::<Vec<_>>());
    // An import goes to whichever file defines it first, which can be the program.
    let variables = ["__libc_stack_end", "_r_debug", "environ"];
    let never_called = ["_ITM_deregisterTMCloneTable", "_ITM_registerTMCloneTable"];
    let is_allowed = |name: &&str| {
        variables.contains(name)
            || never_called.contains(name)
            || ["", "hipRegisterTracerCallback"].contains(name)
    };
    assert_eq!(symbols(false).filter(|name| !is_allowed(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn functions_that_the_program_replaces_are_never_called_and_the_earliest_event_is_kept() {
    let build = Build::c("tests/run/programs/replaced.c").flags(["-rdynamic"]);
    let replaced = need!(build.roctx().compile());
    let name = |len: usize| (0..len).map(|at| char::from(b'a' + ((len + at) % 26) as u8)).collect();
    let mut expected: Vec<String> = (1..=700).map(name).chain(["early".into()]).collect();
    expected.sort();
    for flags in [&[][..], &["-S", "--sampling-mode=timer"]] {
        let scratch = Scratch::new();
        scratch.launcher("rocsys-run").args(flags).arg(&replaced).succeeds();
        assert_eq!(Recorded::of(&scratch).counts.into_keys().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_program_built_with_address_sanitizer_runs_with_its_own_options() {
    for linking in ["-shared-libgcc", "-static-libasan"] {
        let build = Build::c("tests/run/programs/sanitized.c");
        let sanitized = need!(build.flags(["-fsanitize=address", linking]).roctx().compile());
        let scratch = Scratch::new();
        scratch.traced(sanitized).succeeds().stderr_has("3 ranges and marks");
    }
}

#[test]
fn an_existing_preload_is_kept_after_ours() {
    let scratch = Scratch::new();
    let run =
        scratch.traced("printenv").arg("LD_PRELOAD").env("LD_PRELOAD", "libm.so.6").succeeds();
    let (ours, theirs) = run.stdout.split_once(':').unwrap();
    assert!(ours.contains("/librocsys-") && theirs == "libm.so.6\n", "{run}");
}

#[test]
fn the_runtime_is_unpacked_only_where_nobody_else_can_replace_it() {
    let scratch = Scratch::new();
    let preload = |directory: &str| {
        let run = scratch
            .traced("printenv")
            .arg("LD_PRELOAD")
            .env("ROCSYS_TMPDIR", scratch.path(directory));
        std::path::PathBuf::from(run.succeeds().stdout.trim())
    };
    for (directory, mode) in [("own", 0o755), ("open", 0o777), ("with space", 0o755)] {
        fs::create_dir(scratch.path(directory)).unwrap();
        fs::set_permissions(scratch.path(directory), fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(
            preload(directory).starts_with(scratch.dir()),
            directory == "own",
            "{directory}"
        );
    }
    let library = preload("own");
    fs::remove_file(&library).unwrap();
    fs::write(&library, "damaged").unwrap();
    assert_eq!(fs::read(preload("own")).unwrap(), rocsys_runtime::LIBRARY);
    fs::set_permissions(library.parent().unwrap(), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(!preload("own").starts_with(scratch.dir()));
}

#[test]
fn another_user_is_turned_away() {
    need!(being_root());
    let scratch = Scratch::new();
    let run =
        scratch.traced(need!(tool("setpriv"))).args(["--reuid=65534", "sleep", "0"]).succeeds();
    assert!(!run.stderr.contains("ld.so"), "{run}");
    run.stderr_has("1 process was not traced (run by user 65534");
    assert!(Recorded::of(&scratch).run.processes.iter().all(|process| process.name == "setpriv"));
}
