//! The command line of `rocsys-run` and `rocsys-sample`.

mod actions;
mod table;

use crate::{launch, manuals, messages};
use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};
use rocsys_settings::{Settings, Syntax, presets, table::ALL, value};
use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fmt::Write,
    path::PathBuf,
};
use table::{Action, SECTIONS, Takes, all_flags};

pub(crate) enum Request {
    Run {
        flags: Settings,
        command: Vec<OsString>,
    },
    /// Without a file, to stdout.
    Export {
        flags: Settings,
        file: Option<PathBuf>,
    },
    Print(String),
}

/// A flag of the table, or one that is named after a setting.
struct KnownFlag {
    arg: Arg,
    takes: Takes,
    action: Action,
}

impl KnownFlag {
    fn has_long(&self, name: &str) -> bool {
        self.arg.get_long() == Some(name)
            || self.arg.get_all_aliases().is_some_and(|it| it.contains(&name))
    }

    fn complete_arg(&self) -> Arg {
        let arg = self.arg.clone().allow_negative_numbers(true);
        match self.takes {
            Takes::Switch => arg.value_name("on|off").num_args(0..=1),
            Takes::One(name) => arg.value_name(name),
            Takes::Several(name, usize::MAX) => {
                arg.value_name(name).num_args(1..).action(ArgAction::Append)
            }
            Takes::Several(name, most) => arg.value_name(name).num_args(1..=most),
            Takes::Optional(name, _) => arg.value_name(name).num_args(0..),
        }
    }
}

fn known_flags() -> Vec<KnownFlag> {
    let presets = presets::PRESETS.iter().map(|preset| {
        let arg = Arg::new(preset.name).long(preset.name).hide(true);
        KnownFlag { arg, takes: Takes::Switch, action: Action::Preset }
    });
    let listed =
        SECTIONS.iter().flat_map(|(title, flags)| flags.iter().map(move |it| (*title, it)));
    let listed = listed.map(|(title, flag)| {
        let arg = Arg::new(flag.names[0]).long(flag.names[0]).short(flag.short).help(flag.help);
        let arg = arg.aliases(&flag.names[1..]).hide(flag.help.is_empty()).help_heading(title);
        KnownFlag { arg, takes: flag.takes, action: flag.action }
    });
    let derived = ALL.iter().filter_map(|&setting| {
        let name = setting.name.to_lowercase().replace('_', "-");
        let takes = match setting.syntax() {
            _ if all_flags().any(|flag| flag.names.contains(&name.as_str())) => return None,
            Syntax::Switch => Takes::Switch,
            syntax if syntax.is_list() => Takes::Several("VALUE", usize::MAX),
            _ => Takes::One("VALUE"),
        };
        let arg = Arg::new(&name)
            .long(&name)
            .long_help(setting.help())
            .help_heading("Other settings")
            .hide_short_help(true);
        Some(KnownFlag { arg, takes, action: Action::SetSameName(setting) })
    });
    presets.chain(listed).chain(derived).collect()
}

/// The flags among `words` that upstream derives from settings which rocsys lacks or has renamed.
fn upstream_flags(words: &[OsString], known: &[KnownFlag]) -> Vec<KnownFlag> {
    let options = words.iter().take_while(|word| *word != "--");
    let names: BTreeSet<&str> =
        options.filter_map(|word| word.to_str()?.strip_prefix("--")?.split('=').next()).collect();
    let flag = |name: &str| {
        let bare = name.to_uppercase().replace('-', "_");
        let action = match rocsys_settings::named(&bare) {
            Some(setting) => Action::SetSameName(setting),
            None => Action::Nothing(rocsys_settings::why_absent(&bare)?),
        };
        let is_value = |word: &str| value::switch(word).is_some() || word.parse::<f64>().is_ok();
        let arg = Arg::new(name.to_owned()).long(name.to_owned()).hide(true);
        Some(KnownFlag { arg, takes: Takes::Optional("VALUE", is_value), action })
    };
    let is_new = |name: &&str| !known.iter().any(|flag| flag.has_long(name));
    names.into_iter().filter(is_new).filter_map(flag).collect()
}

/// Turns upstream's `-?` and `--help=TOPIC` into `--help`.
pub fn plain_help(word: &OsStr) -> OsString {
    let topic = word.to_str().and_then(|word| word.strip_prefix("--help="));
    if let Some(topic) = topic.filter(|&topic| topic != "all") {
        messages::warn(format_args!("the topic {topic} has no effect in rocsys: this is all help"));
    }
    if topic.is_some() || word == "-?" { "--help".into() } else { word.to_owned() }
}

/// Spells out bundles such as `-PTDH`, which would otherwise be `-P` with a value.
fn unbundle(word: &OsString) -> Vec<OsString> {
    let needs_no_value = |letter| {
        let mut flags = all_flags().filter(|flag| flag.short == Some(letter));
        flags.any(|flag| matches!(flag.takes, Takes::Switch | Takes::Optional(..)))
    };
    match word.to_str().and_then(|word| word.strip_prefix('-')) {
        Some(letters) if letters.len() > 1 && letters.chars().all(needs_no_value) => {
            letters.chars().map(|letter| format!("-{letter}").into()).collect()
        }
        _ => vec![plain_help(word)],
    }
}

/// The options, without the program.
pub fn command(name: &'static str, about: &'static str) -> Command {
    Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .override_usage(format!("{name} [OPTIONS] [--] PROGRAM [ARGUMENTS]..."))
        .after_help(format!(
            "Every setting has a flag, which --help lists, and a variable: --sampling-freq is ROCSYS_SAMPLING_FREQ.\n\n\
             Examples:\n  {name} ./app input.dat\n  {name} -o out --output-format proto rocpd -- ./app\n  \
             mpirun -n 8 {name} --selected-regions step:100-104 ./app"
        ))
        .args_override_self(true)
        .arg(manuals::generate_flag())
        .args(known_flags().iter().map(KnownFlag::complete_arg))
        .arg(Arg::new("list-presets").long("list-presets").action(ArgAction::SetTrue).help("List the presets").help_heading(SECTIONS[0].0))
        .arg(Arg::new("explain").long("explain").value_name("PRESET").help("Show the settings of a preset").help_heading(SECTIONS[0].0))
        .mut_arg("output-format", |arg| arg.conflicts_with_all(["trace", "profile", "flat-profile", "profile-format"]))
        .mut_arg("flat-profile", |arg| arg.conflicts_with("profile"))
}

/// Reads the words after the command's name. For `--help` and for usage errors, it exits.
pub(crate) fn parse(command: Command, words: Vec<OsString>) -> Result<Request> {
    manuals::answer_generate(|| command.clone());
    let mut known = known_flags();
    let upstream = upstream_flags(&words, &known);
    let mut command = command.args(upstream.iter().map(KnownFlag::complete_arg));
    known.extend(upstream);
    let (options, program) = split(&mut command, &known, &words);
    let name = OsString::from(command.get_name());
    let matches = command
        .clone()
        .get_matches_from([name].into_iter().chain(options.iter().flat_map(unbundle)));
    if let Some(text) = preset_listing(&matches)? {
        return Ok(Request::Print(text));
    }
    if program.is_empty() && !matches.contains_id("export-config") {
        bail!("no program to run; for example: {} ./app", command.get_name());
    }
    let (mut flags, mut export) = (Settings::default(), None);
    for flag in known.iter().filter(|flag| matches.contains_id(flag.arg.get_id().as_str())) {
        let name = flag.arg.get_id().as_str();
        let values: Vec<String> = matches.get_many(name).into_iter().flatten().cloned().collect();
        let text = if values.is_empty() { "true".to_owned() } else { values.join(",") };
        match flag.action {
            Action::SetSameName(setting) => flags.set(setting, &text),
            Action::Set(settings) => {
                settings.iter().try_for_each(|setting| flags.set(setting, &text))
            }
            Action::Custom(apply) => apply(&mut flags, &values),
            Action::Preset => actions::is_on(&values).and_then(|is_on| match is_on {
                true => actions::preset(&mut flags, &[name.to_owned()]),
                false => Ok(()),
            }),
            Action::Export if values.len() > 1 => Err(anyhow!("give at most one file")),
            Action::Export => {
                export = Some(values.first().map(PathBuf::from));
                Ok(())
            }
            Action::Nothing(reason) => {
                flags.remark(format!("--{name} has no effect in rocsys: {reason}"));
                Ok(())
            }
        }
        .with_context(|| format!("--{name}"))?;
    }
    Ok(match export {
        Some(file) => Request::Export { flags, file },
        None => Request::Run { flags, command: program.to_vec() },
    })
}

/// Divides the words into our options and the program with its arguments.
fn split<'a>(
    command: &mut Command,
    known: &[KnownFlag],
    words: &'a [OsString],
) -> (&'a [OsString], &'a [OsString]) {
    let start = program_start(known, words);
    let Some(dashes) = words.iter().position(|word| word == "--") else {
        return words.split_at(start);
    };
    let (options, after) = (&words[..dashes], &words[dashes + 1..]);
    // In `-o out ./app -- x`, the dashes are the program's own.
    let is_program =
        |word: Option<&OsString>| word.is_some_and(|word| launch::find_program(word).is_ok());
    let mut is_well_formed =
        || command.try_get_matches_from_mut([&words[dashes]].into_iter().chain(options)).is_ok();
    if start < dashes
        && (start == 0
            || is_program(words.get(start)) && !(is_program(after.first()) && is_well_formed()))
    {
        return words.split_at(start);
    }
    (options, after)
}

/// The place of the first word that is neither an option nor its one value.
fn program_start(known: &[KnownFlag], words: &[OsString]) -> usize {
    let mut at = 0;
    while let Some(word) = words
        .get(at)
        .map(|word| word.to_string_lossy())
        .filter(|it| it.starts_with('-') && it != "--")
    {
        let is_named = |flag: &&KnownFlag| match word.strip_prefix("--") {
            Some(long) => flag.has_long(long),
            None => flag.arg.get_short().is_some_and(|short| word[1..] == short.to_string()),
        };
        let next = words.get(at + 1).map(|next| next.to_string_lossy());
        let takes_next =
            known.iter().find(is_named).zip(next).is_some_and(|(flag, next)| match flag.takes {
                Takes::One(_) | Takes::Several(..) => true,
                // `true`, `false` and `yes` are also programs, so as the last word they are no value.
                Takes::Switch => value::switch(&next).is_some() && at + 2 < words.len(),
                Takes::Optional(_, is_value) => is_value(&next),
            });
        at += 1 + usize::from(takes_next || word == "--explain" && at + 1 < words.len());
    }
    at
}

fn preset_listing(matches: &ArgMatches) -> Result<Option<String>> {
    let mut text = String::new();
    if matches.get_flag("list-presets") {
        presets::PRESETS.iter().try_for_each(|it| writeln!(text, "{:18} {}", it.name, it.about))?;
    } else if let Some(name) = matches.get_one::<String>("explain") {
        presets::load(name)?
            .given()
            .try_for_each(|(name, value)| writeln!(text, "ROCSYS_{name} = {value}"))?;
    } else {
        return Ok(None);
    }
    Ok(Some(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> (String, String) {
        let words = line.split(' ').map(OsString::from).collect();
        let Request::Run { flags, command } = parse(command("run", ""), words).unwrap() else {
            panic!()
        };
        let flags: Vec<_> = flags.given().map(|(name, value)| format!("{name}={value}")).collect();
        (flags.join(" "), command.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn a_preset_is_explained() {
        let request = parse(command("run", ""), vec!["--explain".into(), "balanced".into()]);
        let Request::Print(text) = request.unwrap() else { panic!() };
        assert!(text.contains("ROCSYS_SAMPLING_FREQ = 50\n"), "{text}");
    }

    #[test]
    fn the_program_is_found_with_or_without_dashes() {
        for (line, flags, program) in [
            ("./app -o x", "", "./app -o x"),
            ("./app -- -x", "", "./app -- -x"),
            ("-o out ./app a", "OUTPUT_PATH=out", "./app a"),
            ("-o out pre -- ./app", "OUTPUT_PATH=out OUTPUT_PREFIX=pre", "./app"),
            ("-o out /bin/sh -- -x", "OUTPUT_PATH=out", "/bin/sh -- -x"),
            ("-S ./app", "USE_SAMPLING=true", "./app"),
            ("-S realtime ./app", "SAMPLING_REALTIME=true USE_SAMPLING=true", "./app"),
            ("-PTS ./app -PT", "PROFILE=true TRACE=true USE_SAMPLING=true", "./app -PT"),
            (
                "--use-perfetto off --trace-thread-locks ./app",
                "TRACE=false TRACE_THREAD_LOCKS=true",
                "./app",
            ),
            ("--perfetto-backend system -- ./app", "", "./app"),
            ("./app --mode x", "", "./app --mode x"),
            ("--cpu 50 ./app", "SAMPLING_FREQ=50 USE_SAMPLING=true", "./app"),
            ("--rocm ./app", "USE_ROCM=true", "./app"),
            ("--rocm sh -c x", "USE_ROCM=true", "sh -c x"),
            ("--rocm kernels sh", "ROCM_DOMAINS=kernel_dispatch USE_ROCM=true", "sh"),
            ("-T false ./app", "TRACE=false", "./app"),
            ("--trace=off -P true", "PROFILE=true TRACE=false", "true"),
            ("-v -1 --use-rocpd ./app", "USE_ROCPD=true VERBOSE=-1", "./app"),
            ("--gpus 0 2-3 --freq 50 -- app", "SAMPLING_FREQ=50 SAMPLING_GPUS=0,2-3", "app"),
            (
                "--rocm=hip,kernel app",
                "ROCM_DOMAINS=hip_runtime_api,kernel_dispatch USE_ROCM=true",
                "app",
            ),
        ] {
            assert_eq!(read(line), (flags.to_owned(), program.to_owned()), "{line}");
        }
    }
}
