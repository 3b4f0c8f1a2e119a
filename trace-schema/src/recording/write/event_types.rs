//! The event types of a run. Each recorder has a copy of the list, so that it reads it with no lock.

use super::{definitions::Definitions, lock};
use crate::{EventType, EventTypeId, Roles, recording::block};
use foldhash::HashMap;
use std::sync::{Arc, Mutex};

/// How the beginning of a slice counts.
#[derive(Clone, Copy)]
pub(super) struct Counting {
    pub key: u8,
    pub is_event: bool,
}

#[derive(Clone)]
struct Row {
    counting: Counting,
    roles: Roles,
    event_type: Arc<EventType>,
}

#[derive(Default)]
struct Declared {
    rows: Vec<Row>,
    ids: HashMap<Arc<EventType>, EventTypeId>,
}

/// A clone declares into the same list.
#[derive(Clone)]
pub(super) struct EventTypes {
    /// The start of the shared list.
    rows: Vec<Row>,
    declared: Arc<Mutex<Declared>>,
}

impl EventTypes {
    pub(super) fn built_in() -> Self {
        let mut types = Self { rows: Vec::new(), declared: Arc::default() };
        EventType::built_in().into_iter().for_each(|event_type| _ = types.declare(event_type));
        types
    }

    pub(super) fn declare(&mut self, event_type: EventType) -> EventTypeId {
        let id = {
            let Declared { rows, ids } = &mut *lock(&self.declared);
            *ids.entry(Arc::new(event_type)).or_insert_with_key(|event_type| {
                let roles = event_type.roles;
                let counting = Counting {
                    key: block::count_key(roles),
                    is_event: !roles.is_added_by_tracer(),
                };
                rows.push(Row { counting, roles, event_type: Arc::clone(event_type) });
                EventTypeId(rows.len() as u32 - 1)
            })
        };
        self.catch_up();
        id
    }

    /// Learns the types that its clones have declared.
    pub(super) fn catch_up(&mut self) {
        self.rows.extend_from_slice(&lock(&self.declared).rows[self.rows.len()..]);
    }

    #[inline(always)]
    pub(super) fn counting(&self, id: EventTypeId) -> Counting {
        self.rows[id.index()].counting
    }

    #[inline(always)]
    pub(super) fn roles(&self, id: EventTypeId) -> Roles {
        self.rows[id.index()].roles
    }

    pub(super) fn get(&self, id: EventTypeId) -> &EventType {
        &self.rows[id.index()].event_type
    }

    /// The type and the name of the slices with a description.
    pub(super) fn name_of<'a>(
        &'a self,
        description: u32,
        definitions: &'a Definitions,
    ) -> (EventTypeId, &'a [u8]) {
        let (id, name) = definitions.name(description);
        (id, if name.is_empty() { self.get(id).name.as_bytes() } else { name })
    }
}
