//! Libraries, HIP programs, and running a program in one step.

use crate::support::{EVERYTHING, Tally, instrument, recorded, rewrite, same_output, source};
use rocsys_test_support::{Build, Cmd, KfdDouble, Scratch, need, query, tool};
use std::{fs, path::PathBuf};

fn plugin() -> Option<PathBuf> {
    Build::cpp(source("plugin.cpp")).shared("libplugin.so").flags(["-O2"]).compile()
}

/// Installs a program as `app/bin/links_plugin`, with `app/lib` and `app/share` beside it.
fn install(scratch: &Scratch) -> Option<()> {
    let plugin = plugin()?;
    let search = format!("-L{}", plugin.parent()?.display());
    let program = Build::c(source("links_plugin.c"))
        .flags([&search, "-lplugin", "-Wl,-rpath,$ORIGIN/../lib"])
        .compile()?;
    scratch.write("app/share/greeting", "hello");
    for (file, directory) in [(program, "app/bin"), (plugin, "app/lib")] {
        fs::create_dir(scratch.path(directory)).unwrap();
        fs::copy(&file, scratch.path(directory).join(file.file_name()?)).unwrap();
    }
    Some(())
}

fn in_one_step(scratch: &Scratch, flags: &[&str]) -> Cmd {
    let command = instrument(scratch).with_plain_names().env("ROCSYS_OUTPUT_PATH", "out");
    command.args(flags).args(["--", "app/bin/links_plugin", "-MI"])
}

#[test]
fn a_rewritten_library_can_be_loaded_and_unloaded() {
    let (scratch, loader) = (Scratch::new(), need!(Build::c(source("loads_plugin.c")).compile()));
    let (copy, log) = rewrite(&scratch, need!(plugin()), &EVERYTHING);
    assert!(log.contains("LD_LIBRARY_PATH="), "{log}");
    assert_eq!(scratch.command(&loader).arg(&copy).succeeds().stdout, "1012\n".repeat(3));
    assert_eq!(recorded(&scratch, &loader).arg(&copy).succeeds().stdout, "1012\n".repeat(3));
    let tally = Tally::of(&scratch);
    tally.has("", "plugin_sum=3 plugin_sum/1=3 plugin_sum/1>checked=15");
    assert_eq!(tally.irregular(), "checked:unwound=3");
}

#[test]
fn one_step_keeps_the_programs_name_surroundings_and_status() {
    let scratch = Scratch::new();
    need!(install(&scratch));
    for (flags, expected) in [
        (&["-e", "-l"][..], "main>plugin_sum=1 plugin_sum/1=1"),
        (&["--exe-only"], "main=1 plugin_sum=0"),
        (&["--max-library-functions", "1"], "main=1 plugin_sum=0"),
        (&["-MR", "libplugin"], "main=0 checked=5"),
    ] {
        let outcome = in_one_step(&scratch, flags).run().exited_with(7);
        assert_eq!(outcome.stdout, "app/bin/links_plugin -MI hello 1012\n");
        Tally::of(&scratch).has(&flags.join(" "), expected);
        assert!(scratch.read("out/instrumentation/available.txt").contains(" main"));
    }
    assert_eq!(fs::read_dir(scratch.path("app/bin")).unwrap().count(), 1);
}

#[test]
fn what_a_program_writes_beside_itself_lands_beside_the_original() {
    let (scratch, built) = (Scratch::new(), need!(Build::c(source("writes_beside.c")).compile()));
    fs::create_dir_all(scratch.path("app/bin")).unwrap();
    let program = scratch.path("app/bin/writes");
    fs::copy(built, &program).unwrap();
    // The second time, the files of the first have gone.
    for _ in 0..2 {
        let printed = instrument(&scratch).arg("--").arg(&program).succeeds().stdout;
        assert_eq!(printed, format!("{}\n", program.canonicalize().unwrap().display()).repeat(3));
        for file in ["app/bin/result", "app/raw"] {
            assert_eq!(scratch.read(file), "42");
            fs::remove_file(scratch.path(file)).unwrap();
        }
    }
}

#[test]
fn one_step_leaves_out_gpu_libraries_and_what_only_they_need() {
    let scratch = Scratch::new();
    let build = |function: &str, needs: &[&PathBuf]| {
        let build = Build::c(source("links_libraries.c"))
            .flags([&format!("-DNAME={function}"), "-Wl,--no-as-needed"]);
        // Naming a library again, after that flag, keeps it although nothing calls it.
        needs.iter().fold(build, |build, library| build.link(library).flags([library]))
    };
    let compiler = need!(build("compiles", &[]).shared("libLLVM.so.19").compile());
    let shared = need!(build("is_shared", &[]).shared("libshared.so").compile());
    let blas = build("multiplies", &[&compiler, &shared]).shared("librocblas-0a1b2c3d.so.4");
    let blas = need!(blas.compile());
    let own = need!(build("is_own", &[&shared]).shared("libown.so").compile());
    let program = need!(build("main", &[&blas, &own]).flags(["-l:libsqlite3.so.0"]).compile());
    let listed = |flags: &[&str]| {
        let listing = ["--simulate", "--dump-info=false", "--print-instrumented", "functions"];
        instrument(&scratch).args(listing).args(flags).arg("--").arg(&program).succeeds()
    };
    let usual = listed(&[]).stdout_has("is_own").stdout_has("is_shared");
    assert!(!usual.stdout.contains("compiles") && !usual.stdout.contains("multiplies"));
    assert!(!usual.stderr.contains("rocblas") && !usual.stdout.contains("sqlite3_exec"));
    usual.stderr_has("-MI libsqlite3.so takes it");
    listed(&["-MI", "libsqlite3.so", "rocblas"])
        .stdout_has("sqlite3_exec")
        .stdout_has("multiplies");
}

#[test]
fn one_step_does_not_give_a_program_two_instances_of_a_library() {
    let (scratch, plugin) = (Scratch::new(), need!(plugin()));
    let program = need!(Build::c(source("reopens_plugin.c")).link(&plugin).compile());
    let command = instrument(&scratch).args(["--print-instrumented", "functions", "--"]);
    let outcome = command.arg(program).arg(plugin).succeeds();
    outcome.stdout_has("plugin_sum").stdout_has("one instance\n");
}

#[test]
fn a_copy_in_another_directory_still_finds_libraries_by_origin() {
    let scratch = Scratch::new();
    need!(install(&scratch));
    let (copy, _) = rewrite(&scratch, scratch.path("app/bin/links_plugin"), &[]);
    scratch.command(copy).run().exited_with(7).stdout_has("1012");
}

#[test]
fn stored_settings_apply_unless_the_user_gives_others() {
    let (scratch, program) =
        (Scratch::new(), need!(Build::c(source("hot.c")).flags(["-O2"]).compile()));
    let (copy, _) =
        rewrite(&scratch, program, &["--env", "ROCPROFSYS_TRACE=OFF", "GREETING=hello"]);
    scratch.traced(&copy).args(["1", "0"]).succeeds();
    assert!(scratch.recording().exists() && !scratch.trace().exists());
    scratch.traced(&copy).args(["1", "0"]).env("ROCSYS_TRACE", "ON").succeeds();
    assert!(scratch.trace().exists());
}

#[test]
fn a_copy_survives_strip() {
    let (scratch, program) =
        (Scratch::new(), need!(Build::cpp(source("unwinding.cpp")).flags(["-O2"]).compile()));
    let (copy, _) = rewrite(&scratch, &program, &EVERYTHING);
    scratch.command(need!(tool("strip"))).arg(&copy).succeeds();
    assert_eq!(
        recorded(&scratch, copy).succeeds().stdout,
        scratch.command(program).succeeds().stdout
    );
    Tally::of(&scratch).has("", "tick=108");

    let (library, _) = rewrite(&scratch, need!(plugin()), &EVERYTHING);
    scratch.command(need!(tool("strip"))).arg(&library).succeeds();
    let loader = need!(Build::c(source("loads_plugin.c")).compile());
    scratch.command(loader).arg(library).succeeds().stdout_has("1012");
}

#[test]
fn the_segment_table_moves_when_what_follows_it_cannot() {
    let (scratch, built) = (Scratch::new(), need!(Build::c(source("flow.c")).compile()));
    let program = scratch.path("flow");
    let objcopy = scratch.command(need!(tool("objcopy"))).arg("--rename-section=.interp=.unknown");
    objcopy.arg(built).arg(&program).succeeds();
    same_output(&scratch, &program).0.has("", "tick=324");
    let copy = fs::read(scratch.path("rewritten/flow")).unwrap();
    assert_ne!(copy[32..40], 64u64.to_le_bytes());
}

#[test]
fn huge_static_arrays_need_a_fixed_address() {
    let scratch = Scratch::new();
    let build = |flags: &[&str]| {
        Build::c(source("flow.c"))
            .source(source("huge_array.c"))
            .flags(["-mcmodel=medium"])
            .flags(flags)
            .compile()
    };
    same_output(&scratch, &need!(build(&["-no-pie"]))).0.has("", "tick=324 table=8");
    instrument(&scratch).args(["-o", "copy"]).arg(need!(build(&[]))).fails().stderr_has("-no-pie");
    assert!(!scratch.path("copy").exists());
}

#[test]
fn functions_ranges_and_hip_calls_nest_and_kernels_still_run() {
    let (scratch, program) =
        (Scratch::new(), need!(Build::hip(source("launches.hip")).roctx().compile()));
    let gpu = need!(KfdDouble::new(&scratch));
    let (copy, _) = rewrite(&scratch, program, &["-e", "-l", "-I", "^step$", "--fill-old-bodies"]);
    assert_eq!(scratch.traced(copy).on(&gpu).succeeds().stdout, "stepped\n".repeat(2));
    let [kernels, ancestors] = need!(query(
        scratch.trace(),
        [
            "select count(*) from slice where name glob 'advance*'",
            "select substr(a.name, 1, 12), count(*) from slice s, ancestor_slice(s.id) a
             where s.name = 'hipLaunchKernel' and a.depth > 0 group by a.depth order by a.depth",
        ]
    ));
    assert_eq!(kernels.int(), 6);
    assert_eq!(
        ancestors.lines(),
        ["main|6", "step|6", "launching|6", "launch_all|6", "launch_all [|6"]
    );
}
