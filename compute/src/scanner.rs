//! Names, numbers and symbols: what counter expressions and metric formulas are both made of.

use std::fmt::Display;

use rocsys_report::text::truncate;

/// Deeper expressions are refused, so that recursion over one cannot exhaust the stack.
pub(crate) const MAX_DEPTH: usize = 400;

/// The error is a message that says where in the expression the fault is.
pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
    comment_start: &'static str,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a str, comment_start: &'static str) -> Self {
        Self { text, rest: text, comment_start }
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with(self.comment_start) {
            self.rest = self.rest.split_once('\n').map_or("", |(_, next)| next.trim_start());
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Consumes `symbol` if it comes next.
    pub(crate) fn eat(&mut self, symbol: &str) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// Consumes `word` if it comes next and is not just the start of a longer name.
    pub(crate) fn eat_word(&mut self, word: &str) -> bool {
        self.name_length() == word.len() && self.eat(word)
    }

    pub(crate) fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.error(format!("expected `{symbol}`"))) }
    }

    pub(crate) fn expect_end(&mut self) -> Parsed<()> {
        self.skip_blanks();
        if self.rest.is_empty() { Ok(()) } else { Err(self.error("expected an operator")) }
    }

    fn name_length(&mut self) -> usize {
        self.skip_blanks();
        if !self.rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            return 0;
        }
        // NVIDIA's counters have dots in their names.
        self.rest.bytes().take_while(|b| b.is_ascii_alphanumeric() || b"_.".contains(b)).count()
    }

    pub(crate) fn name(&mut self) -> Option<&'a str> {
        let length = self.name_length();
        (length > 0).then(|| self.take(length))
    }

    pub(crate) fn number(&mut self) -> Option<f64> {
        self.skip_blanks();
        let bytes = self.rest.as_bytes();
        let digits_end = |from: usize| {
            from + bytes[from..].iter().take_while(|b| b.is_ascii_digit() || **b == b'.').count()
        };
        let mut length = digits_end(0);
        if length > 0 && matches!(bytes.get(length), Some(b'e' | b'E')) {
            let signed = matches!(bytes.get(length + 1), Some(b'+' | b'-'));
            length = digits_end(length + 1 + usize::from(signed));
        }
        let number = self.rest[..length].parse().ok()?;
        self.take(length);
        Some(number)
    }

    pub(crate) fn index(&mut self) -> Parsed<u64> {
        match self.number() {
            Some(number) if number.fract() == 0.0 => Ok(number as u64),
            _ => Err(self.error("expected a whole number")),
        }
    }

    /// One of the words of `choices`, or an error that lists them.
    pub(crate) fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Parsed<T> {
        match choices.iter().find(|(word, _)| self.eat_word(word)) {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
                Err(self.error(format!("expected one of {}", words.join(", "))))
            }
        }
    }

    /// `depth + 1`, unless that passes [`MAX_DEPTH`].
    pub(crate) fn deeper(&self, depth: usize) -> Parsed<usize> {
        if depth < MAX_DEPTH {
            return Ok(depth + 1);
        }
        Err(self.error(format!("more than {MAX_DEPTH} nested or chained operations")))
    }

    pub(crate) fn error(&self, problem: impl Display) -> String {
        if self.rest.is_empty() {
            return format!("{problem} at the end of the expression");
        }
        let character = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        format!("{problem} at character {character}, before `{}`", truncate(self.rest, 24))
    }
}
