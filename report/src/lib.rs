//! Summaries, call trees and comparisons of recordings.
#![forbid(unsafe_code)]

pub mod alignment;
pub mod call_tree;
pub mod diff;
#[cfg(test)]
mod made_up;
mod page;
mod sorter;
pub mod summary;
pub mod text;

pub use page::Style;
