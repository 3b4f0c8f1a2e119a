//! Settings as a JSON config file, which `--config` and `--preset` read.

use crate::messages;
use rocsys_settings::{AnySetting, PREFIXES, Settings, Syntax, table::*};
use serde_json::{Map, Value, json};

/// The prefix of settings that suits the name by which the command was called.
pub fn prefix() -> &'static str {
    PREFIXES[usize::from(!messages::is_called_as_upstream())]
}

/// The settings that choose config files mean nothing inside one.
pub fn belongs_in_file(setting: &AnySetting) -> bool {
    ![CONFIG_FILE.name, SUPPRESS_CONFIG.name].contains(&setting.name)
}

/// Warns of the variables that config files set for the program, which a written file lacks.
pub fn warn_of_variables_left_out(settings: &Settings) {
    for name in settings.exports.keys().filter(|name| !name.starts_with(PREFIXES[0])) {
        messages::warn(format_args!("$env:{name} is left out, since only settings are written"));
    }
}

pub fn as_json(chosen: &[&AnySetting], settings: &Settings) -> String {
    let entry = |setting: &&AnySetting| {
        let text = settings.spelling(setting);
        let value = match setting.syntax() {
            Syntax::Switch | Syntax::Number | Syntax::Integer => {
                text.parse().unwrap_or_else(|_| Value::from(text))
            }
            _ => text.into(),
        };
        (
            format!("{}{}", prefix(), setting.name),
            json!({"value": value, "description": setting.about}),
        )
    };
    format!(
        "{:#}\n",
        json!({"rocprof-sys": {"settings": chosen.iter().map(entry).collect::<Map<_, _>>()}})
    )
}
