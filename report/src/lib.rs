//! Summaries, call trees and comparisons of recordings.
