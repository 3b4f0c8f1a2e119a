//! What a file says of a collective, as the arguments of [`Roles::GPU_COLLECTIVE`].

use super::{BlobId, Descriptions, descriptions::Stored};
use crate::import::event_types::Class;
use rocsys_trace_schema::{EventType, Field, Roles, Value, ValueType};
use std::io;

const FIELDS: [(&str, ValueType); 8] = [
    ("collective", ValueType::Text),
    ("dtype", ValueType::Text),
    ("bytes", ValueType::Unsigned),
    ("comm", ValueType::Unsigned),
    ("comm_size", ValueType::Unsigned),
    ("comm_rank", ValueType::Unsigned),
    ("peer", ValueType::Unsigned),
    ("sequence", ValueType::Unsigned),
];

pub(in crate::import) struct Collective<'a> {
    pub name: &'a str,
    pub dtype: Option<&'a str>,
    pub bytes: Option<u64>,
    pub comm: Option<u64>,
    pub comm_size: Option<u64>,
    pub comm_rank: Option<u64>,
    pub peer: Option<u64>,
    pub sequence: Option<u64>,
}

/// `all_reduce` for `allreduce_coalesced` and for `AllReduce`; `None` if it is no known collective.
pub(in crate::import) fn standard_collective_name(name: &str) -> Option<&'static str> {
    const LONGEST_FIRST: [&str; 11] = [
        "reduce_scatter",
        "all_reduce",
        "all_gather",
        "all_to_all",
        "broadcast",
        "barrier",
        "scatter",
        "gather",
        "reduce",
        "send",
        "recv",
    ];
    let letters = |name: &str| name.replace('_', "").to_ascii_lowercase();
    let name = letters(name).replace("bcast", "broadcast");
    LONGEST_FIRST.into_iter().find(|standard| name.starts_with(&letters(standard)))
}

impl Collective<'_> {
    pub(in crate::import) fn describe(
        &self,
        descriptions: &mut Descriptions,
    ) -> io::Result<BlobId> {
        let Self { name, dtype, bytes, comm, comm_size, comm_rank, peer, sequence } = *self;
        let numbers = [bytes, comm, comm_size, comm_rank, peer, sequence];
        let values = [Some(name), dtype].map(|text| text.map(Value::Text));
        let values = [&values[..], &numbers.map(|it| it.map(Value::Unsigned))].concat();
        let unused_type = descriptions.type_of(Class::RANGE);
        Ok(descriptions.of_type(unused_type, "", values.iter().map(Option::as_ref))?.id)
    }
}

/// The type of a slice of type `plain` that is also a collective.
pub(super) fn collective_type(plain: &EventType) -> EventType {
    let mut event_type = plain.clone();
    event_type.roles |= Roles::GPU_COLLECTIVE;
    event_type.begin_fields.extend(FIELDS.map(|(name, value_type)| Field::new(name, value_type)));
    event_type
}

/// The arguments that [`Collective::describe`] stored.
pub(super) fn collective_arguments(stored: &[u8]) -> impl Iterator<Item = Option<Value<&str>>> {
    let mut stored = Stored(stored);
    stored.slice();
    stored.values()
}
