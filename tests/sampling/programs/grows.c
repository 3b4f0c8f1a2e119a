/* Takes 100 MB, gives it back, and spends 100 ms of CPU time between short sleeps. */
#include "spin.h"
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
    size_t len = 100000000;
    void *memory = mmap(NULL, len, PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_POPULATE, -1, 0);
    usleep(200000);
    munmap(memory, len);
    for (int round = 0; round < 20; round++) {
        SPIN(5);
        usleep(1000);
    }
    usleep(200000);
}
