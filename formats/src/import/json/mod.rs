//! Reads JSON of any length through a small window.
//!
//! Profilers write JSON by hand, with raw control characters, unescaped quotes, `nan` and missing
//! values, and leave it unfinished when they are killed. No parsing library reads on past those.

mod raw;
mod scanner;

pub(super) use raw::Raw;
pub(super) use scanner::{ScanError, Scanner};

use super::{Cause, input::Text, trace::Trace};
use std::io::{ErrorKind, Read};

const FIRST_WINDOW: usize = if cfg!(test) { 16 } else { 256 << 10 };
/// The longest event or other single value.
const MAX_VALUE_MIB: usize = 64;

/// Declares a struct of the members that an object can have, with a method that sets one by its key.
macro_rules! members {
    ($(#[$about:meta])* struct $name:ident { $($field:ident: $($key:literal)|+,)* }) => {
        $(#[$about])*
        #[derive(Default)]
        pub(super) struct $name<'a> {
            $(pub $field: $crate::import::json::Raw<'a>,)*
        }

        impl<'a> $name<'a> {
            #[inline(always)]
            fn set(&mut self, key: &[u8], value: $crate::import::json::Raw<'a>) {
                match key {
                    $($($key)|+ => self.$field = value,)*
                    _ => {}
                }
            }
        }
    };
}
pub(super) use members;

/// Why reading stopped before the end of the document.
#[derive(Debug)]
pub(super) enum Stop {
    Cut,
    Syntax,
    Failed(Cause),
}

impl<E: Into<Cause>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) struct JsonReader<'a> {
    text: Text<'a>,
    window: Vec<u8>,
    /// The part of the window that is yet to be read.
    start: usize,
    end: usize,
    /// How much text came before the window.
    offset: u64,
    has_ended: bool,
    /// Why the text could not be decompressed to its end.
    compression_error: Option<ErrorKind>,
}

impl<'a> JsonReader<'a> {
    pub(super) fn new(text: Text<'a>) -> Self {
        let window = vec![0; FIRST_WINDOW];
        Self {
            text,
            window,
            start: 0,
            end: 0,
            offset: 0,
            has_ended: false,
            compression_error: None,
        }
    }

    /// Runs `scan` on what comes next, and again with more text for as long as it reaches the end.
    #[inline]
    fn scan<T>(
        &mut self,
        expects_unescaped: bool,
        mut scan: impl FnMut(&mut Scanner<'_>) -> Result<T, ScanError>,
    ) -> Result<T, Stop> {
        loop {
            let mut scanner = Scanner::new(&self.window[self.start..self.end], expects_unescaped);
            match scan(&mut scanner) {
                Ok(found) => {
                    self.start += scanner.position();
                    return Ok(found);
                }
                Err(ScanError::End) => self.read_more()?,
                Err(ScanError::Syntax) => return Err(Stop::Syntax),
                Err(ScanError::TooDeep) => return Err(too_deep()),
            }
        }
    }

    #[cold]
    fn read_more(&mut self) -> Result<(), Stop> {
        if self.has_ended {
            return Err(Stop::Cut);
        }
        let blank = self.window[self.start..self.end].iter().take_while(|&&byte| byte <= b' ');
        self.start += blank.count();
        self.window.copy_within(self.start..self.end, 0);
        self.offset += self.start as u64;
        (self.start, self.end) = (0, self.end - self.start);
        if self.end >= MAX_VALUE_MIB << 20 {
            let limit = format!("an event or a value longer than the limit of {MAX_VALUE_MIB} MiB");
            return Err(Cause::PastLimit(limit).into());
        }
        if self.end == self.window.len() {
            self.window.resize(2 * self.end, 0);
        }
        while self.end < self.window.len() && !self.has_ended {
            match self.text.read(&mut self.window[self.end..]) {
                Ok(0) => self.has_ended = true,
                Ok(len) => self.end += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.raw_os_error().is_some() => return Err(error.into()),
                Err(error) => (self.has_ended, self.compression_error) = (true, Some(error.kind())),
            }
        }
        Ok(())
    }

    /// Passes over `bracket` if it comes next.
    pub(super) fn enter(&mut self, bracket: u8) -> Result<bool, Stop> {
        self.scan(false, |scanner| scanner.take(bracket))
    }

    /// The next key of the object that was entered; `None` after its end.
    pub(super) fn next_key(&mut self) -> Result<Option<String>, Stop> {
        self.scan(false, |scanner| {
            while scanner.take(b',')? {}
            if scanner.take(b'}')? {
                return Ok(None);
            }
            Ok(Some(String::from_utf8_lossy(scanner.key()?).into()))
        })
    }

    /// Calls `member` with each key of the object that comes next, to read that key's value.
    pub(super) fn for_each_member(
        &mut self,
        mut member: impl FnMut(&mut Self, &str) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        if !self.enter(b'{')? {
            return Err(Stop::Syntax);
        }
        while let Some(key) = self.next_key()? {
            member(self, &key)?;
        }
        Ok(())
    }

    /// Whether the array that was entered has another item.
    #[inline]
    pub(super) fn has_item(&mut self) -> Result<bool, Stop> {
        self.scan(false, |scanner| {
            while scanner.take(b',')? {}
            Ok(!scanner.take(b']')?)
        })
    }

    /// Reads one value, which must fit the window. `read` must have no effect if it fails.
    #[inline]
    fn whole<T>(
        &mut self,
        mut read: impl FnMut(&mut Scanner<'_>) -> Result<T, ScanError>,
    ) -> Result<T, Stop> {
        match self.scan(false, &mut read) {
            Err(stop @ (Stop::Syntax | Stop::Cut)) => self.scan(true, &mut read).or(Err(stop)),
            other => other,
        }
    }

    /// Gives the next value to `read`.
    pub(super) fn value<T>(&mut self, mut read: impl FnMut(Raw<'_>) -> T) -> Result<T, Stop> {
        self.whole(|scanner| scanner.value().map(&mut read))
    }

    /// Reads the next item of an array. One that is not JSON is passed over, and gives `None`.
    #[inline]
    pub(super) fn item<T>(
        &mut self,
        read: impl FnMut(&mut Scanner<'_>) -> Result<T, ScanError>,
    ) -> Result<Option<T>, Stop> {
        match self.whole(read) {
            Err(Stop::Syntax) => {
                while !self.scan(false, |scanner| scanner.pass_closing_brace())? {}
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Passes over the next value, however long it is. Gives the number of its items or members.
    pub(super) fn skip(&mut self) -> Result<u64, Stop> {
        self.skip_at(0)
    }

    fn skip_at(&mut self, depth: usize) -> Result<u64, Stop> {
        let mut count = 0;
        if depth > scanner::MAX_DEPTH {
            return Err(too_deep());
        } else if self.enter(b'{')? {
            while self.next_key()?.is_some() {
                self.skip_at(depth + 1)?;
                count += 1;
            }
        } else if self.enter(b'[')? {
            while self.has_item()? {
                let before = self.position();
                self.skip_at(depth + 1)?;
                count += 1;
                if self.position() == before {
                    return Err(Stop::Syntax);
                }
            }
        } else {
            self.value(|_| ())?;
        }
        Ok(count)
    }

    pub(super) fn ended_cleanly(&self) -> bool {
        self.compression_error.is_none()
    }

    fn position(&self) -> u64 {
        self.offset + self.start as u64
    }

    /// Says in the statement of trust why the file was not read to its end, if it was not.
    pub(super) fn finish(
        mut self,
        outcome: Result<(), Stop>,
        trace: &mut Trace,
    ) -> Result<(), Cause> {
        let rest = |scanner: &mut Scanner<'_>| scanner.take(b',').and_then(|_| scanner.peek());
        let outcome = outcome.and_then(|()| match self.scan(false, rest) {
            Ok(_) => Err(Stop::Syntax),
            Err(Stop::Cut) => Ok(()),
            Err(stop) => Err(stop),
        });
        match outcome {
            Err(Stop::Failed(cause)) => return Err(cause),
            _ if self.compression_error.is_some_and(|it| it != ErrorKind::UnexpectedEof) => trace
                .stop_early(
                    "the file's compression is damaged, so events can be missing or wrong".into(),
                ),
            Err(Stop::Cut) => trace.cut_off(),
            Err(Stop::Syntax) => trace.stop_early(format!(
                "the file is not valid JSON from byte {} on, and the rest is left out",
                self.position()
            )),
            Ok(()) => {}
        }
        Ok(())
    }
}

fn too_deep() -> Stop {
    let limit = scanner::MAX_DEPTH;
    Cause::PastLimit(format!("values nested deeper than the limit of {limit} levels")).into()
}
