/* main EVENTS: prints the CPU ns that an event costs this thread, and the peak KiB of the process. */
#include <stdlib.h>

#include "../programs/usage.h"
#include "peer.h"

int main(int argc, char **argv) {
    static Names names;
    for (int i = 0; i < NAMES; i++) snprintf(names[i], sizeof names[i], "solver/assemble/block_%02d", i);
    size_t events = atol(argv[1]);
    peer_start();
    double start = thread_cpu_ns();
    peer_ranges(names, events / 2);
    double spent = thread_cpu_ns() - start;
    peer_finish();
    printf("%f %ld\n", spent / events, peak_kib());
}
