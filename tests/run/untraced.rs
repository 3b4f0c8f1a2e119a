//! A process that cannot be traced runs as it does alone, and makes the run incomplete.

use crate::{Recorded, namespaces, program};
use rocsys_runtime::untraced::Cause;
use rocsys_test_support::{Build, Cmd, Scratch, being_root, need, tool};
use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
};

fn strict(scratch: &Scratch) -> Cmd {
    scratch.launcher("rocsys-run").args(["--strict", "--"])
}

/// Checks that exactly these processes are named, in one line, and that nothing else is said.
fn expect(scratch: &Scratch, command: Cmd, names: &[&str], cause: Cause) {
    let run = command.run().exited_with(if names.is_empty() { 0 } else { 3 });
    let untraced = Recorded::of(scratch).run.trust.untraced;
    let found: Vec<_> = untraced.iter().map(|it| (&*it.name, &*it.cause)).collect();
    let expected: Vec<_> = names.iter().map(|&name| (name, cause.text())).collect();
    assert_eq!(found, expected, "{run}");
    assert_eq!(run.stderr.matches("not traced (").count(), names.len().min(1), "{run}");
    assert!(run.stderr.lines().all(|line| line.starts_with("rocsys:")), "{run}");
}

fn add_static(scratch: &Scratch) -> Option<()> {
    let built = Build::c("tests/run/programs/empty.c").flags(["-static"]).compile()?;
    fs::copy(built, scratch.path("fixed")).unwrap();
    Some(())
}

#[test]
fn a_static_program_is_named_however_it_is_started() {
    let (scratch, starter) = (Scratch::new(), need!(program("starter")));
    need!(add_static(&scratch));
    let path = format!("/usr/bin:{}", scratch.dir().display());
    fs::set_permissions(scratch.write("script", "#! ./fixed\n"), Permissions::from_mode(0o755))
        .unwrap();
    for (way, file, name) in [
        ("execvp", "fixed", "fixed"),
        ("spawnp", "fixed", "fixed"),
        ("spawn", "./script", "script"),
        ("syscall", "./fixed", "fixed"),
        ("system", "./fixed", "fixed"),
        ("fexecve", "./fixed", "(started by fexecve)"),
    ] {
        let command = strict(&scratch).arg(&starter).args([way, file]).env("PATH", &path);
        expect(&scratch, command, &[name], Cause::Static);
    }
    expect(&scratch, strict(&scratch).arg("./fixed"), &["fixed"], Cause::Static);
    let twice = strict(&scratch).args(["sh", "-c", "./fixed; ./script"]);
    expect(&scratch, twice, &["fixed", "script"], Cause::Static);
    fs::set_permissions(scratch.path("fixed"), Permissions::from_mode(0o644)).unwrap();
    expect(
        &scratch,
        strict(&scratch).arg(&starter).args(["failing", "./fixed"]),
        &[],
        Cause::Static,
    );
}

#[test]
fn a_helper_that_cannot_be_changed_may_be_allowed_by_name() {
    let scratch = Scratch::new();
    need!(add_static(&scratch));
    fs::copy(scratch.path("fixed"), scratch.path("other")).unwrap();
    let allowing = |line| {
        strict(&scratch).args(["sh", "-c", line]).env("ROCSYS_ALLOW_UNTRACED", "ldconfig, fixed")
    };
    allowing("./fixed; ./fixed; :").succeeds().stderr_has("allows: fixed\n");
    expect(&scratch, allowing("./fixed; ./other; :"), &["other"], Cause::Static);
}

#[test]
fn a_program_that_starts_its_commands_elsewhere_is_a_loss() {
    let scratch = Scratch::new();
    fs::copy("/bin/true", scratch.path("srun")).unwrap();
    let command = || strict(&scratch).args(["sh", "-c", "./srun; :"]);
    command().run().exited_with(3).stderr_has("put rocsys-run after srun");
    command().env("ROCSYS_ALLOW_UNTRACED", "srun").succeeds();
}

#[test]
fn a_setuid_child_is_named() {
    need!(being_root());
    let scratch = Scratch::new();
    fs::copy("/bin/true", scratch.path("other")).unwrap();
    chown(scratch.path("other"), Some(65534), None).unwrap();
    fs::set_permissions(scratch.path("other"), Permissions::from_mode(0o4755)).unwrap();
    expect(&scratch, strict(&scratch).args(["env", "./other"]), &["other"], Cause::Privileged);
}

#[test]
fn a_program_for_another_libc_does_not_get_the_runtime() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink("/lib64/ld-linux-x86-64.so.2", scratch.path("ld-musl.so")).unwrap();
    let build = Build::c("tests/run/programs/empty.c").flags(["-Wl,--dynamic-linker=./ld-musl.so"]);
    fs::copy(need!(build.compile()), scratch.path("alien")).unwrap();
    expect(&scratch, strict(&scratch).args(["env", "./alien"]), &["alien"], Cause::Foreign);
    assert!(Recorded::of(&scratch).run.processes.iter().all(|process| process.name == "env"));
}

#[test]
fn a_shell_that_libc_starts_with_a_cleared_environment_is_counted() {
    let scratch = Scratch::new();
    let command = strict(&scratch).arg(need!(program("starter"))).args(["cleared", "true"]);
    expect(&scratch, command, &["sh, a child of the process"], Cause::ShellWithoutRuntime);
}

#[test]
fn a_process_in_other_namespaces_is_traced_or_named() {
    let scratch = Scratch::new();
    let unshare = need!(namespaces(&scratch));
    for (kinds, names) in [("-Urn", &["true"][..]), ("-Urnipf", &["true"]), ("-Urimpf", &[])] {
        let command = strict(&scratch).arg(&unshare).args([kinds, "true"]);
        expect(&scratch, command, names, Cause::CollectorOutOfReach);
    }
}

#[test]
fn after_chroot_the_loader_has_nothing_to_complain_of() {
    let scratch = Scratch::new();
    let unshare = need!(namespaces(&scratch));
    let files =
        scratch.command(need!(tool("ldd"))).args(["/bin/sh", "/bin/true"]).succeeds().stdout;
    for file in files.split([' ', '\t', '\n', ':']).filter(|word| word.starts_with('/')) {
        let copy = scratch.path(format!("root{file}"));
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    let jailed = ["-Ur", "--root=root", "/bin/sh", "-c", r#"/bin/true && test -z "$LD_PRELOAD""#];
    expect(&scratch, strict(&scratch).arg(unshare).args(jailed), &["sh"], Cause::RuntimeOutOfReach);
}

#[test]
fn no_forbidden_system_call_is_made_for_a_sandboxed_program() {
    const SOCKET: &str = "41";
    const MREMAP: &str = "25";
    const MEMFD_CREATE: &str = "319";
    const REBOOT: &str = "169";
    let (scratch, sandboxed) = (Scratch::new(), need!(program("sandboxed")));
    for (arguments, recorded, untraced) in [
        (&["prctl", SOCKET][..], "after before thread", 2),
        (&["syscall", MEMFD_CREATE], "after before thread", 2),
        (&["unseen", SOCKET], "after before thread", 2),
        (&["prctl", MREMAP], "after before", 1),
        (&["syscall", REBOOT], "after before exec fork thread", 0),
        (&["strict"], "before", 1),
    ] {
        let run = strict(&scratch).arg(&sandboxed).args(arguments).run();
        let run = run.exited_with(if untraced == 0 { 0 } else { 3 });
        let found = Recorded::of(&scratch);
        assert_eq!(found.counts.into_keys().collect::<Vec<_>>().join(" "), recorded, "{run}");
        let causes: Vec<_> = found.run.trust.untraced.iter().map(|it| &*it.cause).collect();
        assert_eq!(causes, vec![Cause::Sandbox.text(); untraced], "{run}");
    }
}

#[test]
fn a_child_of_vfork_that_records_first_costs_its_parent_nothing() {
    let scratch = Scratch::new();
    strict(&scratch).arg(need!(program("starter"))).args(["vfork", "-"]).succeeds();
    assert_eq!(Recorded::of(&scratch).lines(), ["child|10000", "first|1", "parent|1"]);
}
