//! Stores the names and arguments of events separately, so that the sorted records are small.

use super::blobs::{BlobId, Blobs};
use crate::import::event_types::{Class, STEP_NAME, step_number};
use foldhash::HashMap;
use rocsys_trace_schema::{
    Direction, EventType, Extent, Field, KernelResources, KernelShape, Operation, Roles, Value,
};
use std::io;

/// A name or an argument is cut to this length.
pub(super) const MAX_TEXT_BYTES: usize = 64 << 10;
/// An event keeps this many arguments.
pub(super) const MAX_ARGUMENTS: usize = 64;
/// Past this many sets of a category and argument names, new ones are left out.
const MAX_TYPES: usize = 1 << 14;

pub(in crate::import) type Argument<'a> = (&'a str, Value<&'a str>);

/// A position in [`Descriptions::types`].
#[derive(Clone, Copy)]
pub(in crate::import) struct TypeIndex(usize);

/// The type, name and arguments of a slice.
#[derive(Clone, Copy)]
pub(in crate::import) struct Description {
    pub id: BlobId,
    pub roles: Roles,
}

/// What a piece of GPU work is, and where it ran.
pub(in crate::import) struct WorkDescription<'a> {
    pub name: &'a str,
    pub operation: Operation<&'a str>,
    pub device: u32,
    pub queue: u64,
    pub stream: u32,
    pub graph: u32,
}

#[derive(Default)]
pub(in crate::import) struct Descriptions {
    pub(super) types: Vec<EventType>,
    pub(super) blobs: Blobs,
    type_indexes: HashMap<Vec<u8>, TypeIndex>,
    buffer: Vec<u8>,
    pub(super) texts_cut: u64,
    pub(super) events_with_arguments_left_out: u64,
}

const ABSENT: u8 = 0;
const SIGNED: u8 = 1;
const UNSIGNED: u8 = 2;
const POINTER: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;

const KERNEL: u64 = 0;
const KERNEL_WITH_SHAPE: u64 = 1;
const KERNEL_WITH_RESOURCES: u64 = 2;
const COPY: u64 = 3;
const FILL: u64 = 4;
const GRAPH: u64 = 5;

impl Descriptions {
    pub(in crate::import) fn declare(&mut self, event_type: EventType) -> TypeIndex {
        self.types.push(event_type);
        TypeIndex(self.types.len() - 1)
    }

    #[inline]
    fn put_words<const N: usize>(&mut self, words: [u64; N]) {
        self.buffer.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
    }

    #[inline]
    fn put_text(&mut self, mut text: &str) {
        if text.len() > MAX_TEXT_BYTES {
            text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
            self.texts_cut += 1;
        }
        self.put_words([text.len() as u64]);
        self.buffer.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn put_value(&mut self, value: Option<&Value<&str>>) {
        let (tag, word) = match value {
            None => return self.buffer.push(ABSENT),
            Some(&Value::Signed(number)) => (SIGNED, number as u64),
            Some(&Value::Unsigned(number)) => (UNSIGNED, number),
            Some(&Value::Pointer(address)) => (POINTER, address),
            Some(&Value::Float(number)) => (FLOAT, number.to_bits()),
            Some(Value::Text(text)) => {
                self.buffer.push(TEXT);
                return self.put_text(text);
            }
            Some(other) => return self.put_value(Some(&Value::Text(&other.to_string()))),
        };
        self.buffer.push(tag);
        self.put_words([word]);
    }

    /// Describes a slice whose `values` are in the order of its type's fields.
    pub(in crate::import) fn of_type<'a>(
        &mut self,
        TypeIndex(index): TypeIndex,
        name: &str,
        values: impl IntoIterator<Item = Option<&'a Value<&'a str>>>,
    ) -> io::Result<Description> {
        self.buffer.clear();
        self.put_words([index as u64]);
        self.put_text(name);
        values.into_iter().for_each(|value| self.put_value(value));
        Ok(Description { id: self.blobs.add(&self.buffer)?, roles: self.types[index].roles })
    }

    /// Describes a slice with any arguments, and declares a type that has them if there is none.
    pub(in crate::import) fn of_class(
        &mut self,
        class: Class<'_>,
        name: &str,
        arguments: &[Argument<'_>],
    ) -> io::Result<Description> {
        if let Some(step) = step_number(name) {
            let arguments = [&[("step", Value::Unsigned(step))], arguments].concat();
            return self.of_class(class.with(Roles::STEP), STEP_NAME, &arguments);
        }
        let mut kept = &arguments[..arguments.len().min(MAX_ARGUMENTS)];
        let index = self.find_type(class, kept, MAX_TYPES).unwrap_or_else(|| {
            kept = &[];
            self.type_of(Class { category: "", ..class })
        });
        self.events_with_arguments_left_out += u64::from(kept.len() < arguments.len());
        self.of_type(index, name, kept.iter().map(|(_, value)| Some(value)))
    }

    /// The type with no fields.
    pub(super) fn type_of(&mut self, class: Class<'_>) -> TypeIndex {
        self.find_type(class, &[], usize::MAX).expect("there is no limit")
    }

    fn find_type(
        &mut self,
        Class { kind, category, roles }: Class<'_>,
        arguments: &[Argument<'_>],
        limit: usize,
    ) -> Option<TypeIndex> {
        const MAX_KEY_BYTES: usize = 4096;
        self.buffer.clear();
        self.put_words([roles.bits()]);
        self.put_text(kind);
        self.put_text(category);
        for (name, value) in arguments {
            self.put_text(name);
            self.buffer.push(value.value_type() as u8);
        }
        if let Some(&index) = self.type_indexes.get(&self.buffer) {
            return Some(index);
        } else if self.types.len() >= limit || self.buffer.len() > MAX_KEY_BYTES {
            return None;
        }
        let fields = arguments.iter().map(|(name, value)| Field::new(*name, value.value_type()));
        let event_type = EventType::new(kind, category, roles);
        let index = self.declare(EventType { begin_fields: fields.collect(), ..event_type });
        self.type_indexes.insert(self.buffer.clone(), index);
        Some(index)
    }

    pub(in crate::import) fn of_work(&mut self, work: &WorkDescription<'_>) -> io::Result<BlobId> {
        self.buffer.clear();
        self.put_text(work.name);
        self.put_words([work.device.into(), work.queue, work.stream.into(), work.graph.into()]);
        match work.operation {
            Operation::Kernel { symbol, shape } => {
                let resources = shape.and_then(|shape| shape.resources);
                self.put_words([u64::from(shape.is_some()) + u64::from(resources.is_some())]);
                self.put_text(if symbol == work.name { "" } else { symbol });
                if let Some(KernelShape { grid, workgroup, shared_bytes, .. }) = shape {
                    self.put_words(grid.0);
                    self.put_words(workgroup.0);
                    self.put_words([shared_bytes]);
                }
                if let Some(it) = resources {
                    let (scalar, vector) = (it.scalar_registers, it.vector_registers);
                    let numbers = [scalar, vector, it.accumulator_registers, it.scratch_bytes];
                    self.put_words(numbers.map(u64::from));
                }
            }
            Operation::Copy { direction, bytes, source, destination } => {
                self.put_words([COPY, direction as u64, bytes, source, destination]);
            }
            Operation::Fill { bytes } => self.put_words([FILL, bytes]),
            Operation::Graph => self.put_words([GRAPH]),
        }
        self.blobs.add(&self.buffer)
    }

    /// Keeps bytes that a reader wants back once it has seen the whole file.
    pub(in crate::import) fn keep(&mut self, bytes: &[u8]) -> io::Result<BlobId> {
        self.blobs.add(bytes)
    }

    pub(in crate::import) fn kept(&mut self, id: BlobId) -> io::Result<Vec<u8>> {
        self.blobs.get(id).map(Vec::from)
    }
}

/// Reads back what [`Descriptions`] stored.
pub(super) struct Stored<'a>(pub &'a [u8]);

impl<'a> Stored<'a> {
    #[inline]
    fn word(&mut self) -> u64 {
        let (word, rest) = self.0.split_first_chunk().expect("it was stored whole");
        self.0 = rest;
        u64::from_le_bytes(*word)
    }

    #[inline]
    fn bytes(&mut self) -> &'a [u8] {
        let len = self.word() as usize;
        self.0.split_off(..len).expect("it was stored whole")
    }

    #[inline]
    fn text(&mut self) -> &'a str {
        str::from_utf8(self.bytes()).expect("it was stored as text")
    }

    /// The position of a slice's type, and its name. Its [`values`](Self::values) follow.
    #[inline]
    pub(super) fn slice(&mut self) -> (usize, &'a [u8]) {
        (self.word() as usize, self.bytes())
    }

    #[inline]
    pub(super) fn values(mut self) -> impl Iterator<Item = Option<Value<&'a str>>> {
        std::iter::from_fn(move || {
            Some(match *self.0.split_off_first()? {
                SIGNED => Some(Value::Signed(self.word() as i64)),
                UNSIGNED => Some(Value::Unsigned(self.word())),
                POINTER => Some(Value::Pointer(self.word())),
                FLOAT => Some(Value::Float(f64::from_bits(self.word()))),
                TEXT => Some(Value::Text(self.text())),
                _ => None,
            })
        })
    }

    pub(super) fn work(mut self) -> WorkDescription<'a> {
        let name = self.text();
        let (device, queue, stream) = (self.word() as u32, self.word(), self.word() as u32);
        let graph = self.word() as u32;
        let operation = match self.word() {
            tag @ (KERNEL | KERNEL_WITH_SHAPE | KERNEL_WITH_RESOURCES) => {
                let symbol = Some(self.text()).filter(|it| !it.is_empty()).unwrap_or(name);
                let shape = (tag != KERNEL).then(|| KernelShape {
                    grid: Extent([self.word(), self.word(), self.word()]),
                    workgroup: Extent([self.word(), self.word(), self.word()]),
                    shared_bytes: self.word(),
                    resources: (tag == KERNEL_WITH_RESOURCES).then(|| KernelResources {
                        scalar_registers: self.word() as u32,
                        vector_registers: self.word() as u32,
                        accumulator_registers: self.word() as u32,
                        scratch_bytes: self.word() as u32,
                    }),
                });
                Operation::Kernel { symbol, shape }
            }
            COPY => Operation::Copy {
                direction: Direction::from_code(self.word() as u8).unwrap_or(Direction::Unknown),
                bytes: self.word(),
                source: self.word(),
                destination: self.word(),
            },
            GRAPH => Operation::Graph,
            _ => Operation::Fill { bytes: self.word() },
        };
        WorkDescription { name, operation, device, queue, stream, graph }
    }
}
