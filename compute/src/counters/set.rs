//! The counters of one device: their dimensions, what they need and what they evaluate to.

use std::collections::BTreeMap;

use super::device::SINGLE;
use super::expression::Term;
use super::plan::{Slots, check_slots};
use super::{
    CounterError, CounterId, Definition, Definitions, Device, Dimension, Expression, Extent,
    InstanceId, Record, Source,
};
use crate::{Error, Result};

/// The maximum depth of derived counters that are defined by other derived counters.
const MAX_CHAIN: usize = 64;

/// A counter as it exists on one device.
#[derive(Debug, Clone)]
pub struct Counter {
    definition: Definition,
    dimensions: Vec<Extent>,
    /// The block and name of each hardware counter behind this one.
    pub(super) hardware: Slots,
}

impl Counter {
    /// Its id, name, description and source.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// Its dimensions. Raw values come in this order, the last varying fastest.
    /// The list is empty only if the counter is of a block unknown to this library.
    pub fn dimensions(&self) -> &[Extent] {
        &self.dimensions
    }

    /// How many records one reading has: the product of the dimensions' sizes.
    pub fn instance_count(&self) -> u64 {
        self.dimensions.iter().map(|extent| extent.size.max(1)).product()
    }

    /// Gives one reading's raw values their ids.
    pub fn records(&self, raw_values: &[f64]) -> Result<Vec<Record>, CounterError> {
        let (instances, values) = (self.instance_count(), raw_values.len());
        if values as u64 != instances {
            let counter = self.definition.name.clone();
            return Err(CounterError::WrongValueCount { counter, instances, values });
        }
        let record = |(mut index, &value): (u64, &f64)| {
            let mut id = InstanceId(0).with_counter(self.definition.id);
            for extent in self.dimensions.iter().rev() {
                id = id.with_position(extent.dimension, index % extent.size.max(1))?;
                index /= extent.size.max(1);
            }
            Ok(Record { id, value })
        };
        (0..).zip(raw_values).map(record).collect()
    }
}

/// Every counter of one device. Two devices of one architecture may differ in their dimensions.
#[derive(Debug, Clone)]
pub struct CounterSet {
    device: Device,
    counters: BTreeMap<String, Counter>,
}

impl CounterSet {
    /// Works out each counter's dimensions. An unknown name, a cycle or operands that do not go
    /// together are reported with the file and line of the definition.
    pub fn new(definitions: &Definitions, device: &Device) -> Result<Self> {
        let applies = |definition: &&Definition| {
            definition.source != Source::Constant || device.property(&definition.name).is_some()
        };
        let known: BTreeMap<&str, &Definition> =
            definitions.of(device.architecture()).filter(applies).map(|d| (&*d.name, d)).collect();
        if known.is_empty() {
            let architecture = device.architecture();
            return Err(Error::new(format!("the definitions have no counters for {architecture}")));
        }
        let mut set = Self { device: device.clone(), counters: BTreeMap::new() };
        for definition in known.values() {
            set.resolve(definition, &known, &mut Vec::new())?;
        }
        Ok(set)
    }

    /// Adds a counter after those that it mentions. `chain` holds the counters waiting for it.
    fn resolve<'a>(
        &mut self,
        definition: &'a Definition,
        known: &BTreeMap<&str, &'a Definition>,
        chain: &mut Vec<&'a str>,
    ) -> Result<()> {
        let name = definition.name.as_str();
        let fault = |message: String| definition.place.error(format!("{name}: {message}"));
        if self.counters.contains_key(name) {
            return Ok(());
        }
        if let Some(start) = chain.iter().position(|&waiting| waiting == name) {
            return Err(fault(format!("a cycle: {} -> {name}", chain[start..].join(" -> "))));
        }
        if chain.len() > MAX_CHAIN {
            return Err(fault(format!("counters are derived more than {MAX_CHAIN} deep")));
        }
        let mut hardware = Slots::new();
        let dimensions = match &definition.source {
            Source::Constant => vec![SINGLE],
            Source::Hardware { block, .. } => {
                hardware.insert((block.clone(), name.to_owned()));
                self.device.block_dimensions(block).unwrap_or_default()
            }
            Source::Derived(expression) => {
                chain.push(name);
                for (operand, _) in references(&expression.root) {
                    let unknown = || fault(CounterError::NotFound(operand.into()).to_string());
                    self.resolve(known.get(operand).ok_or_else(unknown)?, known, chain)?;
                    hardware.extend(self.counters[operand].hardware.iter().cloned());
                }
                chain.pop();
                self.dimensions_of(expression).map_err(|error| fault(error.to_string()))?
            }
        };
        let counter = Counter { definition: definition.clone(), dimensions, hardware };
        self.counters.insert(name.into(), counter);
        Ok(())
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Every counter and constant, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Counter> {
        self.counters.values()
    }

    /// The counter with this name.
    pub fn by_name(&self, name: &str) -> Result<&Counter, CounterError> {
        self.counters.get(name).ok_or_else(|| CounterError::NotFound(name.into()))
    }

    /// The counter with this id, such as a [`Record`]'s.
    pub fn by_id(&self, id: CounterId) -> Result<&Counter, CounterError> {
        let found = self.iter().find(|counter| counter.definition.id == id);
        found.ok_or_else(|| CounterError::NotFound(format!("id {}", id.0)))
    }

    /// The dimensions that an expression's value has on this device.
    pub fn dimensions_of(&self, expression: &Expression) -> Result<Vec<Extent>, CounterError> {
        for (name, accumulated) in references(&expression.root) {
            let source = &self.by_name(name)?.definition.source;
            if accumulated && !matches!(source, Source::Hardware { block, .. } if block == "SQ") {
                let message =
                    format!("only counters of block SQ accumulate, and {name} is not one");
                return Err(CounterError::Expression(message));
            }
        }
        let of = |name: &str| self.counters[name].dimensions.clone();
        expression.root.dimensions(&of).map_err(CounterError::Expression)
    }

    /// Whether one run can collect all these counters, derived ones expanded.
    pub fn check_one_pass<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), CounterError> {
        let mut used = Slots::new();
        for name in names {
            used.extend(self.by_name(name)?.hardware.iter().cloned());
        }
        check_slots(&used)
    }

    /// A counter's records, sorted by id, given the hardware's `readings` for one dispatch.
    pub fn evaluate(&self, name: &str, readings: &[Record]) -> Result<Vec<Record>, CounterError> {
        let id = self.by_name(name)?.definition.id;
        let records = self.value(&Term::Counter(name.into()), readings, &mut BTreeMap::new())?;
        Ok(records.iter().map(|r| Record { id: r.id.with_counter(id), value: r.value }).collect())
    }

    /// Like [`evaluate`](Self::evaluate), for an expression that has no name, and so counter id 0.
    pub fn evaluate_expression(
        &self,
        expression: &Expression,
        readings: &[Record],
    ) -> Result<Vec<Record>, CounterError> {
        self.dimensions_of(expression)?;
        self.value(&expression.root, readings, &mut BTreeMap::new())
    }

    fn value<'a>(
        &'a self,
        term: &Term,
        readings: &[Record],
        done: &mut BTreeMap<&'a str, Vec<Record>>,
    ) -> Result<Vec<Record>, CounterError> {
        for (name, _) in references(term) {
            if done.contains_key(name) {
                continue;
            }
            let definition = &self.by_name(name)?.definition;
            let records = match &definition.source {
                Source::Derived(expression) => self.value(&expression.root, readings, done)?,
                Source::Hardware { .. } => readings_of(definition, readings)?,
                Source::Constant => {
                    let value = self.device.property(name).unwrap_or_default() as f64;
                    vec![Record { id: InstanceId(0), value }]
                }
            };
            done.insert(&definition.name, records);
        }
        term.evaluate(&|name| done[name].clone()).map_err(CounterError::Expression)
    }
}

fn references(term: &Term) -> Vec<(&str, bool)> {
    let mut found = Vec::new();
    term.references(&mut found);
    found
}

fn readings_of(counter: &Definition, readings: &[Record]) -> Result<Vec<Record>, CounterError> {
    let own = readings.iter().filter(|record| record.counter() == counter.id);
    let mut records: Vec<Record> = own
        .map(|r| Record { id: InstanceId(r.position(Dimension::None)), value: r.value })
        .collect();
    if records.is_empty() {
        return Err(CounterError::NotRead(counter.name.clone()));
    }
    records.sort_by_key(|record| record.id);
    Ok(records)
}
