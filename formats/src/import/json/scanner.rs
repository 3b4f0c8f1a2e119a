//! Finds the values in a piece of JSON text, without copying or converting them.

use super::Raw;

/// How deeply arrays and objects may nest within one value.
pub(in crate::import) const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::import) enum ScanError {
    /// The text ends before the value does.
    End,
    Syntax,
    TooDeep,
}

type Result<T> = std::result::Result<T, ScanError>;

pub(in crate::import) struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
    /// Whether strings can hold quotes and backslashes that their writer did not escape.
    expects_unescaped: bool,
}

/// Where a string is, which decides what can follow its end.
#[derive(Clone, Copy, PartialEq)]
enum Container {
    Object,
    Array,
}

/// The position of the first quote or backslash from `at` on, found eight bytes at a time. Most
/// strings are too short to repay a call of `memchr`.
#[inline(always)]
fn find_quote_or_backslash(text: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    while let Some(chunk) = text.get(at..at + 8) {
        let word = u64::from_le_bytes(chunk.try_into().ok()?);
        let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
        let found = zeros(word ^ (ONES * 0x22)) | zeros(word ^ (ONES * 0x5c));
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    text.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|found| at + found)
}

/// Which bytes end a number or a word.
static ENDS_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] =
            matches!(byte as u8, 0..=b' ' | b',' | b':' | b'"' | b'[' | b']' | b'{' | b'}');
        byte += 1;
    }
    table
};

/// Whether `text` ends with `},{`, between two objects of a list. No string may extend past that.
fn is_start_of_item(text: &[u8]) -> bool {
    text.iter().rev().filter(|&&byte| byte > b' ').take(3).eq(b"{,}")
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a [u8], expects_unescaped: bool) -> Self {
        Self { text, at: 0, depth: 0, expects_unescaped }
    }

    pub(super) fn position(&self) -> usize {
        self.at
    }

    /// Skips white space, and gives the next byte.
    #[inline(always)]
    pub(in crate::import) fn peek(&mut self) -> Result<u8> {
        let mut at = self.at;
        loop {
            let byte = *self.text.get(at).ok_or(ScanError::End)?;
            if byte > b' ' {
                self.at = at;
                return Ok(byte);
            }
            at += 1;
        }
    }

    /// Passes over `byte` if it comes next.
    #[inline(always)]
    pub(super) fn take(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == byte;
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.take(byte)? { Ok(()) } else { Err(ScanError::Syntax) }
    }

    /// Passes over the rest of a string.
    #[inline(always)]
    fn finish_string(&mut self) -> Result<()> {
        let mut at = self.at;
        loop {
            at = find_quote_or_backslash(self.text, at).ok_or(ScanError::End)?;
            if self.text[at] == b'"' {
                self.at = at + 1;
                return Ok(());
            }
            at += 2;
        }
    }

    /// Passes over the rest of a string, which ends at the first quote that JSON follows.
    #[cold]
    fn finish_unescaped_string(&mut self, container: Container) -> Result<()> {
        loop {
            self.at += memchr::memchr(b'"', &self.text[self.at..]).ok_or(ScanError::End)? + 1;
            if is_start_of_item(&self.text[..self.at - 1]) {
                return Err(ScanError::Syntax);
            }
            let mut rest = Self::new(&self.text[self.at..], false);
            let is_end = if rest.take(b',')? {
                match container {
                    Container::Array => rest.take(b'"')?,
                    Container::Object => {
                        rest.take(b'"')? && {
                            rest.finish_string()?;
                            rest.take(b':')?
                        }
                    }
                }
            } else {
                rest.take(if container == Container::Array { b']' } else { b'}' })?
                    && matches!(rest.peek(), Ok(b',' | b']' | b'}') | Err(ScanError::End))
            };
            if is_end {
                return Ok(());
            }
        }
    }

    /// A key, without its quotes, and the colon after it.
    #[inline(always)]
    pub(super) fn key(&mut self) -> Result<&'a [u8]> {
        self.expect(b'"')?;
        let start = self.at;
        self.finish_string()?;
        let key = &self.text[start..self.at - 1];
        self.expect(b':')?;
        Ok(key)
    }

    /// The value of an object's member. Any bare word, such as `nan`, is accepted, as is a missing
    /// value.
    #[inline(always)]
    pub(in crate::import) fn value(&mut self) -> Result<Raw<'a>> {
        self.value_in(Container::Object)
    }

    /// Like `value`, but a missing value is an error, so that a reader of a list always advances.
    pub(in crate::import) fn present_value(&mut self) -> Result<Raw<'a>> {
        Some(self.value()?).filter(|value| value.is_present()).ok_or(ScanError::Syntax)
    }

    #[inline(always)]
    fn item(&mut self) -> Result<Raw<'a>> {
        self.value_in(Container::Array)
    }

    #[inline(always)]
    fn value_in(&mut self, container: Container) -> Result<Raw<'a>> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => {
                self.at += 1;
                match self.expects_unescaped {
                    false => self.finish_string()?,
                    true => self.finish_unescaped_string(container)?,
                }
            }
            b'{' | b'[' => self.skip_container(first)?,
            _ => {
                let len = self.text[start..].iter().position(|&it| ENDS_WORD[usize::from(it)]);
                self.at += len.ok_or(ScanError::End)?;
            }
        }
        Ok(Raw(&self.text[start..self.at]))
    }

    #[inline(never)]
    fn skip_container(&mut self, first: u8) -> Result<()> {
        match first {
            b'{' => self.object(|_, scanner| scanner.value().map(drop)).map(drop),
            _ => self.array(|_| {}),
        }
    }

    /// Calls `member` with each key of an object, to read that key's value. Gives the whole object.
    #[inline(always)]
    pub(in crate::import) fn object(
        &mut self,
        mut member: impl FnMut(&'a [u8], &mut Self) -> Result<()>,
    ) -> Result<Raw<'a>> {
        self.enter(b'{')?;
        let start = self.at - 1;
        while !self.take(b'}')? {
            member(self.key()?, self)?;
            if !self.take(b',')? {
                self.expect(b'}')?;
                break;
            }
        }
        self.depth -= 1;
        Ok(Raw(&self.text[start..self.at]))
    }

    #[inline(always)]
    pub(super) fn array(&mut self, mut item: impl FnMut(Raw<'a>)) -> Result<()> {
        self.enter(b'[')?;
        while !self.take(b']')? {
            item(self.item()?);
            if !self.take(b',')? {
                self.expect(b']')?;
                break;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    #[inline(always)]
    fn enter(&mut self, bracket: u8) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(ScanError::TooDeep) } else { self.expect(bracket) }
    }

    /// Passes over a closing brace, and tells whether another object of a list follows it.
    pub(super) fn pass_closing_brace(&mut self) -> Result<bool> {
        let Some(brace) = memchr::memchr(b'}', self.text) else {
            self.at = self.text.len();
            return if self.text.is_empty() { Err(ScanError::End) } else { Ok(false) };
        };
        self.at = brace + 1;
        Ok(self.take(b',')? && self.peek()? == b'{')
    }
}
