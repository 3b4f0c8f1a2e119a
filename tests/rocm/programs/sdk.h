/* What the tests use of rocprofiler-sdk 1.0. The layouts are the real SDK's. */
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

enum { HIP_CALL = 5, CODE_OBJECT = 10, DISPATCH = 12, COPY = 13, ALLOCATION = 16, RUNTIME_START = 17, KINDS = 32 };
enum { ENTER = 1, EXIT = 2 };
enum { ENQUEUE = 1, COMPLETE = 2 };
enum { LOCKED = 16 };

typedef struct { uint64_t context, thread, correlation[3]; uint32_t kind, operation, phase; void *payload; } sdk_record;
typedef struct {
    uint64_t size, begin, end, info_size, agent, queue, kernel, id;
    uint32_t scratch, shared, workgroup[3], grid[3];
} sdk_dispatch;
typedef struct { size_t size; const char *name; uint32_t handle; } sdk_client;
typedef struct { size_t size; int (*initialise)(void *, void *); void (*finalise)(void *); void *data; } sdk_tool;
typedef sdk_tool *(*sdk_configure)(uint32_t, const char *, uint32_t, sdk_client *);
typedef void (*sdk_callback)(sdk_record, uint64_t *, void *);

int rocprofiler_force_configure(sdk_configure);
int rocprofiler_create_context(uint64_t *);
int rocprofiler_start_context(uint64_t);
int rocprofiler_configure_callback_tracing_service(uint64_t, uint32_t, const uint32_t *, size_t, sdk_callback, void *);
int rocprofiler_register_library_api_table(const char *, void *, uint32_t, void **, uint64_t, uint64_t *);

/* The stand-ins' table for HIP has one function, which reports a call by its name. */
typedef struct { uint64_t size, arguments[11]; int32_t result, rest[5]; } hip_call;
typedef struct { void (*report)(const char *name, uint32_t phase, hip_call *); } hip_table;

#ifdef __cplusplus
}
#endif
