//! The code that is generated from the table of sources.

/// Lays out each thread's memory, and implements [`AllSources`](crate::core::source::AllSources).
macro_rules! source_table {
    ($($module:ident::$source:ident,)*) => {
        use core::{arch::global_asm, ffi::c_void, mem::offset_of};
        use $crate::core::{
            objects::Object,
            library::Dlsym,
            source::{AllSources, DeviceId, Listed, Source},
            symbol_lookup::SymbolLookup,
            thread::Thread,
        };

        /// All that the runtime keeps for a thread. As it is one block, a source reaches its own
        /// state at a constant offset from the `Thread`.
        #[repr(C)]
        struct ThreadBlock {
            thread: Thread,
            $($module: <$module::$source as Source>::ThreadState,)*
        }

        global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".globl rocsys_thread",
            ".hidden rocsys_thread",
            ".type rocsys_thread,@object",
            ".balign 16",
            "rocsys_thread: .zero {len}",
            ".popsection",
            len = const size_of::<ThreadBlock>(),
        );

        const _: () = assert!(align_of::<ThreadBlock>() <= 16);

        $(
            // SAFETY: the block begins with the `Thread`.
            unsafe impl Listed for $module::$source {
                const STATE_OFFSET: usize = offset_of!(ThreadBlock, $module);
            }
        )*

        impl Source for AllSources {
            type ThreadState = ();

            fn start() {
                $(<$module::$source>::start();)*
            }

            fn files_loaded() {
                $(<$module::$source>::files_loaded();)*
            }

            fn answer_lookup(lookup: SymbolLookup<'_>) -> Option<Dlsym> {
                None$(.or_else(|| <$module::$source>::answer_lookup(lookup)))*
            }

            fn stand_in(name: &[u8]) -> Option<*const c_void> {
                None$(.or_else(|| <$module::$source>::stand_in(name)))*
            }

            fn may_replace(name: &[u8], theirs: *const c_void) -> bool {
                $(<$module::$source>::may_replace(name, theirs))&&*
            }

            fn is_deep_binding_target(object: &Object) -> bool {
                $(<$module::$source>::is_deep_binding_target(object))||*
            }

            fn is_deep_binding_initial(initial: u8) -> bool {
                $(<$module::$source>::is_deep_binding_initial(initial))||*
            }

            fn deep_binding_stand_in(
                object: &Object,
                name: &[u8],
                real: &dyn Fn() -> Option<usize>,
            ) -> Option<usize> {
                None$(.or_else(|| <$module::$source>::deep_binding_stand_in(object, name, real)))*
            }

            fn before_exec() {
                $(<$module::$source>::before_exec();)*
            }

            fn before_immediate_exit() {
                $(<$module::$source>::before_immediate_exit();)*
            }

            fn at_exit() {
                $(<$module::$source>::at_exit();)*
            }

            fn attach() {
                $(<$module::$source>::attach();)*
            }

            fn before_detach() {
                $(<$module::$source>::before_detach();)*
            }

            fn detach() {
                $(<$module::$source>::detach();)*
            }

            fn thread_is_recording() {
                $(<$module::$source>::thread_is_recording();)*
            }

            fn thread_ends() {
                $(<$module::$source>::thread_ends();)*
            }

            fn stack_created(start: u64, len: u64, is_for_signals: bool) {
                $(<$module::$source>::stack_created(start, len, is_for_signals);)*
            }

            fn device_index(device: DeviceId) -> Option<u64> {
                None$(.or_else(|| <$module::$source>::device_index(device)))*
            }

            fn name_cuda_stream(stream: usize, name: &[u8]) {
                $(<$module::$source>::name_cuda_stream(stream, name);)*
            }
        }
    };
}

pub(super) use source_table;
