//! Evaluates formulas over chosen dispatches, a whole column at a time.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::HashMap;

use super::formula::{Aggregate, Graph, Node, NodeId, Operator};

/// The values of a graph's columns and variables. A column that the workload lacks is `None`.
pub(crate) struct Inputs<'a> {
    pub graph: &'a Graph,
    pub columns: &'a [Option<Vec<f64>>],
    /// The positions of the columns that some dispatches lack, in ascending order.
    pub columns_with_gaps: &'a [usize],
    pub variables: &'a [f64],
}

/// `NOISE_CLAMP` warns if it clamps a value larger than this share of its second argument.
const NOISE: f64 = 0.01;

#[derive(Clone)]
enum Value<'a> {
    /// Depends on a column that the workload lacks.
    Missing,
    Single(f64),
    PerDispatch(Rc<Cow<'a, [f64]>>),
}

impl Value<'_> {
    fn values(&self) -> &[f64] {
        match self {
            Self::Missing => &[],
            Self::Single(value) => std::slice::from_ref(value),
            Self::PerDispatch(values) => values,
        }
    }

    fn per_dispatch(values: impl Iterator<Item = f64>) -> Self {
        Self::PerDispatch(Rc::new(values.collect()))
    }
}

pub(crate) struct Evaluator<'a> {
    inputs: &'a Inputs<'a>,
    /// The rows of the chosen dispatches, in ascending order.
    rows: &'a [usize],
    known: HashMap<NodeId, Value<'a>>,
    /// Whether `NOISE_CLAMP` has clamped a negative difference that is too large to be noise.
    pub has_clamped: bool,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(inputs: &'a Inputs<'a>, rows: &'a [usize]) -> Self {
        Self { inputs, rows, known: HashMap::default(), has_clamped: false }
    }

    /// The value of a formula that is not per dispatch; NaN if it has none. Dispatches that lack
    /// any of its columns are left out of all its parts, so that both totals of a ratio cover the
    /// same dispatches.
    pub(crate) fn number(&mut self, id: NodeId) -> f64 {
        let Inputs { graph, columns, columns_with_gaps, .. } = *self.inputs;
        let mut gapped =
            if columns_with_gaps.is_empty() { Vec::new() } else { graph.columns_of(id) };
        gapped.retain(|position| columns_with_gaps.binary_search(position).is_ok());
        if gapped.is_empty() {
            return self.single(id);
        }
        let mut rows = self.rows.to_vec();
        for values in gapped.iter().filter_map(|&position| columns[position].as_ref()) {
            rows.retain(|&row| !values[row].is_nan());
        }
        let mut complete = Evaluator::new(self.inputs, &rows);
        let number = complete.single(id);
        self.has_clamped |= complete.has_clamped;
        number
    }

    fn single(&mut self, id: NodeId) -> f64 {
        self.value(id).values().first().copied().unwrap_or(f64::NAN)
    }

    /// Frees the intermediate columns. The cells of one metric share them, but different metrics
    /// rarely do.
    pub(crate) fn forget(&mut self) {
        self.known.clear();
        self.has_clamped = false;
    }

    fn value(&mut self, id: NodeId) -> Value<'a> {
        if let Some(value) = self.known.get(&id) {
            return value.clone();
        }
        let value = match self.inputs.graph.node(id) {
            Node::Number(bits) => return Value::Single(f64::from_bits(bits)),
            Node::Variable(position) => return Value::Single(self.inputs.variables[position]),
            Node::Column(position) => match &self.inputs.columns[position] {
                None => Value::Missing,
                Some(all) if all.len() == self.rows.len() => {
                    Value::PerDispatch(Rc::new(all.into()))
                }
                Some(all) => Value::per_dispatch(self.rows.iter().map(|&row| all[row])),
            },
            Node::Binary(operator, left, right) => {
                let pair = (self.value(left), self.value(right));
                if operator == Operator::Clamp {
                    let excess = each(pair.clone(), |a, b| f64::from(a < -NOISE * b.abs()));
                    self.has_clamped |= excess.values().contains(&1.0);
                }
                binary(operator, pair)
            }
            Node::Aggregate(how, inner) => match self.value(inner) {
                Value::Missing => Value::Missing,
                // A constant counts once for each dispatch, so `SUM($denom)` is the number of dispatches.
                Value::Single(one) if how == Aggregate::Sum => {
                    Value::Single(one * self.rows.len() as f64)
                }
                inner => Value::Single(aggregate(how, inner.values())),
            },
            Node::Quantile(inner, fraction) => match self.value(inner) {
                Value::Missing => Value::Missing,
                inner => Value::Single(quantile(inner.values(), self.single(fraction))),
            },
            Node::If { condition, then, otherwise } => {
                choose([condition, then, otherwise].map(|id| self.value(id)))
            }
        };
        self.known.insert(id, value.clone());
        value
    }
}

fn choose<'a>(operands: [Value<'a>; 3]) -> Value<'a> {
    let [condition, then, otherwise] = operands.each_ref().map(Value::values);
    if condition.is_empty() || then.is_empty() || otherwise.is_empty() {
        return Value::Missing;
    }
    let at = |values: &[f64], row: usize| values[row.min(values.len() - 1)];
    let pick = |row| at(if at(condition, row) != 0.0 { then } else { otherwise }, row);
    match condition.len().max(then.len()).max(otherwise.len()) {
        1 => Value::Single(pick(0)),
        rows => Value::per_dispatch((0..rows).map(pick)),
    }
}

fn binary<'a>(operator: Operator, pair: (Value<'a>, Value<'a>)) -> Value<'a> {
    let either_nan = |a: f64, b: f64| a.is_nan() || b.is_nan();
    match operator {
        Operator::Add => each(pair, |a, b| a + b),
        Operator::Subtract => each(pair, |a, b| a - b),
        Operator::Multiply => each(pair, |a, b| a * b),
        Operator::Divide => each(pair, |a, b| a / b),
        Operator::Equal => each(pair, |a, b| f64::from(a == b)),
        Operator::NotEqual => each(pair, |a, b| f64::from(a != b)),
        Operator::Less => each(pair, |a, b| f64::from(a < b)),
        Operator::LessOrEqual => each(pair, |a, b| f64::from(a <= b)),
        Operator::Greater => each(pair, |a, b| f64::from(a > b)),
        Operator::GreaterOrEqual => each(pair, |a, b| f64::from(a >= b)),
        Operator::Smaller => each(pair, |a, b| if either_nan(a, b) { f64::NAN } else { a.min(b) }),
        Operator::Larger => each(pair, |a, b| if either_nan(a, b) { f64::NAN } else { a.max(b) }),
        Operator::Remainder => each(pair, |a, b| {
            let remainder = a % b;
            if remainder != 0.0 && (remainder < 0.0) != (b < 0.0) {
                remainder + b
            } else {
                remainder
            }
        }),
        Operator::Round => each(pair, |a, decimals| {
            let scale = 10f64.powi(decimals as i32);
            (a * scale).round_ties_even() / scale
        }),
        Operator::Clamp => each(pair, |a, _| if a < 0.0 { 0.0 } else { a }),
        Operator::Truncate => each(pair, |a, _| a.trunc()),
    }
}

/// Generic, so that each operator gets loops of its own that the compiler can vectorise.
fn each<'a>(pair: (Value<'a>, Value<'a>), apply: impl Fn(f64, f64) -> f64) -> Value<'a> {
    use Value::{Missing, PerDispatch, Single};
    match pair {
        (Missing, _) | (_, Missing) => Missing,
        (Single(a), Single(b)) => Single(apply(a, b)),
        (PerDispatch(all), Single(b)) => Value::per_dispatch(all.iter().map(|&a| apply(a, b))),
        (Single(a), PerDispatch(all)) => Value::per_dispatch(all.iter().map(|&b| apply(a, b))),
        (PerDispatch(left), PerDispatch(right)) => {
            Value::per_dispatch(left.iter().zip(right.iter()).map(|(&a, &b)| apply(a, b)))
        }
    }
}

/// Skips NaN, and gives NaN if nothing is left.
fn aggregate(how: Aggregate, values: &[f64]) -> f64 {
    let present = || values.iter().copied().filter(|value| !value.is_nan());
    let count = present().count() as f64;
    match how {
        _ if count == 0.0 => f64::NAN,
        Aggregate::Sum => present().sum(),
        Aggregate::Mean => present().sum::<f64>() / count,
        Aggregate::Min => present().fold(f64::INFINITY, f64::min),
        Aggregate::Max => present().fold(f64::NEG_INFINITY, f64::max),
        Aggregate::Deviation => {
            let mean = present().sum::<f64>() / count;
            (present().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt()
        }
    }
}

/// Interpolates linearly at `fraction` x (n - 1) among the sorted values that are not NaN.
pub(crate) fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.iter().copied().filter(|value| !value.is_nan()).collect();
    if values.is_empty() || !(0.0..=1.0).contains(&fraction) {
        return f64::NAN;
    }
    let position = fraction * (values.len() - 1) as f64;
    let (_, &mut below, rest) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    let above = rest.iter().copied().fold(f64::INFINITY, f64::min);
    if position.fract() == 0.0 || above == below {
        return below;
    }
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Evaluates with X = 1, 2, 4, 9, Z = 0, 0, 2, 3, G = 3, none, 7, none and no other column.
    fn value_of(formula: &str) -> Result<f64, String> {
        let definitions = [("twice", "2 * X"), ("total", "SUM($twice)"), ("own", "$own + $own")];
        let definitions = definitions.iter().map(|&(name, text)| (name.into(), text.into()));
        let mut graph = Graph::new(Default::default(), definitions.collect());
        let root = graph.parse(formula, None, &|_| true)?;
        let column = |name: &str| match name {
            "X" => Some(vec![1.0, 2.0, 4.0, 9.0]),
            "Z" => Some(vec![0.0, 0.0, 2.0, 3.0]),
            "G" => Some(vec![3.0, f64::NAN, 7.0, f64::NAN]),
            _ => None,
        };
        let gaps = Vec::from_iter(graph.columns.iter().position(|c| c.name == "G"));
        let columns: Vec<_> = graph.columns.iter().map(|c| column(&c.name)).collect();
        let variables = vec![1.0; graph.variables.len()];
        let inputs = Inputs {
            graph: &graph,
            columns: &columns,
            columns_with_gaps: &gaps,
            variables: &variables,
        };
        Ok(Evaluator::new(&inputs, &[0, 1, 2, 3]).number(root))
    }

    #[test]
    fn functions_and_precedence_follow_python() {
        for (formula, expected) in [
            ("1 + 2 * 3 - 8 / 4 / 2", 6.0),
            ("1 + 1 if 2 != 2 else 5 if 0 else 7", 7.0),
            ("AVG(X / Z if Z != 0 else None)", 2.5),
            ("MAX(X / Z)", f64::INFINITY),
            ("SUM(Z / Z)", 2.0),
            ("SUM(MIN(X, 3)) + SUM(MAX(X, 3))", 28.0),
            ("MEDIAN(X)", 3.0),
            ("QUANTILE(X, 0.75)", 5.25),
            ("STD(X)", (38.0f64 / 3.0).sqrt()),
            ("ROUND(2.5, 0) + ROUND(3.5, 0) + ROUND(0.125, 2)", 6.12),
            ("TO_INT(-2.7)", -2.0),
            ("MOD(-7, 3) * 10 + MOD(7, -3)", 18.0),
            ("1e3 + .5", 1000.5),
            ("SUM(NOISE_CLAMP(X - 3, X))", 7.0),
            ("SUM(X) / SUM($denom)", 4.0),
            ("SUM(G) / SUM(X)", 2.0),
            ("SUM(G) / SUM($denom)", 5.0),
            ("$total + MAX($twice)", 50.0),
        ] {
            assert_eq!(value_of(formula), Ok(expected), "{formula}");
        }
    }

    #[test]
    fn nothing_left_or_a_missing_column_gives_no_value() {
        for formula in ["SUM(X * None)", "AVG(ABSENT if X != X else 0)", "0 / 0", "MIN(None, 1)"] {
            assert!(value_of(formula).unwrap().is_nan(), "{formula}");
        }
    }

    #[test]
    fn endless_nesting_and_chains_are_refused() {
        for formula in
            ["(".repeat(100_000), "-".repeat(100_000), "X+".repeat(100_000), "$own".into()]
        {
            assert!(value_of(&formula).unwrap_err().contains("more than 400"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_a_value_or_a_place(
            formula in r"(AVG\(|QUANTILE\(|ROUND\(| if | else |!=|\$denom|[-+*/(),XZé0-9.e\[\] ]){0,12}"
        ) {
            if let Err(message) = value_of(&formula) {
                prop_assert!(message.contains("at character") || message.contains("at the end"));
            }
        }
    }
}
