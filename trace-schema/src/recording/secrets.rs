//! Keeps what looks like a token, key or password out of recordings, which get passed around.

use std::collections::BTreeMap;

const LEFT_OUT: &str = "(left out)";

pub(super) fn clean_environment(environment: &mut BTreeMap<String, String>) {
    for (name, value) in environment {
        if is_secret_name(name) || is_secret_value(value) {
            LEFT_OUT.clone_into(value);
        }
    }
}

/// Looks for `--token VALUE`, `NAME=VALUE` and words that give themselves away.
pub(super) fn clean_command(command: &mut [String]) {
    let mut follows_secret_flag = false;
    for word in command.iter_mut().skip(1) {
        let is_flag = word.starts_with('-');
        let is_hidden = follows_secret_flag && !is_flag;
        follows_secret_flag = is_flag && !word.contains('=') && is_secret_name(word);
        match word.split_once('=').filter(|(name, _)| !name.contains([' ', ':'])) {
            Some((name, value)) if is_secret_name(name) || is_secret_value(value) => {
                *word = format!("{name}={LEFT_OUT}");
            }
            _ if is_hidden || is_secret_value(word) => LEFT_OUT.clone_into(word),
            _ => {}
        }
    }
}

fn is_secret_name(name: &str) -> bool {
    const WORD_ENDINGS: &[&str] = &[
        "TOKEN",
        "SECRET",
        "SECRETS",
        "PASS",
        "PASSWD",
        "PASSWORD",
        "PASSPHRASE",
        "KEY",
        "KEYS",
        "CREDENTIAL",
        "CREDENTIALS",
        "CREDS",
        "AUTH",
        "AUTHORIZATION",
        "COOKIE",
        "JWT",
        "SIGNATURE",
        "WEBHOOK",
        "DSN",
    ];
    let name = name.to_uppercase();
    let mut words = name.split(|it: char| !it.is_ascii_alphabetic());
    name.ends_with("_PWD")
        || name.ends_with("_PAT")
        || words.any(|word| WORD_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

fn is_secret_value(value: &str) -> bool {
    const TOKEN_STARTS: &[&str] = &[
        "hf_",
        "ghp_",
        "gho_",
        "ghs_",
        "github_pat_",
        "glpat-",
        "sk-",
        "xox",
        "AKIA",
        "ASIA",
        "AIza",
        "eyJ",
    ];
    const PHRASES: &[&str] =
        &["private key", "password=", "passwd=", "token=", "secret=", "key=", "bearer "];
    let has_login = |rest: &str| rest.split('/').next().is_some_and(|host| host.contains('@'));
    let is_token = |word: &str| {
        word.len() >= 20
            && !word.contains('/')
            && TOKEN_STARTS.iter().any(|start| word.starts_with(start))
    };
    let lower = value.to_lowercase();
    PHRASES.iter().any(|phrase| lower.contains(phrase))
        || value.split("://").skip(1).any(has_login)
        || value.split([' ', '=', ',', ':', '"']).any(is_token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_name_or_by_look() {
        let variables = [
            ("wandb_api_key", "abc"),
            ("PGPASSWORD", "abc"),
            ("DATABASE_URL", "postgres://me:pw@db/x"),
            ("HUB", "hf_0123456789abcdefghij"),
            ("PWD", "/home/me"),
            ("TOKENIZERS_PARALLELISM", "false"),
            ("MIRROR", "https://example.org/@scope"),
        ];
        let mut environment = variables.map(|(name, value)| (name.into(), value.into())).into();
        clean_environment(&mut environment);
        environment.retain(|_, value| value != LEFT_OUT);
        assert!(environment.into_keys().eq(["MIRROR", "PWD", "TOKENIZERS_PARALLELISM"]));
    }

    #[test]
    fn a_command_keeps_all_but_its_secrets() {
        let mut command =
            ["app", "--token", "a", "--max-tokens", "9", "--api-key=b", "x=1"].map(String::from);
        clean_command(&mut command);
        assert_eq!(
            command.join(" "),
            "app --token (left out) --max-tokens 9 --api-key=(left out) x=1"
        );
    }
}
