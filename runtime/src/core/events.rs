//! Records events of [declared types](crate::event_type).
//!
//! A source that knows its events at compile time makes a static [`EventType`] for each. One that
//! learns of them as it runs keeps a [`Registration`] for each instead.
//!
//! Call [`Thread::is_recording`] before each event, and record it only if that says so. End an
//! event only if it was begun, and then even if the thread has been paused since.

use super::{python, session::SESSION, thread::Thread, writer};
use crate::{
    event_type::{Declaration, EventGroup, Field, Fields, MAX_TYPES, Roles, Values},
    gpu_calls::{Effect, GpuCall},
    record::{Begin, BeginEarlier, BeginStarted, Completed, End, EndWithResults, Instant},
};
use core::{
    marker::PhantomData,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::*},
};

/// An event type whose arguments and results are structs made by [`fields!`](crate::fields).
pub(crate) struct EventType<Arguments = (), Results = ()> {
    group: &'static EventGroup<'static>,
    name: &'static str,
    roles: Roles,
    gpu_effect: Effect,
    registration: Registration,
    fields: PhantomData<fn() -> (Arguments, Results)>,
}

impl<Arguments: Fields, Results: Fields> EventType<Arguments, Results> {
    pub(crate) const fn new(
        group: &'static EventGroup<'static>,
        name: &'static str,
        roles: Roles,
    ) -> Self {
        let registration = Registration {
            id: AtomicU32::new(0),
            session: AtomicU32::new(0),
            has_python_line: AtomicBool::new(false),
        };
        Self { group, name, roles, gpu_effect: Effect::Other, registration, fields: PhantomData }
    }

    /// For a call of a GPU runtime.
    pub(crate) const fn with_gpu_effect(self, gpu_effect: Effect) -> Self {
        Self { gpu_effect, ..self }
    }

    #[inline(always)]
    pub(crate) fn begin(&self, thread: &'static Thread, arguments: Arguments) {
        self.begin_gpu_call(thread, 0, arguments);
    }

    /// GPU work that has the same `correlation` is linked to the call.
    #[inline(always)]
    pub(crate) fn begin_gpu_call(
        &self,
        thread: &'static Thread,
        correlation: u64,
        arguments: Arguments,
    ) {
        self.declared().begin(thread, correlation, arguments);
    }

    #[inline(always)]
    pub(crate) fn end(&self, thread: &'static Thread, results: Results) {
        self.registration.end(thread, results);
    }

    /// Begins an event that need not nest. [`ranges::stop`](super::ranges::stop) ends it by its id.
    pub(crate) fn start(&self, thread: &'static Thread, id: u64, arguments: Arguments) {
        let (event_type, present) = (self.declared().id(), arguments.present());
        writer::emit_with_values(thread, BeginStarted { event_type, present, id }, arguments);
    }

    /// Quicker than [`begin`](Self::begin). `first` is laid out like the first of the arguments,
    /// and the rest are absent.
    #[inline(always)]
    pub(crate) fn begin_with_first(&self, thread: &'static Thread, first: impl Values) {
        self.declared().begin(thread, 0, first);
    }

    /// A quicker [`end`](Self::end), for results of which only the first are present.
    #[inline(always)]
    pub(crate) fn end_with_first(&self, thread: &'static Thread, first: impl Values) {
        self.registration.end(thread, first);
    }

    /// Begins an event at a past time on `CLOCK_BOOTTIME`, or at the thread's last event if later.
    #[inline(always)]
    pub(crate) fn begin_earlier(&self, thread: &'static Thread, begin: u64, arguments: Arguments) {
        let (event_type, present) = (self.declared().id(), arguments.present());
        writer::emit_with_values(thread, BeginEarlier { event_type, present, begin }, arguments);
    }

    /// Records an event that is too short to time.
    #[inline(always)]
    pub(crate) fn instant(&self, thread: &'static Thread, arguments: Arguments) {
        let body = Instant { event_type: self.declared().id(), present: arguments.present() };
        writer::emit_with_values(thread, body, arguments);
    }

    /// Records an event that has ended already, with times on `CLOCK_BOOTTIME`. The thread must
    /// have recorded nothing since it began.
    #[inline(always)]
    pub(crate) fn completed(
        &self,
        thread: &'static Thread,
        (begin, end): (u64, u64),
        arguments: Arguments,
    ) {
        let (event_type, present) = (self.declared().id(), arguments.present());
        writer::emit_with_values(thread, Completed { event_type, present, begin, end }, arguments);
    }

    #[inline(always)]
    fn declared(&self) -> &Registration {
        if !self.registration.is_declared() {
            self.declare();
        }
        &self.registration
    }

    #[cold]
    fn declare(&self) {
        let (name, gpu_call) = (self.name.as_bytes(), GpuCall::new(self.gpu_effect));
        let declaration = Declaration { name, group: *self.group, roles: self.roles, gpu_call };
        self.registration.declare(&declaration, Arguments::FIELDS.iter().copied(), Results::FIELDS);
    }
}

/// The id of an event type, and whether the collector knows it. It can start as zeros.
pub(crate) struct Registration {
    /// 0 until the first declaration. It stays the same in later sessions.
    id: AtomicU32,
    /// The latest session to which it was declared. A `fork` and an attach each start another.
    session: AtomicU32,
    /// Whether its events say which line of Python they come from.
    has_python_line: AtomicBool,
}

impl Registration {
    /// If the type has been declared, the caller also sees what was stored before
    /// [`declare`](Self::declare) was called.
    #[inline(always)]
    pub(crate) fn is_declared(&self) -> bool {
        self.session.load(Acquire) == SESSION.id.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> u32 {
        self.id.load(Relaxed)
    }

    /// Says whether the collector was told. If not, it counts the type's events as dropped.
    /// Threads that get here together write the same declaration, which does no harm.
    #[cold]
    pub(crate) fn declare<'field>(
        &self,
        declaration: &Declaration<'_>,
        arguments: impl Iterator<Item = Field<'field>>,
        results: &[Field<'field>],
    ) -> bool {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        if self.id() == 0 {
            let next = |id| (id < MAX_TYPES).then_some(id + 1);
            let Ok(id) = NEXT_ID.fetch_update(Relaxed, Relaxed, next) else { return false };
            _ = self.id.compare_exchange(0, id, Relaxed, Relaxed);
        }
        self.has_python_line.store(has_python_line(declaration), Relaxed);
        let (session, mut buffer) = (SESSION.id.load(Relaxed), [0; _]);
        let record = declaration.encode(self.id(), arguments, results.iter().copied(), &mut buffer);
        let is_written = record.is_some_and(|(body, bytes)| writer::emit(body, bytes));
        if is_written {
            self.session.store(session, Release);
        }
        is_written
    }

    /// `arguments` must be laid out as the declared fields say.
    #[inline(always)]
    pub(crate) fn begin(&self, thread: &'static Thread, correlation: u64, arguments: impl Values) {
        if self.has_python_line.load(Relaxed) {
            python::record_stack(thread);
        }
        let body = Begin { event_type: self.id(), present: arguments.present(), correlation };
        writer::emit_with_values(thread, body, arguments);
    }

    #[inline(always)]
    pub(crate) fn end(&self, thread: &'static Thread, results: impl Values) {
        let body = EndWithResults { event_type: self.id(), present: results.present() };
        writer::emit_with_values(thread, body, results);
    }
}

/// These are the calls that idle time and waiting are blamed on.
fn has_python_line(declaration: &Declaration<'_>) -> bool {
    let has = |role| declaration.roles.with(declaration.group.roles).contains(role);
    let is_work = matches!(declaration.gpu_call.effect, Effect::Launch | Effect::Work);
    let may_wait = [Roles::BLOCKS, Roles::ALLOCATES, Roles::FREES].into_iter().any(has);
    has(Roles::GPU_API) && (is_work || may_wait)
        || has(Roles::COLLECTIVE)
        || has(Roles::GPU_COLLECTIVE)
}

/// Ends the thread's innermost event, whatever its type, and gives it no results.
#[inline(always)]
pub(crate) fn end_innermost(thread: &'static Thread) {
    writer::emit_quickly(thread, End {});
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        core::session::testing,
        event_type::{MAX_VARIABLE_LEN, Status, variable_bytes},
        record::{Body, DeclareType, Kind},
    };

    crate::fields! {
        struct Arguments<'a> { path: &'a [u8], mode: Option<u64>, sizes: &'a [u64] }
    }

    const GROUP: EventGroup<'_> = EventGroup { kind: "call", category: "io", roles: Roles::NONE };
    static OPEN: EventType<Arguments<'_>, Status> = EventType::new(&GROUP, "open", Roles::BLOCKS);

    fn open(path: &[u8]) {
        let thread = Thread::current();
        assert!(thread.is_recording());
        OPEN.begin(thread, Arguments { path, mode: None, sizes: &[7] });
        OPEN.end(thread, Status { result: -1 });
    }

    #[test]
    fn a_type_is_declared_once_in_each_session_before_its_first_event() {
        for _ in 0..2 {
            let records = testing::record("", || (0..2).for_each(|_| open(b"a")));
            let kinds: Vec<_> = records.iter().map(|record| record.0).collect();
            let (begin, end) = (Kind::Begin, Kind::EndWithResults);
            assert_eq!(kinds, [Kind::ThreadStart, Kind::DeclareType, begin, end, begin, end]);
            let (body, bytes) = DeclareType::read(&records[1].1).unwrap();
            let (declaration, arguments, _) = Declaration::decode::<Vec<_>>(body, bytes).unwrap();
            assert_eq!((declaration.name, &arguments[..]), (&b"open"[..], Arguments::FIELDS));
            assert_eq!(Begin::read(&records[2].1).unwrap().0.event_type, body.event_type);
        }
    }

    #[test]
    fn texts_and_lists_arrive_on_both_paths_and_a_cut_is_reported() {
        let paths = [0, 1, 191, 192, 193, 4096, 4097].map(|len| vec![b'p'; len]);
        let records = testing::record("", || paths.iter().for_each(|path| open(path)));
        let of_kind = |kind| records.iter().filter(move |record| record.0 == kind);
        assert_eq!([Kind::Begin, Kind::Warning].map(|it| of_kind(it).count()), [paths.len(), 1]);
        for ((_, record), path) in of_kind(Kind::Begin).zip(&paths) {
            let (begin, values) = Begin::read(record).unwrap();
            let field = |index: usize| {
                variable_bytes(u64::from_le_bytes(values.as_chunks().0[index]), values).unwrap()
            };
            assert_eq!(begin.present, 0b101);
            assert_eq!(field(0), &path[..path.len().min(MAX_VARIABLE_LEN)]);
            assert_eq!(field(2), 7u64.to_le_bytes());
        }
    }
}
