/* Start-up, settings, time and the log. */
#include "double.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static int log_file = -1;

uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void pass_time_until(uint64_t end_ns) {
    enum { COST_OF_SLEEPING_NS = 4000 };
    struct timespec end = {end_ns / 1000000000, end_ns % 1000000000};
    for (uint64_t now; (now = now_ns()) < end_ns;)
        if (end_ns - now > COST_OF_SLEEPING_NS)
            clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &end, NULL);
}

void start_thread(const char *name, void *(*body)(void *), void *argument) {
    /* The thread inherits this mask and slack: it takes none of the program's signals, and
     * sleeps precisely. */
    sigset_t all, mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    int slack = prctl(PR_GET_TIMERSLACK);
    prctl(PR_SET_TIMERSLACK, 1);
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument) != 0) abort();
    prctl(PR_SET_TIMERSLACK, slack);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    pthread_setname_np(thread, name);
    pthread_detach(thread);
}

hsa_status_t refuse(const char *query, unsigned attribute) {
    fprintf(stderr, "hsa-double: unknown %s attribute %#x\n", query, attribute);
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

/* One append per line, so that threads and processes can share the file and a crash loses nothing. */
void log_work(struct work work) {
    if (log_file < 0) return;
    char *line;
    int length = asprintf(&line, "%s\t%d\t%d\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%s\n",
                          work.kind, getpid(), work.gpu, work.queue, work.begin_ns, work.end_ns,
                          work.bytes, work.name);
    if (length < 0) abort();
    if (write(log_file, line, length) != length) perror("hsa-double: cannot log");
    free(line);
}

static void start(void) {
    const char *path = getenv("HSA_DOUBLE_LOG");
    if (path && (log_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)) < 0) {
        fprintf(stderr, "hsa-double: cannot open %s: %s\n", path, strerror(errno));
        abort();
    }
    create_agents();
    guard_memory_across_fork();
    start_signal_handlers();
    start_copy_engine();
}

hsa_status_t hsa_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return OK;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **text) {
    *text = status == OK ? "success" : "refused by the HSA double";
    return OK;
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value) {
    switch ((unsigned)attribute) {
    case HSA_SYSTEM_INFO_TIMESTAMP: ANSWER(uint64_t, now_ns());
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY: ANSWER(uint64_t, 1000000000);
    case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
    case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT:
    case HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED: ANSWER(bool, false);
    default: return refuse("system", attribute);
    }
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t extension, uint16_t major, size_t size,
                                                  void *table) {
    memset(table, 0, size);
    return OK;
}
