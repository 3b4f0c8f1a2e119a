/* The ROCTX functions of both of AMD's libraries, libroctx64 and librocprofiler-sdk-roctx,
 * for building an annotated program on a machine without ROCm. */
#ifndef ROCTX_STUB_H
#define ROCTX_STUB_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t roctx_range_id_t;
typedef uint64_t roctx_thread_id_t;
struct hsa_agent_s;
struct ihipStream_t;

void roctxMarkA(const char *message);
/* Returns the level of the new range on this thread, counting from 0. */
int roctxRangePushA(const char *message);
/* Returns the level of the range that it closes, or -1 if none is open. */
int roctxRangePop(void);
roctx_range_id_t roctxRangeStartA(const char *message);
/* May be called on any thread. */
void roctxRangeStop(roctx_range_id_t id);

#define roctxMark(message) roctxMarkA(message)
#define roctxRangePush(message) roctxRangePushA(message)
#define roctxRangeStart(message) roctxRangeStartA(message)

/* Only in libroctx64. */
uint32_t roctx_version_major(void);
uint32_t roctx_version_minor(void);
void roctxRegisterTracerCallback(int (*callback)(uint32_t domain, uint32_t operation, void *data));

/* Only in librocprofiler-sdk-roctx. Thread 0 means the whole process. */
int roctxGetThreadId(roctx_thread_id_t *thread);
int roctxProfilerPause(roctx_thread_id_t thread);
int roctxProfilerResume(roctx_thread_id_t thread);
int roctxNameOsThread(const char *name);
int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent);
int roctxNameHipDevice(const char *name, int device);
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream);

#ifdef __cplusplus
}
#endif
#endif
