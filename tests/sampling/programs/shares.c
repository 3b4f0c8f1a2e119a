/* Spends three parts of its time in one function and one in another, on two threads. */
#include "spin.h"
#include <pthread.h>
#include <stdlib.h>

INLINE void inner_loop(long milliseconds) {
    SPIN(milliseconds); /* line 7 */
}

FUNCTION void three_parts(long part) {
    inner_loop(3 * part); /* line 11 */
}

FUNCTION void one_part(long part) {
    SPIN(part);
}

FUNCTION void *work(void *part) {
    for (int step = 0; step < 2; step++) {
        three_parts((long)part); /* line 20 */
        one_part((long)part);
    }
    return NULL;
}

int main(int argc, char **argv) {
    void *part = (void *)(argc > 1 ? atol(argv[1]) : 50);
    pthread_t worker;
    pthread_create(&worker, NULL, work, part);
    work(part);
    return pthread_join(worker, NULL);
}
