//! The target goes on, whatever becomes of the attach.

use crate::{SIGKILL, Target, WORK, build, count, detach, instrument, summary};
use rocsys_test_support::{Build, Scratch, need, roctx_stub, skip, tool};
use std::{fs, thread::sleep, time::Duration};

#[test]
fn fifty_attaches_leave_a_busy_process_as_it_was() {
    let (program, scratch) = (need!(build("busy").compile()), Scratch::new());
    let target = Target::start(scratch.command(&program).time_limit(Duration::from_secs(600)));
    let (image, mut early) = (target.image(), None);
    let held = || {
        let maps = fs::read_to_string(target.file("maps")).unwrap();
        let descriptors = fs::read_dir(target.file("fd")).unwrap().count();
        (maps.lines().filter(|line| line.contains("rocsys")).count(), descriptors)
    };
    for cycle in 0..50 {
        let command = need!(instrument(&scratch)).args(WORK).env("ROCSYS_TRACE", "OFF");
        let outcome = command.args(["--duration", "0.02", "-p", &target.pid()]).run();
        assert_eq!(target.running.stderr(), "", "cycle {cycle}");
        outcome.exited_with(0).stderr_has("detached from process");
        if cycle == 2 {
            early = Some(held());
        }
    }
    assert!(count(&summary(&scratch), "pushes") > 0);
    assert!(target.image() == image);
    let ((mappings, descriptors), early) = (held(), early.unwrap());
    assert!(mappings <= early.0 + 10, "{mappings} mappings after {}", early.0);
    assert!(descriptors <= early.1 + 2, "{descriptors} descriptors after {}", early.1);
    target.end().exited_with(0).stdout_has("unharmed");
}

#[test]
fn a_main_thread_that_waits_is_not_woken() {
    let (program, scratch) = (need!(build("busy").compile()), Scratch::new());
    let target = Target::start(scratch.command(&program).arg("wait"));
    detach(target.attach(need!(instrument(&scratch)).args(WORK).env("ROCSYS_TRACE", "OFF")));
    target.end().exited_with(0).stdout_has("unharmed");
}

#[test]
fn a_program_with_its_own_malloc_is_entered_only_while_it_waits() {
    let build = Build::c("tests/frida/programs/own_malloc.c").flags(["-fno-builtin", "-s"]);
    let (program, scratch) = (need!(build.compile()), Scratch::new());
    let mut target = Target::start(scratch.command(&program));
    let attach = || Some(instrument(&scratch)?.env("ROCSYS_TRACE", "OFF"));
    detach(target.attach(need!(attach())));
    target.ask(1);
    let refused = need!(attach()).args(["--duration", "0", "-p", &target.pid()]).run();
    target.end().exited_with(0).stdout_has("unharmed");
    refused.exited_with(1).stderr_has("own_malloc has its own malloc");
}

#[test]
fn a_handler_that_has_interrupted_the_c_library_is_not_entered() {
    let program = need!(Build::c("tests/frida/programs/in_handler.c").compile());
    let scratch = Scratch::new();
    let mut target = Target::start(scratch.command(&program));
    let refused = need!(instrument(&scratch)).args(["--duration", "0", "-p", &target.pid()]);
    refused.fails().stderr_has("never left the C library");
    target.ask(1);
    detach(target.attach(need!(instrument(&scratch))));
    target.end().exited_with(0);
}

#[test]
fn files_that_only_share_a_name_with_those_of_the_process_are_not_used() {
    let scratch = Scratch::new();
    let unshare = || Some(scratch.command(tool("unshare")?).arg("-rm"));
    if !need!(unshare()).args(["mount", "--bind", ".", "."]).run().status.success() {
        return skip("this system allows no mount namespaces");
    }
    let library = || Build::cpp("tests/rewriter/programs/plugin.cpp").shared("libplugin.so");
    let (program, plugin) = (need!(build("commanded").compile()), need!(library().compile()));
    fs::copy(need!(build("commanded").flags(["-O0"]).compile()), scratch.path("app")).unwrap();
    fs::copy(need!(library().flags(["-O0"]).compile()), scratch.path("libplugin.so")).unwrap();
    let script = r#"mount --bind "$0" app && mount --bind "$1" libplugin.so &&
        LD_PRELOAD=./libplugin.so exec ./app"#;
    let mut target =
        Target::start(need!(unshare()).args(["sh", "-c", script]).args([program, plugin]));
    let attached =
        target.attach(need!(instrument(&scratch)).args(["-I", "^thrower$", "-MI", "libplugin"]));
    target.ask(10);
    detach(attached)
        .stderr_has("libplugin.so is not probed: the process has another file of that name");
    assert_eq!(count(&summary(&scratch), "thrower"), 40);
    target.end().exited_with(7);
}

#[test]
fn a_named_library_that_cannot_be_probed_is_a_loss() {
    let (scratch, program) = (Scratch::new(), need!(build("commanded").compile()));
    let mut library = fs::read(need!(plugin())).unwrap();
    // These fields of the ELF header say where the section headers are.
    library[0x28..0x30].fill(0);
    library[0x3c..0x40].fill(0);
    fs::write(scratch.path("libplugin.so"), library).unwrap();
    let mut target =
        Target::start(scratch.command(program).env("LD_PRELOAD", scratch.path("libplugin.so")));
    let attached =
        target.attach(need!(instrument(&scratch)).args(["-I", "^thrower$", "-MI", "libplugin"]));
    target.ask(10);
    detach(attached).stderr_has("libplugin.so is not probed: its section headers");
    assert_eq!(summary(&scratch)["trust"]["complete"], false);
    target.end().exited_with(7);
}

fn plugin() -> Option<std::path::PathBuf> {
    Build::cpp("tests/rewriter/programs/plugin.cpp").shared("libplugin.so").flags(["-O2"]).compile()
}

#[test]
fn the_loader_takes_probed_code_for_its_module() {
    let (scratch, plugin) = (Scratch::new(), need!(plugin()));
    let search = format!("-Wl,--enable-new-dtags,-rpath,{}", plugin.parent().unwrap().display());
    for calls in ["-fplt", "-fno-plt"] {
        let build = Build::c("tests/frida/programs/asks_loader.c").flags(["-O2", calls, &search]);
        let mut target = Target::start(scratch.command(need!(build.compile())));
        let attached = target.attach(need!(instrument(&scratch)).args(["-i", "0", "-v", "2"]));
        target.ask(1);
        detach(attached).stderr_has("skipping opens_by_wrapper: it calls dlopen");
        let summary = summary(&scratch);
        for name in ["opens", "opens_in_namespace", "finds", "finds_version"] {
            assert_eq!(count(&summary, name), 1, "{name}");
        }
        target.end().stdout_has("line 1: 5");
    }
}

#[test]
fn a_library_among_reservations_is_probed_or_counted_as_missing() {
    let build = Build::c("tests/frida/programs/crowded.c").link(need!(plugin()));
    let (scratch, program) = (Scratch::new(), need!(build.compile()));
    for (arguments, has_room) in [(&[][..], true), (&["above"], false)] {
        let mut target = Target::start(scratch.command(&program).args(arguments));
        let attached = target.attach(need!(instrument(&scratch)).args(["-MI", "libplugin"]));
        target.ask(1);
        let (said, summary) = (detach(attached).stderr, summary(&scratch));
        assert_eq!(count(&summary, "plugin_sum"), u64::from(has_room), "{said}");
        assert_eq!(summary["trust"]["complete"], has_room, "{said}");
        target.end().stdout_has("line 1: 1012");
    }
}

#[test]
fn a_chosen_library_that_is_loaded_after_the_attach_is_counted_as_missing() {
    let program = need!(Build::c("tests/frida/programs/loads_late.c").compile());
    let scratch = Scratch::new();
    let mut target = Target::start(scratch.command(program).arg(need!(plugin())));
    let attached = target.attach(need!(instrument(&scratch)).args(["-MI", "libplugin"]));
    target.ask(1);
    detach(attached).stderr_has("libplugin.so was loaded after the attach");
    assert_eq!(summary(&scratch)["trust"]["complete"], false);
    target.end().stdout_has("line 1: 1");
}

#[test]
fn a_roctx_library_that_was_opened_and_not_linked_is_counted_as_missing() {
    let program = need!(Build::c("tests/frida/programs/loads_late.c").compile());
    let scratch = Scratch::new();
    let mut target = Target::start(scratch.command(program).arg(need!(roctx_stub())));
    target.ask(1);
    detach(target.attach(need!(instrument(&scratch)))).stderr_has("found with dlsym");
    assert_eq!(summary(&scratch)["trust"]["complete"], false);
    target.end();
}

#[test]
fn a_process_may_end_at_any_point_of_the_attach() {
    let (program, scratch) = (need!(build("commanded").compile()), Scratch::new());
    for (delay, is_killed) in (0..12).map(|step| (step * 40, step % 2 == 0)) {
        let target = Target::start(scratch.command(&program));
        let attaching = need!(instrument(&scratch)).args(["-p", &target.pid()]).spawn();
        sleep(Duration::from_millis(delay));
        if is_killed {
            target.running.signal(SIGKILL);
            target.end().killed_by(SIGKILL);
        } else {
            target.end().exited_with(7);
        }
        let said = attaching.wait().stderr;
        assert!(said.contains("ended") || said.contains("there is no process"), "{said}");
    }
}
