//! Summaries, call trees and comparisons of recordings.
//!
//! This is the inside of the commands, and no interface for other programs. What lasts is the
//! JSON that they print.
#![forbid(unsafe_code)]

pub mod alignment;
pub mod call_tree;
pub mod diff;
#[cfg(test)]
mod made_up;
pub mod names;
mod page;
mod sorter;
pub mod summary;
pub mod text;

pub use page::Style;
