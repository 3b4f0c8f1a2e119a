/* The log of all that the GPUs did, which tests compare traces with. */
#include "double.h"

#include <fcntl.h>

static int log_file = -1;

void open_log(void) {
    const char *path = getenv("KFD_DOUBLE_LOG");
    if (path) log_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
}

/* One write for each line, so that processes can share the file. */
void log_work(int gpu, int queue, const struct work *work) {
    if (log_file < 0) return;
    const uint32_t *grid = work->grid, *block = work->block;
    char *line;
    int length = asprintf(&line, "%s\t%d\t%d\t%d\t%lu\t%lu\t%lu\t%.*s\t%u,%u,%u\t%u,%u,%u\t%u\t%u\n",
                          work->kind, getpid(), gpu, queue, work->begin_ns, work->end_ns, work->bytes,
                          work->name_length, work->name ? work->name : "", grid[0], grid[1], grid[2],
                          block[0], block[1], block[2], work->shared_bytes, work->scratch_bytes);
    if (length < 0 || write(log_file, line, length) != length) {
        perror("kfd-double: cannot write the log");
        abort();
    }
    free(line);
}
