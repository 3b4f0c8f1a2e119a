//! The tarball and the wheel work for a user without root, from a path with a space.

use rocsys_test_support::{Cmd, Scratch, binary, cached, need, query, repo_path, skip, tool};
use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// What `scripts/test` linked the commands against.
fn old_glibc() -> Option<PathBuf> {
    let sysroot = env::var_os("OLD_GLIBC_SYSROOT").map(PathBuf::from);
    if sysroot.is_none() {
        skip("the commands are not linked against glibc 2.28; run scripts/test");
    }
    sysroot
}

fn only_file(directory: &Path, extension: &str) -> PathBuf {
    let mut files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    files.find(|file| file.extension().is_some_and(|it| it == extension)).unwrap()
}

/// Makes both packages, and installs them into `from tarball` and `from wheel`.
fn install_both(scratch: &Scratch) -> Option<()> {
    // The one on `PATH` may lie in a home directory that is closed to other users.
    let python = tool("/usr/bin/python3")?;
    let archives = scratch.command(&python).arg(repo_path("scripts/packaging/archives.py"));
    archives.arg(binary("rocsys-run").parent().unwrap()).arg("dist").succeeds();
    let install = r#"mkdir "from tarball" && tar -xf "$0" -C "from tarball" --strip-components=1 &&
        "$2" -m venv "from wheel" && "from wheel/bin/python" -m pip install --no-index "$1""#;
    let packages = ["gz", "whl"].map(|extension| only_file(&scratch.path("dist"), extension));
    as_user(scratch, install).args(packages).arg(python).succeeds();
    Some(())
}

fn shell(scratch: &Scratch, script: &str) -> Cmd {
    let shell = scratch.command("sh").args(["-c", script]).env("HOME", scratch.dir());
    shell.env_remove("LD_LIBRARY_PATH")
}

fn as_user(scratch: &Scratch, script: &str) -> Cmd {
    shell(scratch, script).unprivileged()
}

/// Builds `heat` to run on the old loader and libraries, so that the runtime meets them for real.
fn build_example(scratch: &Scratch, sysroot: &Path) {
    scratch.command("cp").arg("-rL").arg(sysroot.join("lib64")).arg("glibc").succeeds();
    let (stub, here) = (repo_path("examples/roctx-stub"), scratch.dir().display());
    let compile = |source, flags: &str| {
        let compiler = scratch.command(repo_path("scripts/packaging/old-glibc-cc"));
        compiler.arg("-I").arg(&stub).arg(source).args(flags.split(' '))
    };
    compile(stub.join("roctx.c"), "-shared -fPIC -o glibc/libroctx.so").succeeds();
    compile(repo_path("examples/heat.c"), "-O2 -pthread -o heat -Lglibc -lroctx -lm -ldl")
        .arg("-Wl,--disable-new-dtags")
        .arg(format!("-Wl,-rpath,{here}/glibc,--dynamic-linker={here}/glibc/ld-linux-x86-64.so.2"))
        .succeeds();
}

fn check_every_command_is_shipped(scratch: &Scratch, prefix: &str) {
    for source in fs::read_dir(repo_path("src/bin")).unwrap() {
        let name = source.unwrap().path().file_stem().unwrap().display().to_string();
        let script = r#"cd "$0" && "bin/$1" --version && cd share && ls "man/man1/$1.1" \
            "bash-completion/completions/$1" "zsh/site-functions/_$1" \
            "fish/vendor_completions.d/$1.fish""#;
        as_user(scratch, script).args([prefix, &name]).succeeds().stdout_has(&name);
    }
}

/// Traces a PyTorch script with one stall, and finds its line in the report.
fn check_pytorch_report(scratch: &Scratch, prefix: &str) -> Option<()> {
    let python = cached("pytorch/bin/python")?;
    let job = r#"cd "$0 run" && PATH="$HOME/$0/bin:/usr/bin:/bin" &&
        rocsys-run --strict -o torch -- "$1" "../$0/share/rocsys/examples/pytorch/serve.py" 200 &&
        rocsys-trace report torch -o report.html"#;
    // Root's tools cache is usually closed to other users.
    let is_open = as_user(scratch, r#"test -x "$0""#).arg(&python).run().status.success();
    let shell = if is_open { as_user(scratch, job) } else { shell(scratch, job) };
    shell.arg(prefix).arg(python).succeeds().stdout_has("served 200 requests");
    let report = scratch.read(format!("{prefix} run/report.html"));
    assert!(report.contains("Step 125 took") && report.contains("(fetch_adapter)"));
    Some(())
}

#[test]
fn both_packages_trace_a_rewritten_program_on_the_old_glibc_and_report_on_pytorch() {
    let (sysroot, scratch) = (need!(old_glibc()), Scratch::new());
    fs::set_permissions(scratch.dir(), fs::Permissions::from_mode(0o1777)).unwrap();
    need!(install_both(&scratch));
    build_example(&scratch, &sysroot);
    for prefix in ["from tarball", "from wheel"] {
        let job = r#"mkdir "$0 run" && cd "$0 run" && PATH="$HOME/$0/bin:/usr/bin:/bin" &&
            rocsys-instrument -e -v 2 --instrument-loops -o heat.inst -- ../heat &&
            rocsys-run --strict -o out --time-output=off --use-pid=off ./heat.inst"#;
        as_user(&scratch, job).arg(prefix).succeeds();
        let trace = scratch.path(format!("{prefix} run/out/perfetto-trace.proto"));
        let [counts] =
            need!(query(trace, ["select sum(name = 'step'), sum(name = 'main') from slice"]));
        assert_eq!(counts.lines(), ["80|1"]);
        let shipped = |path: &str| scratch.read(format!("{prefix}/share/{path}"));
        assert!(shipped("man/man1/rocsys-trace-summary.1").contains(r"\-\-json"));
        assert!(
            shipped("man/man1/rocsys-run.1").contains("when its ring buffer is full (one of wait")
        );
        assert!(shipped("rocsys/examples/heat.c").contains("roctx"));
        let complete = r#"source "$0/share/bash-completion/completions/rocsys-trace"
            COMP_WORDS=(rocsys-trace summary --js) COMP_CWORD=2
            _rocsys__trace rocsys-trace --js summary && echo "${COMPREPLY[@]}""#;
        assert_eq!(
            scratch.command("bash").args(["-c", complete, prefix]).succeeds().stdout,
            "--json\n"
        );
        assert!(shipped("doc/rocsys/THIRD-PARTY-LICENSES").contains("rusqlite"));
        check_every_command_is_shipped(&scratch, prefix);
        check_pytorch_report(&scratch, prefix);
    }
}
