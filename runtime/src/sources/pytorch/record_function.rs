//! `at::RecordFunction`: registers callbacks, and reads the object that they are given.

use super::{SetOnce, field, inputs::Value};
use crate::core::{library::Library, message::Message};
use core::{ffi::c_char, ptr, slice};

/// Values of `at::RecordScope`.
pub(super) mod scope {
    pub(crate) const OPERATOR: u8 = 0;
    pub(crate) const BACKWARD_NODE: u8 = 1;
    pub(crate) const USER: u8 = 7;
}

/// An `at::RecordFunction` for as long as a callback runs. Only PyTorch makes these.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Call(*const u8);

/// An `at::ObserverContext` whose destructor does nothing. PyTorch hands what a start callback
/// returns to the end callback, so a static one passes a value on with no allocation.
#[repr(C)]
pub(super) struct Context<T: 'static> {
    destructors: &'static [extern "C" fn(); 2],
    value: T,
}

impl<T> Context<T> {
    pub(super) const fn new(value: T) -> Self {
        extern "C" fn nothing() {}
        Self { destructors: &[nothing, nothing], value }
    }
}

/// A pair of callbacks. `end` is called for each `start` that gave a context, even once the pair
/// is off, and possibly on another thread.
pub(super) trait Observer {
    type Token: Copy + 'static;

    fn start(torch: &Torch, call: Call) -> Option<&'static Context<Self::Token>>;

    fn end(_torch: &Torch, _call: Call, _token: Self::Token) {}
}

/// A `unique_ptr` is returned through a hidden first argument.
extern "C" fn start<O: Observer>(result: &mut *const u8, call: Call) -> &mut *const u8 {
    let context = TORCH.get().and_then(|torch| O::start(torch, call));
    *result = context.map_or(ptr::null(), |it| ptr::from_ref(it).cast());
    result
}

extern "C" fn end<O: Observer>(call: Call, context: *const u8) {
    // SAFETY: PyTorch passes what `start` returned.
    let context = unsafe { context.cast::<Context<O::Token>>().as_ref() };
    if let Some((torch, context)) = TORCH.get().zip(context) {
        O::end(torch, call, context.value);
    }
}

/// An `at::RecordFunctionCallback`, which is passed on the stack, so spare bytes do no harm.
#[repr(C)]
struct Callback {
    start: extern "C" fn(&mut *const u8, Call) -> &mut *const u8,
    end: extern "C" fn(Call, *const u8),
    probability: f64,
    /// One for each scope, and then one that asks for inputs.
    flags: [bool; 40],
}

impl Callback {
    fn of<O: Observer>(probability: f64) -> Self {
        Self { start: start::<O>, end: end::<O>, probability, flags: [false; _] }
    }
}

/// Identifies a registered [`Observer`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle(u64);

pub(super) struct Torch {
    add: extern "C" fn(Callback) -> Handle,
    pub remove: extern "C" fn(Handle),
    pub disable: extern "C" fn(Handle),
    pub enable: extern "C" fn(Handle),
    name: extern "C" fn(Call) -> *const c_char,
    profiler_type: Option<extern "C" fn() -> i32>,
    layout: Layout,
    inputs_flag: usize,
}

/// Offsets in a RecordFunction.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Layout {
    /// The scope follows it, and then whether inputs are wanted.
    thread: usize,
    /// The address and the count of the inputs follow it.
    sequence: usize,
    forward_thread: usize,
}

pub(super) static TORCH: SetOnce<Torch> = SetOnce::new();

/// Calls that are of interest to no one.
pub(super) struct Ignored;

impl Observer for Ignored {
    type Token = ();

    fn start(_: &Torch, _: Call) -> Option<&'static Context<()>> {
        None
    }
}

const POISON: u64 = 0xaaaa_aaaa_aaaa_aaaa;
/// Room for a RecordFunction, which takes under 400 bytes.
type Object = [u64; 256];

/// Sets [`TORCH`], if everything is as expected.
pub(super) fn probe(library: Library) -> Option<()> {
    // SAFETY: the names spell out the types of the functions.
    let (add, remove, construct, destroy, current_thread) = unsafe {
        (
            library.function::<extern "C" fn(Callback) -> Handle>(
                c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
            )?,
            library.function::<extern "C" fn(Handle)>(c"_ZN2at14removeCallbackEm")?,
            library.function::<extern "C" fn(&mut Object, u32)>(
                c"_ZN2at14RecordFunctionC1ENS_11RecordScopeE",
            )?,
            library.function::<extern "C" fn(&mut Object)>(c"_ZN2at14RecordFunctionD1Ev")?,
            library
                .function::<extern "C" fn() -> u64>(c"_ZN2at14RecordFunction15currentThreadIdEv")?,
        )
    };
    let new_object = |scope: u8| {
        let mut object = [POISON; _];
        construct(&mut object, scope.into());
        let copy = object;
        destroy(&mut object);
        copy
    };
    let objects = [scope::BACKWARD_NODE, scope::USER].map(new_object);
    let layout = find_layout(&objects, current_thread())?;
    let asks_for_inputs = |&last_flag: &usize| {
        let mut callback = Callback::of::<Ignored>(1.0);
        callback.flags.iter_mut().take(last_flag + 1).for_each(|flag| *flag = true);
        let handle = add(callback);
        let object = new_object(scope::OPERATOR);
        remove(handle);
        object.get(layout.thread / 8 + 1).is_some_and(|word| (word >> 8) as u8 == 1)
    };
    let first = usize::from(scope::USER);
    let inputs_flag = (first..24).find(asks_for_inputs).filter(|&flag| flag > first)?;
    // SAFETY: each field has the type of the function that is looked up for it.
    TORCH.set(unsafe {
        Torch {
            add,
            remove,
            disable: library.function(c"_ZN2at15disableCallbackEm")?,
            enable: library.function(c"_ZN2at16reenableCallbackEm")?,
            name: library.function(c"_ZNK2at14RecordFunction4nameEv")?,
            profiler_type: library.function(c"_ZN5torch8profiler4impl12profilerTypeEv"),
            layout,
            inputs_flag,
        }
    });
    Some(())
}

/// Takes new objects of the scopes `BACKWARD_NODE` and `USER`. Exactly two words of each are -1:
/// the sequence number, and a debug handle that lies three words after the forward thread.
fn find_layout([backward, user]: &[Object; 2], current_thread: u64) -> Option<Layout> {
    let words = |index: usize| Some((*backward.get(index)?, *user.get(index)?));
    let are_both = |index: usize, value: u64| words(index) == Some((value, value));
    let mut unset = (0..backward.len()).filter(|&index| are_both(index, u64::MAX));
    let (sequence, forward_thread) = (unset.next()?, unset.next()?.checked_sub(3)?);
    let thread = (0..sequence).find(|&index| {
        let scopes = words(index + 1).map(|(first, second)| (first as u8, second as u8));
        are_both(index, current_thread) && scopes == Some((scope::BACKWARD_NODE, scope::USER))
    })?;
    let are_empty = [sequence + 1, sequence + 2, forward_thread].iter().all(|&it| are_both(it, 0));
    (are_empty && unset.next().is_none() && forward_thread > sequence + 2).then_some(Layout {
        thread: 8 * thread,
        sequence: 8 * sequence,
        forward_thread: 8 * forward_thread,
    })
}

impl Torch {
    /// Has `O` see this share of the calls in `scopes`, on every thread.
    pub(super) fn observe<O: Observer>(
        &self,
        scopes: &[u8],
        probability: f64,
        wants_inputs: bool,
    ) -> Handle {
        let mut callback = Callback::of::<O>(probability);
        for (index, flag) in callback.flags.iter_mut().enumerate() {
            *flag = scopes.iter().any(|&scope| usize::from(scope) == index)
                || wants_inputs && index == self.inputs_flag;
        }
        (self.add)(callback)
    }

    /// Whether the thread is under `emit_nvtx`, so that every call reaches us as a range too.
    #[inline(always)]
    pub(super) fn emits_nvtx(&self) -> bool {
        const NVTX: i32 = 3;
        self.profiler_type.is_some_and(|current| current() == NVTX)
    }

    #[inline(always)]
    pub(super) fn name(&self, call: Call) -> Message {
        // SAFETY: the object owns the string, or the operator's schema does.
        unsafe { Message::new((self.name)(call)) }
    }

    #[inline(always)]
    pub(super) fn scope(&self, call: Call) -> u8 {
        // SAFETY: the object is alive during the callback, and the probe found the field.
        unsafe { field(call.0, self.layout.thread + 8) }
    }

    /// What a backward node has in common with its forward operator, if the call has a part in
    /// the backward pass. Of several operators with one id, the last made the node.
    #[inline(always)]
    pub(super) fn autograd_id(&self, call: Call, is_backward: bool) -> Option<u64> {
        let thread = if is_backward { self.layout.forward_thread } else { self.layout.thread };
        // SAFETY: the object is alive during the callback, and the probe found both fields.
        let (sequence, thread): (i64, u64) =
            unsafe { (field(call.0, self.layout.sequence), field(call.0, thread)) };
        Some(u64::try_from(sequence).ok()? ^ thread << 48)
    }

    /// # Safety
    /// The inputs live only as long as the start callback runs.
    #[inline(always)]
    pub(super) unsafe fn inputs<'a>(&self, call: Call) -> &'a [Value] {
        // SAFETY: the probe found the field, which is empty or leads to that many values.
        unsafe {
            let [first, count]: [usize; 2] = field(call.0, self.layout.sequence + 8);
            if first == 0 { &[] } else { slice::from_raw_parts(first as *const Value, count) }
        }
    }
}

impl Call {
    /// No two open calls share it.
    pub(super) fn id(self) -> u64 {
        self.0 as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(changes: &[(usize, u64)]) -> [Object; 2] {
        [scope::BACKWARD_NODE, scope::USER].map(|scope| {
            let mut object = [POISON; _];
            object[..48].fill(0);
            let fields = [(11, 5), (12, scope.into()), (25, u64::MAX), (41, u64::MAX)];
            fields.iter().chain(changes).for_each(|&(index, word)| object[index] = word);
            object
        })
    }

    #[test]
    fn a_layout_is_accepted_only_if_every_field_is_where_it_should_be() {
        let known = Layout { thread: 88, sequence: 200, forward_thread: 304 };
        assert_eq!(find_layout(&objects(&[]), 5), Some(known));
        for change in [(11, 6), (12, 0), (25, 0), (26, POISON), (38, POISON), (44, u64::MAX)] {
            assert_eq!(find_layout(&objects(&[change]), 5), None, "{change:?}");
        }
    }
}
