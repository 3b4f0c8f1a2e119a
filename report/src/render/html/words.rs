//! Users' text, made fit for the page. The templates escape it.

use crate::{names::shorten_names, text::printable};
use askama::Template;

/// `text` with control characters spelled out, in about `max_bytes`.
pub(super) fn clip(text: &str, max_bytes: usize) -> String {
    let spelled = printable(&text[..text.floor_char_boundary(max_bytes)]);
    let shown = &spelled[..spelled.floor_char_boundary(max_bytes)];
    let is_cut = text.len().max(spelled.len()) > max_bytes;
    if is_cut { format!("{shown}...") } else { shown.to_owned() }
}

/// A name as it is shown, and at greater length for its tooltip.
pub(super) struct Name {
    pub short: String,
    pub long: String,
}

impl Name {
    /// Shortens the names to at most `width` characters, keeping different names distinct.
    pub(super) fn all<'a>(names: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<Self> {
        let whole = Vec::from_iter(names.into_iter().map(|name| clip(name, 4096)));
        let short = shorten_names(&Vec::from_iter(whole.iter().map(String::as_str)), width);
        // Characters with no width would otherwise get past any limit.
        let name = |(short, whole): (&String, &String)| Self {
            short: clip(short, 4 * width),
            long: clip(whole, 1000),
        };
        short.iter().zip(&whole).map(name).collect()
    }
}

/// Sentences in which backticks set off code.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for part in parts %}{% if loop.index % 2 == 0 %}<code>{{ part }}</code>\
              {% else %}{{ part }}{% endif %}{% endfor %}"
)]
pub(super) struct Prose {
    parts: Vec<String>,
}

impl Prose {
    pub(super) fn new(text: &str) -> Self {
        let text = clip(text, 2000);
        let parts = Vec::from_iter(text.split('`').map(String::from));
        Self { parts: if parts.len() % 2 == 1 { parts } else { vec![text] } }
    }
}

pub(super) fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
