/* Shows the folder that make-topology wrote in place of the driver's files in /sys and /dev. */
#undef _FORTIFY_SOURCE
#include "double.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>

#define NEXT(function)                                        \
    ({                                                        \
        static __typeof__(&function) next;                    \
        next ? next : (next = dlsym(RTLD_NEXT, #function));   \
    })
#define REDIRECTED(path) redirect(path, alloca(is_redirected(path) ? PATH_MAX : 0))
#define MODE_AFTER(flags)                         \
    ({                                            \
        va_list rest;                             \
        va_start(rest, flags);                    \
        mode_t mode = va_arg(rest, mode_t);       \
        va_end(rest);                             \
        mode;                                     \
    })

static bool starts_with(const char *text, const char *start) {
    return text && strncmp(text, start, strlen(start)) == 0;
}

static bool is_device(const char *path) {
    return starts_with(path, "/dev/kfd") || starts_with(path, "/dev/dri/renderD");
}

static bool is_redirected(const char *path) {
    return is_device(path) || starts_with(path, "/sys/devices/virtual/kfd") ||
           starts_with(path, "/sys/class/kfd") || starts_with(path, "/sys/class/drm") ||
           starts_with(path, "/sys/module/amdgpu");
}

static const char *redirect(const char *path, char *buffer) {
    const char *root = is_redirected(path) ? getenv("KFD_DOUBLE_ROOT") : NULL;
    if (!root) return path;
    snprintf(buffer, PATH_MAX, "%s%s", root, path);
    return buffer;
}

uint32_t gpu_count(void) {
    uint32_t count = 0;
    for (char path[32]; count < MAX_GPUS; count++) {
        snprintf(path, sizeof path, "/sys/class/drm/card%u", count);
        if (access(path, F_OK) != 0) break;
    }
    return count;
}

/* A device can be opened only if the topology has its file. */
static int open_present_device(const char *path) { return access(path, F_OK) == 0 ? open_device() : -1; }

EXPORTED int open(const char *path, int flags, ...) {
    if (is_device(path)) return open_present_device(path);
    return NEXT(open)(REDIRECTED(path), flags, MODE_AFTER(flags));
}

EXPORTED int open64(const char *path, int flags, ...) __attribute__((alias("open")));

EXPORTED int openat(int folder, const char *path, int flags, ...) {
    if (is_device(path)) return open_present_device(path);
    return NEXT(openat)(folder, REDIRECTED(path), flags, MODE_AFTER(flags));
}

EXPORTED FILE *fopen(const char *path, const char *mode) { return NEXT(fopen)(REDIRECTED(path), mode); }

EXPORTED FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));

EXPORTED DIR *opendir(const char *path) { return NEXT(opendir)(REDIRECTED(path)); }

EXPORTED int stat(const char *path, struct stat *status) {
    return fstatat(AT_FDCWD, REDIRECTED(path), status, 0);
}

EXPORTED ssize_t readlink(const char *path, char *target, size_t bytes) {
    return NEXT(readlink)(REDIRECTED(path), target, bytes);
}

EXPORTED int access(const char *path, int mode) { return NEXT(access)(REDIRECTED(path), mode); }
