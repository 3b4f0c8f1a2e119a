//! Writes the settings in force as a config file.

use crate::listing;
use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValue;
use rocsys::{messages::say, output_file::write_buffered};
use rocsys_settings::{AnySetting, Settings, Syntax, table::*};
use serde_json::{Map, Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(id = "generate_options")]
#[command(next_help_heading = "Config files")]
pub(crate) struct Args {
    /// Write the settings in force to a config file
    #[arg(short = 'G', long, value_name = "FILE", num_args = 0..=1, default_missing_value = "rocprof-sys-config")]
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

pub(crate) fn run(args: &Args, listing: &listing::Args, settings: &Settings) -> Result<()> {
    let mut chosen = listing.chosen()?;
    chosen.retain(|it| ![CONFIG_FILE.name, SUPPRESS_CONFIG.name].contains(&it.name));
    let path = args.generate_config.clone().unwrap_or_default();
    let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default();
    let implied = [if ["json", "xml"].contains(&extension) { extension } else { "txt" }.to_owned()];
    let mut files = Vec::new();
    for format in if args.config_format.is_empty() { &implied[..] } else { &args.config_format } {
        let (usual, text) = match format.as_str() {
            "txt" => ("cfg", as_text(&chosen, settings)),
            "json" => ("json", as_json(&chosen, settings)),
            _ => bail!("XML config files are not supported; use -F txt or -F json"),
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
        format!("# {about} ({kind})\n{}{name} = {quote}{value}{quote}\n", listing::prefix())
    };
    chosen.iter().map(entry).collect::<Vec<_>>().join("\n")
}

fn as_json(chosen: &[&AnySetting], settings: &Settings) -> String {
    let entry = |setting: &&AnySetting| {
        let text = settings.spelling(setting);
        let value = match setting.syntax() {
            Syntax::Switch | Syntax::Number | Syntax::Integer => {
                text.parse().unwrap_or(Value::Null)
            }
            _ => text.into(),
        };
        (
            format!("{}{}", listing::prefix(), setting.name),
            json!({"value": value, "description": setting.about}),
        )
    };
    format!(
        "{:#}\n",
        json!({"rocprof-sys": {"settings": chosen.iter().map(entry).collect::<Map<_, _>>()}})
    )
}
