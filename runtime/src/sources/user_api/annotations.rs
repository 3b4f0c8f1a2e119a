//! Turns annotations into arguments. Each list of names and types gets an event type of its own.

use crate::{
    core::{bytes, events::Registration, writer},
    event_type::{
        Declaration, Encoded, EventGroup, Field, FieldLayout, FieldType, MAX_VARIABLE_FIELDS,
        Roles, Values,
    },
    gpu_calls::{Effect, GpuCall},
};
use core::{
    ffi::{CStr, c_char, c_void},
    mem, slice,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

/// The event's name, and its annotations.
const FIELD_COUNT: usize = 13;
const MAX_TYPES: usize = 256;

/// `rocprofsys_annotation_t`. Its pointers are null, or valid for its type.
#[repr(C)]
pub(super) struct Annotation {
    name: *const c_char,
    value_type: usize,
    value: *const c_void,
}

impl Annotation {
    fn name(&self) -> Option<&str> {
        // SAFETY: the name is not null, so the program has passed a string.
        let name = (!self.name.is_null()).then(|| unsafe { CStr::from_ptr(self.name) })?;
        name.to_str().ok().filter(|name| !name.is_empty())
    }

    fn value(&self) -> Option<(FieldType, Encoded<'_>)> {
        const POINTER: usize = 6;
        let at = Some(self.value).filter(|at| !at.is_null() || self.value_type == POINTER)?;
        let signed = |number: i64| (FieldType::Signed, Encoded::Word(number as u64));
        let unsigned = |number| (FieldType::Unsigned, Encoded::Word(number));
        let float = |number: f64| (FieldType::Float, Encoded::Word(number.to_bits()));
        // SAFETY: the program passes a pointer to a value of the type that it names.
        Some(unsafe {
            match self.value_type {
                1 => (FieldType::Text, Encoded::Bytes(CStr::from_ptr(at.cast()).to_bytes())),
                2 | 4 => unsigned(at.cast::<u64>().read_unaligned()),
                3 => signed(at.cast::<i64>().read_unaligned()),
                5 => float(at.cast::<f64>().read_unaligned()),
                POINTER => (FieldType::Pointer, Encoded::Word(at as u64)),
                7 => signed(at.cast::<i32>().read_unaligned().into()),
                8 => unsigned(at.cast::<u32>().read_unaligned().into()),
                9 => float(at.cast::<f32>().read_unaligned().into()),
                10 => signed(at.cast::<i16>().read_unaligned().into()),
                11 => unsigned(at.cast::<u16>().read_unaligned().into()),
                _ => return None,
            }
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Annotations<'a>(&'a [Annotation]);

#[derive(Clone, Copy)]
pub(super) struct Arguments<'a>([Encoded<'a>; FIELD_COUNT]);

impl Values for Arguments<'_> {
    const WORD_COUNT: usize = FIELD_COUNT;

    fn for_each<'own>(&'own self, mut visit: impl FnMut(Encoded<'own>)) {
        self.0.iter().for_each(|&value| visit(value));
    }
}

impl<'a> Annotations<'a> {
    pub(super) const NONE: Self = Self(&[]);

    /// # Safety
    /// `first` must be null, or point to `count` annotations that outlive the result.
    pub(super) unsafe fn new(first: *const Annotation, count: usize) -> Self {
        // SAFETY: the caller guarantees that `first` is null or points to `count` annotations.
        Self(if first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count) } })
    }

    /// Gives the id of a declared type, and the arguments of an event of it.
    pub(super) fn encode(self, group: &EventGroup<'_>, name: &'a [u8]) -> (u32, Arguments<'a>) {
        let mut fields = [("name", FieldType::Name); FIELD_COUNT];
        let mut values = [Encoded::Absent; FIELD_COUNT];
        values[0] = Encoded::Bytes(name);
        let (mut count, mut text_count) = (1, 1);
        let mut signature = bytes::hash(group.kind.as_bytes());
        for (name, (field_type, value)) in
            self.0.iter().filter_map(|it| Some((it.name()?, it.value()?)))
        {
            let is_text = field_type == FieldType::Text;
            let place = fields.get_mut(count).zip(values.get_mut(count));
            let Some(place) = place.filter(|_| !is_text || text_count < MAX_VARIABLE_FIELDS) else {
                report_limit();
                continue;
            };
            (*place.0, *place.1) = ((name, field_type), value);
            (count, text_count) = (count + 1, text_count + usize::from(is_text));
            let parts = [signature, bytes::hash(name.as_bytes()), field_type as u64];
            signature = bytes::hash(parts.map(u64::to_le_bytes).as_flattened());
        }
        let Some(registration) = registration_of(signature | 1) else {
            // The collector counts the events of an undeclared type as dropped.
            report_limit();
            return (0, Arguments(values));
        };
        if !registration.is_declared() {
            let gpu_call = GpuCall::new(Effect::Other);
            let declaration =
                Declaration { name: b"", group: *group, roles: Roles::NONE, gpu_call };
            let offsets = (0..FIELD_COUNT as u8).map(|index| 8 * index);
            let fields = fields.into_iter().take(count).zip(offsets);
            let fields = fields.map(|((name, field_type), offset)| Field {
                name,
                layout: FieldLayout { field_type, offset, gpu_argument: None },
            });
            registration.declare(&declaration, fields, &[]);
        }
        (registration.id(), Arguments(values))
    }
}

/// `signature` is not 0, which marks a free place.
fn registration_of(signature: u64) -> Option<&'static Registration> {
    // SAFETY: both can start as zeros.
    static TYPES: [(AtomicU64, Registration); MAX_TYPES] = unsafe { mem::zeroed() };
    let is_mine = |place: &AtomicU64| match place.load(Relaxed) {
        0 => place
            .compare_exchange(0, signature, Relaxed, Relaxed)
            .err()
            .is_none_or(|it| it == signature),
        taken => taken == signature,
    };
    TYPES.iter().find(|place| is_mine(&place.0)).map(|place| &place.1)
}

#[cold]
fn report_limit() {
    static HAS_REPORTED: AtomicBool = AtomicBool::new(false);
    if !HAS_REPORTED.swap(true, Relaxed) {
        writer::report_loss(
            b"some annotations of librocprof-sys-user are missing: a call can have 12, of which 3 \
              are strings, and a process 256 different lists of their names",
        );
    }
}
