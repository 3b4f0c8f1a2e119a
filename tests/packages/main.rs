//! The tarball and the wheel work for a user without root, from a path with a space.

use rocsys_test_support::{Cmd, Scratch, binary, need, python, query, repo_path, skip};
use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
};

const NOBODY: u32 = 65534;

/// What `scripts/test` linked the commands against.
fn old_glibc() -> Option<PathBuf> {
    let sysroot = env::var_os("OLD_GLIBC_SYSROOT").map(PathBuf::from);
    if sysroot.is_none() {
        skip("the commands are not linked against glibc 2.28; run scripts/test");
    }
    sysroot
}

fn run_unprivileged(command: Cmd) {
    let mut command = command.into_std();
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
}

fn only_file(directory: &Path, extension: &str) -> PathBuf {
    let mut files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    files.find(|file| file.extension().is_some_and(|it| it == extension)).unwrap()
}

#[test]
fn both_packages_rewrite_and_trace_a_program_on_the_old_glibc() {
    let (sysroot, python, scratch) = (need!(old_glibc()), need!(python()), Scratch::new());
    fs::set_permissions(scratch.dir(), fs::Permissions::from_mode(0o1777)).unwrap();
    let archives = scratch.command(&python).arg(repo_path("scripts/packaging/archives.py"));
    archives.arg(binary("rocsys-run").parent().unwrap()).arg("dist").succeeds();
    let (tarball, wheel) =
        (only_file(&scratch.path("dist"), "gz"), only_file(&scratch.path("dist"), "whl"));
    let unpack = r#"mkdir "from tarball" && tar -xf "$0" -C "from tarball" --strip-components=1"#;
    run_unprivileged(scratch.command("sh").args(["-c", unpack]).arg(tarball));
    let pip =
        scratch.command(&python).args(["-m", "pip", "install", "--no-index", "--ignore-installed"]);
    pip.args(["--prefix", "from wheel"]).arg(wheel).succeeds();

    // The program runs on the old loader and libraries too, so the runtime meets them for real.
    let libraries = sysroot.join("lib64");
    scratch.command("cp").arg("-rL").arg(libraries).arg("glibc").succeeds();
    let here = scratch.dir().display();
    let compile = || {
        scratch
            .command(repo_path("scripts/packaging/old-glibc-cc"))
            .arg("-I")
            .arg(repo_path("examples/roctx-stub"))
    };
    compile()
        .args(["-shared", "-fPIC", "-o", "glibc/libroctx.so"])
        .arg(repo_path("examples/roctx-stub/roctx.c"))
        .succeeds();
    compile()
        .arg(repo_path("examples/heat.c"))
        .args([
            "-O2",
            "-pthread",
            "-o",
            "heat",
            "-Lglibc",
            "-lroctx",
            "-lm",
            "-ldl",
            "-Wl,--disable-new-dtags",
        ])
        .arg(format!("-Wl,-rpath,{here}/glibc,--dynamic-linker={here}/glibc/ld-linux-x86-64.so.2"))
        .succeeds();

    for prefix in ["from tarball", "from wheel"] {
        let job = r#"mkdir "$0 run" && cd "$0 run" && PATH="$HOME/$0/bin:/usr/bin:/bin" &&
            rocsys-instrument -e -v 2 --instrument-loops -o heat.inst -- ../heat &&
            rocsys-run --strict -o out --time-output=off --use-pid=off ./heat.inst"#;
        run_unprivileged(
            scratch
                .command("sh")
                .args(["-c", job, prefix])
                .env("HOME", scratch.dir())
                .env_remove("LD_LIBRARY_PATH"),
        );
        let trace = scratch.path(format!("{prefix} run/out/perfetto-trace.proto"));
        let [counts] =
            need!(query(trace, ["select sum(name = 'step'), sum(name = 'main') from slice"]));
        assert_eq!(counts.lines(), ["80|1"]);
        let shipped = |path: &str| scratch.read(format!("{prefix}/share/{path}"));
        assert!(shipped("man/man1/rocsys-trace-summary.1").contains(r"\-\-json"));
        assert!(shipped("bash-completion/completions/rocsys-run").contains("--output-format"));
        assert!(shipped("doc/rocsys/THIRD-PARTY-LICENSES").contains("rusqlite"));
    }
}
