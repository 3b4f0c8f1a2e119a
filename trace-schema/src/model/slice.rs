//! Slices: stretches of time on a thread, with their arguments and links.

use crate::{EventType, Name, Nanos, Roles, ThreadId, ValueType};
use std::{fmt, ops::Deref, rc::Rc};

/// Numbers the slices of a recording in the order in which a replay begins them. All are below
/// [`Run::slice_id_limit`](crate::Run::slice_id_limit).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SliceId(pub u64);

/// A stretch of time on a thread. It dereferences to its [`Description`].
#[derive(Clone, Debug)]
pub struct Slice {
    pub id: SliceId,
    pub thread: ThreadId,
    pub begin: Nanos,
    /// Whether it cannot nest among its thread's other slices, because it overlaps one or ends
    /// on another thread. Such a slice is nobody's parent or child; all others nest strictly.
    pub on_lane: bool,
    /// Ties a GPU call to the work it caused, within its process; otherwise 0.
    pub correlation: u64,
    pub description: Rc<Description>,
    /// The slice that caused it, if there is one. Its beginning was replayed before this.
    pub link: Option<Box<Link>>,
    pub(crate) results: Option<Rc<Vec<Arg>>>,
}

/// The type, name and arguments of a slice. Slices that agree in all three can share one.
#[derive(Debug)]
pub struct Description {
    pub event_type: Rc<EventType>,
    /// Those of the type, where they are quicker to reach.
    pub roles: Roles,
    /// Slices of different types never share one, so a [`NameCache`](crate::NameCache) can also
    /// hold what depends on the type.
    pub name: Name,
    pub args: Vec<Arg>,
}

impl Description {
    pub(crate) fn new(event_type: &Rc<EventType>, name: Name, args: Vec<Arg>) -> Rc<Self> {
        Rc::new(Self { event_type: Rc::clone(event_type), roles: event_type.roles, name, args })
    }
}

impl Deref for Slice {
    type Target = Description;

    #[inline(always)]
    fn deref(&self) -> &Description {
        &self.description
    }
}

impl Slice {
    /// Whether it has all of `roles`.
    #[inline(always)]
    pub fn is(&self, roles: Roles) -> bool {
        self.roles.contains(roles)
    }

    pub fn category(&self) -> &str {
        &self.event_type.category
    }

    /// What the call gave back. There is nothing here before the slice ends.
    pub fn results(&self) -> &[Arg] {
        self.results.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The argument or result of this name.
    pub fn value(&self, name: &str) -> Option<&Value> {
        Some(&self.args.iter().chain(self.results()).find(|arg| &*arg.name == name)?.value)
    }

    /// The argument or result of this name, if it is an unsigned number or a pointer.
    pub fn number(&self, name: &str) -> Option<u64> {
        match self.value(name)? {
            &Value::Unsigned(number) | &Value::Pointer(number) => Some(number),
            _ => None,
        }
    }
}

/// Leads from a slice or a piece of GPU work back to the slice that caused it, such as from a
/// kernel to its launch. That slice is in the same process, and has [`Roles::STARTS_LINKS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub thread: ThreadId,
    pub slice: SliceId,
    /// When that slice began.
    pub begin: Nanos,
    /// Counts from 0 the links to that slice; a graph launch has many.
    pub ordinal: u32,
}

/// A named argument or result.
#[derive(Clone, Debug)]
pub struct Arg {
    pub name: Name,
    pub value: Value,
}

/// The value of an argument or a result.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<Text = Name> {
    Signed(i64),
    Unsigned(u64),
    Pointer(u64),
    Extent(Extent),
    Text(Text),
    Float(f64),
    List(Vec<Self>),
}

impl<Text> Value<Text> {
    pub fn value_type(&self) -> ValueType {
        match self {
            Self::Signed(_) => ValueType::Signed,
            Self::Unsigned(_) => ValueType::Unsigned,
            Self::Pointer(_) => ValueType::Pointer,
            Self::Extent(_) => ValueType::Extent,
            Self::Text(_) => ValueType::Text,
            Self::Float(_) => ValueType::Float,
            Self::List(_) => ValueType::List,
        }
    }
}

impl Value {
    pub fn borrowed(&self) -> Value<&str> {
        match self {
            &Self::Signed(number) => Value::Signed(number),
            &Self::Unsigned(number) => Value::Unsigned(number),
            &Self::Pointer(address) => Value::Pointer(address),
            &Self::Extent(extent) => Value::Extent(extent),
            Self::Text(text) => Value::Text(text),
            &Self::Float(number) => Value::Float(number),
            Self::List(items) => Value::List(items.iter().map(Self::borrowed).collect()),
        }
    }
}

impl<Text: fmt::Display> fmt::Display for Value<Text> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed(number) => number.fmt(formatter),
            Self::Unsigned(number) => number.fmt(formatter),
            Self::Pointer(address) => write!(formatter, "{address:#x}"),
            Self::Extent(extent) => extent.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
            Self::Float(number) => number.fmt(formatter),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(formatter, "[{}]", items.join(","))
            }
        }
    }
}

/// A size in three dimensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Extent(pub [u64; 3]);

impl fmt::Display for Extent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(formatter, "({x},{y},{z})")
    }
}
