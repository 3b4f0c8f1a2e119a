//! Signs that a name or a value belongs to a secret.

/// Whether an option or a variable of this name is likely to be given a secret.
pub(super) fn is_secret_name(name: &str) -> bool {
    const WORDS: &[&str] = &["PW", "PWD", "PAT", "PIN", "OTP", "SIG", "SAS", "PSK", "LOGIN"];
    const WORD_ENDINGS: &[&str] = &[
        "TOKEN",
        "SECRET",
        "SECRETS",
        "PASS",
        "PASSWD",
        "PASSWORD",
        "PASSCODE",
        "PASSPHRASE",
        "KEY",
        "KEYS",
        "CREDENTIAL",
        "CREDENTIALS",
        "CRED",
        "CREDS",
        "AUTH",
        "AUTHORIZATION",
        "COOKIE",
        "SESSION",
        "JWT",
        "SIGNATURE",
        "WEBHOOK",
        "DSN",
        "LICENSE",
    ];
    name.to_uppercase().split(|it: char| !it.is_ascii_alphabetic()).any(|word| {
        WORDS.contains(&word) || WORD_ENDINGS.iter().any(|ending| word.ends_with(ending))
    })
}

/// Whether it has a URL, a login, a well-known kind of token, or a value under a secret's name.
pub(super) fn holds_secret(text: &str) -> bool {
    const TOKEN_STARTS: &[&str] =
        &["hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "sk-", "xox", "AKIA", "eyJ"];
    let is_token =
        |word: &str| word.len() >= 20 && TOKEN_STARTS.iter().any(|start| word.starts_with(start));
    let names_secret = |(end, _)| {
        let before = text[..end].trim_end_matches(['"', '\'', ' ']);
        before.rsplit(|it| !is_name_character(it)).next().is_some_and(is_secret_name)
    };
    text.contains("://")
        || text.split_once('@').is_some_and(|(login, _)| login.contains(':'))
        || text.match_indices(['=', ':']).any(names_secret)
        || text.split(|it| !is_name_character(it)).any(is_token)
}

/// Whether it has a long run of letters and digits, as generated keys have and words do not.
pub(super) fn looks_generated(text: &str) -> bool {
    const LONGEST_WORD: usize = 15;
    text.split(|it: char| !it.is_ascii_alphanumeric())
        .any(|run| run.len() > LONGEST_WORD && run.contains(|it: char| it.is_ascii_digit()))
}

pub(super) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.".contains(character)
}
