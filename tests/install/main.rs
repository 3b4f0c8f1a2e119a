//! `cargo install` gives commands that work away from the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rocsys_test_support::{Build, Scratch, binary, need, query, repo_path, repo_root, skip};

/// The parts of `<build directory>/debug` in which cargo keeps what it has built.
const PARTS: [&str; 3] = [".fingerprint", "build", "deps"];

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path())
}

fn is_ours(artifact: &Path) -> bool {
    artifact.file_name().unwrap().to_string_lossy().contains("rocsys")
}

/// A build directory that holds the dependencies as already built, and nothing of ours.
/// The real one will not do: cargo takes whatever it finds there for a build of a git source.
fn build_dir_with_dependencies() -> Scratch {
    let scratch = Scratch::new();
    for part in PARTS {
        let to = scratch.path("debug").join(part);
        fs::create_dir_all(&to).unwrap();
        // Files without an extension are test programs, which are large.
        let is_wanted = |it: &PathBuf| !is_ours(it) && (it.is_dir() || it.extension().is_some());
        let built = entries(&binary("rocsys-run").with_file_name(part)).filter(is_wanted);
        scratch.command("cp").arg("-at").arg(to).args(built).succeeds();
    }
    scratch
}

/// Installs from `source`, and traces the example with nothing but the installed files.
fn install_and_trace(source: &[&str], build_dir: &Path) {
    let scratch = Scratch::new();
    let lock_file = fs::read_to_string(repo_path("Cargo.lock")).unwrap();
    let crates = lock_file
        .lines()
        .filter_map(|line| line.strip_prefix("name = \"rocsys-")?.strip_suffix('"'));
    let unoptimised =
        |name: &str| format!("--config=profile.dev.package.rocsys-{name}.opt-level=0");
    scratch
        .command(env!("CARGO"))
        .args(["install", "--debug", "--locked", "--root", "my prefix", "--target-dir", "target"])
        .args(crates.map(unoptimised))
        .args(source)
        .env("CARGO_BUILD_BUILD_DIR", build_dir)
        .env("CARGO_INCREMENTAL", "0")
        .time_limit(Duration::from_secs(900))
        .succeeds();
    fs::remove_dir_all(scratch.path("target")).unwrap();
    let built = PARTS.iter().flat_map(|part| entries(&build_dir.join("debug").join(part)));
    scratch.command("rm").arg("-r").args(built.filter(|it| is_ours(it))).succeeds();

    for source in entries(&repo_path("src/bin")) {
        let name = source.file_stem().unwrap();
        let command = scratch.command(scratch.path("my prefix/bin").join(name));
        command.arg("--help").succeeds().stdout_has(name.to_str().unwrap());
    }

    let heat = need!(Build::c("examples/heat.c").roctx().flags(["-lm"]).compile());
    let outcome = scratch
        .command(scratch.path("my prefix/bin/rocsys-run"))
        .args(["-o", "out", "--", "sh", "-c", r#"echo "$LD_PRELOAD" && exec "$0""#])
        .arg(heat)
        .env_remove("LD_LIBRARY_PATH")
        .with_plain_names()
        .env("HOME", scratch.dir())
        .succeeds();
    let runtime = Path::new(outcome.stdout.lines().next().unwrap());
    assert!(!runtime.starts_with(repo_root()), "{outcome}");
    let [steps] = need!(query(scratch.trace(), ["select count(*) from slice where name = 'step'"]));
    assert_eq!(steps.int(), 80);
}

/// The git URL gives the last commit, not the working tree.
#[test]
fn from_a_path_and_from_a_git_url() {
    let build_dir = build_dir_with_dependencies();
    install_and_trace(&["--offline", "--path", repo_root().to_str().unwrap()], build_dir.dir());
    if !repo_path(".git").exists() {
        return skip("this copy of the source is not a git checkout");
    }
    let url = format!("file://{}", repo_root().display());
    install_and_trace(&["--git", &url, "rocsys"], build_dir.dir());
}
