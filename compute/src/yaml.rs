//! A YAML tree that keeps the order of keys and the line of every value, for error messages.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle};

use crate::{Error, Result, input};

const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub(crate) struct Node {
    path: Rc<Path>,
    line: u64,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Rc<str>, Node)]>),
}

/// A line of a file, kept to report faults that show only after the file is read.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place(Option<(std::path::PathBuf, u64)>);

impl Place {
    pub(crate) fn error(&self, message: impl Display) -> Error {
        match &self.0 {
            Some((path, line)) => Error::at_line(path, *line, message),
            None => Error::new(message),
        }
    }
}

/// The first document of a file.
pub(crate) fn load(path: &Path) -> Result<Node> {
    let text = input::read_text(path)?;
    let path: Rc<Path> = path.into();
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    // The line, anchor and children so far of each list or map that is still open.
    let mut open: Vec<(u64, usize, Vec<Node>)> = Vec::new();
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| {
            let message = format!("not valid YAML: {}", error.info());
            Error::at_line(&path, error.marker().line() as u64, message)
        })?;
        let line = span.start.line() as u64;
        let (line, anchor, value) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null") =>
            {
                (line, anchor, Value::Null)
            }
            Event::Scalar(text, _, anchor, _) => (line, anchor, Value::Text(text.into())),
            Event::Alias(anchor) => match anchors.get(&anchor) {
                Some(node) => (node.line, 0, node.value.clone()),
                None => return Err(Error::at_line(&path, line, "this alias contains itself")),
            },
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return Err(Error::at_line(&path, line, "nested more than 64 deep"));
                }
                open.push((line, anchor, Vec::new()));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (line, anchor, children) = open.pop().unwrap_or_default();
                let is_map = event == Event::MappingEnd;
                (
                    line,
                    anchor,
                    if is_map { map_of(&children)? } else { Value::List(children.into()) },
                )
            }
            _ => continue,
        };
        let node = Node { path: path.clone(), line, value };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some((_, _, siblings)) => siblings.push(node),
            None => return Ok(node),
        }
    }
    Err(Error::in_file(&path, "the file is empty"))
}

/// A repeated key keeps its first position and its last value, as it does for AMD's tools.
fn map_of(keys_and_values: &[Node]) -> Result<Value> {
    let mut positions = foldhash::HashMap::default();
    let mut entries: Vec<(Rc<str>, Node)> = Vec::new();
    for pair in keys_and_values.chunks_exact(2) {
        let key = pair[0].text()?;
        let position = *positions.entry(key).or_insert(entries.len());
        match entries.get_mut(position) {
            Some(entry) => entry.1 = pair[1].clone(),
            None => entries.push((key.into(), pair[1].clone())),
        }
    }
    Ok(Value::Map(entries.into()))
}

impl Node {
    pub(crate) fn place(&self) -> Place {
        Place(Some((self.path.to_path_buf(), self.line)))
    }

    pub(crate) fn error(&self, message: impl Display) -> Error {
        Error::at_line(&self.path, self.line, message)
    }

    /// A scalar's text; empty for null.
    pub(crate) fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Null => Ok(""),
            Value::Text(text) => Ok(text),
            _ => Err(self.error("expected a single value, not a list or map")),
        }
    }

    pub(crate) fn integer(&self) -> Result<u32> {
        let text = self.text()?;
        text.parse().map_err(|_| self.error(format!("expected a whole number, not \"{text}\"")))
    }

    pub(crate) fn items(&self) -> Result<&[Node]> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::List(items) => Ok(items),
            _ => Err(self.error("expected a list")),
        }
    }

    pub(crate) fn entries(&self) -> Result<&[(Rc<str>, Node)]> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.error("expected a map of `key: value` lines")),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.entries().ok()?.iter().find(|(known, _)| **known == *key).map(|(_, node)| node)
    }

    pub(crate) fn require(&self, key: &str) -> Result<&Node> {
        self.get(key).ok_or_else(|| self.error(format!("the key `{key}` is missing here")))
    }

    /// The text under an optional key; empty if it is absent.
    pub(crate) fn text_of(&self, key: &str) -> Result<&str> {
        self.get(key).map_or(Ok(""), Node::text)
    }
}
