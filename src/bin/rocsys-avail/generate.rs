//! Writes the settings in force as a config file.

use crate::listing;
use anyhow::{Result, ensure};
use clap::builder::PossibleValue;
use rocsys::{
    config_json::{as_json, belongs_in_file, prefix, warn_of_variables_left_out},
    messages::{say, warn},
    output_file::write_buffered,
};
use rocsys_settings::{AnySetting, Settings};
use std::path::{Path, PathBuf};

const DEFAULT_NAME: &str = "rocprof-sys-config";

#[derive(clap::Args)]
#[group(id = "generate_options")]
#[command(next_help_heading = "Config files")]
pub(crate) struct Args {
    /// Write the current settings to a config file
    #[arg(short = 'G', long, value_name = "FILE", num_args = 0..=1, default_missing_value = DEFAULT_NAME)]
    generate_config: Option<PathBuf>,
    /// The formats of the config file [default: by the file's extension, or else txt]
    #[arg(short = 'F', long, value_name = "FORMAT", num_args = 1.., value_parser = ["txt".into(), "json".into(), PossibleValue::new("xml").hide(true)])]
    config_format: Vec<String>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(crate) fn is_wanted(&self) -> bool {
        self.generate_config.is_some()
    }
}

/// `output` names the file if `-G` does not.
pub(crate) fn run(
    args: &Args,
    listing: &listing::Args,
    output: Option<&Path>,
    settings: &Settings,
) -> Result<()> {
    warn_of_variables_left_out(settings);
    let mut chosen = listing.chosen()?;
    chosen.retain(|it| belongs_in_file(it));
    let named = args.generate_config.as_deref().filter(|path| *path != Path::new(DEFAULT_NAME));
    let path = named.or(output).unwrap_or(Path::new(DEFAULT_NAME)).to_owned();
    let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default();
    let implied = [if ["json", "xml"].contains(&extension) { extension } else { "txt" }.to_owned()];
    let mut files = Vec::new();
    let mut formats =
        if args.config_format.is_empty() { implied.to_vec() } else { args.config_format.clone() };
    if formats.extract_if(.., |format| format == "xml").count() > 0 {
        warn("the format xml has no effect in rocsys: config files are text or JSON");
        formats.extend(formats.is_empty().then(|| "txt".to_owned()));
    }
    for format in &formats {
        let (usual, text) = match format.as_str() {
            "json" => ("json", as_json(&chosen, settings)),
            _ => ("cfg", as_text(&chosen, settings)),
        };
        let path = match extension {
            "" => path.with_added_extension(usual),
            _ if *format == implied[0] => path.clone(),
            _ => path.with_extension(usual),
        };
        ensure!(
            args.force || !path.exists(),
            "{} exists; add --force to replace it",
            path.display()
        );
        files.push((path, text));
    }
    for (path, text) in files {
        let path = write_buffered(path, |out| out.write_all(text.as_bytes()))?;
        say(format_args!("wrote {0}; use it with rocsys-run -c {0}", path.display()));
    }
    Ok(())
}

fn as_text(chosen: &[&AnySetting], settings: &Settings) -> String {
    let entry = |setting: &&AnySetting| {
        let value = settings.spelling(setting);
        let needs_quotes = value.contains(['#', '$', '"', '\'']) || value != value.trim();
        let quote = match needs_quotes {
            false => "",
            true if value.contains('\'') => "\"",
            true => "'",
        };
        let (about, kind, name) = (setting.about, setting.syntax().describe(), setting.name);
        format!("# {about} ({kind})\n{}{name} = {quote}{value}{quote}\n", prefix())
    };
    chosen.iter().map(entry).collect::<Vec<_>>().join("\n")
}
