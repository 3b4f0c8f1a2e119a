//! Summaries, call trees and comparisons of recordings.
#![forbid(unsafe_code)]

pub mod text;
