//! The manual says what the commands do.

mod commands;

use rocsys_test_support::{Scratch, repo_path, repo_root};
use std::{
    fs,
    path::{Path, PathBuf},
};

fn entries(directory: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(repo_path(directory)).unwrap().map(|entry| entry.unwrap().path())
}

fn pages() -> Vec<(PathBuf, String)> {
    let pages = entries("docs").filter(|it| it.extension().is_some_and(|it| it == "md"));
    let read = |page| (fs::read_to_string(&page).unwrap(), page);
    pages.chain([repo_path("README.md")]).map(read).map(|(text, page)| (page, text)).collect()
}

/// The anchors that GitHub gives to the headings of a page.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let prose = text.split("\n```").step_by(2).flat_map(str::lines);
    let headings = prose.filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_kept = |it: char| it.is_alphanumeric() || " -_".contains(it);
    headings
        .map(|it| it.1.to_lowercase().replace(|it| !is_kept(it), "").replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_and_its_anchor_lead_somewhere() {
    let link = regex::Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let others = ["CHANGELOG.md", "CONTRIBUTING.md"].map(repo_path);
    for page in pages().into_iter().map(|it| it.0).chain(others) {
        let text = fs::read_to_string(&page).unwrap();
        for (whole, [file, anchor]) in link.captures_iter(&text).map(|it| it.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor);
            assert!(target.exists() && has_anchor(), "{}: {whole}", page.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = fs::read_to_string(repo_path("README.md")).unwrap();
    for (page, _) in pages() {
        let name = page.strip_prefix(repo_root()).unwrap().display().to_string();
        assert!(name == "README.md" || readme.contains(&format!("({name})")), "{name}");
    }
}

#[test]
fn every_help_has_an_example() {
    let scratch = Scratch::new();
    for source in entries("src/bin") {
        let name = source.file_stem().unwrap().to_str().unwrap();
        let help = scratch.rocsys(name).arg("--help").succeeds().stdout_has("Example").stdout;
        let listed = help.split("\nCommands:\n").nth(1).unwrap_or_default().lines();
        let listed = listed.take_while(|line| !line.is_empty()).filter(|it| !it.starts_with("   "));
        for subcommand in listed.filter_map(|line| line.split_whitespace().next()) {
            if subcommand != "help" {
                scratch.rocsys(name).args([subcommand, "--help"]).succeeds().stdout_has("Example");
            }
        }
    }
}
