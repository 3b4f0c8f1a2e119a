//! The flags that ask for listings, report files and a log.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct ReportFlags {
    /// List all functions on standard output
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions")]
    pub print_available: Option<Listing>,
    /// List the probed functions
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions")]
    pub print_instrumented: Option<Listing>,
    /// List the skipped functions
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions")]
    pub print_excluded: Option<Listing>,
    /// List the functions that share code
    #[arg(long, value_name = "WHAT", num_args = 0..=1, default_missing_value = "functions")]
    pub print_overlapping: Option<Listing>,
    /// The formats of the report files
    #[arg(long, value_name = "FORMAT", num_args = 1.., value_delimiter = ',', default_values = ["txt", "json"])]
    pub print_format: Vec<Format>,
    /// The directory of the report files [default: instrumentation/ in the output directory]
    #[arg(long, value_name = "DIR")]
    pub print_dir: Option<PathBuf>,
    /// Write the report files; --dump-info=false writes none
    #[arg(long, default_value = "true")]
    pub dump_info: bool,
    /// Also write the log to this file, at the highest level of detail
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Listing {
    Functions,
    #[value(name = "functions+")]
    Labels,
    Modules,
    Pair,
    #[value(name = "pair+")]
    PairWithLabel,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "text")]
    Txt,
    Json,
    Xml,
}
