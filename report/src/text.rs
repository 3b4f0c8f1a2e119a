//! Figures and names as people read them in a terminal.

use rocsys_trace_schema::{Nanos, Reason, SlowRule};
use std::borrow::Cow;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Three significant digits in the largest of `units`, each 1000 times the one before, that fits.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// Such as `12.3 ms`.
pub fn duration(nanoseconds: Nanos) -> String {
    scaled(nanoseconds as f64, &["ns", "us", "ms", "s"])
}

/// Such as `4.19 MB`, in powers of 1000.
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB", "PB"])
}

/// Such as `612 TFLOP/s`.
pub fn flops_per_second(rate: f64) -> String {
    scaled(rate, &["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"])
}

/// Such as `1,234,567`.
pub fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// Such as `1 run` or `1,200 runs`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Such as `ranks 0-3, 7`, from ranks in rising order.
pub fn ranks(ranks: &[u32]) -> String {
    const NAMED_AT_MOST: usize = 8;
    let mut stretches = ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|it| match it {
        [first, .., last] => format!("{first}-{last}"),
        _ => it[0].to_string(),
    });
    let named = stretches.by_ref().take(NAMED_AT_MOST).collect::<Vec<_>>().join(", ");
    let more = if stretches.next().is_some() { " and more" } else { "" };
    format!("rank{} {named}{more}", if ranks.len() == 1 { "" } else { "s" })
}

/// `part` of `whole`, such as `12.3%`.
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// What follows "since" in a sentence on why a snapshot was taken.
pub fn snapshot_reason(reason: &Reason) -> String {
    match reason {
        Reason::Slow(slow) => {
            let subject = match &*slow.name {
                SlowRule::STEP => format!("step {}", count(slow.index)),
                name => format!("`{}` number {}", shorten(name, 60), count(slow.index)),
            };
            let [ns, limit, median] = [slow.ns(), slow.limit_ns, slow.median_ns].map(duration);
            let median = if slow.median_ns > 0 {
                format!(" and the median {median}")
            } else {
                String::new()
            };
            format!("{subject} took {ns}, where the limit was {limit}{median}")
        }
        Reason::Crash { signal, process } => {
            format!(
                "{} was ended by {}",
                process.as_deref().unwrap_or("the program"),
                signal_name(*signal)
            )
        }
        &Reason::Stuck { ns } => format!("nothing had made progress for {}", duration(ns)),
        Reason::Capture => "this time was to be recorded".into(),
        Reason::Requested => "it was asked for".into(),
    }
}

/// Such as `SIGKILL`.
pub(crate) fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
}

/// What follows the last slash.
pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `text` with control characters spelled out, so that it cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut spelled = String::new();
    for c in text.chars() {
        if c.is_control() { spelled.extend(c.escape_default()) } else { spelled.push(c) }
    }
    spelled.into()
}

/// The length in bytes of those of `chars` that fit into `room` terminal cells.
fn fitting(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
    let fits = |c: &char| room.checked_sub(c.width().unwrap_or(1)).map(|it| room = it).is_some();
    chars.take_while(fits).map(char::len_utf8).sum()
}

/// Where the beginning of `text` that fits into `width` terminal cells ends.
pub(crate) fn end_fitting(text: &str, width: usize) -> usize {
    fitting(text.chars(), width)
}

/// `text` in at most `width` terminal cells. The middle goes, since long names differ at both ends.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let room = width.saturating_sub(3);
    let head = fitting(text.chars(), room - room / 3);
    let tail = text.len() - fitting(text.chars().rev(), room / 3);
    format!("{}...{}", &text[..head], &text[tail.max(head)..]).into()
}

/// `text` in at most `width` terminal cells, ending in `...` if its end was cut off.
pub fn truncate(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    format!("{}...", &text[..end_fitting(text, width.saturating_sub(3))]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_across_units() {
        let durations = [0, 999, 1000, 9_996, 999_600, 15_000_000, 4_000_000_000_000].map(duration);
        assert_eq!(
            durations,
            ["0 ns", "999 ns", "1.00 us", "10.0 us", "1.00 ms", "15.0 ms", "4000 s"]
        );
        assert_eq!(count(1_002_003), "1,002,003");
    }

    #[test]
    fn names_are_cut_by_cells_and_cannot_steer_the_terminal() {
        assert_eq!(shorten("abcdefghijklmnop", 9), "abcd...op");
        assert_eq!(shorten("核核核核核核", 9), "核核...核");
        assert_eq!(truncate("abcdefgh", 8), "abcdefgh");
        assert_eq!(truncate("abcdefghi", 8), "abcde...");
        assert_eq!(truncate("核核核核核", 8), "核核...");
        assert_eq!(printable("a\x1b[2J\n"), "a\\u{1b}[2J\\n");
    }
}
