//! Messages on standard error, which leaves standard output to listings and to the program.

use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, BufWriter, Stderr, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

pub(crate) struct Log {
    level: i32,
    warnings_are_fatal: bool,
    terminal: BufWriter<Stderr>,
    file: Option<BufWriter<File>>,
}

impl Log {
    pub(crate) fn new(level: i32, warnings_are_fatal: bool, file: Option<&Path>) -> Result<Self> {
        let file = file.map(|path| {
            File::create(path).with_context(|| format!("cannot write {}", path.display()))
        });
        Ok(Self {
            level,
            warnings_are_fatal,
            terminal: BufWriter::new(io::stderr()),
            file: file.transpose()?.map(BufWriter::new),
        })
    }

    /// Ignores write errors, because a closed pipe is no reason to stop.
    pub(crate) fn say(&mut self, level: i32, message: Arguments) {
        if level <= self.level {
            let _ = writeln!(self.terminal, "rocsys-instrument: {message}");
        }
        if let Some(file) = &mut self.file {
            let _ = writeln!(file, "{message}");
        }
        if level <= 0 {
            let _ = self.terminal.flush();
            let _ = self.file.as_mut().map(Write::flush);
        }
    }

    pub(crate) fn warn(&mut self, message: Arguments) -> Result<()> {
        if self.warnings_are_fatal {
            bail!("{message} (this warning is fatal because of -e)");
        }
        self.say(i32::MIN, format_args!("warning: {message}"));
        Ok(())
    }
}
