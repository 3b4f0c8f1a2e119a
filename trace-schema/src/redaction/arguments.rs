//! Of a command line, keeps the program, the names of options, numbers and existing files.

use super::{
    LEFT_OUT,
    suspects::{is_name_character, is_secret_name, looks_generated},
};
use std::path::Path;

/// The first word. A program that sets its title can have put its whole command line there.
pub fn program(word: &str, directory: &Path) -> String {
    let is_plain = |it: char| it.is_alphanumeric() || "_-.+/".contains(it);
    match word.find(|it| !is_plain(it)) {
        Some(end) if !is_file(word, directory) => format!("{} {LEFT_OUT}", &word[..end]),
        _ => word.to_owned(),
    }
}

/// The words after the first, one for one.
pub fn argument_list(words: &[String], directory: &Path) -> Vec<String> {
    let redact = |(index, word): (usize, &String)| {
        let before = index.checked_sub(1).map_or("", |before| &words[before]);
        let follows_secret_option =
            before.starts_with('-') && !before.contains('=') && is_secret_name(before);
        if follows_secret_option && !word.starts_with("--") {
            return value_of(before, word, directory).to_owned();
        }
        argument(word, words.get(index + 1).map(String::as_str), directory)
    };
    words.iter().enumerate().map(redact).collect()
}

fn argument(word: &str, next: Option<&str>, directory: &Path) -> String {
    if word.is_empty() || is_number(word) || is_file(word, directory) {
        return word.to_owned();
    }
    // Base64 ends in `=`, which makes no name of what comes before.
    let assignment = word.split_once('=').filter(|it| !it.1.trim_matches('=').is_empty());
    if let Some((name, value)) = assignment.filter(|(name, _)| is_assignable(name)) {
        return format!("{name}={}", value_of(name, value, directory));
    }
    if word.starts_with("--") {
        return if is_option_name(word) { word } else { LEFT_OUT }.to_owned();
    }
    match word.strip_prefix('-') {
        Some(letters) if is_single_dash_option(letters, next, directory) => word.to_owned(),
        Some(letters) if letters.starts_with(|it: char| it.is_ascii_alphabetic()) => {
            let (option, value) = word.split_at(2);
            format!("{option}{}", value_of(option, value, directory))
        }
        _ => LEFT_OUT.to_owned(),
    }
}

/// `-nsteps` cannot be told from `-n` with a value attached, unless its own value follows. Even
/// then `-p` is not trusted, since it is how database clients take a password.
fn is_single_dash_option(letters: &str, next: Option<&str>, directory: &Path) -> bool {
    const LONGEST_CLUSTER: usize = 3;
    let has_value = || next.is_some_and(|next| is_number(next) || is_file(next, directory));
    let is_word = letters.chars().all(|it| it.is_ascii_lowercase() || "_-".contains(it));
    letters.len() <= LONGEST_CLUSTER && letters.chars().all(|it| it.is_ascii_alphabetic())
        || is_word && !letters.starts_with('p') && has_value()
}

/// Whether it can stand before `=`, as in `--size=4`, `-Dsize=4`, `model.size=4` and `SIZE=4`.
fn is_assignable(name: &str) -> bool {
    match name.strip_prefix('-') {
        Some(rest) if !rest.starts_with('-') => {
            !rest.starts_with('p')
                && (rest.starts_with('D') && is_name(rest) || is_option_name(name))
        }
        _ => is_name(name),
    }
}

fn is_name(text: &str) -> bool {
    const LONGEST: usize = 64;
    text.len() <= LONGEST && text.chars().all(is_name_character) && !looks_generated(text)
}

fn is_option_name(text: &str) -> bool {
    let is_shouted = |pair: &[u8]| pair.iter().all(u8::is_ascii_uppercase);
    is_name(text) && !text.as_bytes().windows(2).any(is_shouted)
}

fn value_of<'a>(name: &str, value: &'a str, directory: &Path) -> &'a str {
    let is_kept = is_number(value) && !is_secret_name(name) || is_file(value, directory);
    if is_kept { value } else { LEFT_OUT }
}

/// Such as `-3`, `1e-4`, `8G`, `0,2-5` and `64x64`. One as long as a card's number is none.
pub(super) fn is_number(text: &str) -> bool {
    const MAX_DIGITS: usize = 12;
    let is_one = |text: &str| {
        let text = text.strip_suffix(['k', 'K', 'm', 'M', 'g', 'G', '%']).unwrap_or(text);
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        let parses = |text: &str| text.parse::<f64>().is_ok();
        let is_range = text.split_once('-').is_some_and(|(from, to)| parses(from) && parses(to));
        (1..=MAX_DIGITS).contains(&digits) && (parses(text) || is_range)
    };
    text.split([',', 'x']).all(is_one)
}

pub(super) fn is_file(text: &str, directory: &Path) -> bool {
    !text.is_empty() && directory.join(text).symlink_metadata().is_ok()
}
