/* Requests that need no action. The HSA headers are left out, so the arguments need no names. */
#define ACCEPT(function) \
    int function(void) { return 0; }

ACCEPT(hsa_amd_agents_allow_access)
ACCEPT(hsa_amd_coherency_set_type)
ACCEPT(hsa_amd_memory_unlock)
ACCEPT(hsa_amd_profiling_async_copy_enable)
ACCEPT(hsa_amd_profiling_set_profiler_enabled)
ACCEPT(hsa_amd_queue_set_priority)
ACCEPT(hsa_amd_register_system_event_handler)
ACCEPT(hsa_code_object_reader_destroy)
ACCEPT(hsa_executable_destroy)
ACCEPT(hsa_executable_freeze)
ACCEPT(hsa_executable_iterate_symbols)
ACCEPT(hsa_shut_down)
/* Signals are never freed, since one of our threads may still be waking its waiters. */
ACCEPT(hsa_signal_destroy)
