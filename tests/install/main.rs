//! `cargo install` gives commands that work away from the checkout.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rocsys_test_support::{Build, Scratch, binary, need, query, repo_path, repo_root, skip};

/// Installs from `source`, and traces the example with nothing but the installed files.
fn install_and_trace(source: &[&str]) {
    let scratch = Scratch::new();
    // Reuses the dependencies that are already built, without replacing the commands under test.
    let built = binary("rocsys-run");
    let build_dir = built.ancestors().nth(2).unwrap();
    scratch
        .command(env!("CARGO"))
        .args(["install", "--debug", "--locked", "--root", "prefix", "--target-dir", "target"])
        .args(source)
        .env("CARGO_BUILD_BUILD_DIR", build_dir)
        .time_limit(Duration::from_secs(900))
        .succeeds();
    fs::remove_dir_all(scratch.path("target")).unwrap();

    for source in fs::read_dir(repo_path("src/bin")).unwrap() {
        let name = source.unwrap().path().file_stem().unwrap().to_owned();
        let command = scratch.command(scratch.path("prefix/bin").join(&name));
        command.arg("--help").succeeds().stdout_has(name.to_str().unwrap());
    }

    let heat = need!(Build::c("examples/heat.c").roctx().flags(["-lm"]).compile());
    let outcome = scratch
        .command(scratch.path("prefix/bin/rocsys-run"))
        .args(["-o", "out", "--", "sh", "-c", r#"echo "$LD_PRELOAD" && exec "$0""#])
        .arg(heat)
        .env_remove("LD_LIBRARY_PATH")
        .envs([("ROCSYS_TIME_OUTPUT", "OFF"), ("ROCSYS_USE_PID", "OFF")])
        .env("HOME", scratch.dir())
        .succeeds();
    let runtime = Path::new(outcome.stdout.lines().next().unwrap());
    assert!(!runtime.starts_with(repo_root()) && !runtime.starts_with(build_dir), "{outcome}");
    let [steps] = need!(query(scratch.trace(), ["select count(*) from slice where name = 'step'"]));
    assert_eq!(steps.int(), 80);
}

#[test]
fn from_a_path() {
    install_and_trace(&["--offline", "--path", repo_root().to_str().unwrap()]);
}

/// This installs the last commit, not the working tree.
#[test]
fn from_a_git_url() {
    if !repo_path(".git").exists() {
        return skip("this copy of the source is not a git checkout");
    }
    install_and_trace(&["--git", &format!("file://{}", repo_root().display()), "rocsys"]);
}
