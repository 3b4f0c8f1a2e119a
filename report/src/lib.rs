//! Summaries, call trees and comparisons of recordings.
//!
//! This is the inside of the commands, and no interface for other programs. What lasts is the
//! JSON that they print.
#![forbid(unsafe_code)]

pub mod alignment;
mod analyses;
pub mod call_tree;
pub mod diff;
pub mod document;
mod gpu_collectives;
mod gpu_timeline;
#[cfg(test)]
mod made_up;
pub mod messages;
pub mod names;
pub mod parallel;
pub mod peaks;
mod pictures;
pub mod rank_results;
pub mod render;
pub mod summary;
pub mod text;
mod typical_replays;
mod walk;

pub use render::Style;
