//! Parses formulas, a subset of Python's expressions, into one graph that shares equal parts.

use foldhash::HashMap;

use crate::scanner::{Parsed, Scanner};

/// The column that stands for `End_Timestamp - Start_Timestamp`, which is subtracted exactly.
pub(crate) const DURATION: &str = "(duration)";

/// Variables that are shorthand for a formula.
const DERIVED_VARIABLES: [(&str, &str); 6] = [
    ("GRBM_GUI_ACTIVE_PER_XCD", "GRBM_GUI_ACTIVE / $num_xcd"),
    ("GRBM_COUNT_PER_XCD", "GRBM_COUNT / $num_xcd"),
    ("GRBM_SPI_BUSY_PER_XCD", "GRBM_SPI_BUSY / $num_xcd"),
    (
        "numActiveCUs",
        "TO_INT(MIN(ROUND(AVG(4 * SQ_BUSY_CU_CYCLES / $GRBM_GUI_ACTIVE_PER_XCD), 0) \
         / $max_waves_per_cu * 8 \
         + MIN(MOD(ROUND(AVG(4 * SQ_BUSY_CU_CYCLES / $GRBM_GUI_ACTIVE_PER_XCD), 0), \
         $max_waves_per_cu), 8), $cu_per_gpu))",
    ),
    ("kernelBusyCycles", "ROUND(AVG((End_Timestamp - Start_Timestamp) / 1000 * $max_sclk), 0)"),
    ("hbmBandwidth", "$max_mclk / 1000 * 32 * $num_hbm_channels"),
];

/// What counts are divided by: the meaning of `$denom`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NormalUnit {
    /// Counts for a whole dispatch.
    #[default]
    PerKernel,
    /// Divided by the waves launched.
    PerWave,
    /// Divided by the cycles for which the GPU was active.
    PerCycle,
    /// Divided by the duration.
    PerSecond,
}

impl NormalUnit {
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::PerKernel => "per kernel",
            Self::PerWave => "per wave",
            Self::PerCycle => "per cycle",
            Self::PerSecond => "per second",
        }
    }

    fn divisor(self) -> &'static str {
        match self {
            Self::PerKernel => "1",
            Self::PerWave => "SQ_WAVES",
            Self::PerCycle => "$GRBM_GUI_ACTIVE_PER_XCD",
            Self::PerSecond => "(End_Timestamp - Start_Timestamp) / 1000000000",
        }
    }
}

/// A column of `pmc_perf.csv`, or of the file of a level counter's pass.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ColumnName {
    pub level: Option<String>,
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// The bits of an `f64`.
    Number(u64),
    /// A position in [`Graph::columns`].
    Column(usize),
    /// A position in [`Graph::variables`].
    Variable(usize),
    Binary(Operator, NodeId, NodeId),
    Aggregate(Aggregate, NodeId),
    Quantile(NodeId, NodeId),
    If {
        condition: NodeId,
        then: NodeId,
        otherwise: NodeId,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Smaller,
    Larger,
    Remainder,
    Round,
    /// Ignores its second operand.
    Truncate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Aggregate {
    Mean,
    Sum,
    Min,
    Max,
    Deviation,
}

const PRECEDENCE: [&[(&str, Operator)]; 3] = [
    &[
        ("!=", Operator::NotEqual),
        ("==", Operator::Equal),
        ("<=", Operator::LessOrEqual),
        (">=", Operator::GreaterOrEqual),
        ("<", Operator::Less),
        (">", Operator::Greater),
    ],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("/", Operator::Divide)],
];

struct Entry {
    node: Node,
    depth: usize,
    per_dispatch: bool,
}

/// Every formula of one analysis, and the columns and variables that they read.
#[derive(Default)]
pub(crate) struct Graph {
    pub columns: Vec<ColumnName>,
    pub variables: Vec<String>,
    normal_unit: NormalUnit,
    entries: Vec<Entry>,
    ids: HashMap<Node, NodeId>,
    column_positions: HashMap<ColumnName, usize>,
}

impl Graph {
    pub(crate) fn new(normal_unit: NormalUnit) -> Self {
        Self { normal_unit, ..Self::default() }
    }

    /// Adds a formula whose columns are those of `level`'s pass, or of `pmc_perf.csv`.
    pub(crate) fn parse(&mut self, formula: &str, level: Option<&str>) -> Parsed<NodeId> {
        let mut parser = Parser { graph: self, scanner: Scanner::new(formula, "#"), level };
        let root = parser.conditional(0)?;
        parser.scanner.expect_end()?;
        Ok(root)
    }

    pub(crate) fn node(&self, id: NodeId) -> Node {
        self.entries[id.0 as usize].node
    }

    /// Whether the node has a value for each dispatch, not one for all.
    pub(crate) fn is_per_dispatch(&self, id: NodeId) -> bool {
        self.entries[id.0 as usize].per_dispatch
    }

    pub(crate) fn number(&mut self, value: f64) -> NodeId {
        self.add(Node::Number(value.to_bits()))
    }

    pub(crate) fn add(&mut self, node: Node) -> NodeId {
        if let Some(&id) = self.ids.get(&node) {
            return id;
        }
        let operands: &[NodeId] = match node {
            Node::Number(_) | Node::Column(_) | Node::Variable(_) => &[],
            Node::Aggregate(_, inner) => &[inner],
            Node::Binary(_, left, right) | Node::Quantile(left, right) => &[left, right],
            Node::If { condition, then, otherwise } => &[condition, then, otherwise],
        };
        let depth = operands.iter().map(|id| self.entries[id.0 as usize].depth + 1).max();
        let per_dispatch = match node {
            Node::Column(_) => true,
            Node::Aggregate(..) | Node::Quantile(..) => false,
            _ => operands.iter().any(|&id| self.is_per_dispatch(id)),
        };
        let id = NodeId(self.entries.len() as u32);
        self.entries.push(Entry { node, depth: depth.unwrap_or(0), per_dispatch });
        self.ids.insert(node, id);
        id
    }

    fn column(&mut self, level: Option<&str>, name: String) -> NodeId {
        let column = ColumnName { level: level.map(String::from), name };
        let position = *self.column_positions.entry(column).or_insert_with_key(|column| {
            self.columns.push(column.clone());
            self.columns.len() - 1
        });
        self.add(Node::Column(position))
    }

    fn is_column(&self, id: NodeId, name: &str) -> bool {
        matches!(self.node(id), Node::Column(position) if self.columns[position].name == name)
    }
}

struct Parser<'a> {
    graph: &'a mut Graph,
    scanner: Scanner<'a>,
    level: Option<&'a str>,
}

impl Parser<'_> {
    fn add(&mut self, node: Node) -> Parsed<NodeId> {
        let id = self.graph.add(node);
        self.scanner.deeper(self.graph.entries[id.0 as usize].depth)?;
        Ok(id)
    }

    fn conditional(&mut self, depth: usize) -> Parsed<NodeId> {
        let depth = self.scanner.deeper(depth)?;
        let then = self.binary(0, depth)?;
        if !self.scanner.eat_word("if") {
            return Ok(then);
        }
        let condition = self.binary(0, depth)?;
        self.scanner.choice(&[("else", ())])?;
        let otherwise = self.conditional(depth)?;
        self.add(Node::If { condition, then, otherwise })
    }

    fn binary(&mut self, level: usize, depth: usize) -> Parsed<NodeId> {
        let Some(operators) = PRECEDENCE.get(level) else { return self.atom(depth) };
        let mut left = self.binary(level + 1, depth)?;
        while let Some(&(_, operator)) = operators.iter().find(|known| self.scanner.eat(known.0)) {
            let right = self.binary(level + 1, depth)?;
            let is_duration = operator == Operator::Subtract
                && self.graph.is_column(left, "End_Timestamp")
                && self.graph.is_column(right, "Start_Timestamp");
            left = match is_duration {
                true => self.graph.column(self.level, DURATION.into()),
                false => self.add(Node::Binary(operator, left, right))?,
            };
        }
        Ok(left)
    }

    fn atom(&mut self, depth: usize) -> Parsed<NodeId> {
        if self.scanner.eat("(") {
            let inner = self.conditional(depth)?;
            self.scanner.expect(")")?;
            return Ok(inner);
        }
        if self.scanner.eat("-") {
            let (zero, inner) = (self.graph.number(0.0), self.atom(self.scanner.deeper(depth)?)?);
            return self.add(Node::Binary(Operator::Subtract, zero, inner));
        }
        if let Some(number) = self.scanner.number() {
            return Ok(self.graph.number(number));
        }
        let is_variable = self.scanner.eat("$");
        let Some(name) = self.scanner.name() else {
            return Err(self.scanner.error("expected a number, a counter, a $variable or `(`"));
        };
        if is_variable {
            self.variable(name)
        } else if name == "None" {
            Ok(self.graph.number(f64::NAN))
        } else if self.scanner.eat("(") {
            self.call(name, depth)
        } else if self.scanner.eat("[") {
            let channel = self.scanner.index()?;
            self.scanner.expect("]")?;
            Ok(self.graph.column(self.level, format!("{name}[{channel}]")))
        } else {
            Ok(self.graph.column(self.level, name.into()))
        }
    }

    fn variable(&mut self, name: &str) -> Parsed<NodeId> {
        if name == "denom" {
            return self.graph.parse(self.graph.normal_unit.divisor(), self.level);
        }
        if let Some((_, formula)) = DERIVED_VARIABLES.iter().find(|known| known.0 == name) {
            return self.graph.parse(formula, None);
        }
        let variables = &mut self.graph.variables;
        let position = variables.iter().position(|known| known == name).unwrap_or_else(|| {
            variables.push(name.into());
            variables.len() - 1
        });
        self.add(Node::Variable(position))
    }

    fn call(&mut self, function: &str, depth: usize) -> Parsed<NodeId> {
        let first = self.conditional(depth)?;
        let second = if self.scanner.eat(",") { Some(self.conditional(depth)?) } else { None };
        self.scanner.expect(")")?;
        let node = match (function, second) {
            ("AVG", None) => Node::Aggregate(Aggregate::Mean, first),
            ("SUM", None) => Node::Aggregate(Aggregate::Sum, first),
            ("MIN", None) => Node::Aggregate(Aggregate::Min, first),
            ("MAX", None) => Node::Aggregate(Aggregate::Max, first),
            ("STD", None) => Node::Aggregate(Aggregate::Deviation, first),
            ("MEDIAN", None) => Node::Quantile(first, self.graph.number(0.5)),
            ("TO_INT", None) => Node::Binary(Operator::Truncate, first, first),
            ("QUANTILE", Some(q)) if !self.graph.is_per_dispatch(q) => Node::Quantile(first, q),
            ("MIN", Some(second)) => Node::Binary(Operator::Smaller, first, second),
            ("MAX", Some(second)) => Node::Binary(Operator::Larger, first, second),
            ("MOD", Some(second)) => Node::Binary(Operator::Remainder, first, second),
            ("ROUND", Some(second)) => Node::Binary(Operator::Round, first, second),
            _ => {
                return Err(self.scanner.error(format!(
                    "{function} is not a function, or has the wrong arguments (there are AVG(x), \
                     SUM(x), MIN(x), MAX(x), MEDIAN(x), STD(x), TO_INT(x), MIN(a, b), MAX(a, b), \
                     MOD(a, b), ROUND(x, n) and QUANTILE(x, q))"
                )));
            }
        };
        self.add(node)
    }
}
