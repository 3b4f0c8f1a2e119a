/* Opens the GPU without ROCm, and keeps it for many of the collector's looks. */
#include <fcntl.h>
#include <unistd.h>

int main(void) {
    if (open("/dev/kfd", O_RDWR) < 0) return 1;
    sleep(3);
}
