//! Lengths of time and sizes with their units, and the settings that are made of them.

use crate::value::{Syntax, Value};
use anyhow::{Context, Result, bail, ensure};
use std::time::Duration;

const MAX_RULES: usize = 32;

/// A number above 0, and what follows it in lower case.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let (number, unit) =
        text.trim().split_at(text.trim().trim_end_matches(char::is_alphabetic).len());
    let number = number.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0)?;
    Some((number, unit.to_lowercase()))
}

/// Such as `250ms`, `30s` or `5min`. A unit is needed.
pub fn time_with_unit(text: &str) -> Option<Duration> {
    let (number, unit) = number_and_unit(text)?;
    let seconds = match &*unit {
        "ns" => 1e-9,
        "us" | "µs" => 1e-6,
        "ms" => 1e-3,
        "s" | "sec" => 1.0,
        "min" => 60.0,
        // `500M` is more likely a size.
        "m" if text.contains('m') => 60.0,
        "h" => 3600.0,
        "d" => 86400.0,
        _ => return None,
    };
    Some(number * seconds).filter(|it| (1e-9..=1e9).contains(it)).map(Duration::from_secs_f64)
}

fn size_with_unit(text: &str) -> Option<u64> {
    let (number, unit) = number_and_unit(text)?;
    let (prefix, base) = match unit.strip_suffix("ib") {
        Some(prefix) => (prefix, 1024f64),
        None if unit.is_empty() => return None,
        None => (unit.strip_suffix('b').unwrap_or(&unit), 1000.0),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == prefix)?;
    Some((number * base.powi(power as i32)) as u64)
}

/// How much of its past a recording keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeepLimit {
    Everything,
    Time(Duration),
    Bytes(u64),
}

impl Value for KeepLimit {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Text
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        // `0` and `none` could as well mean that nothing is kept.
        if ["", "off", "no", "false", "all"].contains(&&*text.trim().to_lowercase()) {
            return Ok(Self::Everything);
        }
        if let Some(time) = time_with_unit(text) {
            let is_ambiguous = text.trim().ends_with('m') && time > Duration::from_secs(3600);
            ensure!(!is_ambiguous, "{text:?} could be minutes or megabytes; write min or MB");
            ensure!(time >= Duration::from_millis(100), "{text:?} is less than the least, 100ms");
            return Ok(Self::Time(time));
        }
        let bytes = size_with_unit(text).with_context(|| {
            format!("{text:?} is not a time such as 30s or 5min, a size such as 500MB, or off")
        })?;
        ensure!(bytes >= 1_000_000, "{text:?} is less than the least, 1MB");
        Ok(Self::Bytes(bytes))
    }
}

/// A number from 0 to 100, with or without its sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl Value for Percent {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::Number
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        let number = text.trim().strip_suffix('%').unwrap_or(text);
        let percent = f64::parse(number, 0.0..=100.0).ok().map(Self);
        percent.with_context(|| format!("{text:?} is not a percentage from 0 to 100"))
    }

    fn spelling(&self, _text: &str) -> String {
        self.0.to_string()
    }
}

/// When something of a name counts as slow.
#[derive(Clone, Debug, PartialEq)]
pub struct SlowLimit {
    pub name: String,
    pub threshold: Threshold,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Time(Duration),
    TimesMedian(f64),
}

fn threshold(text: &str) -> Option<Threshold> {
    let factor = number_and_unit(&text.replace('×', "x")).filter(|(_, unit)| unit == "x");
    factor.map(|it| Threshold::TimesMedian(it.0)).or(time_with_unit(text).map(Threshold::Time))
}

/// A name can hold colons and commas, so only a comma after a limit ends a rule.
impl Value for Vec<SlowLimit> {
    type Limits = ();

    fn syntax() -> Syntax {
        Syntax::SlowLimits
    }

    fn parse(text: &str, (): ()) -> Result<Self> {
        let (mut limits, mut rule) = (Vec::new(), String::new());
        for piece in text.split_inclusive([',', ';']) {
            rule += piece;
            let Some((name, tail)) = rule.trim_end_matches([',', ';']).rsplit_once(':') else {
                continue;
            };
            let Some(threshold) = threshold(tail) else { continue };
            ensure!(!name.trim().is_empty(), "{rule:?} needs a name, as in step:{}", tail.trim());
            if matches!(threshold, Threshold::TimesMedian(..=1.0)) {
                bail!("{rule:?} would call most steps slow; give a factor above 1, such as 3x");
            }
            limits.push(SlowLimit { name: name.trim().into(), threshold });
            rule.clear();
        }
        ensure!(
            rule.trim().is_empty(),
            "{:?} is not a name with a time or a factor, such as step:250ms or step:3x",
            rule.trim()
        );
        ensure!(limits.len() <= MAX_RULES, "at most {MAX_RULES} names can be given");
        Ok(limits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_is_a_time_or_a_size() {
        let time = |seconds| Some(KeepLimit::Time(Duration::from_secs_f64(seconds)));
        let size = |bytes| Some(KeepLimit::Bytes(bytes));
        let cases = [
            ("", Some(KeepLimit::Everything)),
            ("OFF", Some(KeepLimit::Everything)),
            ("30s", time(30.0)),
            (" 1.5 min ", time(90.0)),
            ("5m", time(300.0)),
            ("500ms", time(0.5)),
            ("500MB", size(500_000_000)),
            ("500M", size(500_000_000)),
            ("2gb", size(2_000_000_000)),
            ("64MiB", size(64 << 20)),
        ];
        let refused =
            ["30", "0", "0s", "-1s", "s", "500m", "1ms", "5kB", "nans", "1e99h", "30 parsecs"];
        for (text, expected) in cases.into_iter().chain(refused.map(|it| (it, None))) {
            assert_eq!(KeepLimit::parse(text, ()).ok(), expected, "{text}");
        }
    }

    #[test]
    fn a_percentage_can_have_its_sign() {
        let parsed =
            ["5", "5%", " 0.5 % ", "101%", "%", "5GB"].map(|it| Percent::parse(it, ()).ok());
        assert_eq!(
            parsed.map(|it| it.map(|it| it.0)),
            [Some(5.0), Some(5.0), Some(0.5), None, None, None]
        );
    }

    #[test]
    fn names_of_rules_can_hold_colons_and_commas() {
        let limit = |name: &str, threshold| SlowLimit { name: name.into(), threshold };
        assert_eq!(
            Vec::<SlowLimit>::parse("aten::mm:250ms, f(int, int):3x", ()).unwrap(),
            [
                limit("aten::mm", Threshold::Time(Duration::from_millis(250))),
                limit("f(int, int)", Threshold::TimesMedian(3.0))
            ]
        );
        for text in ["step", "step:250", ":3x", "step:1x", "step:0ms", "step:3x,load"] {
            assert!(Vec::<SlowLimit>::parse(text, ()).is_err(), "{text}");
        }
    }
}
