//! Serialises what refers to things outside itself: names in a table, and records in a store.
//!
//! Serde passes no context to a field, so the thread holds it while a value is encoded or decoded. An
//! analysis then only derives `Serialize` and `Deserialize`, and cannot forget to translate a name.

use crate::walk::NameId;
use rocsys_trace_schema::sorter::{Record, Runs, Sorted, Word};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error},
};
use std::{cell::RefCell, io, ops::Deref};

thread_local! {
    /// While decoding: the id in the job's table for each id in the result's.
    static NAMES: RefCell<Vec<NameId>> = RefCell::default();
    /// The records that the value refers to by their positions.
    static RUNS: RefCell<Vec<Runs>> = RefCell::default();
}

/// Gives the bytes of `value`, and the records that belong with them.
pub(super) fn encode(value: &impl Serialize) -> io::Result<(Vec<u8>, Vec<Runs>)> {
    let (bytes, runs) = (postcard::to_stdvec(value), RUNS.take());
    Ok((bytes.map_err(io::Error::other)?, runs))
}

pub(super) fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    names: Vec<NameId>,
    runs: Vec<Runs>,
) -> Option<T> {
    NAMES.set(names);
    RUNS.set(runs);
    let value = postcard::from_bytes(bytes);
    drop((NAMES.take(), RUNS.take()));
    value.ok()
}

impl Serialize for NameId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_word().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for NameId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = u64::deserialize(deserializer)? as usize;
        let id = NAMES.with_borrow(|names| names.get(number).copied());
        id.ok_or_else(|| D::Error::custom("a name is not in the table"))
    }
}

/// Sorted records that can be a part of a result. They are stored as they are, so names in them are not
/// translated.
pub(crate) struct Records<T>(pub Sorted<T>);

impl<T> Default for Records<T> {
    fn default() -> Self {
        Self(Sorted::default())
    }
}

impl<T> Deref for Records<T> {
    type Target = Sorted<T>;

    fn deref(&self) -> &Sorted<T> {
        &self.0
    }
}

impl<T: Record> Serialize for Records<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let position = RUNS.with_borrow(Vec::len);
        RUNS.with_borrow_mut(|runs| runs.push(self.runs().clone()));
        position.serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Records<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let position = usize::deserialize(deserializer)?;
        let runs = RUNS.with_borrow(|runs| runs.get(position).cloned());
        runs.map(|runs| Self(runs.into_sorted()))
            .ok_or_else(|| D::Error::custom("records are missing"))
    }
}
