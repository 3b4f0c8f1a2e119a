//! The expressions that define derived counters: their syntax, dimensions and values.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::device::SINGLE;
use super::{CounterError, Dimension, Extent, InstanceId, Record};
use crate::scanner::{Parsed, Scanner};

/// A parsed expression such as `100 * reduce(TCC_HIT, sum) / reduce(TCC_REQ, sum)`.
///
/// Make one with [`str::parse`]; it displays as it was written.
#[derive(Debug, Clone, PartialEq)]
pub struct Expression {
    text: String,
    pub(super) root: Term,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Term {
    Number(f64),
    Counter(String),
    /// A level counter that the hardware sums over time.
    Accumulated(String),
    Arithmetic(Operator, Box<Term>, Box<Term>),
    Reduce(Box<Term>, Reduction, Vec<Dimension>),
    Select(Box<Term>, Vec<(Dimension, Vec<u64>)>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
}

const PRECEDENCE: [[(&str, Operator); 2]; 2] = [
    [("+", Operator::Add), ("-", Operator::Subtract)],
    [("*", Operator::Multiply), ("/", Operator::Divide)],
];

impl FromStr for Expression {
    type Err = CounterError;

    fn from_str(text: &str) -> Result<Self, CounterError> {
        let mut parser = Parser { scanner: Scanner::new(text, "//"), operations: 0 };
        let root = parser.arithmetic(0).map_err(CounterError::Expression)?;
        parser.scanner.expect_end().map_err(CounterError::Expression)?;
        Ok(Self { text: text.into(), root })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    /// Bounds the depth of the tree, and with it every recursion over it.
    operations: usize,
}

impl Parser<'_> {
    fn arithmetic(&mut self, level: usize) -> Parsed<Term> {
        let Some(operators) = PRECEDENCE.get(level) else { return self.atom() };
        let mut left = self.arithmetic(level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|known| self.scanner.eat(known.0)) {
            self.operations = self.scanner.deeper(self.operations)?;
            left = Term::Arithmetic(operator, left.into(), self.arithmetic(level + 1)?.into());
        }
        Ok(left)
    }

    fn atom(&mut self) -> Parsed<Term> {
        if let Some(number) = self.scanner.number() {
            return Ok(Term::Number(number));
        }
        let name = self.scanner.name();
        if !self.scanner.eat("(") {
            let missing = || self.scanner.error("expected a number, a counter or `(`");
            return name.map(|name| Term::Counter(name.into())).ok_or_else(missing);
        }
        self.operations = self.scanner.deeper(self.operations)?;
        let term = match name {
            None => self.arithmetic(0)?,
            Some("reduce") => self.reduce()?,
            Some("select") => {
                let inner = self.arithmetic(0)?;
                self.scanner.expect(",")?;
                Term::Select(inner.into(), self.list(Self::pick)?)
            }
            Some("accumulate") => self.accumulate()?,
            Some(name) => return Err(self.scanner.error(format!("unknown function {name}"))),
        };
        self.scanner.expect(")")?;
        Ok(term)
    }

    fn reduce(&mut self) -> Parsed<Term> {
        use Reduction::{Max, Mean, Min, Sum};
        let inner = self.arithmetic(0)?;
        self.scanner.expect(",")?;
        let how =
            self.scanner.choice(&[("sum", Sum), ("avr", Mean), ("min", Min), ("max", Max)])?;
        let folded =
            if self.scanner.eat(",") { self.list(Self::dimension)? } else { vec![Dimension::None] };
        Ok(Term::Reduce(inner.into(), how, folded))
    }

    fn accumulate(&mut self) -> Parsed<Term> {
        let name = self.scanner.name().ok_or_else(|| self.scanner.error("expected a counter"))?;
        self.scanner.expect(",")?;
        let sums =
            self.scanner.choice(&[("NONE", false), ("LOW_RES", true), ("HIGH_RES", true)])?;
        Ok(if sums { Term::Accumulated(name.into()) } else { Term::Counter(name.into()) })
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.scanner.expect("[")?;
        let mut items = vec![item(self)?];
        while self.scanner.eat(",") {
            items.push(item(self)?);
        }
        self.scanner.expect("]")?;
        Ok(items)
    }

    fn dimension(&mut self) -> Parsed<Dimension> {
        if self.scanner.eat_word(Dimension::None.name()) {
            return Ok(Dimension::None);
        }
        let named = Dimension::ALL.iter().map(|&dimension| (dimension.name(), dimension));
        self.scanner.choice(&named.collect::<Vec<_>>())
    }

    fn pick(&mut self) -> Parsed<(Dimension, Vec<u64>)> {
        let dimension = self.dimension()?;
        self.scanner.expect("=")?;
        let positions = self.list(|parser| match parser.scanner.index()? {
            64.. => Err(parser.scanner.error("an index above 63")),
            _ if parser.scanner.eat(":") => {
                Err(parser.scanner.error("list each index instead of a range"))
            }
            index => Ok(index),
        })?;
        Ok((dimension, positions))
    }
}

impl Term {
    /// Adds each counter mentioned, and whether it is accumulated there.
    pub(super) fn references<'a>(&'a self, found: &mut Vec<(&'a str, bool)>) {
        match self {
            Self::Number(_) => {}
            Self::Counter(name) => found.push((name, false)),
            Self::Accumulated(name) => found.push((name, true)),
            Self::Arithmetic(_, left, right) => {
                left.references(found);
                right.references(found);
            }
            Self::Reduce(inner, ..) | Self::Select(inner, _) => inner.references(found),
        }
    }

    pub(super) fn dimensions(&self, of: &dyn Fn(&str) -> Vec<Extent>) -> Parsed<Vec<Extent>> {
        let remaining = |inner: &Term, removed: &dyn Fn(Dimension) -> bool| {
            let mut extents = inner.dimensions(of)?;
            extents.retain(|extent| !removed(extent.dimension) && !removed(Dimension::None));
            Ok(if extents.is_empty() { vec![SINGLE] } else { extents })
        };
        match self {
            Self::Number(_) => Ok(vec![SINGLE]),
            Self::Counter(name) | Self::Accumulated(name) => Ok(of(name)),
            Self::Reduce(inner, _, folded) => remaining(inner, &|d| folded.contains(&d)),
            Self::Select(inner, picks) => remaining(inner, &|d| picks.iter().any(|p| p.0 == d)),
            Self::Arithmetic(_, left, right) => {
                let (left, right) = (left.dimensions(of)?, right.dimensions(of)?);
                let is_single = |extents: &[Extent]| extents.iter().all(|e| e.size == 1);
                if left != right && !is_single(&left) && !is_single(&right) {
                    return Err("the operands have different dimensions; reduce one first".into());
                }
                let rank = |extents: &[Extent]| (!is_single(extents), extents.len());
                Ok(if rank(&left) >= rank(&right) { left } else { right })
            }
        }
    }

    /// `records_of` gives each counter's records, sorted by id and without the counter's bits.
    pub(super) fn evaluate(&self, records_of: &dyn Fn(&str) -> Vec<Record>) -> Parsed<Vec<Record>> {
        match self {
            &Self::Number(value) => Ok(vec![Record { id: InstanceId(0), value }]),
            Self::Counter(name) | Self::Accumulated(name) => Ok(records_of(name)),
            Self::Arithmetic(operator, left, right) => {
                operator.combine(&left.evaluate(records_of)?, &right.evaluate(records_of)?)
            }
            Self::Reduce(inner, reduction, folded) => {
                let mut groups: BTreeMap<InstanceId, Vec<f64>> = BTreeMap::new();
                for record in inner.evaluate(records_of)? {
                    let id = folded.iter().fold(record.id, |id, &dimension| id.without(dimension));
                    groups.entry(id).or_default().push(record.value);
                }
                let reduce =
                    |(id, values): (_, Vec<f64>)| Record { id, value: reduction.of(&values) };
                Ok(groups.into_iter().map(reduce).collect())
            }
            Self::Select(inner, picks) => {
                let mut records = inner.evaluate(records_of)?;
                for (dimension, positions) in picks {
                    records.retain(|record| positions.contains(&record.position(*dimension)));
                    records.iter_mut().for_each(|record| record.id = record.id.without(*dimension));
                }
                records.sort_by_key(|record| record.id);
                Ok(records)
            }
        }
    }
}

impl Operator {
    fn combine(self, left: &[Record], right: &[Record]) -> Parsed<Vec<Record>> {
        let apply = |id, left: &Record, right: &Record| {
            let value = match self {
                Self::Add => left.value + right.value,
                Self::Subtract => left.value - right.value,
                Self::Multiply => left.value * right.value,
                Self::Divide if right.value == 0.0 => 0.0,
                Self::Divide => left.value / right.value,
            };
            Record { id, value }
        };
        match (left, right) {
            (_, [single]) => Ok(left.iter().map(|each| apply(each.id, each, single)).collect()),
            ([single], _) => Ok(right.iter().map(|each| apply(each.id, single, each)).collect()),
            _ if left.len() == right.len() => {
                Ok(left.iter().zip(right).map(|(a, b)| apply(a.id, a, b)).collect())
            }
            _ => Err(format!("cannot pair {} records with {}", left.len(), right.len())),
        }
    }
}

impl Reduction {
    fn of(self, values: &[f64]) -> f64 {
        match self {
            Self::Sum => values.iter().sum(),
            Self::Mean => values.iter().sum::<f64>() / values.len() as f64,
            Self::Min => values.iter().copied().fold(f64::INFINITY, f64::min),
            Self::Max => values.iter().copied().fold(f64::NEG_INFINITY, f64::max),
        }
    }
}
