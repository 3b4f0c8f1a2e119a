//! Parses formulas, a subset of Python's expressions, into one graph that shares equal parts.

use foldhash::HashMap;

use crate::scanner::{Parsed, Scanner};
use crate::workload::format::{ACCUMULATOR, ACCUMULATOR_SUFFIX};

/// The column that stands for `End_Timestamp - Start_Timestamp`, which is subtracted exactly.
pub(crate) const DURATION: &str = "(duration)";

/// Variables that are shorthand for a formula.
const DERIVED_VARIABLES: [(&str, &str); 5] = [
    ("GRBM_GUI_ACTIVE_PER_XCD", "GRBM_GUI_ACTIVE / $num_xcd"),
    ("GRBM_COUNT_PER_XCD", "GRBM_COUNT / $num_xcd"),
    ("GRBM_SPI_BUSY_PER_XCD", "GRBM_SPI_BUSY / $num_xcd"),
    ("kernelBusyCycles", "ROUND(AVG((End_Timestamp - Start_Timestamp) / 1000 * $max_sclk), 0)"),
    ("hbmBandwidth", "$max_mclk / 1000 * 32 * $num_hbm_channels"),
];

/// The formula that each `$name` stands for, beside [`DERIVED_VARIABLES`] or in place of one.
pub(crate) type Definitions = HashMap<String, String>;

/// What the number of active compute units is estimated from, as a ratio of totals.
pub(super) const WAVES_PER_CYCLE: &str =
    "SUM(4 * SQ_BUSY_CU_CYCLES) / SUM($GRBM_GUI_ACTIVE_PER_XCD)";
/// The same estimate as a mean over dispatches, which the panels of ROCm 7.13 and earlier use.
pub(super) const MEAN_WAVES_PER_CYCLE: &str =
    "AVG(4 * SQ_BUSY_CU_CYCLES / $GRBM_GUI_ACTIVE_PER_XCD)";

/// The formula of `$numActiveCUs`.
pub(super) fn active_compute_units(waves_per_cycle: &str) -> String {
    let waves = format!("ROUND({waves_per_cycle}, 0)");
    format!(
        "TO_INT(MIN({waves} / $max_waves_per_cu * 8 + MIN(MOD({waves}, $max_waves_per_cu), 8), \
         $cu_per_gpu))"
    )
}

/// A formula that is empty where the peak is unknown.
pub(super) fn percent_of_peak(value: &str, peak: &str) -> String {
    format!("100 * ({value}) / ({peak}) if ({peak}) > 0 else None")
}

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

impl Node {
    fn operands(self) -> impl Iterator<Item = NodeId> {
        let operands = match self {
            Self::Number(_) | Self::Column(_) | Self::Variable(_) => [None; 3],
            Self::Aggregate(_, inner) => [Some(inner), None, None],
            Self::Binary(_, left, right) | Self::Quantile(left, right) => {
                [Some(left), Some(right), None]
            }
            Self::If { condition, then, otherwise } => [condition, then, otherwise].map(Some),
        };
        operands.into_iter().flatten()
    }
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
    /// Makes a negative difference 0. The second operand is the scale by which it is judged as
    /// noise.
    Clamp,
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
    definitions: Definitions,
    /// The variables whose formulas have been parsed.
    expanded: HashMap<String, NodeId>,
    entries: Vec<Entry>,
    ids: HashMap<Node, NodeId>,
    column_positions: HashMap<ColumnName, usize>,
}

impl Graph {
    pub(crate) fn new(normal_unit: NormalUnit, definitions: Definitions) -> Self {
        Self { normal_unit, definitions, ..Self::default() }
    }

    /// Adds a formula whose columns are those of `level`'s pass, or of any. `is_variable` tells
    /// which variables the workload has. A formula with a fault adds nothing.
    pub(crate) fn parse(
        &mut self,
        formula: &str,
        level: Option<&str>,
        is_variable: &dyn Fn(&str) -> bool,
    ) -> Parsed<NodeId> {
        let (entries, columns, variables) =
            (self.entries.len(), self.columns.len(), self.variables.len());
        let scanner = Scanner::new(formula, "#");
        Parser { graph: self, scanner, level, is_variable }.whole(0).inspect_err(|_| {
            self.entries.drain(entries..).for_each(|entry| _ = self.ids.remove(&entry.node));
            self.columns.drain(columns..).for_each(|c| _ = self.column_positions.remove(&c));
            self.variables.truncate(variables);
            self.expanded.clear();
        })
    }

    /// The positions of the columns that a formula reads.
    pub(crate) fn columns_of(&self, root: NodeId) -> Vec<usize> {
        let (mut pending, mut seen) = (vec![root], foldhash::HashSet::default());
        let mut columns = Vec::new();
        while let Some(id) = pending.pop() {
            match self.node(id) {
                _ if !seen.insert(id) => {}
                Node::Column(position) => columns.push(position),
                node => pending.extend(node.operands()),
            }
        }
        columns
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

    /// The same value, or none if it is infinite: infinity minus itself is NaN.
    pub(crate) fn finite(&mut self, id: NodeId) -> NodeId {
        let zero = self.add(Node::Binary(Operator::Subtract, id, id));
        self.add(Node::Binary(Operator::Add, id, zero))
    }

    pub(crate) fn add(&mut self, node: Node) -> NodeId {
        if let Some(&id) = self.ids.get(&node) {
            return id;
        }
        let depth = node.operands().map(|id| self.entries[id.0 as usize].depth + 1).max();
        let per_dispatch = match node {
            Node::Column(_) => true,
            Node::Aggregate(..) | Node::Quantile(..) => false,
            _ => node.operands().any(|id| self.is_per_dispatch(id)),
        };
        let id = NodeId(self.entries.len() as u32);
        self.entries.push(Entry { node, depth: depth.unwrap_or(0), per_dispatch });
        self.ids.insert(node, id);
        id
    }

    fn column(&mut self, level: Option<&str>, name: String) -> NodeId {
        let column = match name.strip_suffix(ACCUMULATOR_SUFFIX) {
            Some(level) => ColumnName { level: Some(level.into()), name: ACCUMULATOR.into() },
            None => ColumnName { level: level.map(String::from), name },
        };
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
    is_variable: &'a dyn Fn(&str) -> bool,
}

impl Parser<'_> {
    fn whole(mut self, depth: usize) -> Parsed<NodeId> {
        let root = self.conditional(depth)?;
        self.scanner.expect_end()?;
        Ok(root)
    }

    /// Parses the formula that a variable stands for.
    fn expand(&mut self, formula: &str, level: Option<&str>, depth: usize) -> Parsed<NodeId> {
        let scanner = Scanner::new(formula, "#");
        Parser { graph: self.graph, scanner, level, is_variable: self.is_variable }.whole(depth)
    }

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
            self.variable(name, depth)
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

    fn variable(&mut self, name: &str, depth: usize) -> Parsed<NodeId> {
        if name == "denom" {
            return self.expand(self.graph.normal_unit.divisor(), self.level, depth);
        }
        if let Some(&id) = self.graph.expanded.get(name) {
            return Ok(id);
        }
        let derived = || DERIVED_VARIABLES.iter().find(|known| known.0 == name).map(|k| k.1.into());
        if let Some(formula) = self.graph.definitions.get(name).cloned().or_else(derived) {
            // Only the innermost variable is named, since one that uses itself nests to the limit.
            let explain = |problem: String| match problem.starts_with("in $") {
                true => problem,
                false => format!("in ${name}: {problem}"),
            };
            let id = self.expand(&formula, None, depth).map_err(explain)?;
            self.graph.expanded.insert(name.into(), id);
            return Ok(id);
        }
        if !(self.is_variable)(name) {
            return Err(format!("unknown variable ${name}"));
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
            ("NOISE_CLAMP", Some(second)) => Node::Binary(Operator::Clamp, first, second),
            ("ROUND", Some(second)) => Node::Binary(Operator::Round, first, second),
            _ => {
                return Err(self.scanner.error(format!(
                    "{function} is not a function, or has the wrong arguments (there are AVG(x), \
                     SUM(x), MIN(x), MAX(x), MEDIAN(x), STD(x), TO_INT(x), MIN(a, b), MAX(a, b), \
                     MOD(a, b), NOISE_CLAMP(a, b), ROUND(x, n) and QUANTILE(x, q))"
                )));
            }
        };
        self.add(node)
    }
}
