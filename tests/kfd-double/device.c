/* Opening the device, and what all the other parts need. */
#include "double.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>

pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
int device_file = -1;

uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

/* As with the real driver, a forked child has none of its parent's GPU state. */
static void forget_parent(void) {
    device_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    device_file = -1;
    forget_events();
    forget_buffers();
    forget_queues();
}

int open_device(void) {
    pthread_mutex_lock(&device_lock);
    if (device_file < 0) {
        device_file = memfd_create("kfd-double", MFD_CLOEXEC);
        if (device_file < 0 || ftruncate(device_file, DEVICE_FILE_BYTES) != 0) {
            perror("kfd-double: cannot make the device file");
            abort();
        }
        open_log();
        pthread_atfork(NULL, NULL, forget_parent);
    }
    pthread_mutex_unlock(&device_lock);
    return fcntl(device_file, F_DUPFD_CLOEXEC, 3);
}
