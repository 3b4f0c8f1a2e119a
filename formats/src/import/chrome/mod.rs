//! Reads the JSON trace format of Chrome's tracing tools, as an array or an object.
//!
//! A file may not say which tool wrote it until its end, so each event is classified separately: as
//! one of PyTorch's, as one of our own export, or else as a generic event of the format.

mod any_writer;
mod event;
mod ids;
mod pairs;
mod pytorch;
mod rocsys;

use super::{
    Cause, Format,
    input::Input,
    json::{JsonReader, Stop},
    trace::Trace,
};
use any_writer::AnyWriter;
use event::{Event, KnownArguments};
use pytorch::PyTorch;

pub(super) const CHROME: &Format = &Format { recognises, read, run_name: |_| None };

/// The producer that is recorded when the tool that wrote a file is not recognised.
pub const CHROME_PRODUCER: &str = "Chrome JSON";

fn recognises(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), None | Some(b'"' | b'}')) | (Some(b'['), None | Some(b'{' | b']'))
    )
}

struct Reader<'a> {
    trace: &'a mut Trace,
    pytorch: PyTorch,
    any_writer: AnyWriter,
    has_events: bool,
}

fn read(input: &Input<'_>, trace: &mut Trace) -> Result<(), Cause> {
    let mut json = JsonReader::new(input.text()?);
    let (pytorch, any_writer) = (PyTorch::new(trace), AnyWriter::new(trace));
    let mut reader = Reader { trace, pytorch, any_writer, has_events: false };
    let outcome = reader.read_document(&mut json);
    let Reader { trace, pytorch, any_writer, has_events } = reader;
    match outcome {
        Ok(()) if !has_events => return Err(Cause::OtherJson),
        Err(Stop::Syntax) if !has_events => return Err(Cause::Unrecognised),
        _ => json.finish(outcome, trace)?,
    }
    any_writer.finish(trace)?;
    pytorch.finish(trace)
}

impl Reader<'_> {
    fn read_document(&mut self, json: &mut JsonReader<'_>) -> Result<(), Stop> {
        if json.enter(b'[')? {
            return self.read_events(json, true);
        }
        json.enter(b'{')?;
        while let Some(key) = json.next_key()? {
            if key == "traceEvents" && json.enter(b'[')? {
                self.has_events = true;
                self.read_events(json, false)?;
            } else if PyTorch::HEADER_KEYS.contains(&&*key) {
                json.value(|value| self.pytorch.read_header(&key, value, self.trace))?;
            } else if key == "samples" {
                self.trace.leave_out("stack samples", json.skip()?);
            } else {
                json.skip()?;
            }
        }
        Ok(())
    }

    fn read_events(&mut self, json: &mut JsonReader<'_>, is_bare: bool) -> Result<(), Stop> {
        /// An array whose first items are no events is not read to its end.
        const MAX_ITEMS_BEFORE_EVENT: u64 = 100;
        loop {
            match json.has_item() {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                // The format lets a bare array go without its closing bracket.
                Err(Stop::Cut) if is_bare && self.has_events && json.ended_cleanly() => {
                    let warning = "the list of events is not closed, so the file may be cut off";
                    self.trace.warnings.push(warning.into());
                    return Ok(());
                }
                Err(stop) => return Err(stop),
            }
            let added = json.item(|scanner| {
                let (mut event, mut known) = (Event::default(), KnownArguments::default());
                match scanner.peek()? {
                    b'{' => event.scan(&mut known, scanner)?,
                    _ => _ = scanner.present_value()?,
                }
                Ok(self.add(&event, &known))
            })?;
            self.trace.unreadable_events += u64::from(!added.transpose()?.unwrap_or(false));
            if !self.has_events && self.trace.unreadable_events > MAX_ITEMS_BEFORE_EVENT {
                return Ok(());
            }
        }
    }

    /// Tells whether the event could be read.
    #[inline]
    fn add(&mut self, event: &Event<'_>, known: &KnownArguments<'_>) -> Result<bool, Cause> {
        let &[phase] = event.phase.unquoted() else {
            // Some writers end the list with an empty object, to be rid of the last comma.
            return Ok(self.has_events && !event.time.is_present() && !event.name.is_present());
        };
        self.has_events = true;
        if phase == b'M' {
            return any_writer::read_metadata(event, self.trace).map(|()| true);
        }
        let Some(time) = event.interval() else { return Ok(false) };
        if !self.pytorch.add(phase, time.clone(), event, known, self.trace)? {
            self.any_writer.add(phase, time, event, self.trace)?;
        }
        Ok(true)
    }
}
