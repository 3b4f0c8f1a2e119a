// Two threads take two locks in opposite orders. The program then kills itself, as a watchdog would.
#include <pthread.h>
#include <roctx.h>
#include <signal.h>
#include <unistd.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t each_holds_one;

static void take_both(int first, const char *task, const char *wait) {
    roctxRangePush(task);
    pthread_mutex_lock(&locks[first]);
    roctxRangePush(wait);
    pthread_barrier_wait(&each_holds_one);
    pthread_mutex_lock(&locks[!first]);
}

static void *audit(void *unused) {
    take_both(1, "audit", "lock accounts");
    return unused;
}

static void *watchdog(void *unused) {
    pthread_barrier_wait(&each_holds_one);
    usleep(500000);
    raise(SIGKILL);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&each_holds_one, NULL, 3);
    pthread_create(&thread, NULL, audit, NULL);
    pthread_create(&thread, NULL, watchdog, NULL);
    take_both(0, "transfer", "lock ledger");
}
