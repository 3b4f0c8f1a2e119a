//! Compares the value of a query with the one that a rule expects.

use crate::Verdict;
use serde::Deserialize;
use serde_json::Value;
use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Comparison {
    #[default]
    Equals,
    NotEquals,
    GreaterThan,
    AtLeast,
    LessThan,
    AtMost,
}

const NAMES: [(&str, Comparison); 6] = [
    ("equals", Comparison::Equals),
    ("not_equals", Comparison::NotEquals),
    ("greater_than", Comparison::GreaterThan),
    ("greater_than_or_equal", Comparison::AtLeast),
    ("less_than", Comparison::LessThan),
    ("less_than_or_equal", Comparison::AtMost),
];

impl TryFrom<String> for Comparison {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let word = crate::rules::plain_word(&text);
        NAMES.iter().find(|(name, _)| *name == word).map(|known| known.1).ok_or_else(|| {
            format!("unknown comparison {text:?}; use one of {}", NAMES.map(|it| it.0).join(", "))
        })
    }
}

impl Comparison {
    pub(crate) fn judge(self, actual: &Value, expected: &Value) -> Verdict {
        let order = order(actual, expected);
        let is_equal = order.map_or(actual == expected, Ordering::is_eq);
        let (holds, words) = match self {
            Self::Equals => (Some(is_equal), ""),
            Self::NotEquals => (Some(!is_equal), "anything but "),
            Self::GreaterThan => (order.map(Ordering::is_gt), "more than "),
            Self::AtLeast => (order.map(Ordering::is_ge), "at least "),
            Self::LessThan => (order.map(Ordering::is_lt), "less than "),
            Self::AtMost => (order.map(Ordering::is_le), "at most "),
        };
        let hint = if expected.is_string() && actual.is_number() {
            " (text; write a number without quotes)"
        } else {
            ""
        };
        let expected = format!("{words}{expected}{hint}");
        match holds {
            Some(holds) => Verdict::of(holds, expected, actual),
            None => Verdict::Undecidable { expected, actual: actual.to_string() },
        }
    }
}

/// Numbers have an order, and so has text. SQLite's truth values are 0 and 1.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Number(left), Value::Number(right)) => match (left.as_i128(), right.as_i128()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
        },
        (left, &Value::Bool(truth)) => order(left, &u8::from(truth).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn values_compare_as_in_upstream() {
        let outcomes = |actual: Value, expected: Value| {
            let letters = NAMES.map(|(_, comparison)| match comparison.judge(&actual, &expected) {
                Verdict::Passed => 'y',
                Verdict::Failed { .. } => 'n',
                _ => '?',
            });
            String::from_iter(letters)
        };
        assert_eq!(outcomes(json!(100), json!(100.0)), "ynnyny");
        assert_eq!(outcomes(json!(1), json!(true)), "ynnyny");
        assert_eq!(outcomes(json!((1u64 << 60) + 1), json!(1u64 << 60)), "nyyynn");
        assert_eq!(outcomes(json!("a"), json!("b")), "nynnyy");
        assert_eq!(outcomes(json!("5"), json!(5)), "ny????");
        assert_eq!(outcomes(json!(null), json!(0)), "ny????");
        assert_eq!(outcomes(json!(null), json!(null)), "yn????");
    }
}
