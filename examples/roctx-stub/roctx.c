/* A ROCTX library that records nothing, yet returns what AMD's would. Under rocsys-run, the
 * runtime's functions take the place of these. It must be a shared library for that to work:
 *
 *     cc -shared -fPIC roctx.c -o libroctx-stub.so
 */
#define _GNU_SOURCE
#include "roctx.h"

#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static _Thread_local int open_ranges;
static _Atomic roctx_range_id_t last_range_id;

void roctxMarkA(const char *message) {}
int roctxRangePushA(const char *message) { return open_ranges++; }
int roctxRangePop(void) { return open_ranges > 0 ? --open_ranges : -1; }
roctx_range_id_t roctxRangeStartA(const char *message) { return ++last_range_id; }
void roctxRangeStop(roctx_range_id_t id) {}

uint32_t roctx_version_major(void) { return 4; }
uint32_t roctx_version_minor(void) { return 1; }
void roctxRegisterTracerCallback(int (*callback)(uint32_t, uint32_t, void *)) {}

int roctxGetThreadId(roctx_thread_id_t *thread) {
    *thread = (roctx_thread_id_t)syscall(SYS_gettid);
    return 0;
}

int roctxProfilerPause(roctx_thread_id_t thread) { return 0; }
int roctxProfilerResume(roctx_thread_id_t thread) { return 0; }
int roctxNameOsThread(const char *name) { return 0; }
int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent) { return 0; }
int roctxNameHipDevice(const char *name, int device) { return 0; }
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream) { return 0; }
