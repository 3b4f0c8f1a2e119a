//! The flags, listings and report files that users of rocprof-sys-instrument know.

use crate::support::{instrument, source};
use rocsys_test_support::{Build, Scratch, need, tool};
use std::{fs, path::Path};

fn with_app(build: Build) -> Option<Scratch> {
    let scratch = Scratch::new();
    fs::copy(build.compile()?, scratch.path("app")).unwrap();
    Some(scratch)
}

fn flow() -> Option<Scratch> {
    with_app(Build::c(source("flow.c")).flags(["-O0"]))
}

/// The labels of the functions that `flags` select.
fn selected(scratch: &Scratch, flags: &str) -> Vec<String> {
    let command = instrument(scratch).args([
        "--simulate",
        "--dump-info",
        "false",
        "--print-instrumented",
        "functions+",
    ]);
    let listing = command.args(flags.split_whitespace()).args(["--", "./app"]).succeeds().stdout;
    let labels = listing
        .lines()
        .filter_map(|line| line.strip_prefix("[instrumented]    [")?.rsplit_once("]["));
    labels.map(|(label, _)| label.to_owned()).collect()
}

#[test]
fn filters_and_thresholds_apply_in_upstreams_order() {
    let scratch = need!(flow());
    let by_default = selected(&scratch, "");
    let has = |name: &str| by_default.iter().any(|found| found == name);
    assert!(
        has("main") && has("table") && has("two_entries") && !has("tick") && !has("hard"),
        "{by_default:?}"
    );
    for (flags, expected) in [
        ("-R nest_ ^tick$", "nest_break nest_goto nest_return tick"),
        ("-R nest_ -E goto -I goto even", "nest_break nest_return"),
        ("-i 9999 -I ^odd _start", "main odd"),
        ("-r 99999", "main"),
        ("-i 9999 --min-instructions-loop 70 -E ^[^mr]", "main realigned"),
        ("-i 9999 --caller-include ^longjmp ^consume", "give_up main realigned"),
        ("-i 9999 --dynamic-callsites", "main threaded through_pointer"),
        ("-ME flow.c", ""),
        ("-MR other.c -R tick", ""),
        ("-i 9999 -MI=flow -E ^[^e]", "even"),
        ("--linkage weak -m tick", "tick"),
        ("-R ^odd ^even --instruction-exclude ^s[ah]r", "odd"),
        ("-M sampling -I tick", "main"),
    ] {
        assert_eq!(selected(&scratch, flags).join(" "), expected, "{flags}");
    }
    assert!(!scratch.path("app.inst").exists() && !scratch.path("cache").exists());
}

#[test]
fn labels_come_from_dwarf_also_in_a_separate_file() {
    let scratch = need!(flow());
    let objcopy = || Some(scratch.command(tool("objcopy")?));
    need!(objcopy())
        .args(["--only-keep-debug", "--compress-debug-sections", "app", "app.debug"])
        .succeeds();
    need!(objcopy()).args(["--strip-all", "--add-gnu-debuglink=app.debug", "app"]).succeeds();
    assert_eq!(
        selected(&scratch, "-R table_in --label return args"),
        ["int table_in_loop(char const*)"]
    );
    let log = instrument(&scratch)
        .args("-v 3 -l --label file line -R nest_return -o copy app".split(' '))
        .succeeds();
    log.stderr_has("loop nest_return [{26,12}] [flow.c:25]");

    let scratch = need!(with_app(Build::cpp(source("unwinding.cpp")).flags(["-O1", "-g0"])));
    assert_eq!(
        selected(&scratch, "-R raise nest_ --label args"),
        ["nest_throw(int, int)", "raise<int>(int)"]
    );
    instrument(&scratch)
        .args("-v 3 -l -o copy app".split(' '))
        .succeeds()
        .stderr_has("loop nest_throw [loop#0]\n");
}

/// The functions in a JSON report, which the text beside it must match in number.
fn report(scratch: &Scratch, name: &str) -> Vec<serde_json::Value> {
    let path = Path::new("rocsys-app.inst-output/instrumentation").join(name);
    let [json, text] = ["json", "txt"].map(|ending| scratch.read(path.with_extension(ending)));
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    let functions = json["rocprofsys"][name]["module_functions"].as_array().unwrap().clone();
    let columns = "StartAddress AddressRange #Instructions Ratio Linkage Visibility Module \
                   Function FunctionSignature";
    assert!(text.lines().next().unwrap().split_whitespace().eq(columns.split(' ')));
    assert_eq!(text.lines().count(), functions.len() + 1);
    functions
}

#[test]
fn level_2_accounts_for_every_function_and_the_reports_agree() {
    let scratch = need!(flow());
    let flags = "-e -v 2 --instrument-loops -o app.inst -- ./app".split(' ');
    let log = instrument(&scratch).env("ROCSYS_TIME_OUTPUT", "OFF").args(flags).succeeds().stderr;
    assert!(log.ends_with("\n  rocsys-run -- ./app.inst\n"), "{log}");
    assert!(log.contains("skipping tick: it has fewer than 64 instructions"));
    assert!(log.contains("skipping _start: built-in exclusion"));
    assert!(log.contains("is irreducible"));

    let [available, instrumented, excluded, overlapping] =
        ["available", "instrumented", "excluded", "overlapping"].map(|name| report(&scratch, name));
    assert_eq!((available.len(), overlapping.len()), (instrumented.len() + excluded.len(), 0));
    assert_eq!(log.matches(": skipping ").count(), excluded.len());
    let main = instrumented.iter().find(|function| function["function"] == "main").unwrap();
    assert!(
        main["module"].as_str().unwrap().ends_with("flow.c")
            && main["num_instructions"].as_u64() > Some(100)
    );
}

#[test]
fn the_output_is_named_as_upstream_names_it() {
    let scratch = need!(flow());
    let library =
        need!(Build::cpp(source("plugin.cpp")).shared("libplugin.so").flags(["-O2"]).compile());
    fs::copy(&library, scratch.path("libhere.so")).unwrap();
    for (input, output) in [
        (Path::new("./app"), "app.inst"),
        ("libhere.so".as_ref(), "instrumented/libhere.so"),
        (&library, "libplugin.so"),
    ] {
        instrument(&scratch).args(["-o", "--"]).arg(input).succeeds();
        assert!(scratch.path(output).is_file(), "{output}");
    }
    instrument(&scratch)
        .args(["-o", "my copy", "-I", "tick", "app"])
        .succeeds()
        .stderr_has("rocsys-run -- './my copy'");
}

#[test]
fn warnings_are_fatal_only_with_e_and_other_flags_are_explained() {
    let scratch = need!(flow());
    let run =
        |flags: &str| instrument(&scratch).args(flags.split(' ')).args(["-o", "copy", "--", "app"]);
    run("-e -R nothing").fails().stderr_has("no function is selected");
    run("-M coverage").fails().stderr_has("coverage mode is not supported");
    run("-R (").fails().stderr_has("unclosed group");
    run("--env NAME").fails().stderr_has("NAME=VALUE");
    run("-C missing.cfg").fails().stderr_has("missing.cfg");
    assert!(!scratch.path("copy").exists());
    run("-e false -R nothing").succeeds().stderr_has("warning: no function is selected");
    run("-e --traps --dyninst-options A B -b 4 --loop-traps=false")
        .succeeds()
        .stderr_has("--dyninst-options has no effect");
    instrument(&scratch).arg("--help").succeeds().stdout_has("Examples:");
}
