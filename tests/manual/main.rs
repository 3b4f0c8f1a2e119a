//! The manual says what the commands do.

mod commands;

use rocsys_test_support::{Scratch, repo_path, repo_root};
use std::{fs, path::PathBuf};

fn entries(directory: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(repo_path(directory)).unwrap().map(|entry| entry.unwrap().path())
}

fn pages() -> Vec<(PathBuf, String)> {
    let pages = entries("docs").filter(|it| it.extension().is_some_and(|it| it == "md"));
    let read = |page| (fs::read_to_string(&page).unwrap(), page);
    pages.chain([repo_path("README.md")]).map(read).map(|(text, page)| (page, text)).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let link = regex::Regex::new(r"\]\(([^):#]+)[^):]*\)").unwrap();
    let readme = fs::read_to_string(repo_path("README.md")).unwrap();
    for (page, text) in pages() {
        for target in link.captures_iter(&text) {
            assert!(page.with_file_name(&target[1]).exists(), "{}: {}", page.display(), &target[1]);
        }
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
