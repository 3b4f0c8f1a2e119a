//! Tables of settings, domains, placeholders and profile metrics.

use crate::groups::{groups, groups_named};
use anyhow::{Context, Result, bail};
use regex::{Regex, RegexBuilder};
use rocsys::{
    config_json::prefix,
    messages::warn,
    output_names::{PLACEHOLDERS, Placeholders},
};
use rocsys_collector::CPU_EVENTS;
use rocsys_report::document::{Align, Table};
use rocsys_settings::{
    AnySetting, PREFIXES, Settings, categories,
    choices::{Choice, Domain},
    table,
    value::choose,
};
use rocsys_trace_schema::{Direction, FILL_NAME};

#[derive(clap::Args)]
#[group(id = "listing_options")]
#[command(next_help_heading = "Listing")]
pub(crate) struct Args {
    /// Add descriptions
    #[arg(short, long)]
    pub description: bool,
    /// Show only names and values
    #[arg(short, long)]
    brief: bool,
    /// Keep the names that match; a leading ~ drops them instead
    #[arg(short = 'r', long, value_name = "REGEX", num_args = 1..)]
    pub filter: Vec<String>,
    /// Keep the groups of settings that match; a leading ~ drops them instead
    #[arg(short = 'R', long, value_name = "REGEX", num_args = 1..)]
    category_filter: Vec<String>,
    /// Let filters ignore letter case
    #[arg(short, long)]
    ignore_case: bool,
    /// Keep these groups of settings
    #[arg(short, long, value_name = "GROUP", num_args = 0..)]
    categories: Vec<String>,
    /// List the groups of settings, and the categories of slices
    #[arg(long)]
    list_categories: bool,
    /// List the values of ROCM_DOMAINS
    #[arg(long)]
    list_domains: bool,
    /// List what the operation filters of a domain can match
    #[arg(long, value_name = "DOMAIN")]
    list_operations: Option<String>,
    /// List the placeholders of file names
    #[arg(long)]
    list_keys: bool,
    /// List the placeholders of file names with their values
    #[arg(long)]
    expand_keys: bool,
    /// The value of %tag%, the program's name, for --expand-keys
    #[arg(short, long, default_value = "app")]
    tag: String,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// The separator for --csv
    #[arg(long, value_name = "CHARACTER", default_value = ",")]
    csv_separator: char,
    /// Print Markdown
    #[arg(short = 'M', long)]
    markdown: bool,
    /// Sort by name
    #[arg(long)]
    alphabetical: bool,
    /// List only the CPU counters that this machine has
    #[arg(short = 'A', long)]
    available: bool,
    /// Upstream's flags that ask for what is done anyway.
    #[arg(long, alias = "monochrome", hide = true)]
    advanced: bool,
}

impl Args {
    fn regex(&self, pattern: &str) -> Result<Regex> {
        let regex = RegexBuilder::new(pattern).case_insensitive(self.ignore_case).build();
        regex.with_context(|| format!("{pattern:?} is not a regular expression"))
    }

    /// All that `--filter` asks to keep, as one expression.
    pub(crate) fn pattern(&self) -> Result<Option<Regex>> {
        let kept: Vec<_> =
            self.filter.iter().filter(|it| !it.starts_with('~')).map(String::as_str).collect();
        (!kept.is_empty()).then(|| self.regex(&kept.join("|"))).transpose()
    }

    /// Tests something by all of its spellings.
    fn matcher(&self, patterns: &[String]) -> Result<impl Fn(&[&str]) -> bool + use<>> {
        let (mut kept, mut dropped) = (Vec::new(), Vec::new());
        for pattern in patterns {
            match pattern.strip_prefix('~') {
                Some(pattern) => dropped.push(self.regex(pattern)?),
                None => kept.push(self.regex(pattern)?),
            }
        }
        Ok(move |names: &[&str]| {
            let matches = |regex: &Regex| names.iter().any(|name| regex.is_match(name));
            (kept.is_empty() || kept.iter().any(matches)) && !dropped.iter().any(matches)
        })
    }

    /// The settings that pass the filters.
    pub(crate) fn chosen(&self) -> Result<Vec<&'static AnySetting>> {
        let (keeps_name, keeps_group) =
            (self.matcher(&self.filter)?, self.matcher(&self.category_filter)?);
        let wanted = self.categories.iter().map(|name| groups_named(name));
        let wanted = wanted.collect::<Result<Vec<_>>>()?.concat();
        let is_wanted = |group| wanted.is_empty() || wanted.contains(&group);
        // A filter may spell names with either prefix, but `-r PROF` must not match them all.
        let is_spelled =
            |prefix: &&str| self.filter.iter().any(|it| it.to_uppercase().contains(*prefix));
        let spelled = PREFIXES.into_iter().find(is_spelled).unwrap_or_default();
        let has_name =
            |it: &AnySetting| keeps_name(&[it.name, format!("{spelled}{}", it.name).as_str()]);
        let mut chosen = table::ALL.to_vec();
        chosen.retain(|it| has_name(it) && keeps_group(&[it.group]) && is_wanted(it.group));
        if self.alphabetical {
            chosen.sort_by_key(|it| it.name);
        }
        Ok(chosen)
    }

    pub(crate) fn settings(&self, settings: &Settings) -> Result<String> {
        let row = |setting: &AnySetting| {
            let name = format!("{}{}", prefix(), setting.name);
            [
                name,
                settings.spelling(setting).to_owned(),
                setting.group.to_owned(),
                setting.description(),
            ]
        };
        let shown = [true, true, !self.brief, self.description];
        self.render(
            ["Setting", "Value", "Group", "Description"],
            shown,
            self.chosen()?.into_iter().map(row),
        )
    }

    pub(crate) fn components(&self) -> Result<String> {
        let rows = [
            ["wall_clock", "The time in ranges, calls, probes and GPU work"],
            ["sampling_wall_clock", "The real time that samples stand for"],
            ["sampling_cpu_clock", "The CPU time that samples stand for"],
            ["sampling_percent", "The share of a thread's samples"],
        ];
        let keeps = self.matcher(&self.filter)?;
        let rows = rows.into_iter().filter(|row| keeps(&row[..1])).map(|row| row.map(String::from));
        self.render(["Component", "Description"], [true, self.description || !self.brief], rows)
    }

    /// Whether `--categories` leaves in the counters of the `cpu` or of the `gpu`.
    pub(crate) fn wants_counters_of(&self, device: &str) -> bool {
        let has = |device: &str| {
            let mut names = self.categories.iter().map(|it| it.trim_start_matches("hw_counters::"));
            names.any(|name| name.eq_ignore_ascii_case(device))
        };
        has(device) || !(has("cpu") || has("gpu"))
    }

    pub(crate) fn cpu_counters(&self) -> Result<String> {
        let keeps = self.matcher(&self.filter)?;
        let events = CPU_EVENTS.iter().filter(|it| keeps(&[&[it.name()], it.aliases].concat()));
        let rows = events.filter_map(|event| {
            let status = match event.check() {
                Ok(()) => "yes".to_owned(),
                Err(_) if self.available => return None,
                Err(cause) => format!("no: {cause}"),
            };
            Some([event.name().to_owned(), event.aliases.join(" "), status, event.about.to_owned()])
        });
        let shown = [true, !self.brief, true, self.description];
        self.render(["CPU counter", "Other names", "Available", "Description"], shown, rows)
    }

    /// The listing that a `--list-...` flag asks for, if one does.
    pub(crate) fn named_list(&self, settings: &Settings) -> Result<Option<String>> {
        let lines =
            |items: &[&str]| items.iter().map(|item| format!("{item}\n")).collect::<String>();
        Ok(Some(if self.list_categories {
            format!(
                "Groups of settings: {}\nCategories: {}\n",
                groups().join(", "),
                categories::names().join(", ")
            )
        } else if self.list_domains {
            lines(&Domain::names())
        } else if let Some(domain) = &self.list_operations {
            if choose(domain, Domain::IGNORED, &[]).is_ok() {
                warn(format_args!("the domain {domain} has no effect in rocsys: it is not traced"));
                return Ok(Some(String::new()));
            }
            match Domain::from_word(domain)? {
                Domain::MarkerApi | Domain::Roctx => lines(&[
                    "roctxMarkA",
                    "roctxRangePushA",
                    "roctxRangeStartA",
                    "roctxGetThreadId",
                ]),
                Domain::MemoryCopy => lines(
                    &Direction::ALL
                        .iter()
                        .map(|it| it.name())
                        .chain([FILL_NAME])
                        .collect::<Vec<_>>(),
                ),
                Domain::KernelDispatch => "The demangled name of any kernel\n".to_owned(),
                Domain::RcclApi => "None: the calls of RCCL and NCCL have no filter\n".to_owned(),
                _ => "The name of any HIP or CUDA function, such as hipMemcpyAsync\n".to_owned(),
            }
        } else if self.list_keys || self.expand_keys {
            let values =
                Placeholders::new(settings, &[self.tag.clone().into()], std::process::id());
            let row = |&(key, about): &(&str, &str)| {
                [key.to_owned(), values.expand(key), about.to_owned()]
            };
            self.render(
                ["Placeholder", "Value", "Meaning"],
                [true, self.expand_keys, true],
                PLACEHOLDERS.iter().map(row),
            )?
        } else {
            return Ok(None);
        }))
    }

    fn render<const N: usize>(
        &self,
        titles: [&str; N],
        shown: [bool; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Result<String> {
        let pick = |row: [String; N]| {
            row.into_iter().zip(shown).filter(|it| it.1).map(|it| it.0).collect::<Vec<_>>()
        };
        let (titles, rows) = (pick(titles.map(String::from)), rows.into_iter().map(pick));
        if self.csv {
            let Some(separator) = u8::try_from(self.csv_separator).ok().filter(u8::is_ascii) else {
                bail!("--csv-separator takes one ASCII character");
            };
            let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
            [titles].into_iter().chain(rows).try_for_each(|row| writer.write_record(row))?;
            return Ok(String::from_utf8(writer.into_inner()?)?);
        }
        if self.markdown {
            let line = |row: Vec<String>| format!("| {} |\n", row.join(" | "));
            let code = |cell: &str| {
                if cell.is_empty() {
                    String::new()
                } else {
                    format!("`{}`", cell.replace('|', "\\|"))
                }
            };
            let rule = line(vec!["---".to_owned(); titles.len()]);
            let is_prose =
                |at: usize| ["Description", "Meaning", "Group"].contains(&titles[at].as_str());
            let mark_up = |row: Vec<String>| {
                row.into_iter()
                    .enumerate()
                    .map(|(at, cell)| if is_prose(at) { cell } else { code(&cell) })
                    .collect()
            };
            return Ok([line(titles.clone()), rule]
                .into_iter()
                .chain(rows.map(mark_up).map(line))
                .collect());
        }
        let mut table = Table::new(titles.into_iter().map(|title| (title, Align::Left)));
        rows.for_each(|row| table.push(row));
        Ok(table.to_string())
    }
}
