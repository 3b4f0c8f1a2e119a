//! Summaries, call trees and comparisons of recordings.
#![forbid(unsafe_code)]

pub mod call_tree;
pub mod text;
