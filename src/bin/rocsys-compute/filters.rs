//! The flags of `analyze` that choose dispatches: `--dispatch`, `--kernel` and `--gpu-id`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use rocsys_compute::analysis::Input;

/// The numbers of each use of each filter. They are kept apart, which clap's derive cannot do,
/// because each `--path` may have its own.
pub(crate) struct Filters([Vec<Vec<u64>>; 3]);

const FILTERS: [(&str, Option<char>, &str); 3] = [
    ("dispatch", Some('d'), "Keep these dispatches, by Dispatch_ID, from 0"),
    ("kernel", Some('k'), "Keep these kernels, by their row in table 0.1, from 0"),
    ("gpu-id", None, "Keep these devices, by GPU_ID"),
];

impl clap::Args for Filters {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(FILTERS.map(|(name, letter, help)| {
            let flag = Arg::new(name).long(name).short(letter).help(help).value_name("N");
            flag.num_args(1..)
                .value_delimiter(',')
                .action(ArgAction::Append)
                .value_parser(value_parser!(u64))
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Filters {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(FILTERS.map(|(name, ..)| {
            let uses = matches.get_occurrences::<u64>(name).into_iter().flatten();
            uses.map(|numbers| numbers.copied().collect()).collect()
        })))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|filters| *self = filters)
    }
}

impl Filters {
    /// A filter given once applies to every path; given once for each path, to that path.
    pub(crate) fn inputs(&self, paths: &[PathBuf]) -> Result<Vec<Input>> {
        let is_shared = |uses: &[Vec<u64>]| uses.len() <= 1 || paths.len() == 1;
        for ((name, ..), uses) in FILTERS.iter().zip(&self.0) {
            ensure!(
                is_shared(uses) || uses.len() == paths.len(),
                "give --{name} once, or once for each --path"
            );
        }
        let input = |(position, path): (usize, &PathBuf)| {
            let own = |uses: &Vec<Vec<u64>>| {
                if is_shared(uses) { uses.concat() } else { uses[position].clone() }
            };
            let [dispatches, kernels, gpus] = self.0.each_ref().map(own);
            Input { path: path.clone(), dispatches, kernels, gpus }
        };
        Ok(paths.iter().enumerate().map(input).collect())
    }
}
